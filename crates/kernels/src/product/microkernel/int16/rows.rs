//! A block of rows as integers: each row's pairs, and then its scale.

use std::cell::OnceCell;
use std::ops::Range;

use super::panel::Form;
use super::{MOST_DEPTH, ROW_NORM, pairs};
use crate::access::matrix::{Matrix, padded_stride, span};
use crate::access::staging::widen;
use crate::product::microkernel::interface::Rows;
use crate::product::microkernel::sparse::Nonzeros;
use crate::simd::pairs::{PairSimd, with_pairs};
use crate::simd::{MAX_LANES, Mask, Simd, Vector, for_each_vector};
use crate::{Float, Isa, Scratch, with_float};

/// Evenly sized values become integers of about 2,000. One up to this has 8 bits at most.
const FAINT: i16 = 255;
/// A row may have this many faint values for each strong one.
const FAINT_PER_STRONG: usize = 2;
/// So many strong values might all be outliers, and excuse no faint ones.
const OUTLIERS: usize = 4;
/// The bounds of a row's squared norm, within which no square or scale leaves float32's range.
const SQUARES: [f32; 2] = [1e-32, 1e24];

pub struct ScaledRows {
    isa: Isa,
    pairs: Scratch,
    count: usize,
    /// In pairs.
    depth: usize,
    stride: usize,
    nonzeros: Option<Nonzeros>,
    /// The rows that are not finite, or are out of range. Their scale is zero.
    unscaled: Vec<usize>,
    /// Those, and the rows that have lost many values to a few loud ones, once a panel with holes has asked.
    lossy: OnceCell<Vec<usize>>,
    /// The rows as float32, once a panel of floats has asked.
    widened: OnceCell<Scratch>,
}

impl ScaledRows {
    pub(super) fn new(isa: Isa, rows: &Rows) -> Self {
        let (count, depth) = (rows.count, pairs(rows.depth));
        let stride = (depth + 1).next_multiple_of(isa.lanes());
        let mut scaled = Self {
            isa,
            pairs: Scratch::new(count * stride),
            count,
            depth,
            stride,
            nonzeros: None,
            unscaled: Vec::new(),
            lossy: OnceCell::new(),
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

    /// The rows of a strip whose [remainder](Self::remainder) matters to a panel of this form.
    #[inline]
    pub(super) fn unfinished(&self, rows: &Rows, strip: &Range<usize>, form: Form) -> &[usize] {
        let all = if form == Form::Holed {
            self.lossy.get_or_init(|| self.find_lossy(rows))
        } else {
            &self.unscaled
        };
        let [start, end] = [strip.start, strip.end].map(|row| all.partition_point(|&other| other < row));
        &all[start..end]
    }

    /// What the integers of one of the balanced `rows` leave out, padded to whole pairs.
    pub(super) fn remainder(&self, rows: &Rows, row: usize) -> Scratch {
        let mut values = Scratch::new(rows.depth.next_multiple_of(2));
        let (own, padding) = values.split_at_mut(rows.depth);
        widen(self.isa, rows.values.range(row * rows.stride..row * rows.stride + rows.depth), own);
        padding.fill(0.0);
        own.iter_mut().zip(rows.balance.unwrap_or_default()).for_each(|(value, factor)| *value *= factor);
        let (pairs, scale) = self.pairs[row * self.stride..].split_at(self.depth);
        for (value, &integer) in own.iter_mut().zip(bytemuck::cast_slice::<f32, i16>(pairs)) {
            *value -= f32::from(integer) * scale[0];
        }
        values
    }

    /// The `rows` that these were made from, as float32.
    pub(super) fn widened<'a>(&'a self, rows: &Rows<'a>) -> Rows<'a> {
        let stride = padded_stride(rows.depth);
        let values = self.widened.get_or_init(|| {
            let (source, mut values) =
                (Matrix::row_major(rows.values, rows.stride), Scratch::new(rows.count * stride));
            source.read(self.isa, 0..rows.count, 0..rows.depth, &mut values, stride);
            values
        });
        Rows { values: values[..].into(), stride, ..*rows }
    }

    /// Takes as many rows at a time as a vector has lanes, so that one root and one division serve them all.
    #[inline(always)]
    fn round<S: PairSimd, T: Float>(&mut self, simd: S, rows: &Rows) {
        static ONES: [f32; MOST_DEPTH] = [1.0; MOST_DEPTH];
        let &Rows { count, depth, stride, .. } = rows;
        let values = &rows.values.typed::<T>()[..span(count, stride, depth)];
        let (balance, padded) =
            (&rows.balance.unwrap_or(&ONES)[..depth], depth.next_multiple_of(2 * S::LANES));
        let mut room = Scratch::new(S::LANES * padded);
        let (balanced, zero) = (room.as_mut_ptr(), simd.splat(0.0));
        for first in (0..count).step_by(S::LANES) {
            let batch = S::LANES.min(count - first);
            let squares = &mut [zero; MAX_LANES][..S::LANES];
            for (index, squares) in squares[..batch].iter_mut().enumerate() {
                // SAFETY: `values` was sliced for every row, and `room` holds a whole batch.
                *squares = unsafe {
                    balance_row(
                        simd,
                        values.as_ptr().add((first + index) * stride),
                        balance,
                        balanced.add(index * padded),
                    )
                };
            }
            simd.transpose(squares);
            let mut total = squares[0];
            for &part in &squares[1..] {
                total = total + part;
            }
            let is_in_range = simd.splat(SQUARES[0]).le(total) & total.le(simd.splat(SQUARES[1]));
            let scale = S::Vector::select(is_in_range, total.sqrt() * ROW_NORM.recip(), zero);
            let [mut scales, mut factors] = [[0.0f32; MAX_LANES]; 2];
            simd.store(scale, &mut scales);
            simd.store(S::Vector::select(is_in_range, simd.splat(1.0) / scale, zero), &mut factors);
            let (targets, factors) =
                (self.pairs[first * self.stride..][..batch * self.stride].as_mut_ptr(), &factors[..batch]);
            for (index, (&factor, &scale)) in factors.iter().zip(&scales).enumerate() {
                // SAFETY: a row's stride covers its pairs in whole vectors, and its scale.
                unsafe {
                    let (row, target) = (balanced.add(index * padded), targets.add(index * self.stride));
                    for at in (0..padded / (2 * S::LANES)).map(|vector| vector * S::LANES) {
                        let (low, high) = (simd.read(row.add(2 * at)), simd.read(row.add(2 * at + S::LANES)));
                        simd.write(simd.round_in_order(low * factor, high * factor), target.add(at));
                    }
                    *target.add(self.depth) = scale;
                }
            }
            if (!is_in_range).bits() & ((1 << batch) - 1) != 0 {
                let outside =
                    (first..).zip(factors).filter(|(_, factor)| **factor == 0.0).map(|(row, _)| row);
                self.note_unscaled(rows, outside);
            }
        }
    }

    /// Of the rows that have no scale, those that are all zeros need none.
    #[inline(never)]
    fn note_unscaled(&mut self, rows: &Rows, outside: impl Iterator<Item = usize>) {
        self.unscaled.extend(outside.filter(|&row| count_nonzeros(self.isa, rows, row) > 0));
    }

    fn find_lossy(&self, rows: &Rows) -> Vec<usize> {
        let is_lossy = |&row: &usize| {
            let pairs = &self.pairs[row * self.stride..][..self.depth];
            let strong =
                with_pairs!(self.isa, simd => simd.vectorize(#[inline(always)] || count_strong(simd, pairs)));
            // An unscaled row's integers are zeros, or the least one where it is not finite, and none counts.
            let allowed = strong + FAINT_PER_STRONG * strong.saturating_sub(OUTLIERS);
            allowed < rows.depth && allowed < count_nonzeros(self.isa, rows, row)
        };
        (0..self.count).filter(is_lossy).collect()
    }
}

/// Writes `row` times `balance`, padded with zeros to whole vectors of pairs, and returns parts of the sum of its squares.
///
/// # Safety
/// `row` is as long as `balance`, and `target` has room for the padding too.
#[inline(always)]
unsafe fn balance_row<S: Simd, T: Float>(
    simd: S,
    row: *const T,
    balance: &[f32],
    target: *mut f32,
) -> S::Vector {
    let (mut squares, mut at, depth) = ([simd.splat(0.0); 4], 0, balance.len());
    // SAFETY: each read is within `depth`, and each write within the padding.
    unsafe {
        macro_rules! take {
            ($part:expr, $value:expr) => {{
                let value = $value;
                simd.write(value, target.add(at));
                (squares[$part], at) = (value.mul_add(value, squares[$part]), at + S::LANES);
            }};
            ($part:expr) => {
                take!($part, simd.read(row.add(at)) * simd.read(balance.as_ptr().add(at)))
            };
        }
        while at + 4 * S::LANES <= depth {
            take!(0);
            take!(1);
            take!(2);
            take!(3);
        }
        while at + S::LANES <= depth {
            take!(0);
        }
        if at < depth {
            let factors = simd.read_partial(balance.as_ptr().add(at), depth - at, 0.0);
            take!(1, simd.read_partial(row.add(at), depth - at, 0.0) * factors);
        }
        if !at.is_multiple_of(2 * S::LANES) {
            simd.write(simd.splat(0.0), target.add(at));
        }
    }
    (squares[0] + squares[1]) + (squares[2] + squares[3])
}

#[inline(always)]
fn count_strong<S: PairSimd>(simd: S, pairs: &[f32]) -> usize {
    let mut count = 0;
    for_each_vector!(S, pairs.len(), lanes => {
        count += simd.count_beyond(simd.load_or(&pairs[lanes], 0.0), FAINT);
    });
    count
}

fn count_nonzeros(isa: Isa, rows: &Rows, row: usize) -> usize {
    fn count<T: Float>(isa: Isa, values: &[T]) -> usize {
        // Shifting the sign out leaves no bits of a zero.
        crate::vectorized!(isa, _simd => match size_of::<T>() {
            2 => bytemuck::cast_slice::<T, u16>(values).iter().map(|bits| u16::from(bits << 1 != 0)).sum::<u16>().into(),
            _ => bytemuck::cast_slice::<T, u32>(values).iter().map(|bits| u32::from(bits << 1 != 0)).sum::<u32>() as usize,
        })
    }
    with_float!(rows.values.dtype(), T => count(isa, &rows.values.typed::<T>()[row * rows.stride..][..rows.depth]))
}
