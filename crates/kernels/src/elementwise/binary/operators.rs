//! The operators, and their loops over float32 values.

use crate::simd::map::{padded_pair, zip_vectors};
use crate::simd::math::{self, Piecewise};
use crate::simd::{Simd, Vector};
use crate::{Bool, Isa, vectorized};

/// A function of two numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Sub,
    Mul,
    Div,
    /// With the special cases of C's `pow`.
    Pow,
    /// NaN if either is.
    Min,
    /// NaN if either is.
    Max,
    /// `a * b` where `a` is negative, and `a` elsewhere.
    PRelu,
}

/// A relation between two numbers. Only `NotEqual` holds for NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
}

impl Arithmetic {
    /// Computes `left = left op right` on the calling thread.
    pub fn apply(self, isa: Isa, left: &mut [f32], right: &[f32]) {
        padded_pair(left, right, |left, right| match self {
            Self::Add => zip_vectors!(isa, left, right, |a, b| a + b),
            Self::Sub => zip_vectors!(isa, left, right, |a, b| a - b),
            Self::Mul => zip_vectors!(isa, left, right, |a, b| a * b),
            Self::Div => zip_vectors!(isa, left, right, |a, b| a / b),
            Self::Pow => vectorized!(isa, _simd => {
                for (base, &exponent) in left.iter_mut().zip(right) {
                    *base = math::pow(*base, exponent.into()) as f32;
                }
            }),
            Self::Min => zip_vectors!(isa, left, right, |a, b| a.minimum(b)),
            Self::Max => zip_vectors!(isa, left, right, |a, b| a.maximum(b)),
            Self::PRelu => zip_vectors!(isa, left, right, |a, b| Vector::select(a.below(0.0), a * b, a)),
        });
    }
}

impl Comparison {
    pub(super) fn apply(self, isa: Isa, left: &[f32], right: &[f32], results: &mut [Bool]) {
        match self {
            Self::Equal => vectorized!(isa, simd => test(simd, left, right, results, f32::eq)),
            Self::NotEqual => vectorized!(isa, simd => test(simd, left, right, results, f32::ne)),
            Self::Less => vectorized!(isa, simd => test(simd, left, right, results, f32::lt)),
            Self::LessEqual => vectorized!(isa, simd => test(simd, left, right, results, f32::le)),
            Self::Greater => Self::Less.apply(isa, right, left, results),
            Self::GreaterEqual => Self::LessEqual.apply(isa, right, left, results),
        }
    }
}

/// The compiler vectorises this loop, packing of the masks included.
#[inline(always)]
fn test(_: impl Simd, left: &[f32], right: &[f32], results: &mut [Bool], holds: impl Fn(&f32, &f32) -> bool) {
    for ((result, a), b) in results.iter_mut().zip(left).zip(right) {
        *result = holds(a, b).into();
    }
}
