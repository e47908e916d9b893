//! Walking one pass of a reduction, on the calling thread.

use super::loops::{Absolute, Add, Identity, Loops, Maximum, Minimum, Multiply, Square};
use super::pass::Pass;
use crate::simd::MAX_LANES;
use crate::{Float, Isa, Slice, with_float};

/// Rows of scattered values that are gathered at a time.
const BATCH: usize = 16;

/// How values are gathered into a total.
#[derive(Clone, Copy, Debug)]
pub(super) enum Fold {
    Sum,
    Magnitudes,
    Squares,
    Product,
    Max,
    Min,
}

impl Fold {
    /// The fold that carries on from this one's totals.
    pub fn of_partial_results(self) -> Self {
        if matches!(self, Self::Magnitudes | Self::Squares) { Self::Sum } else { self }
    }

    /// Computes the outputs of `pass` from `first` on.
    pub fn run(self, isa: Isa, pass: Pass, input: Slice, mut first: usize, mut totals: &mut [f32]) {
        let (loops, lanes, inner) = (self.loops(), isa.lanes(), pass.inner);
        if inner == 1 && pass.len >= lanes {
            return loops.rows(isa, pass, input, first, totals);
        }
        while !totals.is_empty() {
            let len = if inner < lanes { lanes } else { inner - first % inner };
            let (strip, rest) = totals.split_at_mut(len.min(totals.len()));
            if inner < lanes || strip.len() < lanes {
                scattered(isa, loops, pass, input, first, strip);
            } else {
                let (start, rows) = pass.source(first / inner);
                loops.columns(isa, input.range(start + first % inner..input.len()), rows, inner, strip);
            }
            (first, totals) = (first + strip.len(), rest);
        }
    }

    fn loops(self) -> &'static dyn Loops {
        match self {
            Self::Sum => &(Identity, Add),
            Self::Magnitudes => &(Absolute, Add),
            Self::Squares => &(Square, Add),
            Self::Product => &(Identity, Multiply),
            Self::Max => &(Identity, Maximum),
            Self::Min => &(Identity, Minimum),
        }
    }
}

/// Computes up to a vector of totals whose values do not lie side by side.
fn scattered(isa: Isa, loops: &dyn Loops, pass: Pass, input: Slice, first: usize, totals: &mut [f32]) {
    let (stride, sources) = (pass.inner, &mut [(0, 0); MAX_LANES][..totals.len()]);
    let (mut row, mut column) = (first / stride, first % stride);
    for source in &mut *sources {
        let (start, rows) = pass.source(row);
        *source = (start + column, rows);
        (row, column) = if column + 1 == stride { (row + 1, 0) } else { (row, column + 1) };
    }
    let (longest, mut total) = (pass.len.min(pass.run), [loops.neutral(); MAX_LANES]);
    with_float!(input.dtype(), T => {
        let (input, neutral) = (input.typed::<T>(), T::narrow(loops.neutral()));
        for done in (0..longest).step_by(BATCH) {
            let mut batch = [[neutral; MAX_LANES]; BATCH];
            for (lane, &(start, rows)) in sources.iter().enumerate() {
                for (lanes, row) in batch.iter_mut().zip(done..rows) {
                    lanes[lane] = input[start + row * stride];
                }
            }
            loops.vectors(isa, &batch[..BATCH.min(longest - done)].as_flattened().into(), &mut total);
        }
    });
    totals.copy_from_slice(&total[..totals.len()]);
}
