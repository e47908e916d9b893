//! Activations for results that are about to become float16, in half the usual operations or less.
//! Each is within a fiftieth of that rounding's own error.

use std::f32::consts::LOG2_E;

use super::exponential::ROUNDER;
use super::piecewise::Piecewise;
use super::polynomial::polynomial;
use crate::simd::Vector;

/// `2^(x · factor)` as a fraction and a power of two, for an exponent of magnitude up to 126.
#[inline(always)]
fn exp2<V: Vector>(x: V, factor: f32) -> [V; 2] {
    let offset = ROUNDER + 127.0;
    let field = x.mul_add(x.splat(factor), x.splat(offset));
    let rest = x.mul_add(x.splat(-factor), field - offset);
    let fraction = polynomial(rest, [0.9999993, -0.6931218, 0.24024744, -0.055917863, 0.009570102]);
    [fraction, field.low_bits_as_exponent()]
}

/// `x / (1 + e⁻ᶻ)`, for `z` of magnitude up to 87.
#[inline(always)]
fn gate<V: Vector>(x: V, z: V) -> V {
    let [fraction, power] = exp2(z, -LOG2_E);
    x / fraction.mul_add(power, x.splat(1.0))
}

/// `eˣ` for `x ≤ 0`, as the weight of a float16 value beside a weight of one. It is zero once it cannot matter.
#[inline(always)]
pub fn weight<V: Vector>(x: V) -> V {
    let [fraction, power] = exp2(x.no_less_than(-28.0), LOG2_E);
    (fraction * power).unless(x.below(-27.0), 0.0)
}

/// `x / (1 + e⁻ˣ)`
#[inline(always)]
pub fn silu<V: Vector>(x: V) -> V {
    // At -30 the result has long been zero in float16.
    let x = x.no_less_than(-30.0);
    gate(x, x.no_more_than(30.0))
}

/// `x Φ(x)`
#[inline(always)]
pub fn gelu<V: Vector>(x: V) -> V {
    // `log₂ Φ(−size)`, up to where the tail is zero in float16.
    const LOG_TAIL: [f32; 8] = [
        -0.99999694,
        -1.1512083,
        -0.45863798,
        -0.05370396,
        0.00833238,
        -8.699632e-4,
        5.1391995e-5,
        -1.1671991e-6,
    ];
    let size = x.abs().no_more_than(6.0);
    let [fraction, power] = exp2(polynomial(size, LOG_TAIL), 1.0);
    (-size * power).mul_add(fraction, x.no_less_than(-0.0))
}

/// GELU's tanh form.
#[inline(always)]
pub fn gelu_tanh<V: Vector>(x: V) -> V {
    let x = x.no_less_than(-8.0);
    let bounded = x.no_more_than(8.0);
    gate(x, bounded * polynomial(bounded * bounded, [1.5957692, 0.071354814]))
}
