//! Joining tensors along an axis.

use halfwise_kernels::{Cpu, DType, Slice, SliceMut, with_bits};
use smallvec::SmallVec;

use super::{copy_run, for_each_band, spliced};
use crate::Result;
use crate::backend::Work;
use crate::operator::{Layout, Loader, Operator, Planned, axis_index};

pub fn concat(node: &mut Loader) -> Result<Operator> {
    let Some(axis) = node.int("axis")? else { bail!("the attribute \"axis\" is missing") };
    let dtypes = (0..node.node.inputs.len()).map(|index| node.dtype(index)).collect::<Result<Vec<_>>>()?;
    same_dtype(dtypes)?;
    Operator::planned(move |site| {
        let inputs = || site.inputs.iter().flatten();
        let shapes: Vec<&[usize]> = inputs().map(|input| &input.shape[..]).collect();
        let (axis, shape) = joined_shape(&shapes, axis)?;
        // Convolutions come before and after, even if one of the inputs is not from one.
        let any_channels_last = inputs().any(|input| input.layout == Layout::ChannelsLast);
        let layout = if any_channels_last { Layout::ChannelsLast } else { Layout::Plain };
        let outer = &layout.arrange(&shape)[..layout.position(axis, shape.len())];
        let rows = outer.iter().fold(1, |rows: usize, &len| rows.saturating_mul(len));
        let planned = Planned::run([shape], move |io| {
            let inputs: SmallVec<[Slice; 8]> = io.inputs.iter().flatten().copied().collect();
            interleave(io.cpu, &inputs, rows, io.output(0));
            Ok(())
        });
        Ok(planned.in_layout(layout, 0..shapes.len()).with_work(Work::Concat { rows }))
    })
}

/// Fails unless the types are all one.
pub fn same_dtype(dtypes: impl IntoIterator<Item = DType>) -> Result<()> {
    let mut dtypes = dtypes.into_iter();
    let first = dtypes.next();
    match first.zip(dtypes.find(|&dtype| Some(dtype) != first)) {
        Some((first, other)) => bail!("{first} and {other} were given where the types must be the same"),
        None => Ok(()),
    }
}

/// The resolved axis, and the shape that joining one or more `shapes` along it gives.
pub fn joined_shape(shapes: &[&[usize]], axis: i64) -> Result<(usize, Vec<usize>)> {
    let (first, mut len) = (shapes[0], 0usize);
    let axis = axis_index(axis, first.len())?;
    for shape in shapes {
        ensure!(
            shape.len() == first.len()
                && shape[..axis] == first[..axis]
                && shape[axis + 1..] == first[axis + 1..],
            "the shapes {first:?} and {shape:?} cannot be joined along axis {axis}"
        );
        len = len.saturating_add(shape[axis]);
    }
    Ok((axis, spliced(first, axis, &[len])))
}

/// Makes each of the output's `rows` from the same row of every input in turn.
pub fn interleave(cpu: &Cpu, inputs: &[Slice], rows: usize, output: SliceMut) {
    if output.is_empty() {
        return;
    }
    let row_len = output.len() / rows;
    for_each_band(cpu, output, row_len, |first, band| {
        with_bits!(band.dtype(), T => {
            let (band, mut column) = (band.bits::<T>(), 0);
            for input in inputs.iter().filter(|input| !input.is_empty()) {
                let len = input.len() / rows;
                let runs = input.bits::<T>()[first * len..].chunks_exact(len);
                for (run, row) in runs.zip(band.chunks_exact_mut(row_len)) {
                    copy_run(run, &mut row[column..][..len]);
                }
                column += len;
            }
        });
    });
}
