//! What every instruction set offers.

use std::ptr::copy_nonoverlapping;

use super::vector::{Mask, Vector};
use crate::Float;

/// The most lanes that any instruction set of this architecture has.
pub const MAX_LANES: usize = if cfg!(target_arch = "x86_64") { 16 } else { 4 };

/// The size and alignment of a [streaming store](Simd::stream).
pub const STREAM_BYTES: usize = 32;

/// For each mask, the lanes that it sets.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(super) static SET_LANES: [[u8; 8]; 256] = {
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

    /// Whether part of a vector is moved as quickly as a whole one.
    const HAS_MASKS: bool = false;

    /// Whether unrolled and specialised variants of a loop, which give the same bits as the plain one,
    /// are fast enough here to be worth compiling. Test it in a `const` block, or they are compiled anyway.
    const HAS_VARIANTS: bool = true;

    /// Runs `work` with the instruction set enabled. `work` must be inlined to benefit.
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::Vector;

    /// Reads and widens one vector.
    unsafe fn read<T: Float>(self, source: *const T) -> Self::Vector;

    /// Narrows and writes one vector.
    unsafe fn write<T: Float>(self, vector: Self::Vector, target: *mut T);

    /// Reads fewer than `LANES` elements. The other lanes take `fill`.
    #[inline(always)]
    unsafe fn read_partial<T: Float>(self, source: *const T, len: usize, fill: f32) -> Self::Vector {
        // SAFETY: the contract is the caller's.
        self.load(&unsafe { padded(source, len, fill) })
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
        unsafe { self.read(source[..Self::LANES].as_ptr()) }
    }

    /// Narrows `vector` into the first `LANES` elements of `target`.
    #[inline(always)]
    fn store<T: Float>(self, vector: Self::Vector, target: &mut [T]) {
        // SAFETY: the slicing checks the length.
        unsafe { self.write(vector, target[..Self::LANES].as_mut_ptr()) }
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

/// # Safety
/// `source` is readable for `len` elements, which are at most [`MAX_LANES`].
#[inline(never)]
unsafe fn padded<T: Float>(source: *const T, len: usize, fill: f32) -> [T; MAX_LANES] {
    let mut lanes = [T::narrow(fill); MAX_LANES];
    // SAFETY: the contract is the caller's.
    unsafe { copy_nonoverlapping::<u8>(source.cast(), lanes.as_mut_ptr().cast(), len * size_of::<T>()) };
    lanes
}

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
