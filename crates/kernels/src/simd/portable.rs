//! Plain Rust for any CPU, in arrays that the compiler may map to whatever vectors it has.

use std::array::from_fn;
use std::ops::Neg;

use super::token::Simd;
use super::vector::{Vector, arithmetic, mask};
use crate::{DType, Float};

const LANES: usize = 4;

/// The instruction set that every CPU has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Portable;

#[derive(Clone, Copy, Debug)]
pub struct F32x4([f32; LANES]);

#[derive(Clone, Copy, Debug)]
pub struct Mask4([bool; LANES]);

impl F32x4 {
    #[inline]
    pub(crate) fn widened<T: Float>([a, b, c, d]: [T; LANES]) -> Self {
        Self([a.widen(), b.widen(), c.widen(), d.widen()])
    }

    #[inline]
    fn narrowed<T: Float>(self) -> [T; LANES] {
        self.0.map(T::narrow)
    }

    #[inline]
    fn map(self, f: impl Fn(f32) -> f32) -> Self {
        Self(from_fn(|i| f(self.0[i])))
    }

    #[inline]
    fn zip<T>(self, other: Self, f: impl Fn(f32, f32) -> T) -> [T; LANES] {
        from_fn(|i| f(self.0[i], other.0[i]))
    }
}

/// Float16's conversions are long enough to repay a call, and inlined they would be most of this set's code.
#[inline(never)]
fn out_of_line<A, B>(convert: impl Fn(A) -> B, lanes: A) -> B {
    convert(lanes)
}

impl Simd for Portable {
    type Vector = F32x4;

    const LANES: usize = LANES;
    const HAS_VARIANTS: bool = false;

    #[inline(never)]
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline]
    fn splat(self, value: f32) -> F32x4 {
        F32x4([value; LANES])
    }

    #[inline]
    unsafe fn read<T: Float>(self, source: *const T) -> F32x4 {
        // SAFETY: the caller vouches for `LANES` elements.
        let lanes = unsafe { source.cast::<[T; LANES]>().read_unaligned() };
        if T::DTYPE == DType::F16 { out_of_line(F32x4::widened, lanes) } else { F32x4::widened(lanes) }
    }

    #[inline]
    unsafe fn write<T: Float>(self, vector: F32x4, target: *mut T) {
        let lanes =
            if T::DTYPE == DType::F16 { out_of_line(F32x4::narrowed, vector) } else { vector.narrowed() };
        // SAFETY: the caller vouches for `LANES` elements.
        unsafe { target.cast::<[T; LANES]>().write_unaligned(lanes) }
    }

    #[inline]
    fn transpose(self, rows: &mut [F32x4]) {
        let columns: [F32x4; LANES] = from_fn(|column| F32x4(from_fn(|row| rows[row].0[column])));
        rows.copy_from_slice(&columns);
    }

    #[inline]
    fn prefetch(self, _address: *const u8) {}
}

arithmetic!(F32x4, |a, b|
    Add::add => F32x4(a.zip(b, |a, b| a + b)),
    Sub::sub => F32x4(a.zip(b, |a, b| a - b)),
    Mul::mul => F32x4(a.zip(b, |a, b| a * b)),
    Div::div => F32x4(a.zip(b, |a, b| a / b))
);

impl Neg for F32x4 {
    type Output = Self;

    #[inline]
    fn neg(self) -> Self {
        self.map(|a| -a)
    }
}

impl Vector for F32x4 {
    type Mask = Mask4;

    #[inline]
    fn splat(self, value: f32) -> Self {
        Portable.splat(value)
    }

    #[inline]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        // `f32::mul_add` is a library call on a CPU without the instruction.
        self * factor + addend
    }

    #[inline]
    fn fused_mul_add(self, factor: Self, addend: Self) -> Self {
        Self(from_fn(|i| (f64::from(self.0[i]) * f64::from(factor.0[i]) + f64::from(addend.0[i])) as f32))
    }

    #[inline]
    fn low_bits_as_exponent(self) -> Self {
        self.map(|a| f32::from_bits(a.to_bits() << 23))
    }

    #[inline]
    fn bit_field(self, first: u32, count: u32) -> Self {
        self.map(|a| (a.to_bits() >> first & ((1 << count) - 1)) as i32 as f32)
    }

    #[inline]
    fn split_exponent(self) -> (Self, Self) {
        let mantissa = self.map(|a| f32::from_bits(a.to_bits() & !f32::INFINITY.to_bits() | 1f32.to_bits()));
        (mantissa, self.map(|a| (a.to_bits() >> 23) as i32 as f32 - 127.0))
    }

    #[inline]
    fn lanewise(self, function: impl Fn(f32) -> f32) -> Self {
        self.map(function)
    }

    #[inline]
    fn abs(self) -> Self {
        self.map(f32::abs)
    }

    #[inline]
    fn sqrt(self) -> Self {
        self.map(f32::sqrt)
    }

    #[inline]
    fn floor(self) -> Self {
        self.map(f32::floor)
    }

    #[inline]
    fn ceil(self) -> Self {
        self.map(f32::ceil)
    }

    #[inline]
    fn round_ties_even(self) -> Self {
        self.map(f32::round_ties_even)
    }

    #[inline]
    fn copysign(self, sign: Self) -> Self {
        Self(self.zip(sign, f32::copysign))
    }

    #[inline]
    fn at_least(self, bound: Self) -> Self {
        Self(self.zip(bound, |value, bound| if bound > value { bound } else { value }))
    }

    #[inline]
    fn at_most(self, bound: Self) -> Self {
        Self(self.zip(bound, |value, bound| if bound < value { bound } else { value }))
    }

    #[inline]
    fn lt(self, other: Self) -> Mask4 {
        Mask4(self.zip(other, |a, b| a < b))
    }

    #[inline]
    fn le(self, other: Self) -> Mask4 {
        Mask4(self.zip(other, |a, b| a <= b))
    }

    #[inline]
    fn eq(self, other: Self) -> Mask4 {
        Mask4(self.zip(other, |a, b| a == b))
    }

    #[inline]
    fn select(mask: Mask4, yes: Self, no: Self) -> Self {
        Self(from_fn(|i| if mask.0[i] { yes.0[i] } else { no.0[i] }))
    }

    #[inline]
    fn sum(self) -> f32 {
        let [a, b, c, d] = self.0;
        (a + c) + (b + d)
    }
}

mask!(Mask4, |a, b|
    and => from_fn(|i| a[i] & b[i]),
    or => from_fn(|i| a[i] | b[i]),
    not => from_fn(|i| !a[i]),
    bits => (0..LANES).map(|i| u32::from(a[i]) << i).sum()
);
