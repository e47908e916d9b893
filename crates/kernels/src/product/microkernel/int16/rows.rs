//! A block of rows as integers: each row's pairs, and then its scale.

use std::cell::OnceCell;
use std::ops::Range;

use super::balanced::Balanced;
use super::panel::Form;
use super::{MOST_DEPTH, ROW_NORM, pairs};
use crate::access::matrix::{Matrix, padded_stride};
use crate::access::staging::widen;
use crate::product::microkernel::interface::Rows;
use crate::product::microkernel::sparse::Nonzeros;
use crate::simd::pairs::{PairSimd, with_pairs};
use crate::simd::{MAX_LANES, Mask, Simd, Vector, for_each_vector};
use crate::{DType, Float, Isa, Scratch, with_float};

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
    nonzeros: Option<Box<Nonzeros>>,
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
                scaled.nonzeros = Nonzeros::of_pairs(isa, &scaled.pairs()).map(Box::new);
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
        self.nonzeros.as_deref()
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
        if rows.values.dtype() == DType::F32 {
            return *rows;
        }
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
    /// Those take long, so meanwhile the batch before is rounded.
    #[inline(always)]
    fn round<S: PairSimd, T: Float>(&mut self, simd: S, rows: &Rows) {
        let (source, count) = (Balanced::<S, T>::new(simd, rows), rows.count);
        let (targets, zero) = (self.pairs[..count * self.stride].as_mut_ptr(), simd.splat(0.0));
        let [mut scales, mut factors] = [[0.0f32; MAX_LANES]; 2];
        let mut batch = 0..0;
        while batch.start < count {
            let next = batch.end..count.min(batch.end + S::LANES);
            let (mut next_scales, mut next_factors) = (zero, zero);
            if !next.is_empty() {
                let squares = source.squared_norms(next.clone());
                let is_in_range = simd.splat(SQUARES[0]).le(squares) & squares.le(simd.splat(SQUARES[1]));
                next_scales = S::Vector::select(is_in_range, squares.sqrt() * ROW_NORM.recip(), zero);
                next_factors = S::Vector::select(is_in_range, simd.splat(1.0) / next_scales, zero);
            }
            // SAFETY: a row's stride covers its pairs in whole vectors, and its scale.
            unsafe {
                source.round(batch.clone(), &factors, targets, self.stride);
                for (row, &scale) in batch.clone().zip(&scales) {
                    *targets.add(row * self.stride + self.depth) = scale;
                }
            }
            if simd.load(&scales).eq(zero).bits() & ((1 << batch.len()) - 1) != 0 {
                self.note_unscaled(rows, batch, &scales);
            }
            simd.store(next_scales, &mut scales);
            simd.store(next_factors, &mut factors);
            batch = next;
        }
    }

    /// Of the rows that have no scale, those that are all zeros need none.
    #[inline(never)]
    fn note_unscaled(&mut self, rows: &Rows, batch: Range<usize>, scales: &[f32]) {
        let outside = batch.zip(scales).filter(|(_, scale)| **scale == 0.0).map(|(row, _)| row);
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
