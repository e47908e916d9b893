//! Moving runs of values between their storage type and float32, on the calling thread.

use crate::simd::Simd;
use crate::{Float, Isa, Slice, SliceMut, vectorized, with_float};

/// Converts `source`, which need not be aligned, to float32.
pub fn widen(isa: Isa, source: Slice, target: &mut [f32]) {
    let bytes = source.bytes();
    with_float!(source.dtype(), T => vectorized!(isa, simd => widen_bytes::<_, T>(simd, bytes, target)));
}

/// Rounds `source` to the type of `target`.
pub fn narrow(isa: Isa, source: &[f32], target: SliceMut) {
    with_float!(target.dtype(), T => {
        // Moving a `SliceMut` into the kernel would copy it with a load that waits for all earlier stores.
        let target = target.typed::<T>();
        vectorized!(isa, simd => copy(simd, source, target));
    });
}

/// Converts between any two storage types with one rounding, for inlining into other kernels.
#[inline(always)]
pub(crate) fn copy<S: Simd, A: Float, B: Float>(simd: S, source: &[A], target: &mut [B]) {
    assert!(source.len() == target.len());
    // SAFETY: `source` has as many elements as `target`.
    unsafe { copy_from(simd, source.as_ptr(), target) }
}

/// [`widen`], for inlining into other kernels.
#[inline(always)]
pub(crate) fn widen_bytes<S: Simd, T: Float>(simd: S, source: &[u8], target: &mut [f32]) {
    copy_bytes::<S, T, f32>(simd, source, target);
}

/// Like [`copy`], from elements of type `T` that need not be aligned.
#[inline(always)]
pub(crate) fn copy_bytes<S: Simd, T: Float, B: Float>(simd: S, source: &[u8], target: &mut [B]) {
    assert!(source.len() == target.len() * size_of::<T>());
    // SAFETY: `source` has as many elements as `target`, and any bits are a `T`.
    unsafe { copy_from(simd, source.as_ptr().cast::<T>(), target) }
}

/// # Safety
/// `source` is readable for `target.len()` elements. It need not be aligned.
#[inline(always)]
unsafe fn copy_from<S: Simd, A: Float, B: Float>(simd: S, source: *const A, target: &mut [B]) {
    let Some(last) = target.len().checked_sub(S::LANES) else {
        if const { S::HAS_MASKS } {
            // SAFETY: `source` has `target.len()` elements, which are less than a vector.
            return simd.store_partial(unsafe { simd.read_partial(source, target.len(), 0.0) }, target);
        }
        // SAFETY: the contract is the caller's.
        return unsafe { copy_one_by_one(source, target) };
    };
    let target = target.as_mut_ptr();
    // SAFETY: no vector starts after `last`, which is one vector before the end.
    unsafe {
        for index in (0..last.div_ceil(S::LANES)).map(|vector| vector * S::LANES) {
            simd.write(simd.read(source.add(index)), target.add(index));
        }
        // Overlapping the vector before is cheaper than a partial one.
        simd.write(simd.read(source.add(last)), target.add(last));
    }
}

/// # Safety
/// As for [`copy_from`].
#[inline(never)]
unsafe fn copy_one_by_one<A: Float, B: Float>(source: *const A, target: &mut [B]) {
    for (index, target) in target.iter_mut().enumerate() {
        // SAFETY: `index` is below `target.len()`.
        *target = B::narrow(unsafe { source.add(index).read_unaligned() }.widen());
    }
}
