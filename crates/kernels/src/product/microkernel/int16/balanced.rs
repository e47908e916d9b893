//! The two passes over a block of rows: one for their norms, and one that rounds them.
//!
//! Rows are often only a few vectors long, so each pass takes several along the depth together.

use std::ops::Range;
use std::slice::from_raw_parts;

use super::MOST_DEPTH;
use crate::Float;
use crate::access::matrix::span;
use crate::product::microkernel::interface::Rows;
use crate::simd::pairs::PairSimd;
use crate::simd::{MAX_LANES, Vector};

/// The rows that go together, which are enough to hide a multiply-add's latency.
const TOGETHER: usize = 4;

#[repr(align(64))]
struct Ones([f32; MOST_DEPTH]);
static ONES: Ones = Ones([1.0; MOST_DEPTH]);

/// Rows of `T`, read as their products with the balance.
pub struct Balanced<'a, S, T> {
    simd: S,
    values: &'a [T],
    count: usize,
    stride: usize,
    balance: &'a [f32],
}

impl<'a, S: PairSimd, T: Float> Balanced<'a, S, T> {
    #[inline(always)]
    pub fn new(simd: S, &Rows { values, count, depth, stride, balance, .. }: &Rows<'a>) -> Self {
        let values = &values.typed::<T>()[..span(count, stride, depth)];
        Self { simd, values, count, stride, balance: &balance.unwrap_or(&ONES.0)[..depth] }
    }

    /// A lane for each row of `batch`.
    #[inline(always)]
    pub fn squared_norms(&self, batch: Range<usize>) -> S::Vector {
        let (simd, depth) = (self.simd, self.balance.len());
        let squares = &mut [simd.splat(0.0); MAX_LANES][..S::LANES];
        for (first, squares) in batch.step_by(TOGETHER).zip(squares.as_chunks_mut::<TOGETHER>().0) {
            let (rows, mut sums, mut at) = (self.rows(first), [simd.splat(0.0); TOGETHER], 0);
            macro_rules! add_squares {
                ($len:expr) => {
                    // SAFETY: the length is a vector's or what is left, whichever is less.
                    for (sum, value) in sums.iter_mut().zip(unsafe { self.read(rows, at, $len) }) {
                        *sum = value.mul_add(value, *sum);
                    }
                };
            }
            while at + S::LANES <= depth {
                add_squares!(S::LANES);
                at += S::LANES;
            }
            if at < depth {
                add_squares!(depth - at);
            }
            *squares = sums;
        }
        simd.sum_each(squares)
    }

    /// Writes the pairs of each row of `batch` times its factor, and zeros up to a whole vector.
    ///
    /// # Safety
    /// `targets` has room for that in every row of the block.
    #[inline(always)]
    pub unsafe fn round(
        &self,
        batch: Range<usize>,
        factors: &[f32; MAX_LANES],
        targets: *mut f32,
        stride: usize,
    ) {
        let (simd, depth) = (self.simd, self.balance.len());
        for (first, factors) in batch.step_by(TOGETHER).zip(factors.as_chunks::<TOGETHER>().0) {
            let (rows, mut at) = (self.rows(first), 0);
            macro_rules! write_pairs {
                ($low:expr, $high:expr) => {
                    // SAFETY: no read goes beyond the depth, and the caller vouches for the targets.
                    unsafe {
                        let (low, high) = ($low, $high);
                        // A repeated row has the same factor, and so writes the same pairs.
                        for index in 0..TOGETHER {
                            let factor = factors[index];
                            let pairs = simd.round_in_order(low[index] * factor, high[index] * factor);
                            simd.write(pairs, targets.add(rows[index] * stride + at / 2));
                        }
                    }
                };
            }
            while at + 2 * S::LANES <= depth {
                write_pairs!(self.read(rows, at, S::LANES), self.read(rows, at + S::LANES, S::LANES));
                at += 2 * S::LANES;
            }
            match depth - at {
                0 => {}
                rest if rest <= S::LANES => {
                    write_pairs!(self.read(rows, at, rest), [simd.splat(0.0); TOGETHER])
                }
                rest => {
                    write_pairs!(
                        self.read(rows, at, S::LANES),
                        self.read(rows, at + S::LANES, rest - S::LANES)
                    )
                }
            }
        }
    }

    /// The rows from `first` on. The last is repeated if there are too few.
    #[inline(always)]
    fn rows(&self, first: usize) -> [usize; TOGETHER] {
        std::array::from_fn(|index| (first + index).min(self.count - 1))
    }

    /// # Safety
    /// `len` is at most a vector, and `at + len` at most the depth.
    #[inline(always)]
    unsafe fn read(&self, rows: [usize; TOGETHER], at: usize, len: usize) -> [S::Vector; TOGETHER] {
        // SAFETY: `new` sliced the values for every row, and the rest is the caller's promise.
        unsafe {
            let balance = self.simd.load_or(from_raw_parts(self.balance.as_ptr().add(at), len), 0.0);
            let mut vectors = [balance; TOGETHER];
            for (vector, row) in vectors.iter_mut().zip(rows) {
                let values = from_raw_parts(self.values.as_ptr().add(row * self.stride + at), len);
                *vector = self.simd.load_or(values, 0.0) * balance;
            }
            vectors
        }
    }
}
