//! The inner loops of a pass, on the calling thread.

use std::array::from_fn;

use super::pass::Pass;
use crate::simd::{MAX_LANES, Simd, Vector};
use crate::{Float, Isa, Slice, vectorized, with_float};

/// Vectors folded in one step, so that their chains of operations overlap.
const UNROLL: usize = 4;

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
    pub fn run(self, isa: Isa, pass: Pass, input: Slice, first: usize, totals: &mut [f32]) {
        // Each arm is compiled with its fold as a constant.
        macro_rules! specialised {
            ($($fold:ident),*) => {
                match self {$(
                    Self::$fold => with_float!(input.dtype(), T => vectorized!(isa, simd => {
                        Folder { simd, fold: Self::$fold, pass, input: input.typed::<T>() }.run(first, totals)
                    })),
                )*}
            };
        }
        specialised!(Sum, Magnitudes, Squares, Product, Max, Min);
    }

    #[inline(always)]
    fn neutral(self) -> f32 {
        match self {
            Self::Sum | Self::Magnitudes | Self::Squares => 0.0,
            Self::Product => 1.0,
            Self::Max => f32::NEG_INFINITY,
            Self::Min => f32::INFINITY,
        }
    }

    #[inline(always)]
    fn term<V: Vector>(self, value: V) -> V {
        match self {
            Self::Magnitudes => value.abs(),
            Self::Squares => value * value,
            _ => value,
        }
    }

    #[inline(always)]
    fn join<V: Vector>(self, a: V, b: V) -> V {
        match self {
            Self::Sum | Self::Magnitudes | Self::Squares => a + b,
            Self::Product => a * b,
            Self::Max => a.maximum(b),
            Self::Min => a.minimum(b),
        }
    }

    #[inline(always)]
    fn join_all<V: Vector>(self, [a, b, c, d]: [V; UNROLL]) -> V {
        self.join(self.join(a, b), self.join(c, d))
    }
}

struct Folder<'a, S, T> {
    simd: S,
    fold: Fold,
    pass: Pass,
    input: &'a [T],
}

impl<S: Simd, T: Float> Folder<'_, S, T> {
    #[inline(always)]
    fn run(&self, mut first: usize, mut totals: &mut [f32]) {
        let inner = self.pass.inner;
        if inner == 1 && self.pass.len >= S::LANES {
            return self.rows(first, totals);
        }
        while !totals.is_empty() {
            let len = if inner < S::LANES { S::LANES } else { inner - first % inner };
            let (strip, rest) = totals.split_at_mut(len.min(totals.len()));
            if inner < S::LANES || strip.len() < S::LANES {
                self.scattered(first, strip);
            } else {
                self.columns(first, strip);
            }
            (first, totals) = (first + strip.len(), rest);
        }
    }

    #[inline(always)]
    fn term(&self, values: &[T]) -> S::Vector {
        self.fold.term(self.simd.load(values))
    }

    #[inline(always)]
    fn neutral(&self) -> S::Vector {
        self.simd.splat(self.fold.neutral())
    }

    /// Folds runs of neighbours. A transposition finishes a vector's worth of runs at once.
    #[inline(always)]
    fn rows(&self, first: usize, totals: &mut [f32]) {
        for (group, totals) in totals.chunks_mut(S::LANES).enumerate() {
            let mut square = [self.neutral(); MAX_LANES];
            for (lane, partial) in square[..totals.len()].iter_mut().enumerate() {
                let (start, len) = self.pass.source(first + group * S::LANES + lane);
                *partial = self.row(start, len);
            }
            self.simd.transpose(&mut square[..S::LANES]);
            let mut total = square[0];
            for &partial in &square[1..S::LANES] {
                total = self.fold.join(total, partial);
            }
            self.simd.store_partial(total, totals);
        }
    }

    /// Folds a run that ends at least one vector into the input, down to one vector.
    #[inline(always)]
    fn row(&self, start: usize, len: usize) -> S::Vector {
        let (fold, mut totals) = (self.fold, [self.neutral(); UNROLL]);
        let steps = self.input[start..start + len].chunks_exact(UNROLL * S::LANES);
        let vectors = steps.remainder().chunks_exact(S::LANES);
        for step in steps {
            for (index, total) in totals.iter_mut().enumerate() {
                *total = fold.join(*total, self.term(&step[index * S::LANES..]));
            }
        }
        let mut total = fold.join_all(totals);
        for vector in vectors {
            total = fold.join(total, self.term(vector));
        }
        // The last vector overlaps values that are counted already, or are another run's.
        let distances: [f32; MAX_LANES] = from_fn(|lane| S::LANES as f32 - lane as f32);
        let is_new = self.simd.load(&distances).le(self.simd.splat((len % S::LANES) as f32));
        let last = self.term(&self.input[start + len - S::LANES..]);
        fold.join(total, Vector::select(is_new, last, self.neutral()))
    }

    /// Folds rows into at least a vector of neighbouring totals, which stay in the first-level cache.
    #[inline(always)]
    fn columns(&self, first: usize, totals: &mut [f32]) {
        let (simd, fold, stride, width) = (self.simd, self.fold, self.pass.inner, totals.len());
        let (start, rows) = self.pass.source(first / stride);
        let row = |index: usize| &self.input[start + first % stride + index * stride..][..width];
        // The last vector may overlap the one before, so it is kept apart until the end.
        let (edge, mut last) = (width - S::LANES, self.neutral());
        totals.fill(fold.neutral());
        for index in 0..rows / UNROLL {
            let [a, b, c, d] = from_fn(|offset| row(index * UNROLL + offset));
            let [a_lanes, b_lanes, c_lanes, d_lanes] = [a, b, c, d].map(|row| row.chunks_exact(S::LANES));
            let lanes = a_lanes.zip(b_lanes).zip(c_lanes.zip(d_lanes));
            for (total, ((a, b), (c, d))) in totals[..width - 1].chunks_exact_mut(S::LANES).zip(lanes) {
                simd.store(fold.join(simd.load(total), self.terms([a, b, c, d])), total);
            }
            last = fold.join(last, self.terms([&a[edge..], &b[edge..], &c[edge..], &d[edge..]]));
        }
        for row in (rows - rows % UNROLL..rows).map(row) {
            for (total, values) in totals.chunks_exact_mut(S::LANES).zip(row.chunks_exact(S::LANES)) {
                simd.store(fold.join(simd.load(total), self.term(values)), total);
            }
            last = fold.join(last, self.term(&row[edge..]));
        }
        simd.store(last, &mut totals[edge..]);
    }

    #[inline(always)]
    fn terms(&self, [a, b, c, d]: [&[T]; UNROLL]) -> S::Vector {
        self.fold.join_all([self.term(a), self.term(b), self.term(c), self.term(d)])
    }

    /// Computes up to a vector of totals whose values do not lie side by side.
    #[inline(always)]
    fn scattered(&self, first: usize, totals: &mut [f32]) {
        const BATCH: usize = 16;
        let (stride, neutral) = (self.pass.inner, T::narrow(self.fold.neutral()));
        let mut sources = [(0, 0); MAX_LANES];
        let (mut row, mut column) = (first / stride, first % stride);
        for source in &mut sources[..totals.len()] {
            let (start, rows) = self.pass.source(row);
            *source = (start + column, rows);
            (row, column) = if column + 1 == stride { (row + 1, 0) } else { (row, column + 1) };
        }
        let (mut total, longest) = (self.neutral(), self.pass.len.min(self.pass.run));
        for done in (0..longest).step_by(BATCH) {
            let mut batch = [[neutral; MAX_LANES]; BATCH];
            for (lane, &(start, rows)) in sources[..S::LANES].iter().enumerate() {
                for (lanes, row) in batch.iter_mut().zip(done..rows) {
                    lanes[lane] = self.input[start + row * stride];
                }
            }
            for lanes in batch.iter().take(longest - done) {
                total = self.fold.join(total, self.term(lanes));
            }
        }
        self.simd.store_partial(total, totals);
    }
}
