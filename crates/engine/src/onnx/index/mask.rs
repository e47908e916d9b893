//! Choosing between two values by position.

use halfwise_kernels::with_bits;

use crate::Result;
use crate::cpu::movement::for_each_band;
use crate::cpu::numeric::read;
use crate::onnx::generate::fill::fill_with;
use crate::operator::{Loader, Operator, Routine, axis_index};

pub fn one_hot(node: &mut Loader) -> Result<Operator> {
    let (axis, depth) = (node.int("axis")?.unwrap_or(-1), node.setting(1)?);
    let counts_from_end = node.opset() >= 11;
    Operator::opaque(move |site| {
        let depth = site.scalar::<i64>(&depth, "depth")?.unwrap_or_default();
        ensure!(depth >= 0, "depth {depth} must not be negative");
        ensure!(site.input(2).len() == 2, "values must be two, but has the shape {:?}", site.shape(2));
        let mut shape = site.shape(0).to_vec();
        let axis = axis_index(axis, shape.len() + 1)?;
        let inner: usize = shape[axis..].iter().product();
        shape.insert(axis, depth as usize);
        Ok(Routine::new([shape], move |io| {
            let (indices, values) = (read::<i64>(io.cpu, io.input(0)), io.input(2));
            with_bits!(values.dtype(), T => {
                let (values, output) = (values.bits::<T>(), io.output(0).bits::<T>());
                output.fill(values[0]);
                for (indices, block) in indices.chunks_exact(inner).zip(output.chunks_exact_mut(depth as usize * inner)) {
                    for (column, &index) in indices.iter().enumerate() {
                        let index = if index < 0 && counts_from_end { index + depth } else { index };
                        if (0..depth).contains(&index) {
                            block[index as usize * inner + column] = values[1];
                        }
                    }
                }
            });
            Ok(())
        }))
    })
}

pub fn eye_like(node: &mut Loader) -> Result<Operator> {
    // Type inference has read it.
    node.attribute("dtype");
    let diagonal = node.int("k")?.unwrap_or(0);
    Operator::opaque(move |site| {
        let &[rows, columns] = site.shape(0) else { bail!("the input {:?} must be a matrix", site.shape(0)) };
        Ok(Routine::new([[rows, columns]], move |io| {
            let is_one = |index: usize| (index % columns) as i64 - (index / columns) as i64 == diagonal;
            fill_with(io.cpu, io.output(0), |index| i64::from(is_one(index)));
            Ok(())
        }))
    })
}

pub fn trilu(node: &mut Loader) -> Result<Operator> {
    let (is_upper, diagonal) = (node.int("upper")? != Some(0), node.setting(1)?);
    Operator::opaque(move |site| {
        let diagonal = site.scalar::<i64>(&diagonal, "k")?.unwrap_or(0);
        let &[.., rows, columns] = site.shape(0) else {
            bail!("the input {:?} must have at least 2 axes", site.shape(0))
        };
        Ok(Routine::new([site.shape(0)], move |io| {
            let (input, size) = (io.input(0).bytes(), io.input(0).dtype().size());
            for_each_band(io.cpu, io.output(0), columns, |first, band| {
                for (index, row) in (first..).zip(band.bytes().chunks_exact_mut(columns * size)) {
                    let edge = diagonal.saturating_add((index % rows) as i64 + i64::from(!is_upper));
                    let edge = edge.clamp(0, columns as i64) as usize * size;
                    row.copy_from_slice(&input[index * columns * size..][..columns * size]);
                    row[if is_upper { 0..edge } else { edge..columns * size }].fill(0);
                }
            });
            Ok(())
        }))
    })
}
