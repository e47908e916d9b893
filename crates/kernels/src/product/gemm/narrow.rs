//! A last panel whose columns fit one vector. A tile would spend half its work on the padding.

use super::tile::{Panels, Tile};
use crate::simd::{Simd, TILE_VECTORS, Vector};
use crate::{Float, Isa, vectorized, with_float};

/// Enough sums at once to hide the latency of a multiply-add.
const ROWS: usize = 8;

impl Tile<'_> {
    /// Computes the first vector of the last panel's sums, with the bits that a tile would give.
    pub(super) fn multiply_narrow(&mut self, isa: Isa, panels: Panels) {
        with_float!(panels.data.dtype(), W => vectorized!(isa, simd => self.multiply_narrow_as::<_, W>(simd, panels)));
    }

    #[inline(always)]
    fn multiply_narrow_as<S: Simd, W: Float>(&mut self, simd: S, Panels { data, depth, count, .. }: Panels) {
        let width = TILE_VECTORS * S::LANES;
        let column = (count - 1) * width;
        let weights = &data.typed::<W>()[column * depth..][..width * depth];
        for first in (0..self.rows).step_by(ROWS) {
            // Rows past the end repeat the last, and are not stored.
            let left: [&[f32]; ROWS] = std::array::from_fn(|row| {
                &self.left[(first + row).min(self.rows - 1) * self.left_stride..][..depth]
            });
            let mut totals = [simd.splat(0.0); ROWS];
            for (step, weights) in (0..depth).zip(weights.chunks_exact(width)) {
                let weight = simd.load(weights);
                for (total, row) in totals.iter_mut().zip(left) {
                    *total = simd.splat(row[step]).mul_add(weight, *total);
                }
            }
            for (row, total) in (first..self.rows).zip(totals) {
                let target = &mut self.sums[row * self.sums_stride + column..];
                simd.store(if self.accumulate { total + simd.load(target) } else { total }, target);
            }
        }
    }
}
