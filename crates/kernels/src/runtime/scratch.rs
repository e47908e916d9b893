//! Per-thread working memory, kept between calls so that warm kernels need not allocate it.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use crate::{AlignedVec, DType, SliceMut};

/// A larger buffer is given back, or one odd model would hold its peak for the thread's life.
const LONGEST_KEPT: usize = 16 << 20;

thread_local! {
    static SPARE: RefCell<Vec<AlignedVec<f32>>> = const { RefCell::new(Vec::new()) };
}

/// Float32 working memory on loan from this thread's stock. It holds whatever was last left in it.
pub struct Scratch {
    buffer: AlignedVec<f32>,
    len: usize,
}

impl Scratch {
    /// Borrows `len` values.
    pub fn new(len: usize) -> Self {
        let spare = SPARE.with_borrow_mut(Vec::pop).filter(|buffer| buffer.len() >= len);
        Self { buffer: spare.unwrap_or_else(|| AlignedVec::zeroed(len)), len }
    }

    /// Lends `work` room for `len` elements of any type.
    pub fn with<R>(dtype: DType, len: usize, work: impl FnOnce(SliceMut) -> R) -> R {
        let bytes = len * dtype.size();
        let mut room = Self::new(bytes.div_ceil(size_of::<f32>()));
        work(SliceMut::from_bytes(dtype, &mut bytemuck::cast_slice_mut(&mut room)[..bytes]))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.buffer.len() <= LONGEST_KEPT {
            SPARE.with_borrow_mut(|spare| spare.push(std::mem::take(&mut self.buffer)));
        }
    }
}

impl Deref for Scratch {
    type Target = [f32];

    #[inline]
    fn deref(&self) -> &[f32] {
        &self.buffer[..self.len]
    }
}

impl DerefMut for Scratch {
    #[inline]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.buffer[..self.len]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_buffers_of_ordinary_size_are_kept() {
        drop([Scratch::new(LONGEST_KEPT + 1), Scratch::new(100)]);
        assert_eq!(SPARE.with_borrow(|spare| spare.iter().map(|it| it.len()).collect::<Vec<_>>()), [100]);
    }
}
