//! Instruction sets behind one interface.
//!
//! A kernel is written once, generic over a [`Simd`] token, and marked `#[inline(always)]` down to
//! its leaves. [`vectorized!`](crate::vectorized) compiles it for each instruction set and picks one
//! at run time. A token exists only after its set was detected, and vectors come only from tokens,
//! which is what makes their arithmetic safe.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod isa;
pub(crate) mod map;
pub(crate) mod math;
#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
mod portable;
#[cfg(test)]
mod tests;
mod tile;

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};
use std::ptr::copy_nonoverlapping;

#[cfg(target_arch = "x86_64")]
pub use avx2::Avx2;
#[cfg(target_arch = "x86_64")]
pub use avx512::Avx512;
use half::{bf16, f16};
pub use isa::Isa;
#[cfg(target_arch = "aarch64")]
pub use neon::Neon;
pub use portable::Portable;
pub use tile::{TILE_VECTORS, TURN_STEPS, TileLoop, TileSums, TileWalk};

use crate::{DType, Float};

/// The most lanes that any instruction set of this architecture has.
pub const MAX_LANES: usize = if cfg!(target_arch = "x86_64") { 16 } else { 4 };

/// The size and alignment of a [streaming store](Simd::stream).
pub const STREAM_BYTES: usize = 32;

/// For each mask, the lanes that it sets.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
static SET_LANES: [[u8; 8]; 256] = {
    let (mut table, mut mask) = ([[0; 8]; 256], 1usize);
    while mask < 256 {
        let others = u64::from_le_bytes(table[mask & (mask - 1)]);
        table[mask] = (others << 8 | mask.trailing_zeros() as u64).to_le_bytes();
        mask += 1;
    }
    table
};

/// Proof that an instruction set is present, and the way to move its vectors to and from memory.
///
/// The `read` and `write` methods need a pointer that is valid for `LANES` elements, or for `len`
/// where they take one. It need not be aligned.
#[expect(clippy::missing_safety_doc, reason = "the trait states the one contract")]
pub trait Simd: Copy + Send + Sync + 'static {
    type Vector: Vector;

    /// Float32 values per vector.
    const LANES: usize;

    /// The most rows in a product's tile, whose sums take three quarters of the registers.
    const TILE_ROWS: usize;

    /// Whether part of a vector is moved as quickly as a whole one.
    const HAS_MASKS: bool = false;

    /// Runs `work` with the instruction set enabled. `work` must be inlined to benefit.
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R;

    fn isa(self) -> Isa;
    fn splat(self, value: f32) -> Self::Vector;

    unsafe fn read_f32(self, source: *const f32) -> Self::Vector;
    unsafe fn read_f16(self, source: *const f16) -> Self::Vector;
    unsafe fn read_bf16(self, source: *const bf16) -> Self::Vector;
    unsafe fn write_f32(self, vector: Self::Vector, target: *mut f32);
    unsafe fn write_f16(self, vector: Self::Vector, target: *mut f16);
    unsafe fn write_bf16(self, vector: Self::Vector, target: *mut bf16);

    /// Reads fewer than `LANES` elements. The other lanes take `fill`.
    #[inline(always)]
    unsafe fn read_partial<T: Float>(self, source: *const T, len: usize, fill: f32) -> Self::Vector {
        let mut lanes = [T::narrow(fill); MAX_LANES];
        // SAFETY: the caller vouches for `len` elements, which fit in `lanes`.
        unsafe { copy_nonoverlapping::<u8>(source.cast(), lanes.as_mut_ptr().cast(), len * size_of::<T>()) };
        self.load(&lanes)
    }

    /// Writes fewer than `LANES` elements.
    #[inline(always)]
    unsafe fn write_partial<T: Float>(self, vector: Self::Vector, target: *mut T, len: usize) {
        let mut lanes = [T::zeroed(); MAX_LANES];
        self.store(vector, &mut lanes);
        // SAFETY: the caller vouches for `len` elements, which `lanes` has.
        unsafe { copy_nonoverlapping::<u8>(lanes.as_ptr().cast(), target.cast(), len * size_of::<T>()) };
    }

    /// `value` in every lane.
    #[inline(always)]
    fn splat_widened<T: Float>(self, value: T) -> Self::Vector {
        self.splat(value.widen())
    }

    /// Transposes a square of `LANES` vectors.
    fn transpose(self, rows: &mut [Self::Vector]);

    /// Hints that the cache line at `address`, which need not be valid, will be read soon.
    fn prefetch(self, address: *const u8);

    /// Stores past the cache, where the instruction set can.
    ///
    /// # Safety
    /// `target` is aligned to its size, and nothing touches it before this thread's next
    /// [`fence_streams`](Self::fence_streams).
    #[inline(always)]
    unsafe fn stream(self, bytes: [u8; STREAM_BYTES], target: &mut [u8; STREAM_BYTES]) {
        *target = bytes;
    }

    /// Orders this thread's streaming stores before all that follows.
    #[inline(always)]
    fn fence_streams(self) {}

    /// [`TileLoop::sum`] for float32 rows, with the same contract.
    unsafe fn sum_tile<W: Float, const ROWS: usize>(
        self,
        walk: &mut TileWalk<f32, W>,
        turns: usize,
    ) -> TileSums<Self, ROWS>;

    /// The share of nonzero values in a product's left operand below which skipping the zeros beats
    /// a tile, given the weights' type. Zero if it never does.
    fn sparse_break_even(self, _weights: DType) -> f32 {
        0.0
    }

    /// Moves the lanes that `kept` sets to the front, in order. The others may hold anything.
    #[inline(always)]
    fn compress(self, vector: Self::Vector, kept: <Self::Vector as Vector>::Mask) -> Self::Vector {
        let (mut lanes, mut count) = ([0.0f32; MAX_LANES], 0);
        self.store(vector, &mut lanes);
        for lane in 0..Self::LANES {
            lanes[count] = lanes[lane];
            count += (kept.bits() >> lane & 1) as usize;
        }
        self.load(&lanes)
    }

    /// Widens the first `LANES` elements of `source`.
    #[inline(always)]
    fn load<T: Float>(self, source: &[T]) -> Self::Vector {
        // SAFETY: the slicing checks the length.
        unsafe { T::read(self, source[..Self::LANES].as_ptr()) }
    }

    /// Narrows `vector` into the first `LANES` elements of `target`.
    #[inline(always)]
    fn store<T: Float>(self, vector: Self::Vector, target: &mut [T]) {
        // SAFETY: the slicing checks the length.
        unsafe { T::write(self, vector, target[..Self::LANES].as_mut_ptr()) }
    }

    /// Like [`load`](Self::load), but lanes past the end of `source` take `fill`.
    #[inline(always)]
    fn load_or<T: Float>(self, source: &[T], fill: f32) -> Self::Vector {
        if source.len() >= Self::LANES {
            return self.load(source);
        }
        // SAFETY: the length is the slice's, and less than a vector.
        unsafe { self.read_partial(source.as_ptr(), source.len(), fill) }
    }

    /// Like [`store`](Self::store), but lanes past the end of `target` are dropped.
    #[inline(always)]
    fn store_partial<T: Float>(self, vector: Self::Vector, target: &mut [T]) {
        if target.len() >= Self::LANES {
            return self.store(vector, target);
        }
        // SAFETY: the length is the slice's, and less than a vector.
        unsafe { self.write_partial(vector, target.as_mut_ptr(), target.len()) }
    }
}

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
use in_registers;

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
use mask;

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
use arithmetic;

/// Runs `$body` with `$lanes` as each vector's part of `0..$len`. Only the last can be short, and
/// it gets a copy of the body to itself, so partial loads and stores cost the others nothing.
macro_rules! for_each_vector {
    ($S:ty, $len:expr, $lanes:ident => $body:block) => {{
        let (len, mut start) = ($len, 0);
        while len - start >= <$S>::LANES {
            let $lanes = start..start + <$S>::LANES;
            $body
            start += <$S>::LANES;
        }
        if start < len {
            let $lanes = start..len;
            $body
        }
    }};
}
pub(crate) use for_each_vector;
