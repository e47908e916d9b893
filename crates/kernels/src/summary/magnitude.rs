//! How large the values of a slice are.

use std::sync::Mutex;

use crate::access::staging::widen;
use crate::simd::{MAX_LANES, Simd, Vector};
use crate::{Cpu, Isa, Slice, vectorized};

/// Short enough to stay in the first cache and to be summed and counted in float32.
const BLOCK: usize = 2048;
/// The values that one thread takes at a time.
const PIECE: usize = 16 * BLOCK;

/// A summary of absolute values. Infinities and NaN are counted, and otherwise passed over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Magnitude {
    pub len: u64,
    pub not_finite: u64,
    /// How many lie between zero and the floor that was asked for.
    pub below_floor: u64,
    /// The smallest but zero. Infinite if there is none.
    pub smallest: f32,
    pub largest: f32,
    /// Squares are taken in float32, where they may overflow or vanish.
    sum_of_squares: f64,
}

impl Default for Magnitude {
    fn default() -> Self {
        Self {
            len: 0,
            not_finite: 0,
            below_floor: 0,
            smallest: f32::INFINITY,
            largest: 0.0,
            sum_of_squares: 0.0,
        }
    }
}

impl Magnitude {
    /// Measures `values`, which are float32 or half precision and need not be aligned.
    pub fn of(cpu: &Cpu, values: Slice, floor: f32) -> Self {
        // Merged in order, so that the sum does not depend on the threads.
        let pieces = Mutex::new(vec![Self::default(); values.len().div_ceil(PIECE)]);
        cpu.for_each(values.len().div_ceil(PIECE), |index| {
            let piece = values.range(index * PIECE..values.len().min((index + 1) * PIECE));
            let magnitude = Self::of_piece(cpu.isa(), piece, floor);
            pieces.lock().expect("nothing panics under the lock")[index] = magnitude;
        });
        let pieces = pieces.into_inner().expect("nothing panics under the lock");
        pieces.into_iter().fold(Self::default(), Self::merged)
    }

    /// The summary of both sets of values.
    #[must_use]
    pub fn merged(self, other: Self) -> Self {
        Self {
            len: self.len + other.len,
            not_finite: self.not_finite + other.not_finite,
            below_floor: self.below_floor + other.below_floor,
            smallest: self.smallest.min(other.smallest),
            largest: self.largest.max(other.largest),
            sum_of_squares: self.sum_of_squares + other.sum_of_squares,
        }
    }

    /// The root mean square or, where float32 cannot hold the squares, the largest.
    pub fn typical(&self) -> f32 {
        let mean_square = self.sum_of_squares / self.len as f64;
        if mean_square > 0.0 { self.largest.min(mean_square.sqrt() as f32) } else { self.largest }
    }

    fn of_piece(isa: Isa, values: Slice, floor: f32) -> Self {
        let mut total = Self { len: values.len() as u64, ..Self::default() };
        let mut block = [0.0; BLOCK];
        for start in (0..values.len()).step_by(BLOCK) {
            let len = BLOCK.min(values.len() - start);
            let padded = len.next_multiple_of(2 * MAX_LANES);
            widen(isa, values.range(start..start + len), &mut block[..len]);
            block[len..padded].fill(0.0);
            vectorized!(isa, simd => total.add(simd, &block[..padded], floor));
        }
        total
    }

    #[inline(always)]
    fn add<S: Simd>(&mut self, simd: S, block: &[f32], floor: f32) {
        let (zero, one) = (simd.splat(0.0), simd.splat(1.0));
        let (floor, infinity) = (simd.splat(floor), simd.splat(f32::INFINITY));
        // Two chains hide the latency of each.
        let (mut smallest, mut largest, mut squares) = ([infinity; 2], [zero; 2], [zero; 2]);
        let (mut finite, mut below_floor) = (zero, zero);
        for vectors in block.chunks_exact(2 * S::LANES) {
            for chain in 0..2 {
                let values = simd.load(&vectors[chain * S::LANES..]).abs();
                let is_finite = values.lt(infinity);
                let not_zero = S::Vector::select(zero.lt(values), values, infinity);
                let values = S::Vector::select(is_finite, values, zero);
                finite = finite + S::Vector::select(is_finite, one, zero);
                below_floor = below_floor + S::Vector::select(not_zero.lt(floor), one, zero);
                smallest[chain] = smallest[chain].at_most(not_zero);
                largest[chain] = largest[chain].at_least(values);
                squares[chain] = values.mul_add(values, squares[chain]);
            }
        }
        let mut lanes = [0f32; MAX_LANES];
        simd.store(largest[0].at_least(largest[1]), &mut lanes);
        self.largest = lanes[..S::LANES].iter().copied().fold(self.largest, f32::max);
        simd.store(smallest[0].at_most(smallest[1]), &mut lanes);
        self.smallest = lanes[..S::LANES].iter().copied().fold(self.smallest, f32::min);
        self.not_finite += block.len() as u64 - finite.sum() as u64;
        self.below_floor += below_floor.sum() as u64;
        self.sum_of_squares += f64::from((squares[0] + squares[1]).sum());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_place_counts() {
        for isa in Isa::available() {
            for (len, place) in
                [(6, 0), (37, 31), (BLOCK, 19), (BLOCK + 3, BLOCK - 3), (2 * PIECE + 9, PIECE)]
            {
                let mut values = vec![1f32; len];
                values[place..][..6].copy_from_slice(&[-7.0, f32::NAN, 0.0, -0.5, f32::NEG_INFINITY, 0.75]);
                let expected = Magnitude {
                    len: len as u64,
                    not_finite: 2,
                    below_floor: 1,
                    smallest: 0.5,
                    largest: 7.0,
                    sum_of_squares: (len - 6) as f64 + 49.8125,
                };
                assert_eq!(Magnitude::of(&Cpu::with_isa(isa, 2), values[..].into(), 0.75), expected);
            }
        }
    }

    #[test]
    fn the_typical_value_survives_squares_that_do_not() {
        let cpu = Cpu::new(Some(1)).unwrap();
        for value in [0f32, 1e-30, 3.0, 1e30] {
            assert_eq!(Magnitude::of(&cpu, [value, -value][..].into(), 0.0).typical(), value);
        }
    }
}
