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
#[derive(Clone, Debug, PartialEq)]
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

    #[inline]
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
        with_float!(input.dtype(), T => match input.typed::<T>() {
            input if run < isa.lanes() => self.blend_short_runs(isa, rows, run, input, output),
            input => vectorized!(isa, simd => self.blend_vectors(simd, rows, run, input, output)),
        });
    }

    fn blend_float64(&self, rows: Range<usize>, run: usize, input: &[f64], output: &mut [f64]) {
        output.fill(0.0);
        for (row, sums) in rows.zip(output.chunks_exact_mut(run)) {
            for &(index, weight) in self.row(row) {
                sums.iter_mut().zip(&input[index * run..]).for_each(|(sum, value)| *sum += weight * value);
            }
        }
    }

    /// InputRuns are a vector long at least.
    #[inline(always)]
    fn blend_vectors<S: Simd, T: Float>(
        &self,
        simd: S,
        rows: Range<usize>,
        run: usize,
        input: &[T],
        output: SliceMut,
    ) {
        let (dtype, row_bytes, last) = (output.dtype(), run * output.dtype().size(), run - S::LANES);
        let runs = InputRuns { first: input.as_ptr(), len: run, count: input.len() / run };
        for (row, target) in rows.zip(output.bytes().chunks_exact_mut(row_bytes)) {
            let (taps, mut start) = (self.row(row), 0);
            // SAFETY: the vectors from `start` on lie within a run, and `target` is a run long.
            unsafe {
                while const { S::HAS_VARIANTS } && start + VECTORS * S::LANES <= run {
                    store(simd, runs.sum::<S, VECTORS>(simd, taps, start), dtype, target, start);
                    start += VECTORS * S::LANES;
                }
                while start < run {
                    // The last vector overlaps the one before, which is cheaper than a partial one.
                    start = start.min(last);
                    store(simd, runs.sum::<S, 1>(simd, taps, start), dtype, target, start);
                    start += S::LANES;
                }
            }
        }
    }

    fn blend_short_runs<T: Float>(
        &self,
        isa: Isa,
        rows: Range<usize>,
        run: usize,
        input: &[T],
        mut output: SliceMut,
    ) {
        let (mut stage, len) = ([0.0; STAGE], output.len());
        for start in (0..len).step_by(STAGE / run * run) {
            let stage = &mut stage[..(STAGE / run * run).min(len - start)];
            let taps =
                self.starts[rows.start + start / run..].windows(2).map(|ends| &self.taps[ends[0]..ends[1]]);
            if run == 1 {
                stage
                    .iter_mut()
                    .zip(taps)
                    .for_each(|(sum, taps)| *sum = weighted(taps, |index| input[index]));
            } else {
                for (sums, taps) in stage.chunks_exact_mut(run).zip(taps) {
                    for (lane, sum) in sums.iter_mut().enumerate() {
                        *sum = weighted(taps, |index| input[index * run + lane]);
                    }
                }
            }
            staging::narrow(isa, stage, output.range(start..start + stage.len()));
        }
    }
}

#[inline(always)]
fn weighted<T: Float>(taps: &[Tap], value: impl Fn(usize) -> T) -> f32 {
    let add = |sum: f32, &(index, weight): &Tap| sum + weight as f32 * value(index).widen();
    match taps {
        // Linear interpolation needs no loop.
        [first, second] => add(add(0.0, first), second),
        _ => taps.iter().fold(0.0, add),
    }
}

/// An input, as `count` runs of `len`.
struct InputRuns<T> {
    first: *const T,
    len: usize,
    count: usize,
}

impl<T: Float> InputRuns<T> {
    /// Sums `N` vectors of the runs under `taps`, from element `start` on.
    ///
    /// # Safety
    /// Those vectors lie within a run.
    #[inline(always)]
    unsafe fn sum<S: Simd, const N: usize>(&self, simd: S, taps: &[Tap], start: usize) -> [S::Vector; N] {
        let mut sums = [simd.splat(0.0); N];
        for &(index, weight) in taps {
            assert!(index < self.count);
            let weight = simd.splat(weight as f32);
            for (vector, sum) in sums.iter_mut().enumerate() {
                // SAFETY: the run exists, and the rest is the caller's promise.
                let values =
                    unsafe { simd.read(self.first.add(index * self.len + start + vector * S::LANES)) };
                *sum = values.mul_add(weight, *sum);
            }
        }
        sums
    }
}

/// Stores `sums` from element `start` on. The type is a branch that always goes the same way, in place
/// of a kernel for each pair of types.
///
/// # Safety
/// `target` has room for them.
#[inline(always)]
unsafe fn store<S: Simd, const N: usize>(
    simd: S,
    sums: [S::Vector; N],
    dtype: DType,
    target: &mut [u8],
    start: usize,
) {
    with_float!(dtype, T => for (vector, &sum) in sums.iter().enumerate() {
        // SAFETY: the contract is the caller's.
        unsafe { simd.write(sum, target.as_mut_ptr().cast::<T>().add(start + vector * S::LANES)) };
    });
}
