//! The innermost product: a few rows against packed panels, with the sums held in registers.

use std::ops::Range;

use crate::access::matrix::span;
use crate::runtime::aligned::CACHE_LINE;
#[cfg(target_arch = "aarch64")]
use crate::simd::neon::{Fmlal, Fp16};
use crate::simd::{Simd, TILE_VECTORS, TURN_STEPS, TileLoop, TileSums, TileWalk};
use crate::{Float, Isa, Slice, f16, with_float, with_simd};

/// The most rows in a tile.
pub(crate) fn tile_rows(isa: Isa) -> usize {
    fn of<S: Simd>(_: S) -> usize {
        S::TILE_ROWS
    }
    with_simd!(isa, simd => of(simd))
}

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
    /// Whether the second half of the last is padding, whose sums nobody reads.
    pub ends_narrow: bool,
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

/// An inner loop that takes float16 rows and weights as they are.
#[derive(Clone, Copy)]
pub(crate) enum HalfLoop {
    /// Float32 sums, with the bits that widened rows would give.
    #[cfg(target_arch = "aarch64")]
    WideSums(Fmlal),
    /// Short runs summed in float16.
    #[cfg(target_arch = "aarch64")]
    HalfSums(Fp16),
}

impl HalfLoop {
    /// The fastest that `isa` has and allows.
    pub fn of(isa: Isa) -> Option<Self> {
        match isa {
            #[cfg(target_arch = "aarch64")]
            _ if isa.has_half_sums() => isa.fp16().map(Self::HalfSums),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon(neon) => neon.fmlal().map(Self::WideSums),
            _ => None,
        }
    }
}

/// Some rows of a product's left operand and of its sums, which are multiplied a tile at a time.
pub(crate) struct Tile<'a, L = f32> {
    pub rows: usize,
    pub left: &'a [L],
    pub left_stride: usize,
    pub sums: &'a mut [f32],
    pub sums_stride: usize,
    /// Whether to add to the sums rather than overwrite them.
    pub accumulate: bool,
}

impl Tile<'_> {
    /// `sums = left × panels`. A sum's bits do not depend on which tile its row is in.
    pub fn multiply(&mut self, isa: Isa, panels: Panels, prefetch: &mut Prefetch) {
        let whole = Panels { count: panels.count - usize::from(panels.ends_narrow), ..panels };
        if whole.count > 0 {
            with_simd!(isa, simd => with_float!(panels.data.dtype(), W => {
                self.multiply_with::<W, _>(simd, whole, prefetch)
            }));
        }
        if panels.ends_narrow {
            self.multiply_narrow(isa, panels);
        }
    }
}

impl Tile<'_, f16> {
    /// Like [`multiply`](Tile::multiply), for float16 rows and panels.
    #[cfg_attr(not(target_arch = "aarch64"), expect(unused_variables, reason = "there is no such loop"))]
    pub fn multiply_halves(&mut self, inner: HalfLoop, panels: Panels, prefetch: &mut Prefetch) {
        match inner {
            #[cfg(target_arch = "aarch64")]
            HalfLoop::WideSums(inner) => self.multiply_with(inner, panels, prefetch),
            #[cfg(target_arch = "aarch64")]
            HalfLoop::HalfSums(inner) => self.multiply_with(inner, panels, prefetch),
        }
    }
}

impl<L: Float> Tile<'_, L> {
    #[inline(always)]
    fn multiply_with<W: Float, I: TileLoop<L, W>>(
        &mut self,
        inner: I,
        panels: Panels,
        prefetch: &mut Prefetch,
    ) {
        // Tiles of nearly equal height are all fast, as a short last one is not: 49 = 4×6 + 5×5.
        let tiles = self.rows.div_ceil(I::Simd::TILE_ROWS).max(1);
        let height = self.rows / tiles;
        let boundary = self.rows % tiles * (height + 1);
        for (height, rows) in [(height + 1, 0..boundary), (height, boundary..self.rows)] {
            macro_rules! with_heights {
                ($($height:literal)*) => {
                    match height {
                        _ if rows.is_empty() => {}
                        $($height if const { $height <= I::Simd::TILE_ROWS } => {
                            self.multiply_as::<W, I, $height>(inner, rows, panels, prefetch)
                        })*
                        _ => unreachable!("no tile is taller"),
                    }
                };
            }
            with_heights!(1 2 3 4 5 6 7 8 9 10 11 12);
        }
    }

    fn multiply_as<W: Float, I: TileLoop<L, W>, const ROWS: usize>(
        &mut self,
        inner: I,
        rows: Range<usize>,
        panels: Panels,
        prefetch: &mut Prefetch,
    ) {
        let (simd, width, depth) = (inner.simd(), TILE_VECTORS * I::Simd::LANES, panels.depth);
        let weights = panels.data.typed::<W>()[..panels.count * depth * width].as_ptr();
        let left = self.left[..span(rows.end, self.left_stride, depth)].as_ptr();
        let sums = self.sums[..span(rows.end, self.sums_stride, panels.count * width)].as_mut_ptr();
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
                            let mut tile = inner.sum::<ROWS>(&mut walk, depth / TURN_STEPS);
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
