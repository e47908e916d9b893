//! How large the values of a slice are.

use crate::convert::widen;
use crate::simd::{MAX_LANES, Simd, Vector};
use crate::{Isa, Slice, vectorized};

/// Short enough to stay in the first cache and to be summed in float32.
const BLOCK: usize = 2048;

/// A summary of the absolute values of a slice.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Magnitude {
    /// Passes over NaN.
    pub largest: f32,
    /// Squares are taken in float32, where they may overflow or vanish.
    pub sum_of_squares: f64,
}

impl Magnitude {
    /// Measures `values`, which need not be aligned, on the calling thread.
    pub fn of(isa: Isa, values: Slice) -> Self {
        let mut total = Self::default();
        let mut block = [0.0; BLOCK];
        for start in (0..values.len()).step_by(BLOCK) {
            let len = BLOCK.min(values.len() - start);
            widen(isa, values.range(start..start + len), &mut block[..len]);
            block[len..].fill(0.0);
            vectorized!(isa, simd => total.add(simd, &block));
        }
        total
    }

    #[inline(always)]
    fn add<S: Simd>(&mut self, simd: S, block: &[f32; BLOCK]) {
        // Several chains hide the latency of each.
        let (mut largest, mut sums) = ([simd.splat(0.0); 4], [simd.splat(0.0); 4]);
        for vectors in block.chunks_exact(4 * S::LANES) {
            for chain in 0..4 {
                let values = simd.load(&vectors[chain * S::LANES..]).abs();
                largest[chain] = S::Vector::select(largest[chain].lt(values), values, largest[chain]);
                sums[chain] = values.mul_add(values, sums[chain]);
            }
        }
        let mut lanes = [0f32; MAX_LANES];
        simd.store(largest[0].maximum(largest[1]).maximum(largest[2].maximum(largest[3])), &mut lanes);
        self.largest = lanes.into_iter().fold(self.largest, f32::max);
        self.sum_of_squares += f64::from((sums[0] + sums[1] + sums[2] + sums[3]).sum());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_place_counts() {
        for isa in Isa::available() {
            for (len, place) in [(1, 0), (37, 36), (BLOCK, 19), (BLOCK + 1, BLOCK), (2 * BLOCK + 9, 5)] {
                let mut values = vec![1f32; len];
                values[place] = -7.0;
                let expected = Magnitude { largest: 7.0, sum_of_squares: (len + 48) as f64 };
                assert_eq!(Magnitude::of(isa, values[..].into()), expected);
            }
            assert_eq!(Magnitude::of(isa, [2.0, f32::NAN][..].into()).largest, 2.0);
            assert_eq!(Magnitude::of(isa, [f32::NEG_INFINITY][..].into()).largest, f32::INFINITY);
        }
    }
}
