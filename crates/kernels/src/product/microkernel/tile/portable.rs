//! The product's inner loop in plain Rust.

use super::walk::{TILE_VECTORS, TileLoop, TileSums, TileWalk};
use crate::Float;
use crate::product::microkernel::panels::TURN_STEPS;
use crate::simd::Simd;
use crate::simd::portable::{F32x4, Portable};

impl<W: Float> TileLoop<f32, W> for Portable {
    type Simd = Self;

    const MOST_ROWS: usize = 6;

    fn simd(self) -> Self {
        self
    }

    #[inline(always)]
    unsafe fn sum<const ROWS: usize>(
        self,
        walk: &mut TileWalk<f32, W>,
        turns: usize,
    ) -> TileSums<Self, ROWS> {
        let mut sums = [[self.splat(0.0); TILE_VECTORS]; ROWS];
        for _ in 0..turns * TURN_STEPS {
            // SAFETY: the contract is the caller's.
            unsafe {
                let [low, high] =
                    walk.weights.cast::<[[W; Portable::LANES]; TILE_VECTORS]>().read_unaligned();
                walk.step_with(self, [F32x4::widened(low), F32x4::widened(high)], &mut sums);
            }
        }
        sums
    }
}
