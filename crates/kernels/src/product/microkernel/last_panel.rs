//! A last panel whose columns fit one vector. A tile would spend half its work on the padding.

use super::interface::{Rows, Strip};
use super::panels::Panels;
use super::tile;
use crate::Float;
use crate::simd::{Simd, Vector};

/// Enough sums at once to hide the latency of a multiply-add.
const ROWS: usize = 8;
/// How far ahead the weights are fetched, in bytes. Those of the next narrow group follow these.
const AHEAD: usize = 4096;

/// Computes the first vector of the last panel's sums, with the bits that a tile would give.
pub(super) fn multiply<S: Simd, W: Float>(simd: S, rows: &Rows, panels: &Panels, strip: &mut Strip<f32>) {
    simd.vectorize(
        #[inline(always)]
        || multiply_as::<S, W>(simd, rows, panels, strip),
    );
}

#[inline(always)]
fn multiply_as<S: Simd, W: Float>(simd: S, rows: &Rows, panels: &Panels, strip: &mut Strip<f32>) {
    let (width, depth, count) = (tile::width::<S>(), panels.depth, strip.rows.len());
    let column = (panels.count - 1) * width;
    let weights = panels.only(panels.count - 1..panels.count).weights::<W>(width);
    let values = &rows.values.typed::<f32>()[strip.rows.start * rows.stride..];
    for first in (0..count).step_by(ROWS) {
        // Rows past the end repeat the last, and are not stored.
        let mut left = [values.as_ptr(); ROWS];
        for (row, left) in left.iter_mut().enumerate() {
            *left = values[(first + row).min(count - 1) * rows.stride..][..depth].as_ptr();
        }
        let mut totals = [simd.splat(0.0); ROWS];
        for step in 0..depth {
            // SAFETY: the panel and each row were sliced for `depth` steps.
            unsafe {
                simd.prefetch(weights.as_ptr().wrapping_add(step * width).cast::<u8>().wrapping_add(AHEAD));
                let weight = simd.read(weights.as_ptr().add(step * width));
                for (total, row) in totals.iter_mut().zip(&left) {
                    *total = simd.splat(*row.add(step)).mul_add(weight, *total);
                }
            }
        }
        for (row, &total) in (first..count).zip(&totals) {
            let target = &mut strip.sums[row * strip.stride + column..];
            simd.store(if strip.accumulate { total + simd.load(target) } else { total }, target);
        }
    }
}
