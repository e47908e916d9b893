//! Arithmetic and comparison with NumPy's broadcasting, computed in float32 and rounded once.
//!
//! The two operands and the output may each be float16, bfloat16 or float32.

mod broadcast;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use broadcast::{Broadcast, Run};

use crate::convert::{narrow, widen};
use crate::lanes::{padded_pair, zip_lanes};
use crate::math::{self, Piecewise};
use crate::operand::{Operand, Stage, for_each_block};
use crate::simd::{Simd, Vector};
use crate::{Bool, Cpu, Isa, Slice, SliceMut, vectorized};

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

/// Computes `y = a op b`, where `plan` was made from the shapes of `a` and `b`.
pub fn arithmetic(cpu: &Cpu, op: Arithmetic, plan: &Broadcast, a: Operand, b: Operand, y: SliceMut) {
    check_lengths(plan, [a.or(y.as_slice()), b.or(y.as_slice())], y.len());
    let isa = cpu.isa();
    for_each_block(cpu, y, |range, y, [left, right, spare]| {
        let (left, right) = (left.floats(y.len()), right.floats(y.len()));
        for (index, operand, values) in [(0, a, &mut *left), (1, b, &mut *right)] {
            match operand {
                Operand::Slice(source) => load(isa, plan, index, source, range.clone(), spare, values),
                Operand::Output => widen(isa, y.as_slice(), values),
            }
        }
        op.apply(isa, left, right);
        narrow(isa, left, y);
    });
}

/// Computes `y = a op b` as bool, where `plan` was made from the shapes of `a` and `b`.
pub fn compare(cpu: &Cpu, op: Comparison, plan: &Broadcast, a: Slice, b: Slice, y: SliceMut) {
    check_lengths(plan, [a, b], y.len());
    let isa = cpu.isa();
    for_each_block(cpu, y, |range, y, [left, right, spare]| {
        let (left, right) = (left.floats(y.len()), right.floats(y.len()));
        load(isa, plan, 0, a, range.clone(), spare, left);
        load(isa, plan, 1, b, range, spare, right);
        op.apply(isa, left, right, y.typed());
    });
}

fn check_lengths(plan: &Broadcast, operands: [Slice; 2], output: usize) {
    assert_eq!((operands.map(Slice::len), output), ([0, 1].map(|index| plan.operand_len(index)), plan.len()));
}

fn load(
    isa: Isa,
    plan: &Broadcast,
    index: usize,
    source: Slice,
    range: Range<usize>,
    spare: &mut Stage,
    values: &mut [f32],
) {
    widen(isa, plan.block(index, source, range, spare), values);
}

impl Arithmetic {
    /// Computes `left = left op right` on the calling thread.
    pub fn apply(self, isa: Isa, left: &mut [f32], right: &[f32]) {
        padded_pair(left, right, |left, right| match self {
            Self::Add => zip_lanes!(isa, left, right, |a, b| a + b),
            Self::Sub => zip_lanes!(isa, left, right, |a, b| a - b),
            Self::Mul => zip_lanes!(isa, left, right, |a, b| a * b),
            Self::Div => zip_lanes!(isa, left, right, |a, b| a / b),
            Self::Pow => vectorized!(isa, _simd => {
                for (base, &exponent) in left.iter_mut().zip(right) {
                    *base = math::pow(*base, exponent.into()) as f32;
                }
            }),
            Self::Min => zip_lanes!(isa, left, right, |a, b| Vector::select(b.is_nan(), b, a.at_most(b))),
            Self::Max => zip_lanes!(isa, left, right, |a, b| a.maximum(b)),
            Self::PRelu => zip_lanes!(isa, left, right, |a, b| Vector::select(a.below(0.0), a * b, a)),
        });
    }
}

impl Comparison {
    fn apply(self, isa: Isa, left: &[f32], right: &[f32], results: &mut [Bool]) {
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
