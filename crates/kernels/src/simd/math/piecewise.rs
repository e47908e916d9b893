//! Shorthand for formulas with several cases.

use crate::simd::Vector;

/// Comparisons and choices with constants, in which piecewise formulas read well.
pub trait Piecewise: Vector {
    #[inline(always)]
    fn below(self, bound: f32) -> Self::Mask {
        self.lt(self.splat(bound))
    }

    #[inline(always)]
    fn above(self, bound: f32) -> Self::Mask {
        self.splat(bound).lt(self)
    }

    /// Strictly between the two.
    #[inline(always)]
    fn within(self, low: f32, high: f32) -> Self::Mask {
        self.above(low) & self.below(high)
    }

    #[inline(always)]
    fn equals(self, value: f32) -> Self::Mask {
        self.eq(self.splat(value))
    }

    /// NaN stays, as it does in `no_more_than` and `clamp`.
    #[inline(always)]
    fn no_less_than(self, bound: f32) -> Self {
        self.at_least(self.splat(bound))
    }

    #[inline(always)]
    fn no_more_than(self, bound: f32) -> Self {
        self.at_most(self.splat(bound))
    }

    /// `max` wins if it is below `min`.
    #[inline(always)]
    fn clamp(self, min: f32, max: f32) -> Self {
        self.no_less_than(min).no_more_than(max)
    }

    /// `value` where `mask` is set, and `self` elsewhere.
    #[inline(always)]
    fn unless(self, mask: Self::Mask, value: f32) -> Self {
        Self::select(mask, self.splat(value), self)
    }

    /// A vector of the same kind that is `yes` where `mask` is set and `no` elsewhere.
    #[inline(always)]
    fn choose(self, mask: Self::Mask, yes: f32, no: f32) -> Self {
        self.splat(no).unless(mask, yes)
    }

    /// The product with `gate`, which is zero where the gate is, even for infinity.
    #[inline(always)]
    fn gated(self, gate: Self) -> Self {
        self.unless(gate.equals(0.0), 0.0) * gate
    }
}

impl<V: Vector> Piecewise for V {}

#[inline(always)]
pub fn hard_swish<V: Vector>(x: V) -> V {
    x.no_less_than(-3.0) * ((x + 3.0).clamp(0.0, 6.0) * (1.0 / 6.0))
}
