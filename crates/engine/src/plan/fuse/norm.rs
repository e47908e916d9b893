//! Layer and RMS normalisation, written out as means, a square root and a division.

use halfwise_kernels::activation::Activation;
use halfwise_kernels::binary::Arithmetic;
use halfwise_kernels::row_norm::{Operands, RowNorm};

use super::Fused;
use super::flow::{Binary, Flow};
use crate::operator::{Planned, Role};
use crate::plan::step::{BufferId, Step};

/// Starts from the mean of the squares.
pub(super) fn recognise(flow: Flow, mean: &Step) -> Option<Fused> {
    let &Role::Mean { len } = mean.role() else { return None };
    let (squared, total) = (base_of_square(flow, mean.input())?, flow.len(mean.input()));
    let (epsilon, division) = division_by_root(flow, mean.output())?;
    (division.own.is_per_row(len, total) && division.other.is_whole()).then_some(())?;
    // The values that are squared and those that are divided may have been centred separately.
    let values = [squared, division.other.id];
    let (input, centres) = match values.map(|id| before_centring(flow, id, len)) {
        [Some(first), Some(second)] if first == second => (first, true),
        _ if flow.unwidened(values[0]) == flow.unwidened(values[1]) => (squared, false),
        _ => return None,
    };

    let mut output = division.output;
    let [scale, bias] = [Arithmetic::Mul, Arithmetic::Add].map(|op| {
        let next = flow.next_binary(output)?;
        (next.op == op && next.own.is_whole() && next.other.is_per_column(len, total)).then(|| {
            output = next.output;
            next.other.id
        })
    });
    let norm = RowNorm { len, centres, epsilon };
    let planned = Planned::run([[total]], move |io| {
        let operands =
            Operands { input: io.input(0), scale: io.optional_input(1), bias: io.optional_input(2) };
        norm.run(io.cpu, operands, io.output(0), None);
        Ok(())
    });
    Some(Fused {
        operation: if centres { "LayerNormalization" } else { "RMSNormalization" },
        planned: planned.with_role(Role::AnyTypes),
        inputs: vec![Some(input), scale, bias],
        output,
    })
}

fn base_of_square(flow: Flow, id: BufferId) -> Option<BufferId> {
    let step = flow.previous(id)?;
    let is_square = match Binary::from_left(step) {
        Some(Binary { op, own, other, .. }) => op == Arithmetic::Mul && own.id == other.id && own.is_whole(),
        None => matches!(step.role(), Role::Activation(Activation::Square)),
    };
    is_square.then(|| step.input())
}

/// The `x` of which `id` is each row less its mean.
fn before_centring(flow: Flow, id: BufferId, len: usize) -> Option<BufferId> {
    let Binary { op, own: x, other: means, .. } = Binary::from_left(flow.previous(id)?)?;
    let mean = flow.previous(means.id)?;
    let is_centring = op == Arithmetic::Sub
        && x.is_whole()
        && means.is_per_row(len, flow.len(id))
        && matches!(*mean.role(), Role::Mean { len: own } if own == len)
        && flow.unwidened(mean.input()) == flow.unwidened(x.id);
    is_centring.then(|| flow.unwidened(x.id))
}

/// Finds epsilon and the last step in `… / √(variance + epsilon)`.
fn division_by_root(flow: Flow, variance: BufferId) -> Option<(f32, Binary)> {
    let sum = flow.next_binary(variance).filter(|sum| sum.op == Arithmetic::Add)?;
    let (epsilon, root) = (flow.scalar(sum.other.id)?, flow.next(sum.output)?);
    let inverse = match root.role() {
        Role::Activation(Activation::Pow { exponent: -0.5 }) => Some(root.output()),
        Role::Activation(Activation::Sqrt) => reciprocal(flow, root.output()),
        _ => return None,
    };
    let division = match inverse {
        Some(inverse) => flow.next_binary(inverse).filter(|step| step.op == Arithmetic::Mul),
        None => {
            flow.next_binary(root.output()).filter(|step| step.op == Arithmetic::Div && !step.own_is_left)
        }
    };
    Some((epsilon as f32, division?))
}

fn reciprocal(flow: Flow, id: BufferId) -> Option<BufferId> {
    let step = flow.next(id)?;
    let is_reciprocal = match Binary::from_left(step) {
        Some(Binary { op, own, .. }) => op == Arithmetic::Div && flow.scalar(own.id) == Some(1.0),
        None => matches!(step.role(), Role::Activation(Activation::Reciprocal)),
    };
    is_reciprocal.then(|| step.output())
}
