//! Vectors and masks, and the macros with which an instruction set implements them.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

/// A vector of float32 values. Arithmetic takes another vector or an `f32` on the right.
pub trait Vector:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
    + Add<f32, Output = Self>
    + Sub<f32, Output = Self>
    + Mul<f32, Output = Self>
    + Div<f32, Output = Self>
{
    type Mask: Mask;

    /// A vector of the same kind with `value` in every lane.
    fn splat(self, value: f32) -> Self;

    /// `self * factor + addend`, rounded once where the instruction set can and twice elsewhere.
    fn mul_add(self, factor: Self, addend: Self) -> Self;

    /// `self * factor + addend` with the product exact on every instruction set, for sums that cancel.
    #[inline(always)]
    fn fused_mul_add(self, factor: Self, addend: Self) -> Self {
        self.mul_add(factor, addend)
    }

    /// The number whose sign and exponent field are the low nine bits of `self`, with no fraction.
    fn low_bits_as_exponent(self) -> Self;

    /// The number that `count` bits of each lane spell, from bit `first` on.
    fn bit_field(self, first: u32, count: u32) -> Self;

    /// The mantissa, from 1 to 2, and the exponent of a positive, normal number.
    fn split_exponent(self) -> (Self, Self);

    /// `function` of one lane after another, for rare inputs.
    fn lanewise(self, function: impl Fn(f32) -> f32) -> Self;

    fn abs(self) -> Self;
    fn sqrt(self) -> Self;
    fn floor(self) -> Self;
    fn ceil(self) -> Self;
    fn round_ties_even(self) -> Self;

    /// The magnitude of `self` with the sign of `sign`.
    fn copysign(self, sign: Self) -> Self;

    /// `bound` where it is greater than `self`. A NaN in `self` stays; one in `bound` is ignored.
    fn at_least(self, bound: Self) -> Self;

    /// `bound` where it is less than `self`. A NaN in `self` stays; one in `bound` is ignored.
    fn at_most(self, bound: Self) -> Self;

    fn lt(self, other: Self) -> Self::Mask;
    fn le(self, other: Self) -> Self::Mask;
    fn eq(self, other: Self) -> Self::Mask;

    /// `yes` where `mask` is set and `no` elsewhere.
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self;

    /// The sum of the lanes, always in the same order.
    fn sum(self) -> f32;

    #[inline(always)]
    fn is_nan(self) -> Self::Mask {
        !self.eq(self)
    }

    /// The greater of the two, or NaN if either is.
    #[inline(always)]
    fn maximum(self, other: Self) -> Self {
        Self::select(other.is_nan(), other, self.at_least(other))
    }

    /// The lesser of the two, or NaN if either is.
    #[inline(always)]
    fn minimum(self, other: Self) -> Self {
        Self::select(other.is_nan(), other, self.at_most(other))
    }
}

/// One truth value for each lane.
pub trait Mask: Copy + BitAnd<Output = Self> + BitOr<Output = Self> + Not<Output = Self> {
    /// Lane `i` as bit `i`.
    fn bits(self) -> u32;

    #[inline(always)]
    fn any(self) -> bool {
        self.bits() != 0
    }
}

/// Calls intrinsics that touch no memory, in a method of a token or of a vector that came from one.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! in_registers {
    ($body:expr) => {
        // SAFETY: the receiver descends from a token's `detect`, so the CPU has these instructions.
        unsafe { $body }
    };
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(super) use in_registers;

/// Implements [`Mask`] and its operators, given each one's form.
macro_rules! mask {
    ($mask:ty, |$a:ident, $b:ident| and => $and:expr, or => $or:expr, not => $not:expr, bits => $bits:expr) => {
        mask!(@binary $mask, BitAnd::bitand, |$a, $b| $and);
        mask!(@binary $mask, BitOr::bitor, |$a, $b| $or);

        impl std::ops::Not for $mask {
            type Output = Self;

            #[inline(always)]
            fn not(self) -> Self {
                let $a = self.0;
                Self($not)
            }
        }

        impl $crate::simd::Mask for $mask {
            #[inline(always)]
            fn bits(self) -> u32 {
                let $a = self.0;
                $bits
            }
        }
    };
    (@binary $mask:ty, $trait:ident::$method:ident, |$a:ident, $b:ident| $body:expr) => {
        impl std::ops::$trait for $mask {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                let ($a, $b) = (self.0, other.0);
                Self($body)
            }
        }
    };
}
pub(super) use mask;

/// Implements the four arithmetic operators of a [`Vector`], given each one's lane-wise form.
macro_rules! arithmetic {
    ($vector:ty, |$a:ident, $b:ident| $($trait:ident::$method:ident => $body:expr),*) => {$(
        impl std::ops::$trait for $vector {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                let ($a, $b) = (self, other);
                $body
            }
        }

        impl std::ops::$trait<f32> for $vector {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f32) -> Self {
                std::ops::$trait::$method(self, self.splat(other))
            }
        }
    )*};
}
pub(super) use arithmetic;
