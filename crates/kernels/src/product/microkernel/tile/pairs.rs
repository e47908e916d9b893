//! The inner loop for pairs of int16, which travel as the bits of floats.

use super::walk::{TileLoop, TileSums, TileWalk};
use super::{avx2, avx512};
use crate::simd::avx2::{Avx2, F32x8};
use crate::simd::avx512::{Avx512, F32x16};
use crate::simd::pairs::PairSimd;

/// With `VNNI`, which the token must have, one instruction multiplies pairs and adds. Without, it takes two.
#[derive(Clone, Copy)]
pub struct PairLoop<S, const VNNI: bool>(pub S);

impl<const VNNI: bool> TileLoop<f32, f32> for PairLoop<Avx2, VNNI> {
    type Simd = Avx2;

    const MOST_ROWS: usize = 6;
    const IS_SCALED: bool = true;

    fn simd(self) -> Avx2 {
        self.0
    }

    #[inline(always)]
    unsafe fn sum<const ROWS: usize>(
        self,
        walk: &mut TileWalk<f32, f32>,
        turns: usize,
    ) -> TileSums<Avx2, ROWS> {
        // SAFETY: `self` proves the instructions present, and the rest of the contract is the caller's.
        unsafe { avx2::sum_tile::<f32, ROWS, true, VNNI>(walk, turns) }
    }

    #[inline(always)]
    fn add_term(self, total: F32x8, value: F32x8, weights: F32x8) -> F32x8 {
        // SAFETY: `self` proves the instructions present.
        unsafe { self.0.add_products::<VNNI>(total, value, weights) }
    }

    #[inline(always)]
    fn to_floats(self, sums: F32x8) -> F32x8 {
        self.0.convert(sums)
    }
}

impl TileLoop<f32, f32> for PairLoop<Avx512, true> {
    type Simd = Avx512;

    const MOST_ROWS: usize = 12;
    const IS_SCALED: bool = true;
    /// Enough for two tiles to fetch as much as they read.
    const PREFETCHES: usize = 2;

    fn simd(self) -> Avx512 {
        self.0
    }

    #[inline(always)]
    unsafe fn sum<const ROWS: usize>(
        self,
        walk: &mut TileWalk<f32, f32>,
        turns: usize,
    ) -> TileSums<Avx512, ROWS> {
        // SAFETY: `self` proves the instructions present, and the rest of the contract is the caller's.
        unsafe { avx512::sum_tile::<f32, ROWS, true>(walk, turns) }
    }

    #[inline(always)]
    fn add_term(self, total: F32x16, value: F32x16, weights: F32x16) -> F32x16 {
        // SAFETY: `self` proves the instructions present.
        unsafe { self.0.add_products::<true>(total, value, weights) }
    }

    #[inline(always)]
    fn to_floats(self, sums: F32x16) -> F32x16 {
        self.0.convert(sums)
    }
}
