//! The innermost product: a few rows against packed panels, with the sums held in registers.

use std::ops::Range;

use crate::aligned::CACHE_LINE;
use crate::simd::{Simd, TILE_VECTORS, TURN_STEPS, TileSums, TileWalk};
use crate::{Float, Isa, Slice, with_float, with_simd};

/// The most rows in a tile. Six rows of two vectors, two weights and a broadcast fill 15 registers.
pub(crate) const TILE_ROWS: usize = 6;

/// Columns in a packed panel.
pub(crate) fn panel_width(isa: Isa) -> usize {
    fn of<S: Simd>(_: S) -> usize {
        TILE_VECTORS * S::LANES
    }
    with_simd!(isa, simd => of(simd))
}

/// Whole panels side by side, each `depth` rows of [`panel_width`] weights.
#[derive(Clone, Copy)]
pub(crate) struct Panels<'a> {
    pub data: Slice<'a>,
    pub depth: usize,
    pub count: usize,
}

/// Walks the weights that will be needed next, a little for each turn of the inner loop, so that
/// they arrive from memory while the present ones are being multiplied.
pub(crate) struct Prefetch {
    address: *const u8,
    step: usize,
}

impl Prefetch {
    /// Spreads `next` over `tiles` multiplications by `current`.
    pub fn new(next: Panels, current: Panels, tiles: usize) -> Self {
        let turns = tiles * current.count * (current.depth / TURN_STEPS);
        let step = next.data.bytes().len().div_ceil(turns.max(1)).min(CACHE_LINE);
        Self { address: next.data.bytes().as_ptr(), step }
    }
}

/// Some rows of a product's left operand and of its sums, which are multiplied a tile at a time.
pub(crate) struct Tile<'a> {
    pub rows: usize,
    pub left: &'a [f32],
    pub left_stride: usize,
    pub sums: &'a mut [f32],
    pub sums_stride: usize,
    /// Whether to add to the sums rather than overwrite them.
    pub accumulate: bool,
}

impl Tile<'_> {
    /// `sums = left × panels`. A sum's bits do not depend on which tile its row is in.
    pub fn multiply(&mut self, isa: Isa, panels: Panels, prefetch: &mut Prefetch) {
        // Tiles of nearly equal height are all fast, as a short last one is not: 49 = 4×6 + 5×5.
        let tiles = self.rows.div_ceil(TILE_ROWS).max(1);
        let height = self.rows / tiles;
        let boundary = self.rows % tiles * (height + 1);
        for (height, rows) in [(height + 1, 0..boundary), (height, boundary..self.rows)] {
            with_simd!(isa, simd => with_float!(panels.data.dtype(), W => match height {
                _ if rows.is_empty() => {}
                1 => self.multiply_as::<_, W, 1>(simd, rows, panels, prefetch),
                2 => self.multiply_as::<_, W, 2>(simd, rows, panels, prefetch),
                3 => self.multiply_as::<_, W, 3>(simd, rows, panels, prefetch),
                4 => self.multiply_as::<_, W, 4>(simd, rows, panels, prefetch),
                5 => self.multiply_as::<_, W, 5>(simd, rows, panels, prefetch),
                _ => self.multiply_as::<_, W, TILE_ROWS>(simd, rows, panels, prefetch),
            }));
        }
    }

    fn multiply_as<S: Simd, W: Float, const ROWS: usize>(
        &mut self,
        simd: S,
        rows: Range<usize>,
        panels: Panels,
        prefetch: &mut Prefetch,
    ) {
        let (width, depth) = (TILE_VECTORS * S::LANES, panels.depth);
        let weights = panels.data.typed::<W>()[..panels.count * depth * width].as_ptr();
        let left = self.left[..(rows.end - 1) * self.left_stride + depth].as_ptr();
        let sums = self.sums[..(rows.end - 1) * self.sums_stride + panels.count * width].as_mut_ptr();
        let Self { left_stride, sums_stride, accumulate, .. } = *self;
        simd.vectorize(
            #[inline(always)]
            move || {
                let mut walk = TileWalk {
                    left,
                    left_stride,
                    weights,
                    ahead: prefetch.address,
                    ahead_step: prefetch.step,
                };
                for row in (0..rows.len() / ROWS).map(|tile| rows.start + tile * ROWS) {
                    walk.weights = weights;
                    for panel in 0..panels.count {
                        // SAFETY: the three slicings above cover every row, panel and step.
                        unsafe {
                            walk.left = left.add(row * left_stride);
                            let mut tile = simd.sum_tile::<W, ROWS>(&mut walk, depth / TURN_STEPS);
                            for _ in 0..depth % TURN_STEPS {
                                walk.step(simd, &mut tile);
                            }
                            store_tile(
                                simd,
                                tile,
                                sums.add(row * sums_stride + panel * width),
                                sums_stride,
                                accumulate,
                            );
                        }
                    }
                }
                prefetch.address = walk.ahead;
            },
        );
    }
}

/// # Safety
/// `target` is valid for `ROWS` rows of one panel's width.
#[inline(always)]
unsafe fn store_tile<S: Simd, const ROWS: usize>(
    simd: S,
    tile: TileSums<S, ROWS>,
    target: *mut f32,
    stride: usize,
    accumulate: bool,
) {
    for (row, sums) in tile.into_iter().enumerate() {
        for (index, sum) in sums.into_iter().enumerate() {
            // SAFETY: the contract is the caller's.
            unsafe {
                let target = target.add(row * stride + index * S::LANES);
                simd.write_f32(if accumulate { sum + simd.read_f32(target) } else { sum }, target);
            }
        }
    }
}
