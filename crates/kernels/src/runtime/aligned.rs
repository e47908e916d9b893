//! Memory that starts on a cache line.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

use crate::runtime::halt::Halt;

pub const CACHE_LINE: usize = 64;

/// A fixed-length array that starts on a cache line, so that no vector access straddles two.
#[derive(Debug, Default)]
pub struct AlignedVec<T> {
    // Over-allocating bytes keeps the allocator's lazily zeroed pages; an aligned layout would not.
    storage: Vec<u8>,
    start: usize,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> AlignedVec<T> {
    /// Allocates `len` zeros, or nothing if the system lacks the memory.
    pub fn try_zeroed(len: usize) -> Option<Self> {
        let bytes = len.checked_mul(size_of::<T>())?.checked_add(CACHE_LINE)?;
        let storage = bytemuck::try_zeroed_vec::<u8>(bytes).ok()?;
        advise_huge_pages(&storage);
        let start = storage.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        Some(Self { storage, start, len, element: PhantomData })
    }

    /// Allocates `len` zeros, or [halts](crate::runtime::halt).
    pub fn zeroed(len: usize) -> Self {
        Self::try_zeroed(len).unwrap_or_else(|| Halt::lacking::<T>(len))
    }
}

/// Huge pages make large arrays quicker to fill and to stream. Only whole ones are asked for, so
/// they add no memory.
#[cfg(target_os = "linux")]
fn advise_huge_pages(bytes: &[u8]) {
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = bytes.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    let len = bytes.len().saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if len > 0 {
        // SAFETY: the range is inside `bytes`, and this advice changes no contents.
        unsafe { libc::madvise(bytes[skipped..].as_ptr().cast_mut().cast(), len, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn advise_huge_pages(_: &[u8]) {}

/// Hands freed memory back to the system. glibc would keep tens of megabytes of it after a burst of use.
pub fn return_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it touches only memory that the allocator holds as free.
    unsafe {
        libc::malloc_trim(0)
    };
}

impl<T: Pod> Deref for AlignedVec<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match self.len {
            0 => &[],
            len => bytemuck::cast_slice(&self.storage[self.start..][..len * size_of::<T>()]),
        }
    }
}

impl<T: Pod> DerefMut for AlignedVec<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        match self.len {
            0 => &mut [],
            len => bytemuck::cast_slice_mut(&mut self.storage[self.start..][..len * size_of::<T>()]),
        }
    }
}

impl<T: Pod> Clone for AlignedVec<T> {
    fn clone(&self) -> Self {
        let mut copy = Self::zeroed(self.len);
        copy.copy_from_slice(self);
        copy
    }
}
