//! The inner loop of the integer product.
//!
//! Bytes are widened to 16 bits first: the instructions that multiply bytes directly saturate.

use crate::{Isa, vectorized};

pub(super) const PANEL_WIDTH: usize = 16;
pub(super) const TILE_ROWS: usize = 4;

/// Two neighbouring levels of the depth, for each column of a panel.
pub(super) type Step = [[i8; 2]; PANEL_WIDTH];
type Sums = [i32; PANEL_WIDTH];

/// Multiplies each row of `left`, which is as long as `panel`, by it.
pub(super) fn multiply(isa: Isa, left: &[[i16; 2]], panel: &[Step], sums: &mut [Sums]) {
    assert_eq!(left.len(), sums.len() * panel.len());
    #[cfg(target_arch = "x86_64")]
    if !matches!(isa, Isa::Portable(_)) && is_x86_feature_detected!("avx2") {
        // SAFETY: the CPU has AVX2.
        return unsafe { avx2::multiply(left, panel, sums) };
    }
    vectorized!(isa, _simd => for (row, sums) in left.chunks(panel.len()).zip(sums) {
        let mut totals: Sums = [0; PANEL_WIDTH];
        for (pair, step) in row.iter().zip(panel) {
            let [first, second] = pair.map(i32::from);
            for (total, weights) in totals.iter_mut().zip(step) {
                *total = total.wrapping_add(first * i32::from(weights[0]) + second * i32::from(weights[1]));
            }
        }
        *sums = totals;
    });
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{Step, Sums, TILE_ROWS};

    #[target_feature(enable = "avx2")]
    pub fn multiply(left: &[[i16; 2]], panel: &[Step], sums: &mut [Sums]) {
        for (left, sums) in left.chunks(TILE_ROWS * panel.len()).zip(sums.chunks_mut(TILE_ROWS)) {
            match sums.len() {
                1 => tile::<1>(left, panel, sums),
                2 => tile::<2>(left, panel, sums),
                3 => tile::<3>(left, panel, sums),
                _ => tile::<TILE_ROWS>(left, panel, sums),
            }
        }
    }

    #[target_feature(enable = "avx2")]
    fn tile<const ROWS: usize>(left: &[[i16; 2]], panel: &[Step], sums: &mut [Sums]) {
        // A plain loop, unlike `array::from_fn`, lets the compiler see that no index needs checking.
        let mut rows = [left; ROWS];
        for (index, row) in rows.iter_mut().enumerate() {
            *row = &left[index * panel.len()..][..panel.len()];
        }
        let mut totals = [[_mm256_setzero_si256(); 2]; ROWS];
        for level in 0..panel.len() {
            let [low, high]: [__m128i; 2] = cast(panel[level]);
            let weights = [_mm256_cvtepi8_epi16(low), _mm256_cvtepi8_epi16(high)];
            for (totals, row) in totals.iter_mut().zip(rows) {
                let pair = _mm256_set1_epi32(cast(row[level]));
                for (total, weights) in totals.iter_mut().zip(weights) {
                    *total = _mm256_add_epi32(*total, _mm256_madd_epi16(pair, weights));
                }
            }
        }
        sums.copy_from_slice(bytemuck::cast_slice(&totals));
    }
}
