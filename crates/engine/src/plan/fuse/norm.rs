//! Layer and RMS normalisation, written out as means, a square root and a division.

use halfwise_kernels::activation::Activation;
use halfwise_kernels::binary::Arithmetic;
use halfwise_kernels::row_norm::{Operands, Outputs, RowNorm};

use super::Fused;
use super::flow::{Binary, Flow, Operand};
use crate::backend::Work;
use crate::operator::{Planned, Role};
use crate::plan::step::{BufferId, Step};

/// What a pattern turns out to compute.
struct Norm {
    input: BufferId,
    centres: bool,
    scale: Option<BufferId>,
    bias: Option<BufferId>,
    output: BufferId,
}

/// Starts from the mean of the squares.
pub(super) fn recognise(flow: Flow, mean: &Step) -> Option<Fused> {
    let &Role::Mean { len } = mean.role() else { return None };
    let (squared, total) = (base_of_square(flow, mean.input())?, flow.len(mean.input()));
    let (epsilon, division) = division_by_root(flow, mean.output())?;
    division.own.is_per_row(len, total).then_some(())?;
    let rows = Rows { flow, len, total };
    let Norm { input, centres, scale, bias, output } =
        rows.values_divided(squared, division).or_else(|| rows.scale_divided(squared, division))?;
    let norm = RowNorm { len, centres, epsilon };
    let planned = Planned::run([[total]], move |io| {
        let operands =
            Operands { input: io.input(0), scale: io.optional_input(1), bias: io.optional_input(2) };
        let outputs =
            Outputs { result: io.output(0), copy: io.optional_output(Role::COPY), statistics: None };
        norm.run(io.cpu, operands, outputs);
        Ok(())
    });
    Some(Fused {
        operation: if centres { "LayerNormalization" } else { "RMSNormalization" },
        planned: planned.with_role(Role::AnyTypesWithCopy).with_work(Work::RowNorm(norm)),
        inputs: vec![Some(input), scale, bias],
        output,
    })
}

/// The rows that are being normalised.
#[derive(Clone, Copy)]
struct Rows<'a> {
    flow: Flow<'a>,
    len: usize,
    total: usize,
}

impl Rows<'_> {
    /// `values / deviation · scale + bias`, where the last two may be missing.
    fn values_divided(self, squared: BufferId, division: Binary) -> Option<Norm> {
        let Self { flow, len, total } = self;
        division.other.is_whole().then_some(())?;
        // The values that are squared and those that are divided may have been centred separately.
        let values = [squared, division.other.id];
        let (input, centres) = match values.map(|id| self.before_centring(id)) {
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
        Some(Norm { input, centres, scale, bias, output })
    }

    /// TensorFlow's `x · factor + (bias − mean · factor)`, where `factor = scale / deviation`.
    fn scale_divided(self, squared: BufferId, division: Binary) -> Option<Norm> {
        let (Self { flow, len, total }, input) = (self, self.before_centring(squared)?);
        let [first, second] = flow.readers(division.output)?.map(|step| Binary::of(step, division.output));
        let products = [first?, second?];
        let is_product = |step: &Binary| step.op == Arithmetic::Mul && step.own.is_whole();
        let mut products = products.into_iter().filter(is_product);
        let of_values =
            products.clone().find(|step| step.other.is_whole() && flow.unwidened(step.other.id) == input)?;
        let of_means = products.find(|step| self.is_mean_of(step.other, input))?;
        let shift = flow
            .next_binary(of_means.output)
            .filter(|step| step.op == Arithmetic::Sub && !step.own_is_left)?;
        let sum = flow.next_binary(shift.output).filter(|step| step.op == Arithmetic::Add)?;
        let fits = [division.other, shift.other].iter().all(|parameter| parameter.is_per_column(len, total))
            && sum.other.id == flow.recast(of_values.output)
            && flow.len(sum.output) == total;
        let (scale, bias) = (Some(division.other.id), Some(shift.other.id));
        fits.then_some(Norm { input, centres: true, scale, bias, output: sum.output })
    }

    /// The `x` of which `id` is each row less its mean.
    fn before_centring(self, id: BufferId) -> Option<BufferId> {
        let Binary { op, own, other, .. } = Binary::from_left(self.flow.previous(id)?)?;
        let x = self.flow.unwidened(own.id);
        (op == Arithmetic::Sub && own.is_whole() && self.is_mean_of(other, x)).then_some(x)
    }

    /// Whether `operand` has, for each element of `x`, the mean of its row.
    fn is_mean_of(self, operand: Operand, x: BufferId) -> bool {
        let is_mean = |step: &Step| {
            matches!(*step.role(), Role::Mean { len } if len == self.len)
                && self.flow.unwidened(step.input()) == x
        };
        operand.is_per_row(self.len, self.total) && self.flow.previous(operand.id).is_some_and(is_mean)
    }
}

fn base_of_square(flow: Flow, id: BufferId) -> Option<BufferId> {
    let step = flow.previous(id)?;
    let is_square = match Binary::from_left(step) {
        Some(Binary { op, own, other, .. }) => op == Arithmetic::Mul && own.id == other.id && own.is_whole(),
        None => matches!(step.role(), Role::Activation(Activation::Square)),
    };
    is_square.then(|| step.input())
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
