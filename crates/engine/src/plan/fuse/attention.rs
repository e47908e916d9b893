//! Attention written out as two products with a softmax between them, and the transposes around them.

use halfwise_kernels::activation::Activation;
use halfwise_kernels::attention::{Adjustment, Attention, HeadSizes, Inputs, Source, Zeroed};
use halfwise_kernels::binary::Arithmetic;
use halfwise_kernels::gemm;
use halfwise_kernels::strided::{Matrices, View};

use super::Fused;
use super::flow::{Binary, Flow, Operand};
use crate::backend::Work;
use crate::operator::{Planned, Role};
use crate::plan::step::{BufferId, Step};

/// No exporter puts more steps than this between two landmarks, and the limit keeps the search linear.
const MAX_STEPS: usize = 12;

/// Starts from the product of queries and keys.
pub(super) fn recognise(flow: Flow, first: &Step) -> Option<Fused> {
    let Role::MatMul(sizes, views) = first.role() else { return None };
    let gemm::Sizes { products: heads, rows: queries, depth, columns: keys } = *sizes;
    let mut builder =
        Builder { flow, queries, keys, inputs: Vec::new(), scale: 1.0, adjustments: Vec::new() };
    let probabilities = builder.follow_scores(first.output())?;
    let (weights, zeroed) = match without_nans(flow, probabilities) {
        Some(weights) => (weights, Zeroed::WhenNan),
        None => (probabilities, Zeroed::Never),
    };
    let second =
        flow.next(weights).filter(|step| step.inputs.first() == Some(&Some(flow.recast(weights))))?;
    let Role::MatMul(sizes, [weight_view, value_view]) = second.role() else { return None };
    (weight_view.is_dense() && [sizes.products, sizes.rows, sizes.depth] == [heads, queries, keys])
        .then_some(())?;

    let value_depth = sizes.columns;
    let query = builder.factor(Operand { id: first.inputs[0]?, view: &views[0] }, [queries, depth], true)?;
    let key = builder.factor(Operand { id: first.inputs[1]?, view: &views[1] }, [depth, keys], true)?;
    let value =
        builder.factor(Operand { id: second.inputs[1]?, view: value_view }, [keys, value_depth], false)?;
    let (id, output) = destination(flow, second.output(), [queries, value_depth])?;
    let Builder { inputs, scale, adjustments, .. } = builder;
    let sizes = HeadSizes { heads, queries, keys, depth, value_depth };
    let attention = Attention { sizes, query, key, value, output, scale, adjustments, zeroed };
    let (flops, work) = (attention.flops(), Work::Attention(attention.clone()));
    let planned = Planned::run([[flow.len(id)]], move |io| {
        let output = io.output(0);
        attention.run(io.cpu, Inputs { slices: &io.inputs, visible: &|_, _| 0..keys }, output);
        Ok(())
    });
    let planned = Planned { flops, ..planned.with_role(Role::AnyTypes).with_work(work) };
    Some(Fused { operation: "Attention", planned, inputs, output: id })
}

struct Builder<'a> {
    flow: Flow<'a>,
    queries: usize,
    keys: usize,
    inputs: Vec<Option<BufferId>>,
    scale: f64,
    adjustments: Vec<Adjustment>,
}

impl Builder<'_> {
    /// Takes in the steps up to the softmax, and returns its output.
    fn follow_scores(&mut self, mut scores: BufferId) -> Option<BufferId> {
        for _ in 0..MAX_STEPS {
            let (step, own) = (self.flow.next(scores)?, self.flow.recast(scores));
            scores = step.writes().next().filter(|&id| self.flow.len(id) == self.flow.len(own))?;
            let adjustment = match step.role() {
                Role::Softmax { len } => return (*len == self.keys).then_some(scores),
                Role::Activation(Activation::Tanh) => Adjustment::Tanh,
                Role::Select(views) => self.selection(step, own, &views[0])?,
                _ => self.arithmetic(Binary::of(step, own)?)?,
            };
            match adjustment {
                Adjustment::Scale(factor) if self.adjustments.is_empty() => self.scale *= factor,
                _ => self.adjustments.push(adjustment),
            }
        }
        None
    }

    fn arithmetic(&mut self, binary: Binary) -> Option<Adjustment> {
        Some(match (constant_factor(self.flow, binary), binary.op) {
            (Some(factor), _) => Adjustment::Scale(factor),
            (None, Arithmetic::Add) => Adjustment::Add(self.mask(binary.other)?),
            (None, Arithmetic::Mul) => Adjustment::Multiply(self.mask(binary.other)?),
            _ => return None,
        })
    }

    fn selection(&mut self, step: &Step, scores: BufferId, view: &View) -> Option<Adjustment> {
        let [Some(id), Some(yes), Some(no)] = step.inputs[..] else { return None };
        let when = no == scores;
        let fill = self.flow.scalar(if when { yes } else { no })? as f32;
        Some(Adjustment::Replace { mask: self.mask(Operand { id, view })?, when, fill })
    }

    fn mask(&mut self, operand: Operand) -> Option<Source> {
        let size = [self.queries, self.keys];
        self.source(operand, size, false, |matrices| matrices.column_stride <= 1)
    }

    fn factor(&mut self, operand: Operand, size: [usize; 2], may_scale: bool) -> Option<Source> {
        self.source(operand, size, may_scale, Matrices::has_unit_stride)
    }

    /// Makes an input of the earliest buffer in which the kernel can read `operand`.
    fn source(
        &mut self,
        operand: Operand,
        [rows, columns]: [usize; 2],
        may_scale: bool,
        is_readable: fn(&Matrices) -> bool,
    ) -> Option<Source> {
        let start = Trail { id: operand.id, view: operand.view.clone(), scale: 1.0 };
        let trails = std::iter::successors(Some(start), |trail| trail.back(self.flow, may_scale));
        let readable = |trail: Trail| Some((trail.view.matrices(rows, columns).filter(is_readable)?, trail));
        let (matrices, trail) = trails.take(MAX_STEPS).filter_map(readable).last()?;
        self.scale *= trail.scale;
        self.inputs.push(Some(trail.id));
        Some(Source { input: self.inputs.len() - 1, matrices })
    }
}

/// An operand as a multiple of a view of some buffer.
struct Trail {
    id: BufferId,
    view: View,
    scale: f64,
}

impl Trail {
    /// The same in terms of the buffer one step earlier.
    fn back(&self, flow: Flow, may_scale: bool) -> Option<Self> {
        let (step, view, scale) = (flow.writer(self.id)?, self.view.clone(), self.scale);
        match step.role() {
            Role::Views(views) => {
                let output = step.outputs.iter().position(|&id| id == Some(self.id))?;
                Some(Self { id: step.input(), view: view.through(&views[output])?, scale })
            }
            Role::Cast if flow.unwidened(self.id) != self.id => Some(Self { id: step.input(), view, scale }),
            Role::Arithmetic(..) if may_scale => step.reads().find_map(|id| {
                let factor = constant_factor(flow, Binary::of(step, id)?)?;
                Some(Self { id, view: view.clone(), scale: scale * factor })
            }),
            _ => None,
        }
    }
}

/// What a step multiplies its operand by, if that is all it does, and the factor is moderate
/// enough to be applied at any other point.
fn constant_factor(flow: Flow, binary: Binary) -> Option<f64> {
    let [factor, 0.0] = binary.affine(flow.scalar(binary.other.id)?)? else { return None };
    (1e-6..=1e6).contains(&factor.abs()).then_some(factor)
}

/// The result of `Where(IsNaN(probabilities), 0, probabilities)`, if nothing else reads them.
fn without_nans(flow: Flow, probabilities: BufferId) -> Option<BufferId> {
    let probabilities = flow.recast(probabilities);
    let [test, choice] = flow.readers(probabilities)?;
    let (Role::IsNan, Role::Select(views)) = (test.role(), choice.role()) else { return None };
    let [Some(condition), Some(yes), Some(no)] = choice.inputs[..] else { return None };
    let is_guard = condition == test.output()
        && flow.readers::<1>(condition).is_some()
        && flow.scalar(yes) == Some(0.0)
        && no == probabilities
        && views[0].is_dense()
        && views[2].is_dense();
    is_guard.then(|| choice.output())
}

/// The last buffer, among the rearrangements of `result`, that the kernel can write.
fn destination(flow: Flow, result: BufferId, [rows, columns]: [usize; 2]) -> Option<(BufferId, Matrices)> {
    let start = (result, View::new(0, [(flow.len(result), 1)]));
    let places = std::iter::successors(Some(start), |(id, place)| {
        let step = flow.next(*id)?;
        let Role::Views(views) = step.role() else { return None };
        let output =
            (*step.outputs.first()?).filter(|&id| views.len() == 1 && flow.len(id) == flow.len(result))?;
        Some((output, place.through(&views[0].inverse()?)?))
    });
    let writable = |(id, place): (BufferId, View)| {
        Some((id, place.matrices(rows, columns).filter(|matrices| matrices.column_stride == 1)?))
    };
    places.take(MAX_STEPS).filter_map(writable).last()
}
