//! Copying many short runs of bytes, for which a call of `memcpy` each would cost more than the copying.

use std::ptr::copy_nonoverlapping;

use crate::access::matrix::span;
use crate::{Slice, SliceMut, with_bits};

/// Copies `count` rows of `len` elements, neither of which is zero. Each side comes with its stride.
pub fn copy_rows([count, len]: [usize; 2], (source, from): (Slice, usize), (target, to): (SliceMut, usize)) {
    let runs = Runs { count, len, source_stride: from as isize, target_stride: to };
    with_bits!(source.dtype(), T => runs.copy_between(source.bits::<T>(), target.bits::<T>()))
}

/// Runs of one length, whose starts are evenly spaced in the source and in the target.
#[derive(Clone, Copy)]
pub(crate) struct Runs {
    pub count: usize,
    pub len: usize,
    pub source_stride: isize,
    pub target_stride: usize,
}

impl Runs {
    /// Copies at least one run, which go forwards from the start of each slice. The sizes are in elements.
    #[inline]
    pub fn copy_between<T: Copy>(self, source: &[T], target: &mut [T]) {
        let source = &source[..span(self.count, self.source_stride as usize, self.len)];
        let target = &mut target[..span(self.count, self.target_stride, self.len)];
        // SAFETY: both were sliced for the runs. A negative stride would have been too long for that.
        unsafe { self.copy(source.as_ptr(), target.as_mut_ptr()) }
    }

    /// Like [`copy_between`](Self::copy_between), for a source that may go backwards or a target that is shared.
    ///
    /// # Safety
    /// Every run is readable from `source` on and writable from `target` on, and the two do not overlap.
    #[inline]
    pub unsafe fn copy<T>(self, source: *const T, target: *mut T) {
        let size = size_of::<T>();
        let (len, source_stride, target_stride) =
            (self.len * size, self.source_stride.wrapping_mul(size as isize), self.target_stride * size);
        // SAFETY: the contract is the caller's.
        unsafe { Self { len, source_stride, target_stride, ..self }.copy_bytes(source.cast(), target.cast()) }
    }

    unsafe fn copy_bytes(self, source: *const u8, target: *mut u8) {
        // SAFETY: each piece is no longer than a run, and the rest is the caller's promise.
        unsafe {
            match self.len {
                len if len == self.target_stride && len as isize == self.source_stride => {
                    copy_nonoverlapping(source, target, self.count * len)
                }
                1..4 => self.copy_pieces::<1>(source, target),
                4..16 => self.copy_pieces::<4>(source, target),
                16..=64 => self.copy_pieces::<16>(source, target),
                len => {
                    self.for_each(source, target, |source, target| copy_nonoverlapping(source, target, len))
                }
            }
        }
    }

    /// Covers each run, which is one to four pieces long, with four that may overlap.
    unsafe fn copy_pieces<const PIECE: usize>(self, source: *const u8, target: *mut u8) {
        let starts = [0, 1, 2, 3].map(|piece| (piece * PIECE).min(self.len - PIECE));
        self.for_each(source, target, |source, target| {
            for start in starts {
                // SAFETY: the piece is within the run.
                unsafe { copy_nonoverlapping(source.add(start), target.add(start), PIECE) };
            }
        });
    }

    #[inline(always)]
    fn for_each(self, mut source: *const u8, mut target: *mut u8, visit: impl Fn(*const u8, *mut u8)) {
        for _ in 0..self.count {
            visit(source, target);
            (source, target) =
                (source.wrapping_offset(self.source_stride), target.wrapping_add(self.target_stride));
        }
    }
}
