//! Natural logarithms.

use std::f32::consts::SQRT_2;

use super::exponential::LN_2;
use super::piecewise::Piecewise;
use super::polynomial::polynomial;
use crate::simd::Vector;

/// `ln(1 + x)`, for `x` from -0.5 to 1, or NaN.
#[inline(always)]
pub fn ln_1p<V: Vector>(x: V) -> V {
    // It is `2 atanh(s)`. Its first term `2s` is `x − s x`, which keeps the rounding of `s` out of the lead.
    let s = x / (x + 2.0);
    let square = s * s;
    let series = polynomial(square, [0.6666641, 0.40021735, 0.27998665, 0.2802636]);
    s.mul_add(square.mul_add(series, -x), x)
}

/// The natural logarithm.
#[inline(always)]
pub fn ln<V: Vector>(x: V) -> V {
    const NORMALISER_BITS: u32 = 24;
    let subnormal = x.below(f32::MIN_POSITIVE);
    let (mantissa, exponent) = (x * x.choose(subnormal, (1 << NORMALISER_BITS) as f32, 1.0)).split_exponent();
    let high = mantissa.above(SQRT_2);
    let exponent = exponent + x.choose(high, 1.0, 0.0) - x.choose(subnormal, NORMALISER_BITS as f32, 0.0);
    let fraction = ln_1p(mantissa * x.choose(high, 0.5, 1.0) - 1.0);
    let ordinary = exponent.mul_add(x.splat(LN_2[0]), exponent.mul_add(x.splat(LN_2[1]), fraction));
    let special = x.unless(x.below(0.0), f32::NAN).unless(x.equals(0.0), f32::NEG_INFINITY);
    V::select(x.within(0.0, f32::INFINITY), ordinary, special)
}
