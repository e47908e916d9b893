//! Layer and RMS normalisation, written out as means, a square root and a division.

use halfwise_kernels::activation::Activation;
use halfwise_kernels::binary::Arithmetic;
use halfwise_kernels::reduce::Reducer;

use super::flow::{Flow, activation, fused};
use super::operands::{Binary, Side};
use crate::ir::{BufferId, Len, Op, Reduce, Step};

/// What a pattern turns out to compute.
struct Norm {
    input: BufferId,
    centres: bool,
    scale: Option<BufferId>,
    bias: Option<BufferId>,
    output: BufferId,
}

/// Starts from the mean of the squares.
pub(super) fn recognise(flow: Flow, mean: &Step) -> Option<Step> {
    let (squares, len) = mean_of_rows(mean)?;
    let (squared, total) = (base_of_square(flow, squares)?, flow.len(squares));
    let (epsilon, division) = division_by_root(flow, mean.output())?;
    flow.is_per_row(division.own, &len, &total).then_some(())?;
    let rows = Rows { flow, len: &len, total: &total };
    let Norm { input, centres, scale, bias, output } =
        rows.values_divided(squared, division).or_else(|| rows.scale_divided(squared, division))?;
    let op = Op::RowNorm { input, scale, bias, copy: None, len, centres, epsilon };
    Some(fused(mean, if centres { "LayerNormalization" } else { "RMSNormalization" }, op, output))
}

/// The input of a step that takes the mean of each run of elements, and the length of those.
fn mean_of_rows(step: &Step) -> Option<(BufferId, Len)> {
    let Op::Reduce(reduce @ Reduce { reducer: Reducer::Mean, .. }) = &step.op else { return None };
    reduce.middle().filter(|[_, inner]| *inner == 1).map(|[len, _]| (reduce.input, len))
}

/// The rows that are being normalised.
#[derive(Clone, Copy)]
struct Rows<'a> {
    flow: Flow<'a>,
    len: &'a Len,
    total: &'a Len,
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
            (next.op == op && next.own.is_whole() && flow.is_per_column(next.other, len, total)).then(|| {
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
        let fits =
            [division.other, shift.other].iter().all(|&parameter| flow.is_per_column(parameter, len, total))
                && sum.other.id == flow.recast(of_values.output)
                && flow.equal(&flow.len(sum.output), total);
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
    fn is_mean_of(self, operand: Side, x: BufferId) -> bool {
        let Self { flow, len, total } = self;
        let is_of_x = |(input, own): (BufferId, Len)| flow.unwidened(input) == x && flow.equal(&own, len);
        flow.is_per_row(operand, len, total)
            && flow.previous(operand.id).and_then(mean_of_rows).is_some_and(is_of_x)
    }
}

fn base_of_square(flow: Flow, id: BufferId) -> Option<BufferId> {
    let step = flow.previous(id)?;
    match (Binary::from_left(step), activation(step)) {
        (Some(Binary { op: Arithmetic::Mul, own, other, .. }), _)
            if own.id == other.id && own.is_whole() && other.is_whole() =>
        {
            Some(own.id)
        }
        (_, Some((Activation::Square, input))) => Some(input),
        _ => None,
    }
}

/// Finds epsilon and the last step in `… / √(variance + epsilon)`.
fn division_by_root(flow: Flow, variance: BufferId) -> Option<(f32, Binary)> {
    let sum = flow.next_binary(variance).filter(|sum| sum.op == Arithmetic::Add)?;
    let (epsilon, root) = (flow.scalar(sum.other.id)?, flow.next(sum.output)?);
    let inverse = match activation(root)?.0 {
        Activation::Pow { exponent: -0.5 } => Some(root.output()),
        Activation::Sqrt => reciprocal(flow, root.output()),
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
        None => matches!(activation(step), Some((Activation::Reciprocal, _))),
    };
    is_reciprocal.then(|| step.output())
}
