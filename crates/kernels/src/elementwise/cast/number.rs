//! Converting one value, with one rounding.

use half::{bf16, f16};

use crate::{Bool, Element, Float};

/// Any element's value, held without loss.
#[derive(Clone, Copy, Debug)]
pub enum Exact {
    Real(f64),
    Signed(i64),
    Unsigned(u64),
}

/// An element type that converts to every other.
pub trait Number: Element {
    fn exact(self) -> Exact;

    /// Follows the rules of [`cast`](super::cast).
    fn from_exact(value: Exact, saturate: bool) -> Self;
}

/// Converts one value by the rules of [`cast`](super::cast).
#[inline]
pub fn scalar<A: Number, B: Number>(value: A, saturate: bool) -> B {
    B::from_exact(value.exact(), saturate)
}

impl Exact {
    /// Rounds an inexact value to its odd neighbour, so that rounding again to a type with at least
    /// two bits fewer gives what a single rounding would.
    #[inline(always)]
    pub(super) fn to_odd_f32(self) -> f32 {
        match self {
            Self::Real(value) => {
                let nearest = value as f32;
                let (rounded, exact) = (f64::from(nearest).abs(), value.abs());
                let truncated = nearest.to_bits() - u32::from(rounded > exact);
                f32::from_bits(truncated | u32::from(rounded != exact))
            }
            Self::Signed(value) => integer_to_odd(value.unsigned_abs()).copysign(value as f32),
            Self::Unsigned(value) => integer_to_odd(value),
        }
    }
}

#[inline(always)]
fn integer_to_odd(value: u64) -> f32 {
    let dropped = (u64::BITS - f32::MANTISSA_DIGITS).saturating_sub(value.leading_zeros());
    let inexact = value.trailing_zeros() < dropped;
    (((value >> dropped) | u64::from(inexact)) << dropped) as f32
}

macro_rules! integers {
    ($variant:ident: $($type:ty),*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn exact(self) -> Exact {
                Exact::$variant(self.into())
            }

            #[inline(always)]
            fn from_exact(value: Exact, saturate: bool) -> Self {
                match value {
                    Exact::Real(value) => value as Self,
                    Exact::Signed(value) if saturate => {
                        value.try_into().unwrap_or(if value < 0 { Self::MIN } else { Self::MAX })
                    }
                    Exact::Unsigned(value) if saturate => value.try_into().unwrap_or(Self::MAX),
                    Exact::Signed(value) => value as Self,
                    Exact::Unsigned(value) => value as Self,
                }
            }
        }
    )*};
}

integers!(Signed: i8, i16, i32, i64);
integers!(Unsigned: u8, u16, u32, u64);

macro_rules! native_floats {
    ($($type:ty),*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn exact(self) -> Exact {
                Exact::Real(self.into())
            }

            #[inline(always)]
            fn from_exact(value: Exact, saturate: bool) -> Self {
                let rounded = match value {
                    Exact::Real(value) => value as Self,
                    Exact::Signed(value) => value as Self,
                    Exact::Unsigned(value) => value as Self,
                };
                if saturate { rounded.clamp(Self::MIN, Self::MAX) } else { rounded }
            }
        }
    )*};
}

native_floats!(f32, f64);

macro_rules! halves {
    ($($type:ty),*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn exact(self) -> Exact {
                Exact::Real(self.widen().into())
            }

            #[inline(always)]
            fn from_exact(value: Exact, saturate: bool) -> Self {
                let limit = if saturate { Self::MAX.widen() } else { f32::INFINITY };
                Self::narrow(value.to_odd_f32().clamp(-limit, limit))
            }
        }
    )*};
}

halves!(f16, bf16);

impl Number for Bool {
    #[inline(always)]
    fn exact(self) -> Exact {
        Exact::Unsigned(bool::from(self).into())
    }

    #[inline(always)]
    fn from_exact(value: Exact, _saturate: bool) -> Self {
        Self::from(match value {
            Exact::Real(value) => value != 0.0,
            Exact::Signed(value) => value != 0,
            Exact::Unsigned(value) => value != 0,
        })
    }
}
