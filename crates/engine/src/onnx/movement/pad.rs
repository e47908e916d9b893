//! Adding and removing borders.

use std::sync::Arc;

use halfwise_graph::Tensor;

use super::lengths;
use crate::Result;
use crate::cpu::numeric::copy;
use crate::cpu::padding::{Mode, Padding};
use crate::ir::{Len, Op};
use crate::operator::{Fact, Loader, Operator, Outputs, Routine, RoutineFn, Setting, Tracer, distinct_axes};

pub fn pad(node: &mut Loader) -> Result<Operator> {
    use Mode::*;
    let mode =
        node.choice("mode", &[("constant", Constant), ("reflect", Reflect), ("edge", Edge), ("wrap", Wrap)])?;
    let value = node.float("value")?.unwrap_or(0.0);
    let (pads, axes) = (node.setting_or_attribute(1, "pads")?, node.setting(3)?);
    let is_plain = mode == Constant && value.to_bits() == 0 && matches!(axes, Setting::Absent);
    let widths = match &pads {
        Setting::Fixed(pads) if is_plain => copy::<i64>(node.cpu(), pads.data())
            .into_iter()
            .map(|it| Some(u16::try_from(it).ok()?.into()))
            .collect(),
        _ => None,
    };
    let widths: Vec<usize> = widths.unwrap_or_default();
    let in_any_way: Arc<RoutineFn> = Arc::new(move |site| {
        let (input, pads) = (site.input(0), site.values::<i64>(&pads).unwrap_or_default());
        let rank = input.shape.len();
        let axes = distinct_axes(&site.per_axis(&axes)?.unwrap_or_else(|| (0..rank as i64).collect()), rank)?;
        ensure!(
            pads.len() == 2 * axes.len(),
            "the pads {pads:?} must be two for each of {} axes",
            axes.len()
        );
        let values = site.optional(2).map_or(0, Fact::len);
        ensure!(values <= 1, "constant_value must be one value, but has {values}");
        let mut borders = vec![[0; 2]; rank];
        for (index, &axis) in axes.iter().enumerate() {
            borders[axis] = [pads[index], pads[axes.len() + index]];
        }
        routine(input, &borders, mode, (values == 0).then_some(value))
    });
    Operator::traced(move |tracer| {
        let is_zero = |value: Tensor| value.len() <= 1 && value.data().bytes().iter().all(|&byte| byte == 0);
        let adds_zeros = widths.len() == 2 * tracer.shape(0).len()
            && widths.iter().any(|&width| width > 0)
            && !tracer.shape(0).contains(&Len::ZERO)
            && (tracer.optional(2).is_none() || tracer.constant(2).is_some_and(is_zero));
        if adds_zeros { with_zeros(tracer, &widths) } else { tracer.opaque(&in_any_way) }
    })
}

/// The common case, which a convolution can take over. The `widths` are those before each axis, and then those after.
fn with_zeros(tracer: &mut Tracer, widths: &[usize]) -> Result<Outputs> {
    let (input, (before, after)) = (tracer.input(0), widths.split_at(widths.len() / 2));
    let borders = Vec::from_iter(before.iter().zip(after).map(|(&before, &after)| [before, after]));
    let shape =
        Vec::from_iter(input.shape.iter().zip(&borders).map(|(len, [before, after])| len + (before + after)));
    let op = Op::Pad {
        input: input.buffer,
        shape: input.layout.arrange(&input.shape),
        borders: input.layout.arrange(&borders),
    };
    tracer.step(op, &[shape], input.layout)
}

pub fn center_crop_pad(node: &mut Loader) -> Result<Operator> {
    let (axes, wanted) = (node.ints("axes")?, node.setting(1)?);
    Operator::opaque(move |site| {
        let (input, rank) = (site.input(0), site.shape(0).len());
        let wanted = lengths(&site.per_axis(&wanted)?.unwrap_or_default(), "the shape")?;
        let axes = distinct_axes(&axes.clone().unwrap_or_else(|| (0..rank as i64).collect()), rank)?;
        ensure!(wanted.len() == axes.len(), "the shape {wanted:?} does not fit the axes {axes:?}");
        let mut borders = vec![[0; 2]; rank];
        for (axis, len) in axes.into_iter().zip(wanted) {
            let growth = len as i64 - input.shape[axis] as i64;
            borders[axis] = [growth / 2, growth - growth / 2];
        }
        routine(input, &borders, Mode::Constant, Some(0.0))
    })
}

/// The constant is `value` or, without that, the third input.
fn routine(input: &Fact, borders: &[[i64; 2]], mode: Mode, value: Option<f32>) -> Result<Routine> {
    let layout = input.layout;
    let padding = Padding::new(&layout.arrange(&input.shape), &layout.arrange(borders), mode)?;
    let shape = layout.restore(&padding.output_shape());
    if padding.changes_nothing() {
        return Ok(Routine::alias(&shape).in_layout(layout, [0]));
    }
    let described = padding.clone();
    let routine = Routine::new([shape], move |io| {
        let value = if value.is_some() { value.as_slice().into() } else { io.input(2) };
        padding.run(io.cpu, io.input(0), value, io.output(0));
        Ok(())
    });
    Ok(routine.in_layout(layout, [0]).described(move || described.describe(value)))
}
