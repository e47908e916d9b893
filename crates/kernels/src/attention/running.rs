//! A softmax that meets its scores a block at a time.

use super::description::Zeroed;
use crate::norm::softmax::greatest;
use crate::simd::math::{coarse, exp_nonpositive};
use crate::simd::{Simd, Vector};
use crate::{Isa, vectorized};

/// A query's greatest score so far, and the sum of the exponentials of its scores less that.
#[derive(Clone, Copy)]
pub(super) struct Running {
    pub greatest: f32,
    pub total: f32,
}

impl Running {
    /// Being finite, it takes a score of -∞ to a weight of zero rather than to NaN.
    pub const START: Self = Self { greatest: f32::MIN, total: 0.0 };

    /// After one score.
    pub fn after(score: f32) -> Self {
        let greatest = score.max(f32::MIN);
        Self { greatest, total: (score - greatest).exp() }
    }

    #[inline(always)]
    pub fn finish(self, zeroed: Zeroed, sums: &mut [f32]) {
        match zeroed.covers(self.total.into()) {
            true => sums.fill(0.0),
            false => multiply(sums, self.total.recip()),
        }
    }
}

/// Turns a row of scores for each query into weights, and brings its row of `sums` to their scale.
#[expect(clippy::redundant_closure, reason = "only a closure can be marked to be inlined")]
pub(super) fn exponentiate(
    isa: Isa,
    is_coarse: bool,
    scores: &mut [f32],
    running: &mut [Running],
    sums: &mut [f32],
) {
    vectorized!(isa, simd => match is_coarse {
        true => exponentiate_with(simd, #[inline(always)] |x| coarse::weight(x), scores, running, sums),
        false => exponentiate_with(simd, #[inline(always)] |x| exp_nonpositive(x), scores, running, sums),
    });
}

#[inline(always)]
fn exponentiate_with<S: Simd>(
    simd: S,
    exp: impl Fn(S::Vector) -> S::Vector,
    scores: &mut [f32],
    running: &mut [Running],
    sums: &mut [f32],
) {
    let (width, stride) = (scores.len() / running.len(), sums.len() / running.len());
    // With all the maxima found first, no row's exponentials wait for a reduction.
    for (row, running) in running.iter_mut().enumerate() {
        let greatest = greatest(simd, &scores[row * width..][..width]).max(running.greatest);
        if running.total != 0.0 && greatest != running.greatest {
            let factor = (running.greatest - greatest).exp();
            running.total *= factor;
            multiply(&mut sums[row * stride..][..stride], factor);
        }
        running.greatest = greatest;
    }
    for (running, row) in running.iter_mut().zip(scores.chunks_exact_mut(width)) {
        let (mut total, greatest) = (simd.splat(0.0), simd.splat(running.greatest));
        // A row is whole panels, and two exponentials at once hide some of each other's latency.
        for pair in row.chunks_exact_mut(2 * S::LANES) {
            let (first, second) = pair.split_at_mut(S::LANES);
            let weights = [exp(simd.load(first) - greatest), exp(simd.load(second) - greatest)];
            simd.store(weights[0], first);
            simd.store(weights[1], second);
            total = total + (weights[0] + weights[1]);
        }
        running.total += total.sum();
    }
}

#[inline(always)]
pub(super) fn multiply(values: &mut [f32], factor: f32) {
    for value in values {
        *value *= factor;
    }
}
