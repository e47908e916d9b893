//! What the calls on the CPU for one set of lengths have in common with those for any other.

use crate::cpu::{self, Binding, Call};
use crate::ir::{Attention, Op, Step, Steps};

/// How much of a step's call on the CPU is the same for all lengths.
pub(crate) enum Reuse {
    Whole(Call),
    /// These buffers, with the kernel of the earlier step at this place.
    Buffers(Call, usize),
    Nothing,
}

/// For each step. `example` is any binding that the steps serve.
pub(super) fn reusable(Steps { steps, buffers, .. }: &Steps, example: &Binding) -> Vec<Reuse> {
    let mut last_attention: Option<(usize, Box<Attention>)> = None;
    let reuse = |(place, step): (usize, &Step)| {
        let (call, varies) = example.lengths.noting_use(|| cpu::prepare(step, buffers, example));
        let Some(call) = call.ok().filter(|_| !matches!(step.op, Op::Opaque { .. })) else {
            return Reuse::Nothing;
        };
        if !varies {
            return Reuse::Whole(call);
        }
        let Some(own) = without_buffers(step) else { return Reuse::Nothing };
        // A transformer's layers differ only in their buffers.
        if let Some((twin, _)) = last_attention.as_ref().filter(|last| last.1 == own) {
            return Reuse::Buffers(call, *twin);
        }
        last_attention = Some((place, own));
        Reuse::Nothing
    };
    steps.iter().enumerate().map(reuse).collect()
}

fn without_buffers(step: &Step) -> Option<Box<Attention>> {
    let mut op = step.op.clone();
    op.operands_mut().for_each(|id| *id = 0);
    if let Op::Attention(attention) = op { Some(attention) } else { None }
}
