//! Softmax and LogSoftmax.

use halfwise_kernels::softmax::Form;

use super::vector::in_float64;
use super::{Array, reduced};
use crate::Result;
use crate::ir::{Len, Op, volume};
use crate::onnx::support::types::all_vectorised;
use crate::operator::{Layout, Loader, Operator, axis_index};

pub fn softmax(node: &mut Loader) -> Result<Operator> {
    load(node, Form::Probability)
}

pub fn log_softmax(node: &mut Loader) -> Result<Operator> {
    load(node, Form::Logarithm)
}

fn load(node: &mut Loader, form: Form) -> Result<Operator> {
    let is_vectorised = all_vectorised(node)?;
    // Before opset 13, the axis and all those after it count as one.
    let flattens = node.opset() < 13;
    let axis = node.int("axis")?.unwrap_or(if flattens { 1 } else { -1 });
    if !is_vectorised {
        return Operator::opaque(move |site| {
            let axis = axis_index(axis, site.shape(0).len())?;
            let groups = reduced(site.shape(0), |other| other == axis || (flattens && other > axis));
            Ok(in_float64(site, move |logits| plain(logits, &groups, form)))
        });
    }
    Operator::traced(move |tracer| {
        let (shape, axis) = (tracer.shape(0), axis_index(axis, tracer.shape(0).len())?);
        // Channels that are stored last are the rows that the kernel likes best.
        let layout = if axis == 1 && !flattens { tracer.input(0).layout } else { Layout::Plain };
        let after = volume(&layout.arrange(shape)[layout.position(axis, shape.len()) + 1..]);
        let (len, inner) =
            if flattens { (&shape[axis] * after, Len::ONE) } else { (shape[axis].clone(), after) };
        let input = tracer.buffer(0, layout)?;
        tracer.step(Op::Softmax { form, input, len, inner }, &[shape], layout)
    })
}

/// Normalises each of the groups that reducing to the shape `groups` would form.
pub fn plain(logits: Array, groups: &[usize], form: Form) -> Array {
    let greatest = logits.fold(groups, f64::NEG_INFINITY, f64::max);
    let shifted = logits.zip(&greatest, |logit, greatest| logit - greatest);
    // Summed apart from the greatest logits, a small rest keeps its digits.
    let ties = shifted.fold(groups, -1.0, |count, logit| count + f64::from(logit == 0.0));
    let rest = shifted.fold(groups, 0.0, |sum, logit| sum + if logit == 0.0 { 0.0 } else { logit.exp() });
    let excess = rest.zip(&ties, |rest, ties| rest + ties);
    match form {
        Form::Probability => shifted.zip(&excess, |logit, excess| logit.exp() / (1.0 + excess)),
        Form::Logarithm => shifted.zip(&excess.map(f64::ln_1p), |logit, log| logit - log),
    }
}
