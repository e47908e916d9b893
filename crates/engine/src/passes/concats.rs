//! A `Concat` of pieces that already lie side by side in some buffer takes that buffer instead.
//!
//! Each `Concat` of a DenseNet lists all the inputs of the one before, and YOLO joins what it has just split.
//! Afterwards each piece is in only one `Concat`, so it can be [written there](super::parts).

use super::flow::Flow;
use crate::ir::{BufferId, Len, Op, Step, View};

pub(super) fn reuse_wholes(flow: Flow, step: &Step) -> Option<Step> {
    let Op::Concat { inputs: given, widths, rows } = &step.op else { return None };
    let (place, mut inputs, mut widths, mut first) =
        (flow.links.writers[step.output()]?, given.clone(), widths.clone(), 0);
    while first < inputs.len() {
        let pieces = &inputs[first..];
        let found = joined_before(flow, pieces, rows, place)
            .or_else(|| split_from(flow, pieces, &widths[first..], rows));
        let Some((whole, count)) = found else {
            first += 1;
            continue;
        };
        let width = widths.drain(first..first + count).fold(Len::ZERO, |sum, width| sum + width);
        widths.insert(first, width);
        inputs.splice(first..first + count, [whole]);
    }
    (inputs.len() < given.len())
        .then(|| Step { op: Op::Concat { inputs, widths, rows: rows.clone() }, ..step.clone() })
}

/// The result of a `Concat` before `place` that joins several of the first `pieces`, and how many.
fn joined_before(flow: Flow, pieces: &[BufferId], rows: &Len, place: usize) -> Option<(BufferId, usize)> {
    flow.links.readers[pieces[0]].iter().take_while(|&&reader| reader < place).find_map(|&reader| {
        let step = &flow.steps.steps[reader];
        let Op::Concat { inputs, rows: own, .. } = &step.op else { return None };
        (inputs.len() > 1 && pieces.starts_with(inputs) && flow.equal(own, rows))
            .then(|| (step.output(), inputs.len()))
    })
}

/// The buffer that several of the first `pieces` are all the columns of, and how many.
fn split_from(flow: Flow, pieces: &[BufferId], widths: &[Len], rows: &Len) -> Option<(BufferId, usize)> {
    let Op::Views { input: whole, .. } = flow.writer(pieces[0])?.op else { return None };
    let (stride, mut column) = (flow.len(whole).divided_by(rows)?, Len::ZERO);
    for (index, (&piece, width)) in pieces.iter().zip(widths).enumerate() {
        let step = flow.writer(piece)?;
        let Op::Views { input, views } = &step.op else { return None };
        let view = &views[step.outputs.iter().position(|&id| id == Some(piece))?];
        let expected = View::new(column.clone(), [(rows.clone(), stride.clone()), (width.clone(), Len::ONE)]);
        (*input == whole && *view == expected).then_some(())?;
        column = column + width;
        if column == stride {
            return (index > 0).then_some((whole, index + 1));
        }
    }
    None
}
