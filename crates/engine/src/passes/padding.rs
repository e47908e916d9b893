//! Zeros that a `Pad` puts round images, left to the convolution after it.

use super::flow::Flow;
use crate::ir::{Convolution, Len, Op, Step};

pub(super) fn absorb_previous(flow: Flow, step: &Step) -> Option<Step> {
    let Op::Convolution(convolution) = &step.op else { return None };
    let Op::Pad { input, ref shape, ref borders } = flow.writer(convolution.input)?.op else { return None };
    let (mut window, channels) = (convolution.window.clone(), Len::from(convolution.filter.inputs));
    // The weights of a volume may be packed for a depth that has no padding.
    (window.axes.len() <= 2).then_some(())?;
    // An axis that is 1 long may stand anywhere.
    let mut given = shape.iter().zip(borders).filter(|&(len, border)| *len != 1 || *border != [0, 0]);
    let mut take = |padded: &Len| {
        let (len, &[before, after]) = if *padded == 1 { (&Len::ONE, &[0, 0]) } else { given.next()? };
        flow.equal(padded, &(len + (before + after))).then(|| (len.clone(), [before, after]))
    };
    (take(&window.batch)?.1 == [0, 0]).then_some(())?;
    for axis in &mut window.axes {
        let (len, [before, after]) = take(&axis.input)?;
        (axis.input, axis.padding) = (len, [&axis.padding[0] + before, &axis.padding[1] + after]);
    }
    (take(&channels)?.1 == [0, 0]).then_some(())?;
    let op = Op::Convolution(Convolution { input, window, ..*convolution.clone() }.into());
    Some(Step { op, operations: [&step.operations[..], &["Pad"]].concat(), ..step.clone() })
}
