//! A block of rows as integers: each row's pairs, and then its scale.

use std::cell::OnceCell;
use std::ops::Range;

use super::{MOST_DEPTH, ROW_NORM, pairs};
use crate::access::matrix::{Matrix, padded_stride, span};
use crate::product::microkernel::interface::Rows;
use crate::product::microkernel::sparse::Nonzeros;
use crate::simd::pairs::{PairSimd, with_pairs};
use crate::simd::{MAX_LANES, Mask, Simd, Vector, for_each_vector};
use crate::{Float, Isa, Scratch, with_float};

/// An integer up to this has 8 bits at most. Evenly sized values come to about 2,000.
const FAINT: i16 = 255;
/// A row may have this many faint values for each strong one. A GELU leaves most of its results faint.
const FAINT_PER_STRONG: usize = 3;
/// So many strong values might all be outliers, and excuse no faint ones.
const OUTLIERS: usize = 4;
/// The bounds of a row's squared norm, within which no square or scale leaves float32's range.
const SQUARES: [f32; 2] = [1e-24, 1e24];

pub struct ScaledRows {
    pairs: Scratch,
    count: usize,
    /// In pairs.
    depth: usize,
    stride: usize,
    /// The rows that a shared scale does not suit. Theirs is zero.
    unscaled: Vec<usize>,
    nonzeros: Option<Nonzeros>,
    /// The rows as float32, once a panel of floats has needed them.
    widened: OnceCell<Scratch>,
}

impl ScaledRows {
    pub(super) fn new(isa: Isa, rows: &Rows) -> Self {
        let (count, depth) = (rows.count, pairs(rows.depth));
        let stride = (depth + 1).next_multiple_of(isa.lanes());
        let pairs = Scratch::new(count * stride);
        let mut scaled = Self {
            pairs,
            count,
            depth,
            stride,
            unscaled: Vec::new(),
            nonzeros: None,
            widened: OnceCell::new(),
        };
        // No panel of integers is deeper.
        if rows.depth <= MOST_DEPTH {
            with_float!(rows.values.dtype(), T => with_pairs!(isa, simd => simd.vectorize(
                #[inline(always)]
                || scaled.round::<_, T>(simd, rows)
            )));
            if rows.may_skip_zeros {
                scaled.nonzeros = Nonzeros::of_pairs(isa, &scaled.pairs());
            }
        }
        scaled
    }

    /// The pairs, each as the bits of a float32.
    #[inline]
    pub(super) fn pairs(&self) -> Rows<'_> {
        Rows::computed(&self.pairs, [self.count, self.depth], self.stride)
    }

    #[inline]
    pub(super) fn nonzeros(&self) -> Option<&Nonzeros> {
        self.nonzeros.as_ref()
    }

    /// Those of `rows` that are still to be multiplied as floats.
    #[inline]
    pub(super) fn unscaled(&self, rows: &Range<usize>) -> &[usize] {
        let [start, end] = [rows.start, rows.end].map(|row| self.unscaled.partition_point(|&it| it < row));
        &self.unscaled[start..end]
    }

    /// The `rows` that these were made from, as float32.
    pub(super) fn widened<'a>(&'a self, isa: Isa, rows: &Rows<'a>) -> Rows<'a> {
        let stride = padded_stride(rows.depth);
        let values = self.widened.get_or_init(|| {
            let mut values = Scratch::new(rows.count * stride);
            Matrix::row_major(rows.values, rows.stride).read(
                isa,
                0..rows.count,
                0..rows.depth,
                &mut values,
                stride,
            );
            values
        });
        Rows { values: values[..].into(), stride, ..*rows }
    }

    /// Takes as many rows at a time as a vector has lanes, so that one root and one division serve them all.
    #[inline(always)]
    fn round<S: PairSimd, T: Float>(&mut self, simd: S, rows: &Rows) {
        static ONES: [f32; MOST_DEPTH] = [1.0; MOST_DEPTH];
        let (values, depth) =
            (&rows.values.typed::<T>()[..span(rows.count, rows.stride, rows.depth)], rows.depth);
        let (balance, padded) =
            (&rows.balance.unwrap_or(&ONES)[..depth], depth.next_multiple_of(2 * S::LANES));
        let mut room = Scratch::new(S::LANES * padded);
        let room = &mut *room;
        for first in (0..rows.count).step_by(S::LANES) {
            let batch = S::LANES.min(rows.count - first);
            let squares = &mut [simd.splat(0.0); MAX_LANES][..S::LANES];
            for (index, squares) in squares[..batch].iter_mut().enumerate() {
                let row = &values[(first + index) * rows.stride..][..depth];
                *squares = balance_row(simd, row, balance, &mut room[index * padded..][..padded]);
            }
            simd.transpose(squares);
            let mut total = squares[0];
            for &part in &squares[1..] {
                total = total + part;
            }
            let is_in_range = simd.splat(SQUARES[0]).le(total) & total.le(simd.splat(SQUARES[1]));
            let scale = total.sqrt() * ROW_NORM.recip();
            let [mut scales, mut factors] = [[0.0f32; MAX_LANES]; 2];
            simd.store(scale, &mut scales);
            simd.store(
                S::Vector::select(is_in_range, simd.splat(1.0) / scale, simd.splat(0.0)),
                &mut factors,
            );
            for index in 0..batch {
                let (row, target) =
                    (first + index, &mut self.pairs[(first + index) * self.stride..][..self.stride]);
                let strong = round_row(simd, &room[index * padded..][..padded], factors[index], target);
                // A row that is out of range, or not finite, suits only if it is all zeros.
                let strong = if factors[index] == 0.0 { 0 } else { strong };
                let allowed = strong + FAINT_PER_STRONG * strong.saturating_sub(OUTLIERS);
                let is_suited = allowed >= depth
                    || allowed >= count_nonzeros(simd, &values[row * rows.stride..][..depth]);
                target[self.depth] = if is_suited { scales[index] } else { 0.0 };
                if !is_suited {
                    self.unscaled.push(row);
                }
            }
        }
    }
}

/// Writes `row` times `balance`, padded with zeros, and returns parts of the sum of its squares.
#[inline(always)]
fn balance_row<S: Simd, T: Float>(simd: S, row: &[T], balance: &[f32], target: &mut [f32]) -> S::Vector {
    let (mut squares, whole) = ([simd.splat(0.0); 2], row.len() - row.len() % (2 * S::LANES));
    assert!(balance.len() == row.len() && target.len() >= whole);
    for start in (0..whole).step_by(2 * S::LANES) {
        for (half, squares) in squares.iter_mut().enumerate() {
            let at = start + half * S::LANES;
            // SAFETY: all three have `whole` values.
            unsafe {
                let value = simd.read(row.as_ptr().add(at)) * simd.read(balance.as_ptr().add(at));
                simd.write(value, target.as_mut_ptr().add(at));
                *squares = value.mul_add(value, *squares);
            }
        }
    }
    for at in (whole..target.len()).step_by(S::LANES) {
        let value = match at < row.len() {
            true => simd.load_or(&row[at..], 0.0) * simd.load_or(&balance[at..], 0.0),
            false => simd.splat(0.0),
        };
        simd.store(value, &mut target[at..]);
        squares[0] = value.mul_add(value, squares[0]);
    }
    squares[0] + squares[1]
}

/// Rounds `row` times `factor` into pairs, and counts the integers that are not faint.
#[inline(always)]
fn round_row<S: PairSimd>(simd: S, row: &[f32], factor: f32, pairs: &mut [f32]) -> usize {
    let mut strong = 0;
    for (values, pairs) in row.chunks_exact(2 * S::LANES).zip(pairs.chunks_exact_mut(S::LANES)) {
        let rounded =
            simd.round_in_order(simd.load(values) * factor, simd.load(&values[S::LANES..]) * factor);
        simd.store(rounded, pairs);
        strong += simd.count_beyond(rounded, FAINT);
    }
    strong
}

#[inline(always)]
fn count_nonzeros<S: Simd, T: Float>(simd: S, row: &[T]) -> usize {
    let mut count = 0;
    for_each_vector!(S, row.len(), lanes => {
        count += (!simd.load_or(&row[lanes], 0.0).eq(simd.splat(0.0))).bits().count_ones() as usize;
    });
    count
}
