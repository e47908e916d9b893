//! Elementary functions on vectors, for inlining into kernels.
//!
//! Each takes every float32, NaN and the infinities included, unless it says otherwise, and a lane's
//! result never depends on its neighbours. The coefficients are minimax fits of the relative error,
//! rounded to float32 one at a time with the rest fitted anew.

pub mod coarse;
mod exponential;
mod logarithm;
mod normal;
mod piecewise;
mod polynomial;
mod power;
#[cfg(test)]
mod tests;
mod trigonometric;

pub use exponential::{Decay, ROUNDER, exp, exp_m1, exp_nonpositive, sigmoid, tanh};
pub use logarithm::{ln, ln_1p};
pub use normal::{NORMAL_LIMIT, erf, gaussian, tail_ratio};
pub use piecewise::{Piecewise, hard_swish};
pub use polynomial::polynomial;
pub use power::pow;
pub use trigonometric::{cos, sin};
