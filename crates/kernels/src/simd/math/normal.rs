//! The normal distribution and the error function.

use std::f32::consts::SQRT_2;

use super::exponential::Decay;
use super::piecewise::Piecewise;
use super::polynomial::polynomial;
use crate::simd::Vector;

/// This many deviations out, [`gaussian`] is zero. It bounds the domain of [`tail_ratio`].
pub const NORMAL_LIMIT: f32 = 14.85;

/// `exp(−rate · x²)`, for a finite `x²` and a rate that is a power of two.
#[inline(always)]
pub fn gaussian<V: Vector>(x: V, rate: f32) -> Decay<V> {
    // The exponential would magnify the rounding of the square a hundredfold.
    let scaled = x * -rate;
    let rounded = x * scaled;
    Decay::corrected(rounded, x.fused_mul_add(scaled, -rounded))
}

/// `Φ(−x) / exp(−x²/2)`, for `x` from 0 to [`NORMAL_LIMIT`].
#[inline(always)]
pub fn tail_ratio<V: Vector>(x: V) -> V {
    polynomial(x, [0.5, 0.43838558, 0.18329887, 0.040653758, 0.0041188765])
        / polynomial(x, [1.0, 1.674656, 1.2027756, 0.46963757, 0.10191025, 0.010324375])
}

/// The error function.
#[inline(always)]
pub fn erf<V: Vector>(x: V) -> V {
    const SERIES: [f32; 7] =
        [0.12837917, -0.3761263, 0.11283618, -0.026855126, 0.005190734, -0.00080307614, 7.920368e-5];
    let size = x.abs().no_more_than(4.0);
    let square = size * size;
    let near = size.mul_add(polynomial(square, SERIES), size);
    let far = Decay::new(-square).times(tail_ratio(size * SQRT_2) * -2.0) + 1.0;
    V::select(size.below(1.0), near, far).copysign(x)
}
