//! Squeeze-and-excitation: a factor for each channel of each image, left to the 1×1 convolution
//! after it, which applies it while it widens its input.

use halfwise_kernels::binary::Arithmetic;

use super::flow::Flow;
use super::operands::Binary;
use crate::ir::{Convolution, Len, Op, Prologue, Step, View, volume};

pub(super) fn absorb_previous(flow: Flow, step: &Step) -> Option<Step> {
    let Op::Convolution(convolution) = &step.op else { return None };
    let Convolution { input, prologue: None, ref window, filter, .. } = **convolution else { return None };
    let (pixels, channels) = (volume(window.axes.iter().map(|axis| &axis.input)), Len::from(filter.inputs));
    let by_channel = View::new(
        Len::ZERO,
        [(window.batch.clone(), channels.clone()), (pixels, Len::ZERO), (channels, Len::ONE)],
    );
    let is_gating = |it: &Binary| {
        it.op == Arithmetic::Mul && it.own.is_whole() && it.other.view().is(&by_channel, flow.context.symbols)
    };
    let gating = Binary::both(flow.feeding_only(input).filter(|_| flow.len(input) != 0)?).find(is_gating)?;
    let prologue = Some(Prologue::Gate(gating.other.id));
    let op = Op::Convolution(Convolution { input: gating.own.id, prologue, ..*convolution.clone() }.into());
    Some(Step { op, operations: [&step.operations[..], &["Gate"]].concat(), ..step.clone() })
}
