//! One head's operands, and the changes to its scores.

use std::ops::{Add, Mul, Range};

use super::description::{Adjustment, Attention, Inputs, Source};
use super::running::{Running, multiply};
use crate::access::matrix::Matrix;
use crate::elementwise::activation::Activation;
use crate::simd::{Simd, for_each_vector, map};
use crate::{Bool, Float, Isa, Slice, vectorized, with_float};

pub(super) struct Head<'a> {
    pub attention: &'a Attention,
    pub inputs: Inputs<'a>,
    pub isa: Isa,
    pub index: usize,
}

impl<'a> Head<'a> {
    pub fn matrix(&self, source: &Source) -> Matrix<'a> {
        source.matrices.matrix(self.inputs.of(source), self.index)
    }

    /// Writes some queries, times the scale, into rows that are `stride` apart.
    pub fn scale_queries(&self, queries: Range<usize>, rows: &mut [f32], stride: usize) {
        let Attention { query, sizes, scale, .. } = self.attention;
        self.matrix(query).read(self.isa, queries, 0..sizes.depth, rows, stride);
        vectorized!(self.isa, _simd => multiply(rows, *scale as f32));
    }

    /// How each query's softmax stands before it has met a key.
    pub fn start(&self) -> Running {
        let Some(sinks) = &self.attention.sinks else { return Running::START };
        let mut score = [0.0];
        self.matrix(sinks).read(self.isa, 0..1, 0..1, &mut score, 1);
        Running::after(score[0])
    }

    /// The part of `keys` that holds all that `queries` see of it, from a multiple of `unit` on.
    pub fn seen(&self, queries: Range<usize>, keys: Range<usize>, unit: usize) -> Range<usize> {
        let visible = queries.map(|query| self.visible(query, &keys)).filter(|visible| !visible.is_empty());
        let all = visible.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end));
        all.map_or(0..0, |all| all.start - all.start % unit..all.end)
    }

    fn visible(&self, query: usize, keys: &Range<usize>) -> Range<usize> {
        let Range { start, end } = (self.inputs.visible)(self.index, query);
        start.clamp(keys.start, keys.end)..end.clamp(keys.start, keys.end)
    }

    /// Adjusts a row of `scores` for each query, and makes all else than a visible key's -∞.
    pub fn adjust_all(&self, queries: Range<usize>, keys: Range<usize>, scores: &mut [f32]) {
        if keys.is_empty() {
            return;
        }
        let stride = scores.len() / queries.len();
        for adjustment in &self.attention.adjustments {
            self.adjust(adjustment, queries.clone(), keys.clone(), scores);
        }
        for (query, row) in queries.zip(scores.chunks_exact_mut(stride)) {
            let visible = self.visible(query, &keys);
            row[..visible.start - keys.start].fill(f32::NEG_INFINITY);
            row[visible.end - keys.start..].fill(f32::NEG_INFINITY);
        }
    }

    fn adjust(&self, adjustment: &Adjustment, queries: Range<usize>, keys: Range<usize>, scores: &mut [f32]) {
        let stride = scores.len() / queries.len();
        match adjustment {
            Adjustment::Scale(factor) => vectorized!(self.isa, _simd => multiply(scores, *factor as f32)),
            Adjustment::Tanh => Activation::Tanh.apply(self.isa, scores),
            Adjustment::Add(source) | Adjustment::Multiply(source) => {
                let (rows, adds) =
                    (scores.chunks_exact_mut(stride), matches!(adjustment, Adjustment::Add(_)));
                let mut rows = rows.zip(self.rows(source, queries, keys));
                with_float!(self.inputs.of(source).dtype(), T => vectorized!(self.isa, simd => {
                    for (row, values) in &mut rows {
                        match adds {
                            true => combine(simd, row, values.typed::<T>(), Add::add),
                            false => combine(simd, row, values.typed::<T>(), Mul::mul),
                        }
                    }
                }));
            }
            Adjustment::Replace { mask, when, fill } => {
                for (row, mask) in scores.chunks_exact_mut(stride).zip(self.rows(mask, queries, keys)) {
                    vectorized!(self.isa, _simd => replace(row, mask.typed(), *when, *fill));
                }
            }
        }
    }

    /// For each query, a mask's value for each key, or else one value for all the keys.
    fn rows(
        &self,
        mask: &Source,
        queries: Range<usize>,
        keys: Range<usize>,
    ) -> impl Iterator<Item = Slice<'_>> {
        let mask = self.matrix(mask);
        assert!(mask.column_stride <= 1);
        let keys = if mask.column_stride == 0 { 0..1 } else { keys };
        queries.map(move |query| mask.offset(query * mask.row_stride).data.range(keys.clone()))
    }
}

/// `values` has one for each score that is not padding, or one for them all.
#[inline(always)]
fn combine<S: Simd, T: Float>(
    simd: S,
    scores: &mut [f32],
    values: &[T],
    op: impl Fn(S::Vector, S::Vector) -> S::Vector,
) {
    if let [all] = *values {
        return map::map(
            simd,
            scores,
            #[inline(always)]
            |scores| op(scores, simd.splat(all.widen())),
        );
    }
    for_each_vector!(S, values.len(), lanes => {
        let scores = &mut scores[lanes.start..];
        simd.store(op(simd.load(scores), simd.load_or(&values[lanes], 0.0)), scores);
    });
}

#[inline(always)]
fn replace(scores: &mut [f32], mask: &[Bool], when: bool, fill: f32) {
    match *mask {
        [all] if bool::from(all) == when => scores.fill(fill),
        _ => {
            for (score, &mask) in scores.iter_mut().zip(mask) {
                *score = if bool::from(mask) == when { fill } else { *score };
            }
        }
    }
}
