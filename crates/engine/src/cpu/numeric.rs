//! Plain arithmetic in every element type, for what has no vector kernel.
//!
//! Elements are widened to `i64`, `u64` or `f64`, so a loop is compiled three times rather than
//! thirteen. Narrowing the result wraps an integer as its own arithmetic would, and rounds a float once.

use std::borrow::Cow;

use halfwise_graph::{DType, Element, Tensor};
use halfwise_kernels::cast::{self, Number};
use halfwise_kernels::{Cpu, Slice, SliceMut, halt};

use crate::Result;

/// A type to compute in. Integers wrap, and NaN passes through everything.
pub trait Numeric: Number {
    const ZERO: Self;
    const ONE: Self;
    /// No value is below it: minus infinity among floats.
    const LOWEST: Self;
    const HIGHEST: Self;

    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;

    /// Integers round towards zero, and give zero for a divisor of zero, which callers must refuse.
    fn over(self, other: Self) -> Self;

    /// What [`over`](Self::over) leaves, which has the sign of `self`.
    fn remainder(self, other: Self) -> Self;

    fn power(self, exponent: Self) -> Self;

    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    fn least(self, other: Self) -> Self {
        if other < self || other.is_nan() { other } else { self }
    }

    fn greatest(self, other: Self) -> Self {
        if other > self || other.is_nan() { other } else { self }
    }

    fn magnitude(self) -> Self {
        if self <= Self::ZERO { Self::ZERO.minus(self) } else { self }
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Numeric for $type {
            const ZERO: Self = 0;
            const ONE: Self = 1;
            const LOWEST: Self = Self::MIN;
            const HIGHEST: Self = Self::MAX;

            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            fn minus(self, other: Self) -> Self {
                self.wrapping_sub(other)
            }

            fn times(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }

            fn over(self, other: Self) -> Self {
                if other == 0 { 0 } else { self.wrapping_div(other) }
            }

            fn remainder(self, other: Self) -> Self {
                self.checked_rem(other).unwrap_or(0)
            }

            fn power(self, exponent: Self) -> Self {
                let mut base = if exponent < Self::ZERO { Self::ONE.over(self) } else { self };
                let (mut bits, mut result) = (exponent.abs_diff(0), Self::ONE);
                while bits != 0 {
                    if bits & 1 == 1 {
                        result = result.times(base);
                    }
                    (base, bits) = (base.times(base), bits >> 1);
                }
                result
            }
        }
    )*};
}

integers!(i64, u64);

macro_rules! floats {
    ($($type:ty),*) => {$(
        impl Numeric for $type {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const LOWEST: Self = Self::NEG_INFINITY;
            const HIGHEST: Self = Self::INFINITY;

            fn plus(self, other: Self) -> Self {
                self + other
            }

            fn minus(self, other: Self) -> Self {
                self - other
            }

            fn times(self, other: Self) -> Self {
                self * other
            }

            fn over(self, other: Self) -> Self {
                self / other
            }

            fn remainder(self, other: Self) -> Self {
                self % other
            }

            fn power(self, exponent: Self) -> Self {
                self.powf(exponent)
            }
        }
    )*};
}

floats!(f32, f64);

/// The [`Numeric`] type that holds every value of `dtype`. Bool counts as unsigned.
pub fn wide_dtype(dtype: DType) -> DType {
    match dtype {
        DType::I8 | DType::I16 | DType::I32 | DType::I64 => DType::I64,
        _ if dtype.is_float() => DType::F64,
        _ => DType::U64,
    }
}

/// Evaluates `$body` with `$T` naming the [`wide_dtype`] of `$dtype`.
macro_rules! with_wide {
    ($dtype:expr, $T:ident => $body:expr) => {
        halfwise_kernels::with_type_among!(
            $crate::cpu::numeric::wide_dtype($dtype), [I64: i64, U64: u64, F64: f64], $T => $body
        )
    };
}
pub(crate) use with_wide;

/// The elements as `T`, copied only if they are of another type.
pub fn read<'a, T: Element>(cpu: &Cpu, elements: Slice<'a>) -> Cow<'a, [T]> {
    if elements.dtype() == T::DTYPE { Cow::Borrowed(elements.typed()) } else { copy(cpu, elements).into() }
}

/// A copy of the elements as `T`.
pub fn copy<T: Element>(cpu: &Cpu, elements: Slice) -> Vec<T> {
    let mut converted = halt::filled(T::default(), elements.len());
    cast::cast(cpu, elements, (&mut converted[..]).into(), false);
    converted
}

/// Has `compute` write every element of `output` as `T`, which is then cast if it has to be.
pub fn write<T: Element>(
    cpu: &Cpu,
    output: SliceMut,
    compute: impl FnOnce(&mut [T]) -> Result<()>,
) -> Result<()> {
    if output.dtype() == T::DTYPE {
        return compute(output.typed());
    }
    let mut results = Tensor::zeros(T::DTYPE, &[output.len()])?;
    compute(results.data_mut().typed())?;
    cast::cast(cpu, results.data(), output, false);
    Ok(())
}

/// Has `compute` write each run of `output` in float64, given its index and zeros, in parallel.
pub fn write_runs(cpu: &Cpu, output: SliceMut, run: usize, compute: &(dyn Fn(usize, &mut [f64]) + Sync)) {
    const BATCH: usize = 1 << 13;
    cpu.for_each_piece(output, BATCH.next_multiple_of(run), |start, piece| {
        let mut values = halt::filled(0.0, piece.len());
        for (index, values) in (start / run..).zip(values.chunks_exact_mut(run)) {
            halt::checkpoint();
            compute(index, values);
        }
        cast::cast(cpu, values[..].into(), piece, false);
    });
}
