//! Joining tensors along an axis.

use halfwise_kernels::DType;

use super::spliced;
use crate::Result;
use crate::ir::{Len, Op, Symbols, volume};
use crate::operator::{Layout, Loader, Operator, Traced, axis_index};

pub fn concat(node: &mut Loader) -> Result<Operator> {
    let Some(axis) = node.int("axis")? else { bail!("the attribute \"axis\" is missing") };
    let dtypes = (0..node.node.inputs.len()).map(|index| node.dtype(index)).collect::<Result<Vec<_>>>()?;
    same_dtype(dtypes)?;
    Operator::traced(move |tracer| {
        let inputs = || tracer.inputs.iter().flatten();
        let (axis, shape) =
            joined_shape(tracer.symbols, &Vec::from_iter(inputs().map(|input| &input.shape[..])), axis)?;
        // Convolutions come before and after, even if one of the inputs is not from one.
        let any_channels_last = inputs().any(|input| input.layout == Layout::ChannelsLast);
        let layout = if any_channels_last { Layout::ChannelsLast } else { Layout::Plain };
        let rows = volume(&layout.arrange(&shape)[..layout.position(axis, shape.len())]);
        let width = |input: &Traced| {
            let own = spliced(&shape, axis, &input.shape[axis..=axis]);
            volume(&layout.arrange(&own)[layout.position(axis, shape.len())..])
        };
        let widths = inputs().map(width).collect();
        let inputs =
            (0..tracer.inputs.len()).map(|index| tracer.buffer(index, layout)).collect::<Result<_>>()?;
        tracer.step(Op::Concat { inputs, widths, rows }, &[shape], layout)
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
pub fn joined_shape(symbols: &Symbols, shapes: &[&[Len]], axis: i64) -> Result<(usize, Vec<Len>)> {
    let (first, axis) = (shapes[0], axis_index(axis, shapes[0].len())?);
    let mut joined = spliced(first, axis, &[Len::ZERO]);
    for shape in shapes {
        let join = |(index, (so_far, len)): (usize, (&Len, &Len))| match index == axis {
            true => so_far.example().checked_add(len.example()).map(|_| so_far + len),
            false => symbols.unify(so_far, len),
        };
        match joined.iter().zip(*shape).enumerate().map(join).collect() {
            Some(longer) if shape.len() == first.len() => joined = longer,
            _ => bail!("the shapes {first:?} and {shape:?} cannot be joined along axis {axis}"),
        }
    }
    Ok((axis, joined))
}
