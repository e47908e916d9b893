//! Copies of copies, made as one: a change of layout, a channel shuffle and a slice, say.

use super::flow::Flow;
use crate::ir::{Op, Step};

pub(super) fn absorb_previous(flow: Flow, step: &Step) -> Option<Step> {
    let Op::Views { input: between, views } = &step.op else { return None };
    let previous = flow.writer(*between)?;
    let Op::Views { input, views: sources } = &previous.op else { return None };
    // Where the first copy must be made anyway, reading it is the cheaper.
    let is_view =
        |&place: &usize| flow.steps.steps.get(place).is_some_and(|it| matches!(it.op, Op::Views { .. }));
    flow.links.readers[*between].iter().all(is_view).then_some(())?;
    let source = &sources[previous.outputs.iter().position(|output| *output == Some(*between))?];
    let views = views.iter().map(|view| view.through(source, flow.context.symbols)).collect::<Option<_>>()?;
    Some(Step { op: Op::Views { input: *input, views }, ..step.clone() })
}
