//! The loop along the depth, which each instruction set writes for itself.

use crate::Float;
use crate::simd::{Simd, Vector};

/// Vectors in each row of a tile.
pub const TILE_VECTORS: usize = 2;

/// The columns of a tile, and so of a panel.
pub const fn width<S: Simd>() -> usize {
    TILE_VECTORS * S::LANES
}

type VectorOf<S> = <S as Simd>::Vector;
pub type TileSums<S, const ROWS: usize> = [[VectorOf<S>; TILE_VECTORS]; ROWS];

/// A loop that multiplies rows of `L` by a panel of `W`.
pub trait TileLoop<L, W>: Copy {
    type Simd: Simd;

    /// The most rows in a tile, whose sums take three quarters of the registers.
    const MOST_ROWS: usize;

    /// Whether the sums are integers. The depth is then whole turns, and the operands come with [`Scales`].
    const IS_SCALED: bool = false;

    /// The prefetches for every [`TURN_STEPS`](crate::product::microkernel::panels::TURN_STEPS) values of a row.
    const PREFETCHES: usize = 1;

    fn simd(self) -> Self::Simd;

    /// What [`sum`](Self::sum) does for each value and vector of weights.
    #[inline(always)]
    fn add_term(
        self,
        total: VectorOf<Self::Simd>,
        value: VectorOf<Self::Simd>,
        weights: VectorOf<Self::Simd>,
    ) -> VectorOf<Self::Simd> {
        value.mul_add(weights, total)
    }

    #[inline(always)]
    fn to_floats(self, sums: VectorOf<Self::Simd>) -> VectorOf<Self::Simd> {
        sums
    }

    /// Stores a finished sum, or adds it to what is there.
    ///
    /// # Safety
    /// `target` is valid for a vector, and so are `scales` if the loop has any.
    #[inline(always)]
    unsafe fn store(self, sum: VectorOf<Self::Simd>, scales: Scales, target: *mut f32, accumulate: bool) {
        let simd = self.simd();
        // SAFETY: the contract is the caller's.
        unsafe {
            let total = if const { Self::IS_SCALED } {
                let before = if accumulate { simd.read(target) } else { simd.splat(0.0) };
                (self.to_floats(sum) * simd.read(scales.columns)).mul_add(simd.splat(*scales.row), before)
            } else if accumulate {
                sum + simd.read(target)
            } else {
                sum
            };
            simd.write(total, target);
        }
    }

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

/// The factors of integer sums. A row's follows its last value, and a panel's are its last row.
#[derive(Clone, Copy)]
pub struct Scales {
    pub row: *const f32,
    pub columns: *const f32,
}

/// A tile's place along the depth of a product.
#[derive(Clone, Copy)]
pub struct TileWalk<L, W> {
    pub left: *const L,
    pub left_stride: usize,
    /// A packed panel, [`TILE_VECTORS`] wide.
    pub weights: *const W,
    /// An address to prefetch, and the bytes that it advances by after each prefetch.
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
