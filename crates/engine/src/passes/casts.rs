//! Leaving casts to the kernels beside them, which widen what they read and round what they write.
//!
//! A rounding that the graph asks for is kept: it may move into the step before it, and no further.

use super::flow::Flow;
use crate::ir::{Op, Step};

/// Has a step read half values rather than their float32 copies.
pub(super) fn skip_widening(flow: Flow, step: &Step) -> Option<Step> {
    (step.op.takes_any_vector_types() && step.reads().any(|id| flow.unwidened(id) != id)).then_some(())?;
    let mut step = step.clone();
    step.op.operands_mut().for_each(|id| *id = flow.unwidened(*id));
    Some(step)
}

/// Has a step write the type that its output is cast to: instead of its own, or else beside it.
pub(super) fn absorb_next(flow: Flow, step: &Step) -> Option<Step> {
    // A residual has the output's type.
    step.op.epilogue().map_or(step.op.takes_any_vector_types(), |it| it.residual.is_none()).then_some(())?;
    let readers = &flow.links.readers[(*step.outputs.first()?)?];
    let cast = readers
        .iter()
        .filter_map(|&place| flow.steps.steps.get(place))
        .find(|it| flow.cast_input(it).is_some())?;
    let mut step = step.clone();
    match &mut step.op {
        _ if readers.len() == 1 => step.outputs[0] = Some(cast.output()),
        Op::RowNorm { copy, .. } => *copy = Some(cast.output()),
        _ => return None,
    }
    step.operations.extend(&cast.operations);
    Some(step)
}
