//! The exponential and the functions made of it.

use std::f32::consts::LOG2_E;

use super::piecewise::Piecewise;
use super::polynomial::polynomial;
use crate::simd::Vector;

/// Adding this to a number below 2²² rounds it to an integer, which the sum's low bits then hold.
pub const ROUNDER: f32 = (3 << 22) as f32;

/// ln 2 in two parts, the first so short that its product with any exponent is exact.
pub(super) const LN_2: [f32; 2] = [355.0 / 512.0, -2.1219444e-4];

const EXPONENT_BIAS: f32 = 127.0;
const LIFT_BITS: f32 = 32.0;
const LIFT: f32 = (1u64 << LIFT_BITS as u32) as f32;

/// Here `n` is -159, for which a lifted `2ⁿ` has a zero exponent field and so is exactly zero.
const FLOOR: f32 = -110.2;

/// An argument as `n ln 2 + rest`, with `|rest| ≤ ln 2 / 2`.
struct Reduced<V> {
    /// The low bits hold the exponent field of `2ⁿ`, times the power of two that was asked for.
    field: V,
    rest: V,
}

impl<V: Vector> Reduced<V> {
    #[inline(always)]
    fn new(x: V, extra_bits: f32) -> Self {
        let offset = ROUNDER + EXPONENT_BIAS + extra_bits;
        let field = x.mul_add(x.splat(LOG2_E), x.splat(offset));
        let n = field - offset;
        Self { field, rest: n.mul_add(x.splat(-LN_2[1]), n.mul_add(x.splat(-LN_2[0]), x)) }
    }

    /// `(exp(rest) − 1 − rest) / rest²`
    #[inline(always)]
    fn curvature(&self) -> V {
        polynomial(self.rest, [0.49999997, 0.16666546, 0.041667435, 0.008366259, 0.001387065])
    }

    #[inline(always)]
    fn exp_of_rest(&self) -> V {
        let one = self.rest.splat(1.0);
        self.curvature().mul_add(self.rest, one).mul_add(self.rest, one)
    }
}

/// `eˣ`, with gradual underflow.
#[inline(always)]
pub fn exp<V: Vector>(x: V) -> V {
    let reduced = Reduced::new(x.clamp(FLOOR, 89.0), 0.0);
    // Neither end of the range has a `2ⁿ` that is a normal number, so it is applied in two factors.
    let negative = x.below(0.0);
    let first = (reduced.field + x.choose(negative, LIFT_BITS, -LIFT_BITS)).low_bits_as_exponent();
    reduced.exp_of_rest() * first * x.choose(negative, 1.0 / LIFT, LIFT)
}

/// The same bits as [`exp`] in fewer operations, for `x` that is at most zero, or NaN.
#[inline(always)]
pub fn exp_nonpositive<V: Vector>(x: V) -> V {
    Decay::new(x).get()
}

/// `eˣ − 1`, for `x` up to 88.
#[inline(always)]
pub fn exp_m1<V: Vector>(x: V) -> V {
    let reduced = Reduced::new(x.no_less_than(-20.0), 0.0);
    let (rest, scale) = (reduced.rest, reduced.field.low_bits_as_exponent());
    (rest * rest).mul_add(reduced.curvature(), rest).mul_add(scale, scale - 1.0)
}

/// `t = eˣ` for `x ≤ 0`, held as `2³² t`.
///
/// That is never subnormal, so a product with it keeps its bits down to the last float32, and it is
/// exactly zero for -∞, so a masked value costs no CPU a slow path.
#[derive(Clone, Copy)]
pub struct Decay<V>(V);

impl<V: Vector> Decay<V> {
    /// Where `t` becomes zero.
    pub const LIMIT: f32 = -FLOOR;

    #[inline(always)]
    pub fn new(x: V) -> Self {
        Self::from(Reduced::new(x.no_less_than(FLOOR), LIFT_BITS))
    }

    /// For the argument `x + error`, where `error` is what rounding took from `x`.
    #[inline(always)]
    pub fn corrected(x: V, error: V) -> Self {
        let reduced = Reduced::new(x.no_less_than(FLOOR), LIFT_BITS);
        Self::from(Reduced { rest: reduced.rest + error, ..reduced })
    }

    #[inline(always)]
    fn from(reduced: Reduced<V>) -> Self {
        Self(reduced.exp_of_rest() * reduced.field.low_bits_as_exponent())
    }

    /// `t`
    #[inline(always)]
    pub fn get(self) -> V {
        self.0 * (1.0 / LIFT)
    }

    /// `factor · t`
    #[inline(always)]
    pub fn times(self, factor: V) -> V {
        self.0 * (factor * (1.0 / LIFT))
    }

    /// `factor · t / (1 + t)`, for a factor below 2⁹⁵.
    #[inline(always)]
    pub fn logistic(self, factor: V) -> V {
        factor * self.0 / (self.0 + LIFT)
    }

    /// `factor · t / (1 + t)²`, for a factor below 2⁶³.
    #[inline(always)]
    pub fn logistic_slope(self, factor: V) -> V {
        let denominator = self.0.mul_add(self.0 + 2.0 * LIFT, factor.splat(LIFT * LIFT));
        factor * LIFT * self.0 / denominator
    }
}

/// `1 / (1 + e⁻ˣ)`
#[inline(always)]
pub fn sigmoid<V: Vector>(x: V) -> V {
    // Numerator and denominator are lowered alike, so that `e⁻ˣ` stays finite until the result underflows.
    let reduced = Reduced::new(-x.clamp(FLOOR, 20.0), -LIFT_BITS);
    let one = x.splat(1.0 / LIFT);
    one / reduced.exp_of_rest().mul_add(reduced.field.low_bits_as_exponent(), one)
}

/// The hyperbolic tangent.
#[inline(always)]
pub fn tanh<V: Vector>(x: V) -> V {
    let drop = exp_m1(x.abs() * -2.0);
    (drop / (drop + 2.0)).copysign(x)
}
