//! The loop along the depth, which each instruction set writes for itself.

use crate::Float;
use crate::simd::{Simd, Vector};

/// Vectors in each row of a tile.
pub const TILE_VECTORS: usize = 2;

pub type TileSums<S, const ROWS: usize> = [[<S as Simd>::Vector; TILE_VECTORS]; ROWS];

/// A loop that multiplies rows of `L` by a panel of `W`.
pub trait TileLoop<L, W>: Copy {
    type Simd: Simd;

    /// The most rows in a tile, whose sums take three quarters of the registers.
    const MOST_ROWS: usize;

    fn simd(self) -> Self::Simd;

    /// Sums `turns` turns of a tile, starting from zero.
    ///
    /// # Safety
    /// `walk` may [step](TileWalk::step) `TURN_STEPS` times for each turn, and `ROWS` is at most `MOST_ROWS`.
    unsafe fn sum<const ROWS: usize>(
        self,
        walk: &mut TileWalk<L, W>,
        turns: usize,
    ) -> TileSums<Self::Simd, ROWS>;
}

/// A tile's place along the depth of a product.
#[derive(Clone, Copy)]
pub struct TileWalk<L, W> {
    pub left: *const L,
    pub left_stride: usize,
    /// A packed panel, [`TILE_VECTORS`] wide.
    pub weights: *const W,
    /// An address to prefetch, and the bytes that it advances by in each turn.
    pub ahead: *const u8,
    pub ahead_step: usize,
}

impl<L: Float, W: Float> TileWalk<L, W> {
    /// Adds one column of the left operand times one row of weights, and moves on.
    ///
    /// # Safety
    /// That column of `ROWS` values and that row are readable.
    #[inline(always)]
    pub unsafe fn step<S: Simd, const ROWS: usize>(&mut self, simd: S, sums: &mut TileSums<S, ROWS>) {
        // SAFETY: the contract is the caller's.
        unsafe {
            let weights = [simd.read(self.weights), simd.read(self.weights.add(S::LANES))];
            self.step_with(simd, weights, sums);
        }
    }

    /// Like [`step`](Self::step), given the row of weights.
    ///
    /// # Safety
    /// As for `step`.
    #[inline(always)]
    pub(super) unsafe fn step_with<S: Simd, const ROWS: usize>(
        &mut self,
        simd: S,
        weights: [S::Vector; TILE_VECTORS],
        sums: &mut TileSums<S, ROWS>,
    ) {
        // SAFETY: the contract is the caller's.
        unsafe {
            for (row, sums) in sums.iter_mut().enumerate() {
                let value = simd.splat_widened(*self.left.add(row * self.left_stride));
                *sums = [value.mul_add(weights[0], sums[0]), value.mul_add(weights[1], sums[1])];
            }
            (self.left, self.weights) = (self.left.add(1), self.weights.add(TILE_VECTORS * S::LANES));
        }
    }
}
