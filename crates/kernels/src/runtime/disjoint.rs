//! Parallel tasks writing interleaved parts of one output.

use std::marker::PhantomData;
use std::ops::Range;

use crate::{DType, SliceMut};

/// An output that many tasks write at once, each to elements of its own.
pub(crate) struct Disjoint<'a> {
    dtype: DType,
    start: *mut u8,
    len: usize,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: access is only through `claim` and `pointer`, whose users keep the threads apart.
unsafe impl Sync for Disjoint<'_> {}

impl<'a> Disjoint<'a> {
    pub fn new(output: SliceMut<'a>) -> Self {
        Self {
            dtype: output.dtype(),
            len: output.len(),
            start: output.bytes().as_mut_ptr(),
            borrow: PhantomData,
        }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The start of `range`, as any plain type of the elements' width. Writing through it takes
    /// the same care as a [`claim`](Self::claim).
    #[inline]
    pub fn pointer<T: bytemuck::Pod>(&self, range: Range<usize>) -> *mut T {
        assert!(range.start <= range.end && range.end <= self.len);
        assert!(size_of::<T>() == self.dtype.size() && self.start.cast::<T>().is_aligned());
        self.start.cast::<T>().wrapping_add(range.start)
    }

    /// The elements in `range`, as any plain type of their width.
    ///
    /// # Safety
    /// While the result lives, no other claim covers any of `range`.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "exclusivity is the caller's promise")]
    pub unsafe fn claim<T: bytemuck::Pod>(&self, range: Range<usize>) -> &mut [T] {
        // SAFETY: the range is aligned and inside the borrowed output, and the caller has it alone.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(range.clone()), range.len()) }
    }

    /// Like [`claim`](Self::claim), in the output's own type.
    ///
    /// # Safety
    /// As for `claim`.
    pub unsafe fn claim_slice(&self, range: Range<usize>) -> SliceMut<'_> {
        assert!(range.start <= range.end && range.end <= self.len);
        let size = self.dtype.size();
        // SAFETY: the range is inside the borrowed output, and the caller has it alone.
        let bytes =
            unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start * size), range.len() * size) };
        SliceMut::from_bytes(self.dtype, bytes)
    }
}
