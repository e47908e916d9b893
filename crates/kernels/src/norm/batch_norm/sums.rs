//! Summing a formula's results over each channel.
//!
//! The tensor is a matrix, cut into rectangles by its shape alone, so the thread count changes no bit.
//! A float32 lane adds up a bounded number of terms and then hands its sum on to float64.

use std::ops::Range;
use std::sync::OnceLock;

use super::channels::{ChannelShape, Coefficients, Formula};
use super::vectors::{Vectors, blend, load_each, splat_each};
use crate::simd::{Simd, Vector};
use crate::{Cpu, Float, Scratch, Slice, vectorized, with_float};

/// The most terms that a float32 lane adds up.
const DEPTH: usize = 128;
/// The widest rectangle of long runs, and about the fewest elements that are worth a task.
const TASK: usize = 1 << 15;
/// The widest rectangle whose coefficients and sums, one for each column, stay in the first-level cache.
const COLUMNS: usize = 1024;
/// Limiting the rectangles in a column bounds the memory that their partial sums take.
const MAX_BANDS: usize = 64;

/// Adds the `N` results of `formula` to their channel's `totals`. The tensor is not empty.
pub(super) fn sum_channels<const I: usize, const K: usize, const N: usize>(
    cpu: &Cpu,
    shape: ChannelShape,
    formula: impl Formula<I, K, N>,
    inputs: [Slice; I],
    per_channel: [&[f32]; K],
    totals: &mut [[f64; N]],
) {
    assert!(inputs.iter().all(|input| input.len() == shape.len()));
    let coefficients = Coefficients::new(shape, per_channel);
    let mut rectangles = rectangles(shape, &coefficients);
    // The pass that follows goes forwards, and finds in the cache what this one read last.
    rectangles.reverse();
    let partials = vec![OnceLock::new(); rectangles.len()];
    cpu.for_each(rectangles.len(), |index| {
        let rectangle = &rectangles[index];
        let mut sums = vec![[0.0; N]; rectangle.runs().len()];
        with_float!(inputs[0].dtype(), T => {
            let inputs = inputs.map(Slice::typed::<T>);
            vectorized!(cpu.isa(), simd => match &coefficients {
                Coefficients::Runs(per_channel) => {
                    sum_runs(simd, formula, rectangle, inputs, per_channel, &mut sums)
                }
                Coefficients::Rows { columns, .. } => {
                    sum_rows(simd, formula, rectangle, inputs, columns, &mut sums)
                }
            });
        });
        partials[index].get_or_init(|| sums);
    });
    for (rectangle, sums) in rectangles.iter().zip(partials) {
        for ((run, _), sums) in rectangle.runs().zip(sums.into_inner().expect("every task has run")) {
            totals[run % shape.channels].iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
        }
    }
}

/// Part of a matrix whose rows are `width` long and made of runs of `inner` values of one channel.
struct Rectangle {
    rows: Range<usize>,
    columns: Range<usize>,
    width: usize,
    inner: usize,
}

impl Rectangle {
    /// The index of each run that the rectangle crosses, with the columns that the two share.
    #[inline]
    fn runs(&self) -> impl ExactSizeIterator<Item = (usize, Range<usize>)> + use<> {
        let (Range { start, end }, inner) = (self.columns.clone(), self.inner);
        (start / inner..end.div_ceil(inner))
            .map(move |run| (run, start.max(run * inner)..end.min((run + 1) * inner)))
    }
}

fn rectangles<const K: usize>(shape: ChannelShape, coefficients: &Coefficients<K>) -> Vec<Rectangle> {
    let (width, rectangle_width, min_height) = match *coefficients {
        Coefficients::Runs(_) => {
            let width = shape.channels * shape.inner;
            (width, TASK, TASK.div_ceil(width))
        }
        Coefficients::Rows { width, .. } => (width, COLUMNS, DEPTH),
    };
    let rows = shape.len().div_ceil(width);
    let bands = split(0..rows, rows.div_ceil(MAX_BANDS).max(min_height));
    let rectangle =
        |rows: &Range<usize>, columns| Rectangle { rows: rows.clone(), columns, width, inner: shape.inner };
    bands
        .flat_map(|rows| split(0..width, rectangle_width).map(move |columns| rectangle(&rows, columns)))
        .collect()
}

#[inline]
fn split(range: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range.step_by(step).map(move |start| start..end.min(start + step))
}

#[inline(always)]
fn sum_runs<S: Simd, T: Float, const I: usize, const K: usize, const N: usize>(
    simd: S,
    formula: impl Formula<I, K, N>,
    rectangle: &Rectangle,
    inputs: [&[T]; I],
    per_channel: &[&[f32]; K],
    totals: &mut [[f64; N]],
) {
    for row in rectangle.rows.clone() {
        let base = row * rectangle.width;
        for ((channel, run), totals) in rectangle.runs().zip(&mut *totals) {
            let coefficients = splat_each(simd, per_channel, channel);
            for block in split(base + run.start..base + run.end, DEPTH * S::LANES) {
                let mut sums = [simd.splat(0.0); N];
                let whole = Vectors::new(simd, &inputs, block.start, block.len() / S::LANES);
                for index in whole.indices() {
                    // SAFETY: the index is one of `whole`'s own.
                    let values = unsafe { whole.fetch(index) };
                    add(&mut sums, formula.eval(values, coefficients));
                }
                if let rest @ 1.. = block.len() % S::LANES {
                    let terms = formula.eval(load_each(simd, &inputs, block.end - rest), coefficients);
                    add(&mut sums, blend(simd, rest, terms, [simd.splat(0.0); N]));
                }
                for (total, sum) in totals.iter_mut().zip(&sums) {
                    *total += f64::from(sum.sum());
                }
            }
        }
    }
}

#[inline(always)]
fn sum_rows<S: Simd, T: Float, const I: usize, const K: usize, const N: usize>(
    simd: S,
    formula: impl Formula<I, K, N>,
    rectangle: &Rectangle,
    inputs: [&[T]; I],
    columns: &[Scratch; K],
    totals: &mut [[f64; N]],
) {
    let first = rectangle.columns.start;
    let columns = columns.each_ref().map(|columns| &columns[first..]);
    // A column's sums lie together, a vector of each.
    let mut sums = Scratch::new(N * rectangle.columns.len().next_multiple_of(S::LANES));
    for rows in split(rectangle.rows.clone(), DEPTH) {
        sums.fill(0.0);
        for row in rows {
            let start = row * rectangle.width + first;
            let len = rectangle.columns.len().min(inputs[0].len().saturating_sub(start));
            let count = len / S::LANES;
            let (whole, coefficients) =
                (Vectors::new(simd, &inputs, start, count), Vectors::new(simd, &columns, 0, count));
            for (index, sums) in whole.indices().zip(sums.chunks_exact_mut(N * S::LANES)) {
                // SAFETY: both have `count` vectors.
                let (values, coefficients) = unsafe { (whole.fetch(index), coefficients.get(index)) };
                add_to_memory(simd, sums, formula.eval(values, coefficients));
            }
            if let rest @ 1.. = len % S::LANES {
                let done = len - rest;
                let terms =
                    formula.eval(load_each(simd, &inputs, start + done), load_each(simd, &columns, done));
                add_to_memory(simd, &mut sums[N * done..], blend(simd, rest, terms, [simd.splat(0.0); N]));
            }
        }
        hand_on(rectangle, &sums, S::LANES, totals);
    }
}

/// Adds the sums of each column, which lie in vectors of `lanes`, to the totals of its run.
#[inline(never)]
fn hand_on<const N: usize>(rectangle: &Rectangle, sums: &[f32], lanes: usize, totals: &mut [[f64; N]]) {
    let first = rectangle.columns.start;
    for ((_, run), totals) in rectangle.runs().zip(totals) {
        for column in run.start - first..run.end - first {
            let (vector, lane) = (column >> lanes.ilog2(), column & (lanes - 1));
            for (which, total) in totals.iter_mut().enumerate() {
                *total += f64::from(sums[(vector * N + which) * lanes + lane]);
            }
        }
    }
}

#[inline(always)]
fn add<V: Vector, const N: usize>(sums: &mut [V; N], terms: [V; N]) {
    for (sum, &term) in sums.iter_mut().zip(&terms) {
        *sum = *sum + term;
    }
}

#[inline(always)]
fn add_to_memory<S: Simd, const N: usize>(simd: S, sums: &mut [f32], terms: [S::Vector; N]) {
    for (sum, &term) in sums.chunks_exact_mut(S::LANES).zip(&terms) {
        simd.store(simd.load(sum) + term, sum);
    }
}
