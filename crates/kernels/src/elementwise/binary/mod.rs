//! Arithmetic and comparison with NumPy's broadcasting, computed in float32 and rounded once.
//!
//! The two operands and the output may each be float16, bfloat16 or float32.

#[cfg(target_arch = "aarch64")]
mod fp16;
mod operators;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use operators::{Arithmetic, Comparison};

pub use crate::access::broadcast::{Broadcast, Run};
use crate::access::operand::{Operand, Stage, for_each_block};
use crate::access::staging::{narrow, widen};
use crate::elementwise::activation::{self, Activation};
use crate::simd::{MAX_LANES, Simd};
use crate::{Cpu, Float, Slice, SliceMut, vectorized, with_float};

/// Computes `y = a op b`, where `plan` was made from the shapes of `a` and `b`.
pub fn arithmetic(cpu: &Cpu, op: Arithmetic, plan: &Broadcast, a: Operand, b: Operand, y: SliceMut) {
    check_lengths(plan, [a.or(y.as_slice()), b.or(y.as_slice())], y.len());
    let isa = cpu.isa();
    if let (Arithmetic::Pow, Operand::Slice(b), 1) = (op, b, plan.operand_len(1)) {
        // Squares and cubes, which written-out norms and GELUs are made of, have fast paths there.
        let mut exponent = [0.0];
        widen(isa, b, &mut exponent);
        return activation::forward(cpu, Activation::Pow { exponent: exponent[0] }, a, y);
    }
    for_each_block(cpu, y, |range, y, [a_stage, b_stage, left, right]| {
        let a = operand_block(plan, 0, a, range.clone(), y.as_slice(), a_stage);
        let b = operand_block(plan, 1, b, range, y.as_slice(), b_stage);
        #[cfg(target_arch = "aarch64")]
        if let Some(operands) = fp16::HalfOperands::new(isa, a, b)
            && y.dtype() == a.dtype()
            && op != Arithmetic::Pow
        {
            return operands.arithmetic(op, y.typed());
        }
        let uniform = a.dtype() == y.dtype() && b.dtype() == y.dtype() && y.len() >= MAX_LANES;
        match op {
            Arithmetic::Add if uniform => in_one_pass!(isa, a + b => y),
            Arithmetic::Mul if uniform => in_one_pass!(isa, a * b => y),
            _ => {
                let (left, right) = (left.floats(y.len()), right.floats(y.len()));
                widen(isa, a, left);
                widen(isa, b, right);
                op.apply(isa, left, right);
                narrow(isa, left, y);
            }
        }
    });
}

/// An operand's elements for a block of the output, in memory apart from that block.
fn operand_block<'a>(
    plan: &Broadcast,
    index: usize,
    operand: Operand<'a>,
    range: Range<usize>,
    output: Slice,
    stage: &'a mut Stage,
) -> Slice<'a> {
    match operand {
        Operand::Slice(source) => plan.block(index, source, range, stage),
        Operand::Output => stage.keep(output),
    }
}

/// Runs one of the two operators that networks are full of, on a block of one type, with no staging.
macro_rules! in_one_pass {
    ($isa:expr, $a:ident $op:tt $b:ident => $y:expr) => {
        with_float!($y.dtype(), T => vectorized!($isa, simd => {
            zip_into::<_, T>(simd, $a.bytes(), $b.bytes(), $y.typed(), #[inline(always)] |a, b| a $op b)
        }))
    };
}
use in_one_pass;

#[inline(always)]
fn zip_into<S: Simd, T: Float>(
    simd: S,
    a: &[u8],
    b: &[u8],
    y: &mut [T],
    formula: impl Fn(S::Vector, S::Vector) -> S::Vector,
) {
    assert!(y.len() >= S::LANES && a.len() == size_of_val(y) && b.len() == size_of_val(y));
    let (a, b, last) = (a.as_ptr().cast::<T>(), b.as_ptr().cast::<T>(), y.len() - S::LANES);
    for vector in 0..y.len().div_ceil(S::LANES) {
        // Overlapping the vector before is cheaper than a partial one.
        let start = last.min(vector * S::LANES);
        // SAFETY: all three have `y.len()` elements, and `last` is one vector before the end.
        unsafe {
            let result = formula(simd.read(a.add(start)), simd.read(b.add(start)));
            simd.write(result, y.as_mut_ptr().add(start));
        }
    }
}

/// Computes `y = a op b` as bool, where `plan` was made from the shapes of `a` and `b`.
pub fn compare(cpu: &Cpu, op: Comparison, plan: &Broadcast, a: Slice, b: Slice, y: SliceMut) {
    check_lengths(plan, [a, b], y.len());
    let isa = cpu.isa();
    for_each_block(cpu, y, |range, y, [a_stage, b_stage, left, right]| {
        let (a, b) = (plan.block(0, a, range.clone(), a_stage), plan.block(1, b, range, b_stage));
        #[cfg(target_arch = "aarch64")]
        if let Some(operands) = fp16::HalfOperands::new(isa, a, b) {
            return operands.compare(op, y);
        }
        let (left, right) = (left.floats(y.len()), right.floats(y.len()));
        widen(isa, a, left);
        widen(isa, b, right);
        op.apply(isa, left, right, y.typed());
    });
}

fn check_lengths(plan: &Broadcast, operands: [Slice; 2], output: usize) {
    assert_eq!((operands.map(Slice::len), output), ([0, 1].map(|index| plan.operand_len(index)), plan.len()));
}
