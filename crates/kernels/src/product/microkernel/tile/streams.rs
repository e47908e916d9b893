//! One or two rows times several panels at once.
//!
//! Such a product waits for its weights, and a core draws most from memory through a few long streams that
//! it is left to prefetch by itself. A single panel would also have too few sums to hide a multiply-add's latency.

use super::strip::store_tile;
use super::walk::{Scales, TILE_VECTORS, TileLoop, width};
use crate::Float;
use crate::access::matrix::span;
use crate::product::microkernel::interface::{Rows, Strip};
use crate::product::microkernel::panels::Panels;
use crate::simd::Simd;

pub const STREAMS: usize = 3;

/// Multiplies a strip of `ROWS` rows by as many of the first panels as divide evenly among the streams,
/// and returns that number. The sums have the bits that tiles would give.
pub fn multiply<L, W: Float, I: TileLoop<L, W>, const ROWS: usize>(
    inner: I,
    rows: &Rows,
    panels: &Panels,
    strip: &mut Strip<f32>,
) -> usize {
    let (simd, &Panels { count, stride, depth, .. }) = (inner.simd(), panels);
    let (each, left_stride, sums_stride, accumulate) =
        (count / STREAMS, rows.stride, strip.stride, strip.accumulate);
    let left = &rows.values.typed::<f32>()[strip.rows.start * left_stride..];
    let left = left[..span(ROWS, left_stride, depth + usize::from(I::IS_SCALED))].as_ptr();
    let (weights, scales) =
        (panels.weights::<W>(width::<I::Simd>()).as_ptr(), panels.scales(width::<I::Simd>()));
    let sums = strip.sums[..span(ROWS, sums_stride, count * width::<I::Simd>())].as_mut_ptr();
    simd.vectorize(
        #[inline(always)]
        move || {
            let width = width::<I::Simd>();
            for first in 0..each {
                let mut tiles = [[[simd.splat(0.0); TILE_VECTORS]; ROWS]; STREAMS];
                let (mut line, apart) = (weights.wrapping_byte_add(first * stride), each * stride);
                for step in 0..depth {
                    let mut at = line;
                    for tile in &mut tiles {
                        for (row, totals) in tile.iter_mut().enumerate() {
                            for (half, total) in totals.iter_mut().enumerate() {
                                // SAFETY: the rows and the weights were sliced for every step.
                                let (value, weights) = unsafe {
                                    (
                                        *left.add(row * left_stride).add(step),
                                        simd.read(at.add(half * I::Simd::LANES)),
                                    )
                                };
                                *total = inner.add_term(*total, simd.splat(value), weights);
                            }
                        }
                        at = at.wrapping_byte_add(apart);
                    }
                    line = line.wrapping_add(width);
                }
                for (stream, &tile) in tiles.iter().enumerate() {
                    let panel = stream * each + first;
                    let scales = Scales {
                        row: left.wrapping_add(depth),
                        columns: scales.wrapping_byte_add(panel * stride),
                    };
                    // SAFETY: the rows were sliced with their scales, and the sums for every panel.
                    unsafe {
                        store_tile(
                            inner,
                            tile,
                            (scales, left_stride),
                            (sums.add(panel * width), sums_stride),
                            accumulate,
                        )
                    };
                }
            }
        },
    );
    each * STREAMS
}
