//! The `post_transform` that turns a model's scores into probabilities.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};

use crate::Result;
use crate::onnx::elementwise::functions::logistic;
use crate::operator::Loader;

/// A score no larger than this counts as zero.
const NEGLIGIBLE: f64 = 1e-7;
/// Newton's method reaches float64's precision in fewer, from any float32 probability.
const PROBIT_STEPS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transform {
    None,
    Logistic,
    Softmax,
    /// A softmax that leaves zeros out, and as they are.
    SoftmaxZero,
    Probit,
}

impl Transform {
    pub fn read(node: &mut Loader) -> Result<Self> {
        let choices = [
            ("NONE", Self::None),
            ("LOGISTIC", Self::Logistic),
            ("SOFTMAX", Self::Softmax),
            ("SOFTMAX_ZERO", Self::SoftmaxZero),
            ("PROBIT", Self::Probit),
        ];
        node.choice("post_transform", &choices)
    }

    pub fn apply(self, row: &mut [f64]) {
        match self {
            Self::None => {}
            Self::Logistic => row.iter_mut().filter(|it| !it.is_nan()).for_each(|it| *it = logistic(*it)),
            Self::Probit => row.iter_mut().for_each(|score| *score = probit(*score)),
            Self::Softmax => softmax(row, |_| false),
            Self::SoftmaxZero => softmax(row, |score| score.abs() <= NEGLIGIBLE),
        }
    }
}

fn softmax(row: &mut [f64], is_left_out: fn(f64) -> bool) {
    let highest = row.iter().copied().filter(|&score| !is_left_out(score)).fold(f64::NEG_INFINITY, f64::max);
    row.iter_mut()
        .for_each(|score| *score = if is_left_out(*score) { 0.0 } else { (*score - highest).exp() });
    let total: f64 = row.iter().sum();
    row.iter_mut().for_each(|weight| *weight /= total);
}

/// The inverse of the normal distribution function.
fn probit(probability: f64) -> f64 {
    if probability > 0.5 {
        return -probit(1.0 - probability);
    }
    // The function's logarithm is concave, and this start lies below the root, so no step overshoots.
    let goal = probability.ln();
    let mut x = -(-2.0 * goal).sqrt();
    for _ in (0..PROBIT_STEPS).filter(|_| goal.is_finite()) {
        let (below, density) = (libm::erfc(-x * FRAC_1_SQRT_2) / 2.0, (-x * x / 2.0).exp() / TAU.sqrt());
        x -= (below.ln() - goal) * below / density;
    }
    x
}
