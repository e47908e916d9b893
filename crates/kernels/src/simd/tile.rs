//! The inner loop of every matrix product.

use super::{Simd, Vector};
use crate::Float;

/// Vectors in each row of a tile.
pub const TILE_VECTORS: usize = 2;
/// Steps along the depth for each turn of the loop, and so for each prefetch.
pub const TURN_STEPS: usize = 4;

pub type TileSums<S, const ROWS: usize> = [[<S as Simd>::Vector; TILE_VECTORS]; ROWS];

/// A tile's place along the depth of a product.
pub struct TileWalk<W> {
    pub left: *const f32,
    pub left_stride: usize,
    /// A packed panel, [`TILE_VECTORS`] wide.
    pub weights: *const W,
    /// An address to prefetch, and the bytes that it advances by in each turn.
    pub ahead: *const u8,
    pub ahead_step: usize,
}

impl<W: Float> TileWalk<W> {
    /// Adds one column of the left operand times one row of weights, and moves on.
    ///
    /// # Safety
    /// That column of `ROWS` values and that row are readable.
    #[inline(always)]
    pub unsafe fn step<S: Simd, const ROWS: usize>(&mut self, simd: S, sums: &mut TileSums<S, ROWS>) {
        // SAFETY: the contract is the caller's.
        unsafe {
            let weights = [W::read(simd, self.weights), W::read(simd, self.weights.add(S::LANES))];
            for (row, sums) in sums.iter_mut().enumerate() {
                let value = simd.splat(*self.left.add(row * self.left_stride));
                for (sum, weight) in sums.iter_mut().zip(weights) {
                    *sum = value.mul_add(weight, *sum);
                }
            }
            (self.left, self.weights) = (self.left.add(1), self.weights.add(TILE_VECTORS * S::LANES));
        }
    }
}
