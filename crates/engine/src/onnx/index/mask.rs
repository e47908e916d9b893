//! Choosing between two values by position.

use std::sync::Arc;

use halfwise_graph::{DType, Tensor};
use halfwise_kernels::binary::{Arithmetic, Comparison};
use halfwise_kernels::with_bits;

use crate::cpu::loops::fill_with;
use crate::cpu::movement::for_each_band;
use crate::cpu::numeric::read;
use crate::ir::{Len, Op, Operand};
use crate::operator::{Layout, Loader, Operator, Outputs, Routine, RoutineFn, Setting, Tracer, axis_index};
use crate::{Error, Result};

/// No vocabulary is larger, and a mistaken depth must not be counted out.
const MAX_COLUMNS: i64 = 1 << 20;

pub fn one_hot(node: &mut Loader) -> Result<Operator> {
    let (axis, depth) = (node.int("axis")?.unwrap_or(-1), node.setting(1)?);
    let counts_from_end = node.opset() >= 11;
    let columns = match &depth {
        Setting::Fixed(depth) if node.is_in_lookup && depth.len() == 1 => {
            read::<i64>(node.cpu(), depth.data())[0]
        }
        _ => 0,
    };
    let in_any_way: Arc<RoutineFn> = Arc::new(move |site| {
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
    });
    Operator::traced(move |tracer| {
        let is_binary = |values: Tensor| *read::<f64>(tracer.cpu, values.data()) == [0.0, 1.0];
        let is_comparison = (1..=MAX_COLUMNS).contains(&columns)
            && [-1, tracer.shape(0).len() as i64].contains(&axis)
            && matches!(tracer.input(0).dtype, DType::I32 | DType::I64)
            && tracer.constant(2).is_some_and(is_binary);
        if is_comparison {
            as_comparison(tracer, columns, counts_from_end)
        } else {
            tracer.opaque(&in_any_way)
        }
    })
}

/// One-hot rows in the form in which a pass knows them: each index is compared with the number of each column.
fn as_comparison(tracer: &mut Tracer, columns: i64, counts_from_end: bool) -> Result<Outputs> {
    let (count, shape) = (tracer.input(0).volume(), [tracer.shape(0), &[columns.into()]].concat());
    let column = vec![count.clone(), Len::ONE];
    let each = |tracer: &mut Tracer, op, dtype| {
        Ok::<_, Error>(Operand {
            buffer: tracer.intermediate(op, dtype, &column)?.buffer,
            shape: column.clone(),
        })
    };
    let row = |tracer: &mut Tracer, values: &[i64]| Operand {
        buffer: tracer.literal(Tensor::vector(values)).buffer,
        shape: vec![Len::ONE, values.len().into()],
    };
    let input = tracer.buffer(0, Layout::Plain)?;
    let mut keys = each(tracer, Op::Cast { input }, DType::I64)?;
    if counts_from_end {
        let (zero, depth) = (row(tracer, &[0]), row(tracer, &[columns]));
        let less = Op::Compare {
            relation: Comparison::Less,
            left: keys.clone(),
            right: zero,
            shape: column.clone(),
        };
        let sum =
            Op::Arithmetic { op: Arithmetic::Add, left: keys.clone(), right: depth, shape: column.clone() };
        let (condition, yes) = (each(tracer, less, DType::Bool)?, each(tracer, sum, DType::I64)?);
        keys = each(tracer, Op::Select { condition, yes, no: keys, shape: column.clone() }, DType::I64)?;
    }
    let numbers = row(tracer, &Vec::from_iter(0..columns));
    let equal = Op::Compare {
        relation: Comparison::Equal,
        left: keys,
        right: numbers,
        shape: vec![count, columns.into()],
    };
    let input = tracer.intermediate(equal, DType::Bool, &shape)?.buffer;
    tracer.step(Op::Cast { input }, &[shape], Layout::Plain)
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
