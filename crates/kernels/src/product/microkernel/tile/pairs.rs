//! The inner loop for pairs of int16, which travel as the bits of floats.

use std::arch::asm;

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
        use std::arch::x86_64::*;

        #[inline]
        #[target_feature(enable = "avx2")]
        unsafe fn add<const VNNI: bool>(F32x8(mut total): F32x8, value: F32x8, weights: F32x8) -> F32x8 {
            if !VNNI {
                let term = _mm256_madd_epi16(_mm256_castps_si256(value.0), _mm256_castps_si256(weights.0));
                return F32x8(_mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(total), term)));
            }
            // SAFETY: the caller vouches for the instruction, which touches only these registers.
            unsafe {
                asm!("{{vex}} vpdpwssd {}, {}, {}", inout(ymm_reg) total, in(ymm_reg) value.0, in(ymm_reg) weights.0,
                    options(pure, nomem, nostack, preserves_flags));
            }
            F32x8(total)
        }
        // SAFETY: `self` proves the instructions present.
        unsafe { add::<VNNI>(total, value, weights) }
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
        #[inline]
        #[target_feature(enable = "avx512f")]
        unsafe fn add(F32x16(mut total): F32x16, value: F32x16, weights: F32x16) -> F32x16 {
            // SAFETY: the caller vouches for the instruction, which touches only these registers.
            unsafe {
                asm!("vpdpwssd {}, {}, {}", inout(zmm_reg) total, in(zmm_reg) value.0, in(zmm_reg) weights.0,
                    options(pure, nomem, nostack, preserves_flags));
            }
            F32x16(total)
        }
        // SAFETY: `self` proves the instructions present.
        unsafe { add(total, value, weights) }
    }

    #[inline(always)]
    fn to_floats(self, sums: F32x16) -> F32x16 {
        self.0.convert(sums)
    }
}
