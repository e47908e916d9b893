//! Loading a vector from each of several slices at once.

use std::marker::PhantomData;
use std::ops::Range;

use crate::Float;
use crate::simd::{Simd, Vector};

/// How far ahead of a tensor's loads to prefetch, in bytes.
const AHEAD: usize = 2048;

/// The same stretch of whole vectors in `N` slices. Its bounds are checked once, outside the inner loop.
pub(super) struct Vectors<'a, S, T, const N: usize> {
    simd: S,
    starts: [*const T; N],
    count: usize,
    slices: PhantomData<&'a [T]>,
}

impl<'a, S: Simd, T: Float, const N: usize> Vectors<'a, S, T, N> {
    /// Takes `count` vectors from element `start` on.
    #[inline]
    pub fn new(simd: S, slices: &[&'a [T]; N], start: usize, count: usize) -> Self {
        let mut starts = [std::ptr::null(); N];
        for (first, slice) in starts.iter_mut().zip(slices) {
            let rest = slice.get(start..).unwrap_or_default();
            assert!(count <= rest.len() / S::LANES);
            *first = rest.as_ptr();
        }
        Self { simd, starts, count, slices: PhantomData }
    }

    #[inline(always)]
    pub fn indices(&self) -> Range<usize> {
        0..self.count
    }

    /// # Safety
    /// `index` is one of the [`indices`](Self::indices).
    #[inline(always)]
    pub unsafe fn get(&self, index: usize) -> [S::Vector; N] {
        let mut vectors = [self.simd.splat(0.0); N];
        for (vector, start) in vectors.iter_mut().zip(&self.starts) {
            // SAFETY: `new` checked that `count` vectors follow each start, and `index` is below it.
            *vector = unsafe { self.simd.read(start.add(index * S::LANES)) };
        }
        vectors
    }

    /// Like [`get`](Self::get), for slices that come from memory rather than the cache.
    ///
    /// # Safety
    /// As for `get`.
    #[inline(always)]
    pub unsafe fn fetch(&self, index: usize) -> [S::Vector; N] {
        for start in &self.starts {
            self.simd.prefetch(start.wrapping_add(index * S::LANES).cast::<u8>().wrapping_add(AHEAD));
        }
        // SAFETY: the contract is the caller's.
        unsafe { self.get(index) }
    }
}

/// The vector at element `start` of each slice, with zeros past the slice's end.
#[inline(always)]
pub(super) fn load_each<S: Simd, T: Float, const N: usize>(
    simd: S,
    slices: &[&[T]; N],
    start: usize,
) -> [S::Vector; N] {
    let mut vectors = [simd.splat(0.0); N];
    for (vector, slice) in vectors.iter_mut().zip(slices) {
        *vector = simd.load_or(&slice[start..], 0.0);
    }
    vectors
}

/// The value at `index` of each slice, in every lane.
#[inline(always)]
pub(super) fn splat_each<S: Simd, const N: usize>(
    simd: S,
    slices: &[&[f32]; N],
    index: usize,
) -> [S::Vector; N] {
    let mut vectors = [simd.splat(0.0); N];
    for (vector, slice) in vectors.iter_mut().zip(slices) {
        *vector = simd.splat(slice[index]);
    }
    vectors
}

/// The first `count` lanes of each of `low`, and the other lanes of each of `high`.
#[inline(always)]
pub(super) fn blend<S: Simd, const N: usize>(
    simd: S,
    count: usize,
    mut low: [S::Vector; N],
    high: [S::Vector; N],
) -> [S::Vector; N] {
    const NUMBERS: [f32; 16] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
    let is_low = simd.load(&NUMBERS).lt(simd.splat(count as i32 as f32));
    for (low, &high) in low.iter_mut().zip(&high) {
        *low = Vector::select(is_low, *low, high);
    }
    low
}
