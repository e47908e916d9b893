//! Covering a strip of rows with tiles.

use super::streams;
use super::walk::{Scales, TileLoop, TileSums, TileWalk, width};
use crate::Float;
use crate::access::matrix::span;
use crate::product::microkernel::interface::{Rows, Strip};
use crate::product::microkernel::panels::{FEW_ROWS, Panels, Prefetch, TURN_STEPS};
use crate::simd::Simd;

/// Multiplies a strip of `rows`, whose type is `L`, by panels of `W`. A sum's bits do not depend on
/// which tile its row is in.
pub fn multiply<L: Float, W: Float, I: TileLoop<L, W>>(
    inner: I,
    rows: &Rows,
    panels: &Panels,
    strip: &mut Strip<f32>,
    prefetch: &mut Prefetch,
) {
    let (count, width) = (strip.rows.len(), width::<I::Simd>());
    if count == 0 || panels.count == 0 {
        return;
    }
    if const { I::Simd::HAS_VARIANTS && size_of::<L>() == size_of::<f32>() }
        && count <= FEW_ROWS
        && panels.count >= streams::STREAMS
    {
        let done = match count {
            1 => streams::multiply::<L, W, I, 1>(inner, rows, panels, strip),
            _ => streams::multiply::<L, W, I, FEW_ROWS>(inner, rows, panels, strip),
        };
        let rest = &mut Strip { rows: strip.rows.clone(), sums: &mut strip.sums[done * width..], ..*strip };
        return multiply(inner, rows, &panels.only(done..panels.count), rest, prefetch);
    }
    let left = &rows.values.typed::<L>()[strip.rows.start * rows.stride..];
    let weights = panels.weights::<W>(width);
    let mut tiles = Tiles {
        walk: TileWalk {
            left: left[..span(count, rows.stride, panels.depth + usize::from(I::IS_SCALED))].as_ptr(),
            left_stride: rows.stride,
            weights: weights.as_ptr(),
            ahead: prefetch.address,
            ahead_step: prefetch.step(I::PREFETCHES),
        },
        turns: panels.depth / TURN_STEPS,
        last_steps: panels.depth % TURN_STEPS,
        panels: panels.count,
        panel_stride: panels.stride / size_of::<W>(),
        scales: panels.scales(width),
        sums: strip.sums[..span(count, strip.stride, panels.count * width)].as_mut_ptr(),
        sums_stride: strip.stride,
        accumulate: strip.accumulate,
    };
    // Tiles of nearly equal height are all fast, as a short last one is not: 49 = 4×6 + 5×5.
    let total = count.div_ceil(I::MOST_ROWS);
    let (height, taller) = (count / total, count % total);
    for (height, count) in [(height + 1, taller), (height, total - taller)] {
        macro_rules! with_heights {
            ($($height:literal)*) => {
                match height {
                    _ if count == 0 => {}
                    $($height if const { $height <= I::MOST_ROWS } => {
                        // SAFETY: the heights add up to the strip's rows, which the slicings above cover.
                        unsafe { tiles.run::<I, $height>(inner, count) }
                    })*
                    _ => unreachable!("no tile is taller"),
                }
            };
        }
        with_heights!(1 2 3 4 5 6 7 8 9 10 11 12);
    }
    prefetch.address = tiles.walk.ahead;
}

/// The rows that are still to be multiplied, and their sums.
#[derive(Clone, Copy)]
struct Tiles<L, W> {
    /// At the start of the first row and of the first panel.
    walk: TileWalk<L, W>,
    turns: usize,
    last_steps: usize,
    panels: usize,
    panel_stride: usize,
    /// Those of the first panel, if the loop has any.
    scales: *const f32,
    sums: *mut f32,
    sums_stride: usize,
    accumulate: bool,
}

impl<L: Float, W: Float> Tiles<L, W> {
    /// Multiplies the next `count` times `ROWS` rows by every panel, and moves past them.
    ///
    /// # Safety
    /// The pointers are valid for those rows, and for every panel and step.
    #[inline(always)]
    unsafe fn run<I: TileLoop<L, W>, const ROWS: usize>(&mut self, inner: I, count: usize) {
        let simd = inner.simd();
        simd.vectorize(
            #[inline(always)]
            move || {
                let Self {
                    mut walk,
                    turns,
                    last_steps,
                    panels,
                    panel_stride,
                    scales,
                    mut sums,
                    sums_stride,
                    accumulate,
                } = *self;
                let (mut left, weights) = (walk.left, walk.weights);
                for _ in 0..count {
                    for panel in 0..panels {
                        // SAFETY: the contract is the caller's.
                        unsafe {
                            (walk.left, walk.weights) = (left, weights.add(panel * panel_stride));
                            let mut tile = inner.sum::<ROWS>(&mut walk, turns);
                            if const { !I::IS_SCALED } {
                                for _ in 0..last_steps {
                                    walk.step(simd, &mut tile);
                                }
                            }
                            let columns = scales.wrapping_byte_add(panel * panel_stride * size_of::<W>());
                            let scales = Scales { row: walk.left.cast(), columns };
                            let target = sums.add(panel * width::<I::Simd>());
                            store_tile(
                                inner,
                                tile,
                                (scales, walk.left_stride),
                                (target, sums_stride),
                                accumulate,
                            );
                        }
                    }
                    left = left.wrapping_add(ROWS * walk.left_stride);
                    sums = sums.wrapping_add(ROWS * sums_stride);
                }
                (self.walk.left, self.walk.ahead, self.sums) = (left, walk.ahead, sums);
            },
        );
    }
}

/// The first row's scales and target each come with their stride.
///
/// # Safety
/// `target` is valid for `ROWS` rows of one panel's width, and so are `scales` if the loop has any.
#[inline(always)]
pub(super) unsafe fn store_tile<L, W, I: TileLoop<L, W>, const ROWS: usize>(
    inner: I,
    tile: TileSums<I::Simd, ROWS>,
    (scales, scales_stride): (Scales, usize),
    (target, stride): (*mut f32, usize),
    accumulate: bool,
) {
    macro_rules! store {
        ($accumulate:literal) => {
            for (row, sums) in tile.iter().enumerate() {
                for (index, &sum) in sums.iter().enumerate() {
                    let column = index * I::Simd::LANES;
                    let scales = Scales {
                        row: scales.row.wrapping_add(row * scales_stride),
                        columns: scales.columns.wrapping_add(column),
                    };
                    // SAFETY: the contract is the caller's.
                    unsafe { inner.store(sum, scales, target.add(row * stride + column), $accumulate) };
                }
            }
        };
    }
    if accumulate { store!(true) } else { store!(false) }
}
