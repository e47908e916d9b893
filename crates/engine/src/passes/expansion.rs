//! A 1×1 convolution left to the depthwise one after it, which computes each line as it needs it.
//! The widest value of an inverted residual block then never leaves the cache.

use super::flow::Flow;
use crate::ir::{Convolution, Op, Prologue, Step, Weights};

pub(super) fn absorb_previous(flow: Flow, step: &Step) -> Option<Step> {
    let Op::Convolution(second) = &step.op else { return None };
    let previous = flow.feeding_only(second.input).filter(|_| second.prologue.is_none())?;
    let Op::Convolution(first) = &previous.op else { return None };
    let Convolution { input, prologue: None, weights: Weights::Packed(weights), filter, window, epilogue } =
        &**first
    else {
        return None;
    };
    (window.is_pointwise() && !epilogue.has_operands()).then_some(())?;

    let (weights, epilogue, dtype) = (weights.clone(), epilogue.clone(), flow.dtype(second.input));
    let prologue = Some(Prologue::Expansion { weights, filter: *filter, epilogue, dtype });
    Some(Step {
        name: previous.name.clone(),
        operations: [&previous.operations[..], &step.operations].concat(),
        op: Op::Convolution(Convolution { input: *input, prologue, ..*second.clone() }.into()),
        outputs: step.outputs.clone(),
    })
}
