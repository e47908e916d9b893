//! Calls of elementwise operations, in any type.

use std::sync::OnceLock;

use halfwise_kernels::activation::{self, Activation};
use halfwise_kernels::binary::{self, Arithmetic, Broadcast, Comparison};
use halfwise_kernels::{Bool, DType, Slice, with_bits};
use smallvec::SmallVec;

use super::call::{Call, Io};
use super::loops::{fold, map, update, zip};
use super::numeric::{Numeric, with_wide};
use crate::Result;
use crate::ir::{BufferId, Lengths, Operand};

pub(super) fn activation(function: Activation, input: BufferId) -> Call {
    Call::new([input], move |io| activation::forward(io.cpu, function, io.input(0).into(), io.output(0)))
}

pub(super) fn is_nan(input: BufferId) -> Call {
    Call::new([input], |io| match io.input(0).dtype() {
        DType::F64 => map(io, |x: f64| Bool::from(x.is_nan())),
        _ => map(io, |x: f32| Bool::from(x.is_nan())),
    })
}

pub(super) fn arithmetic(op: Arithmetic, operands: [&Operand; 2], lengths: &Lengths) -> Call {
    let walk = walk(operands, lengths);
    Call::fallible(operands.map(|it| Some(it.buffer)), move |io| {
        if !io.input(0).dtype().is_vectorised() {
            return plain(io, &walk, op);
        }
        binary::arithmetic(io.cpu, op, &walk, io.input(0).into(), io.input(1).into(), io.output(0));
        Ok(())
    })
}

pub(super) fn compare(relation: Comparison, operands: [&Operand; 2], lengths: &Lengths) -> Call {
    let (walk, [if_less, if_equal, if_greater]) = (walk(operands, lengths), truth_table(relation));
    Call::new(operands.map(|it| it.buffer), move |io| match io.input(0).dtype() {
        dtype if dtype.is_vectorised() => {
            binary::compare(io.cpu, relation, &walk, io.input(0), io.input(1), io.output(0))
        }
        dtype => with_wide!(dtype, T => zip(io, &walk, |a: T, b| {
            Bool::from((if_less & (a < b)) | (if_equal & (a == b)) | (if_greater & (a > b)))
        })),
    })
}

/// Whether a relation holds where the left side is less, equal and greater.
pub fn truth_table(relation: Comparison) -> [bool; 3] {
    match relation {
        Comparison::Equal => [false, true, false],
        Comparison::Less => [true, false, false],
        Comparison::LessEqual => [true, true, false],
        Comparison::Greater => [false, false, true],
        Comparison::GreaterEqual => [false, true, true],
        Comparison::NotEqual => unreachable!("ONNX has no such operator"),
    }
}

pub(super) fn select(operands: [&Operand; 3], lengths: &Lengths) -> Call {
    let walk = walk(operands, lengths);
    Call::new(operands.map(|it| it.buffer), move |io| {
        halfwise_kernels::select::select(io.cpu, &walk, [0, 1, 2].map(|index| io.input(index)), io.output(0));
    })
}

fn walk<const N: usize>(operands: [&Operand; N], lengths: &Lengths) -> Broadcast {
    let shapes =
        operands.map(|it| SmallVec::<[usize; 6]>::from_iter(it.shape.iter().map(|len| len.bind(lengths))));
    Broadcast::new(&shapes.each_ref().map(SmallVec::as_slice)).expect("the output is within the limits")
}

/// Arithmetic on any number of inputs, in float64 or on integers.
pub fn plain(io: &mut Io, walk: &Broadcast, op: Arithmetic) -> Result<()> {
    let dtype = io.input(0).dtype();
    if op == Arithmetic::Div {
        check_divisors(io.input(1))?;
    }
    let undefined = OnceLock::new();
    with_wide!(dtype, T => fold::<T>(io, walk, &|_, left, right| {
        if op == Arithmetic::Pow && !dtype.is_float() && divides_by_zero(left, right) {
            _ = undefined.set(());
        }
        apply(op, left, right);
    }));
    ensure!(undefined.get().is_none(), "the integer 0 is raised to a negative power");
    Ok(())
}

fn divides_by_zero<T: Numeric>(bases: &[T], exponents: &[T]) -> bool {
    bases.iter().zip(exponents).any(|(&base, &exponent)| base == T::ZERO && exponent < T::ZERO)
}

fn apply<T: Numeric>(op: Arithmetic, left: &mut [T], right: &[T]) {
    match op {
        Arithmetic::Add => update(left, right, T::plus),
        Arithmetic::Sub => update(left, right, T::minus),
        Arithmetic::Mul => update(left, right, T::times),
        Arithmetic::Div => update(left, right, T::over),
        Arithmetic::Pow => update(left, right, T::power),
        Arithmetic::Min => update(left, right, T::least),
        Arithmetic::Max => update(left, right, T::greatest),
        Arithmetic::PRelu => update(left, right, |x, slope| if x < T::ZERO { x.times(slope) } else { x }),
    }
}

pub fn check_divisors(divisors: Slice) -> Result<()> {
    let dtype = divisors.dtype();
    let has_zero = !dtype.is_float() && with_bits!(dtype, T => divisors.bits::<T>().contains(&0));
    ensure!(!has_zero, "integer division by zero: the {dtype} divisor holds a 0");
    Ok(())
}
