//! Attention written out as two products with a softmax between them, and the transposes around them.

use std::ops::RangeInclusive;

use halfwise_kernels::DType;
use halfwise_kernels::activation::Activation;
use halfwise_kernels::attention::Zeroed;
use halfwise_kernels::binary::Arithmetic;
use halfwise_kernels::softmax::Form;

use super::flow::{Flow, fused};
use super::operands::{Binary, Side};
use crate::ir::{Adjustment, Attention, BufferId, Len, MatMul, Matrices, Op, Origin, Source, Step, View};

/// No exporter puts more steps than this between two landmarks, and the limit keeps the search linear.
const MAX_STEPS: usize = 12;
/// A factor of such a size may be applied at any other point.
const MODERATE: RangeInclusive<f64> = 1e-6..=1e6;

/// Starts from the product of queries and keys.
pub(super) fn recognise(flow: Flow, step: &Step) -> Option<Step> {
    best_supported(flow, |reads_caches| attention(flow, step, reads_caches))
}

/// Has attention that an operator made read its operands before they are rearranged.
pub(super) fn absorb_previous(flow: Flow, step: &Step) -> Option<Step> {
    let Op::Attention(old) = &step.op else { return None };
    let Attention { queries, keys, depth, value_depth, .. } = &**old;
    [&old.heads, queries, keys].iter().all(|len| **len != 0).then_some(())?;
    best_supported(flow, |rounding| {
        let mut builder = Builder { flow, queries, keys, scale: old.scale, adjustments: Vec::new() };
        let mut earliest = |source: &Source, size, through| {
            builder.factor(source.buffer, source.matrices.view(size), size, through)
        };
        let (query, _) = earliest(&old.query, [queries, depth], Through::FACTORS)?;
        let (key, rounded_key) = earliest(&old.key, [depth, keys], Through { factors: true, rounding })?;
        let (value, rounded_value) =
            earliest(&old.value, [keys, value_depth], Through { factors: false, rounding })?;
        let rounded = [rounded_key.or(old.rounded[0]), rounded_value.or(old.rounded[1])];
        let new = Attention { query, key, value, rounded, scale: builder.scale, ..(**old).clone() };
        Some(Step { op: Op::Attention(new.into()), ..step.clone() })
    })
}

/// What `make` gives when it may read caches, or else when it may not.
fn best_supported(flow: Flow, make: impl Fn(bool) -> Option<Step>) -> Option<Step> {
    [true, false].into_iter().find_map(|reads_caches| make(reads_caches).filter(|step| flow.supports(step)))
}

/// If it `reads_caches`, it takes float32 keys and values from before the casts that round them.
fn attention(flow: Flow, step: &Step, reads_caches: bool) -> Option<Step> {
    let (first, key, scale) = scaled_product(step)?;
    let MatMul { products: heads, rows: queries, depth, columns: keys, .. } = first;
    let mut builder = Builder { flow, queries, keys, scale, adjustments: Vec::new() };
    let probabilities = builder.follow_scores(step.output())?;
    let (weights, zeroed) = match without_nans(flow, probabilities) {
        Some(weights) => (weights, Zeroed::WhenNan),
        None => (probabilities, Zeroed::Never),
    };
    let last = flow.next(weights)?;
    let (second, value, _) = scaled_product(last)
        .filter(|&(second, _, scale)| scale == 1.0 && second.left == flow.recast(weights))?;
    let ([query_view, key_view], [weight_view, value_view]) = (first.views(), second.views());
    let sizes = [(&second.products, heads), (&second.rows, queries), (&second.depth, keys)];
    (weight_view.is_dense() && sizes.iter().all(|(own, wanted)| flow.equal(own, wanted))).then_some(())?;

    let value_depth = &second.columns;
    let (query, _) = builder.factor(first.left, query_view, [queries, depth], Through::FACTORS)?;
    let through = |factors| Through { factors, rounding: reads_caches };
    let (key, rounded_key) = builder.factor(key, key_view, [depth, keys], through(true))?;
    let (value, rounded_value) =
        builder.factor(value, value_view, [&second.depth, value_depth], through(false))?;
    let (result, output) = destination(flow, last.output(), [&second.rows, value_depth])?;
    let Builder { scale, adjustments, .. } = builder;
    let [heads, queries, keys, depth, value_depth] =
        [heads, queries, keys, depth, value_depth].map(Len::clone);
    let attention = Attention {
        heads,
        queries,
        keys,
        depth,
        value_depth,
        query,
        key,
        value,
        past: None,
        rounded: [rounded_key, rounded_value],
        band: None,
        sinks: None,
        output,
        scale,
        adjustments,
        zeroed,
    };
    Some(fused(step, "Attention", Op::Attention(attention.into()), result))
}

/// A product that has at most one constant factor, with its right operand and that factor.
fn scaled_product(step: &Step) -> Option<(&MatMul, BufferId, f64)> {
    let Op::MatMul(product) = &step.op else { return None };
    let scale = product.epilogue.factor().map(f64::from).filter(|scale| MODERATE.contains(&scale.abs()))?;
    (product.products != 0 && product.rows != 0).then_some((product, product.right.buffer()?, scale))
}

struct Builder<'a> {
    flow: Flow<'a>,
    queries: &'a Len,
    keys: &'a Len,
    scale: f64,
    adjustments: Vec<Adjustment>,
}

impl Builder<'_> {
    /// Takes in the steps up to the softmax, and returns its output.
    fn follow_scores(&mut self, mut scores: BufferId) -> Option<BufferId> {
        for _ in 0..MAX_STEPS {
            let (step, own) = (self.flow.next(scores)?, self.flow.recast(scores));
            let adjustment = match &step.op {
                Op::Softmax { form: Form::Probability, len, inner, .. } => {
                    return (*inner == 1 && self.flow.equal(len, self.keys)).then(|| step.output());
                }
                Op::Activation { function: Activation::Tanh, .. } => Adjustment::Tanh,
                Op::Select { condition, yes, no, shape } if self.flow.equally_long(step.output(), own) => {
                    let when = no.buffer == own;
                    let fill = self.flow.scalar(if when { yes } else { no }.buffer)? as f32;
                    Adjustment::Replace { mask: self.mask(Side::new(condition, shape))?, when, fill }
                }
                _ => self.arithmetic(Binary::of(step, own).filter(|binary| binary.own.is_whole())?)?,
            };
            match adjustment {
                Adjustment::Scale(factor) if self.adjustments.is_empty() => self.scale *= factor,
                _ => self.adjustments.push(adjustment),
            }
            scores = step.output();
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

    fn mask(&mut self, operand: Side) -> Option<Source> {
        let is_readable = |it: &Matrices| it.column_stride == 0 || it.column_stride == 1;
        let start = Trail::at(operand.id, operand.view());
        Some(self.source(start, [self.queries, self.keys], Through::COPIES, is_readable)?.0)
    }

    fn factor(
        &mut self,
        id: BufferId,
        view: View,
        size: [&Len; 2],
        through: Through,
    ) -> Option<(Source, Option<DType>)> {
        self.source(Trail::at(id, view), size, through, Matrices::has_unit_stride)
    }

    /// The earliest buffer in which the kernel can read an operand, and the type that it is rounded to afterwards.
    fn source(
        &mut self,
        start: Trail,
        size: [&Len; 2],
        through: Through,
        is_readable: fn(&Matrices) -> bool,
    ) -> Option<(Source, Option<DType>)> {
        let trails = std::iter::successors(Some(start), |trail| trail.back(self.flow, through));
        let trails =
            trails.take(MAX_STEPS).filter(|trail| trail.rounded.is_none() || is_cache(self.flow, trail.id));
        let readable = |trail: Trail| {
            Some((trail.view.matrices(size, self.flow.context.symbols).filter(is_readable)?, trail))
        };
        let (matrices, trail) = trails.filter_map(readable).last()?;
        self.scale *= trail.scale;
        Some((Source { buffer: trail.id, matrices }, trail.rounded))
    }
}

/// Whether a buffer may hold a decoder's earlier tokens, which are too many to be rounded anew at every run.
fn is_cache(flow: Flow, id: BufferId) -> bool {
    let is_fed = matches!(flow.steps.buffers[id].origin, Origin::Input(_));
    flow.dtype(id) == DType::F32
        && (is_fed || flow.writer(id).is_some_and(|it| matches!(it.op, Op::Concat { .. })))
}

/// What an operand is followed back through, besides copies and widening casts.
#[derive(Clone, Copy)]
struct Through {
    factors: bool,
    rounding: bool,
}

impl Through {
    const COPIES: Self = Self { factors: false, rounding: false };
    const FACTORS: Self = Self { factors: true, rounding: false };
}

/// An operand as a multiple of a view of some buffer, perhaps rounded.
#[derive(Clone)]
struct Trail {
    id: BufferId,
    view: View,
    scale: f64,
    rounded: Option<DType>,
}

impl Trail {
    fn at(id: BufferId, view: View) -> Self {
        Self { id, view, scale: 1.0, rounded: None }
    }

    /// The same in terms of the buffer one step earlier.
    fn back(&self, flow: Flow, through: Through) -> Option<Self> {
        let step = flow.writer(self.id)?;
        match step.op {
            Op::Views { input, ref views } => {
                let output = step.outputs.iter().position(|&id| id == Some(self.id))?;
                Some(Self {
                    id: input,
                    view: self.view.through(&views[output], flow.context.symbols)?,
                    ..*self
                })
            }
            Op::Cast { input } if flow.unwidened(self.id) == input => {
                Some(Self { id: input, ..self.clone() })
            }
            Op::Cast { input } if through.rounding && flow.cast_input(step).is_some() => {
                Some(Self { id: input, rounded: Some(flow.dtype(self.id)), ..self.clone() })
            }
            _ => Binary::both(step).filter(|_| through.factors).find_map(|binary| {
                let scale = self.scale * constant_factor(flow, binary)?;
                Some(Self { id: binary.own.id, scale, ..self.clone() })
            }),
        }
    }
}

/// What a step multiplies its operand by, if that is all it does, and the factor is [moderate](MODERATE).
fn constant_factor(flow: Flow, binary: Binary) -> Option<f64> {
    let [factor, 0.0] = binary.affine(flow.scalar(binary.other.id)?)? else { return None };
    MODERATE.contains(&factor.abs()).then_some(factor)
}

/// The result of `Where(IsNaN(probabilities), 0, probabilities)`, if nothing else reads them.
fn without_nans(flow: Flow, probabilities: BufferId) -> Option<BufferId> {
    let probabilities = flow.recast(probabilities);
    let [test, choice] = flow.readers(probabilities)?;
    let (Op::IsNan { .. }, Op::Select { condition, yes, no, shape }) = (&test.op, &choice.op) else {
        return None;
    };
    let is_guard = condition.buffer == test.output()
        && flow.readers::<1>(condition.buffer).is_some()
        && flow.scalar(yes.buffer) == Some(0.0)
        && no.buffer == probabilities
        && [condition, no].iter().all(|operand| Side::new(operand, shape).is_whole());
    is_guard.then(|| choice.output())
}

/// The last buffer, among the rearrangements of `result`, that the kernel can write.
fn destination(flow: Flow, result: BufferId, size: [&Len; 2]) -> Option<(BufferId, Matrices)> {
    let symbols = flow.context.symbols;
    let places = std::iter::successors(Some((result, View::dense(flow.len(result)))), |(id, place)| {
        let step = flow.next(*id)?;
        let (Op::Views { views, .. }, &[Some(output)]) = (&step.op, &step.outputs[..]) else { return None };
        Some((
            output,
            place.through(&views[0].inverse().filter(|_| flow.equally_long(output, result))?, symbols)?,
        ))
    });
    let writable = |(id, place): (BufferId, View)| {
        Some((id, place.matrices(size, symbols).filter(|it| it.column_stride == 1)?))
    };
    places.take(MAX_STEPS).filter_map(writable).last()
}
