//! Weighted sums of runs: a sparse matrix times a dense one.

use std::ops::Range;

use crate::access::staging;
use crate::runtime::halt;
use crate::simd::{Simd, Vector};
use crate::{DType, Float, Isa, Slice, SliceMut, vectorized, with_bits, with_float};

/// Vectors summed together, so that each tap is read once for all of them.
const VECTORS: usize = 4;
/// Sums of short runs that are gathered to be rounded as vectors.
const STAGE: usize = 256;

/// The index of an input run, and its weight.
pub type Tap = (usize, f64);

/// For each row of an output, the input runs that make it.
#[derive(Clone, Debug)]
pub struct Taps {
    starts: Vec<usize>,
    taps: Vec<Tap>,
}

impl Default for Taps {
    fn default() -> Self {
        Self { starts: vec![0], taps: Vec::new() }
    }
}

impl Taps {
    /// Adds a row. Taps of no weight are dropped, so that an infinity under one spoils nothing.
    pub fn push(&mut self, row: impl IntoIterator<Item = Tap>) {
        row.into_iter().filter(|&(_, weight)| weight != 0.0).for_each(|tap| halt::push(&mut self.taps, tap));
        halt::push(&mut self.starts, self.taps.len());
    }

    pub fn clear(&mut self) {
        self.starts.truncate(1);
        self.taps.clear();
    }

    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    /// The taps of all rows.
    pub(super) fn total(&self) -> usize {
        self.taps.len()
    }

    #[inline(always)]
    pub fn row(&self, index: usize) -> &[Tap] {
        &self.taps[self.starts[index]..self.starts[index + 1]]
    }

    /// Whether each row is a copy of one run, or zero.
    pub fn only_copies(&self) -> bool {
        (0..self.rows()).all(|index| matches!(self.row(index), [] | [(_, 1.0)]))
    }

    /// Writes some `rows` of taps that [only copy](Self::only_copies). The elements may be of any type.
    pub fn copy(&self, rows: Range<usize>, run: usize, input: Slice, output: SliceMut) {
        assert_eq!((input.dtype(), rows.len() * run), (output.dtype(), output.len()));
        with_bits!(input.dtype(), T => {
            let input = input.bits::<T>();
            for (row, target) in rows.zip(output.bits::<T>().chunks_exact_mut(run)) {
                match (self.row(row).first(), target) {
                    (None, target) => target.fill(0),
                    (Some(&(index, _)), [single]) => *single = input[index],
                    (Some(&(index, _)), target) => target.copy_from_slice(&input[index * run..][..run]),
                }
            }
        });
    }

    /// Writes some `rows`. Both sides are float64, or else each is of any vector type.
    pub(super) fn blend(&self, isa: Isa, rows: Range<usize>, run: usize, input: Slice, output: SliceMut) {
        assert_eq!(rows.len() * run, output.len());
        if input.dtype() == DType::F64 {
            return self.blend_float64(rows, run, input.typed(), output.typed());
        }
        with_float!(input.dtype(), A => with_float!(output.dtype(), B => vectorized!(isa, simd => {
            self.blend_vectors(simd, rows, run, input.typed::<A>(), output.typed::<B>());
        })));
    }

    fn blend_float64(&self, rows: Range<usize>, run: usize, input: &[f64], output: &mut [f64]) {
        output.fill(0.0);
        for (row, sums) in rows.zip(output.chunks_exact_mut(run)) {
            for &(index, weight) in self.row(row) {
                sums.iter_mut().zip(&input[index * run..]).for_each(|(sum, value)| *sum += weight * value);
            }
        }
    }

    #[inline(always)]
    fn blend_vectors<S: Simd, A: Float, B: Float>(
        &self,
        simd: S,
        rows: Range<usize>,
        run: usize,
        input: &[A],
        output: &mut [B],
    ) {
        let Some(last) = run.checked_sub(S::LANES) else {
            return self.blend_short_runs(simd, rows, run, input, output);
        };
        let whole = run - run % (VECTORS * S::LANES);
        for (row, target) in rows.zip(output.chunks_exact_mut(run)) {
            let taps = self.row(row);
            for start in (0..whole).step_by(VECTORS * S::LANES) {
                sum::<S, A, B, VECTORS>(simd, taps, run, &input[start..], &mut target[start..]);
            }
            // The last vector overlaps the one before, which is cheaper than a partial one.
            for start in (whole..run).step_by(S::LANES).map(|start| start.min(last)) {
                sum::<S, A, B, 1>(simd, taps, run, &input[start..], &mut target[start..]);
            }
        }
    }

    #[inline(always)]
    fn blend_short_runs<S: Simd, A: Float, B: Float>(
        &self,
        simd: S,
        mut rows: Range<usize>,
        run: usize,
        input: &[A],
        output: &mut [B],
    ) {
        let mut stage = [0.0; STAGE];
        for target in output.chunks_mut(STAGE / run * run) {
            let stage = &mut stage[..target.len()];
            for (sums, row) in stage.chunks_exact_mut(run).zip(&mut rows) {
                for (lane, sum) in sums.iter_mut().enumerate() {
                    let term = |&(index, weight): &Tap| weight as f32 * input[index * run + lane].widen();
                    *sum = self.row(row).iter().fold(0.0, |sum, tap| sum + term(tap));
                }
            }
            staging::copy(simd, stage, target);
        }
    }
}

/// Sums the first `N` vectors of the runs under `taps`.
#[inline(always)]
fn sum<S: Simd, A: Float, B: Float, const N: usize>(
    simd: S,
    taps: &[Tap],
    run: usize,
    input: &[A],
    target: &mut [B],
) {
    let mut sums = [simd.splat(0.0); N];
    for &(index, weight) in taps {
        let (values, weight) = (&input[index * run..][..N * S::LANES], simd.splat(weight as f32));
        for (vector, sum) in sums.iter_mut().enumerate() {
            *sum = simd.load(&values[vector * S::LANES..]).mul_add(weight, *sum);
        }
    }
    let target = &mut target[..N * S::LANES];
    for (vector, sum) in sums.into_iter().enumerate() {
        simd.store(sum, &mut target[vector * S::LANES..]);
    }
}
