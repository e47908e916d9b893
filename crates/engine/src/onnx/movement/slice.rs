//! Taking parts.

use super::{Selection, varying_lengths};
use crate::Result;
use crate::ir::{Len, Op, Symbols, examples};
use crate::operator::{Loader, Operator, axis_index, distinct_axes};

pub fn slice(node: &mut Loader) -> Result<Operator> {
    let (starts, ends) = (node.setting_or_attribute(1, "starts")?, node.setting_or_attribute(2, "ends")?);
    let (axes, steps) = (node.setting_or_attribute(3, "axes")?, node.setting(4)?);
    Operator::traced(move |tracer| {
        let input = tracer.input(0);
        let [starts, ends] =
            [tracer.per_axis(&starts)?, tracer.per_axis(&ends)?].map(Option::unwrap_or_default);
        let axes = tracer.fixed_per_axis(&axes)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
        let steps = tracer.fixed_per_axis(&steps)?.unwrap_or_else(|| vec![1i64; starts.len()]);
        ensure!(
            [ends.len(), axes.len(), steps.len()] == [starts.len(); 3],
            "starts {starts:?}, ends {ends:?}, axes {axes:?} and steps {steps:?} must be equally long"
        );
        ensure!(!steps.contains(&0), "the steps {steps:?} must not be zero");
        let mut selection = Selection::all(input);
        for (index, axis) in distinct_axes(&axes, input.shape.len())?.into_iter().enumerate() {
            let (start, len) =
                clamp(tracer.symbols, &input.shape[axis], [&starts[index], &ends[index]], steps[index]);
            selection = selection.narrow(axis, &start, len, steps[index]);
        }
        selection.trace(tracer, input.layout)
    })
}

/// The first index and the number of indices of a slice of `0..len`.
fn clamp(symbols: &Symbols, len: &Len, bounds: [&Len; 2], step: i64) -> (Len, Len) {
    if *len == 0 {
        return (Len::ZERO, Len::ZERO);
    }
    let [start, end] =
        bounds.map(|bound| if symbols.less(bound, &Len::ZERO) { bound + len } else { bound.clone() });
    let last = if step > 0 { len.clone() } else { len - 1 };
    let clamped = |bound: &Len, least: i64| symbols.min(&symbols.max(bound, &least.into()), &last);
    let start = clamped(&start, 0);
    let span = if step > 0 { clamped(&end, 0) - &start } else { &start - clamped(&end, -1) };
    if !symbols.less(&Len::ZERO, &span) {
        return (start, Len::ZERO);
    }
    (start, symbols.length(&(symbols.quotient(&(span - 1), &step.saturating_abs().into()) + 1)))
}

pub fn split(node: &mut Loader) -> Result<Operator> {
    let (axis, parts) = (node.int("axis")?.unwrap_or(0), node.node.outputs.len());
    let declared = node.int("num_outputs")?.unwrap_or(parts as i64);
    ensure!(declared == parts as i64, "num_outputs is {declared}, but there are {parts} outputs");
    let may_be_uneven = node.opset() >= 18;
    let sizes = node.setting_or_attribute(1, "split")?;
    Operator::traced(move |tracer| {
        let (input, symbols) = (tracer.input(0), tracer.symbols);
        let axis = axis_index(axis, input.shape.len())?;
        let len = &input.shape[axis];
        let sizes = match tracer.lens(&sizes)?.filter(|sizes| !sizes.is_empty()) {
            Some(sizes) => varying_lengths(symbols, &sizes, "the sizes")?,
            None => {
                let size = len
                    .divided_by(&parts.into())
                    .unwrap_or_else(|| symbols.quotient(&(len + (parts - 1)), &parts.into()));
                ensure!(
                    may_be_uneven || symbols.equal(&(&size * parts), len),
                    "{len:?} cannot be split into {parts} equal parts"
                );
                let left = |part: usize| symbols.max(&(len - &size * part), &Len::ZERO);
                (0..parts).map(|part| symbols.length(&symbols.min(&left(part), &size))).collect()
            }
        };
        ensure!(sizes.len() == parts, "the sizes {sizes:?} do not fit the {parts} outputs");
        check_sum(&examples(&sizes), axis, &examples(&input.shape))?;
        let mut end = Len::ZERO;
        let piece = |size: Len| {
            let next = &end + &size;
            Selection::all(input).narrow(axis, &std::mem::replace(&mut end, next), size, 1)
        };
        let pieces = Vec::from_iter(sizes.into_iter().map(piece));
        symbols.assume_equal(&end, len);
        let shapes = pieces.iter().map(Selection::shape).collect::<Result<Vec<_>>>()?;
        let views = pieces.iter().map(|piece| piece.view(input.layout)).collect();
        tracer.step(Op::Views { input: input.buffer, views }, &shapes, input.layout)
    })
}

/// Fails unless parts of these sizes make up an axis.
pub fn check_sum(sizes: &[usize], axis: usize, shape: &[usize]) -> Result<()> {
    let sum = sizes.iter().try_fold(0usize, |sum, &size| sum.checked_add(size));
    ensure!(
        sum == Some(shape[axis]),
        "the sizes {sizes:?} do not add up to axis {axis} of the input {shape:?}"
    );
    Ok(())
}
