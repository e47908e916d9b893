//! The vector loops of a reduction. They are compiled for each fold, type and instruction set, so
//! they hold nothing else.

use super::pass::Pass;
use crate::access::matrix::span;
use crate::simd::{MAX_LANES, Simd, Vector};
use crate::{Float, Isa, Slice, vectorized, with_float};

/// Vectors folded in one step, so that their chains of operations overlap.
const UNROLL: usize = 4;

/// Room for a vector of any instruction set.
type Lanes = [f32; MAX_LANES];

/// What each value contributes to its total.
pub(super) trait Term {
    fn of<V: Vector>(value: V) -> V;
}

/// How two totals become one.
pub(super) trait Join {
    const NEUTRAL: f32;

    fn of<V: Vector>(a: V, b: V) -> V;
}

macro_rules! terms {
    ($($name:ident: |$value:ident| $term:expr;)*) => {$(
        pub(super) struct $name;

        impl Term for $name {
            #[inline(always)]
            fn of<V: Vector>($value: V) -> V {
                $term
            }
        }
    )*};
}

terms! {
    Identity: |value| value;
    Absolute: |value| value.abs();
    Square: |value| value * value;
}

macro_rules! joins {
    ($($name:ident: $neutral:expr, |$a:ident, $b:ident| $joined:expr;)*) => {$(
        pub(super) struct $name;

        impl Join for $name {
            const NEUTRAL: f32 = $neutral;

            #[inline(always)]
            fn of<V: Vector>($a: V, $b: V) -> V {
                $joined
            }
        }
    )*};
}

joins! {
    Add: 0.0, |a, b| a + b;
    Multiply: 1.0, |a, b| a * b;
    Maximum: f32::NEG_INFINITY, |a, b| a.maximum(b);
    Minimum: f32::INFINITY, |a, b| a.minimum(b);
}

/// The loops of one [`Term`] and one [`Join`].
pub(super) trait Loops {
    fn neutral(&self) -> f32;

    /// Computes the outputs from `first` on of a pass whose runs are neighbours, in rows of a vector or more.
    fn rows(&self, isa: Isa, pass: Pass, input: Slice, first: usize, totals: &mut [f32]);

    /// Folds `rows` that are `stride` apart into at least a vector of totals, which stay in the first-level cache.
    fn columns(&self, isa: Isa, input: Slice, rows: usize, stride: usize, totals: &mut [f32]);

    /// Folds `vectors`, which are [`MAX_LANES`] apart, into `total`, one after another.
    fn vectors(&self, isa: Isa, vectors: &Slice, total: &mut Lanes);
}

impl<M: Term, J: Join> Loops for (M, J) {
    fn neutral(&self) -> f32 {
        J::NEUTRAL
    }

    fn rows(&self, isa: Isa, pass: Pass, input: Slice, first: usize, totals: &mut [f32]) {
        with_float!(input.dtype(), T => {
            let input = input.typed::<T>();
            vectorized!(isa, simd => fold_rows::<_, T, M, J>(simd, pass, input, first, totals));
        });
    }

    fn columns(&self, isa: Isa, input: Slice, rows: usize, stride: usize, totals: &mut [f32]) {
        totals.fill(J::NEUTRAL);
        if rows > 0 {
            with_float!(input.dtype(), T => {
                let input = input.typed::<T>();
                vectorized!(isa, simd => fold_columns::<_, T, M, J>(simd, input, rows, stride, totals));
            });
        }
    }

    fn vectors(&self, isa: Isa, vectors: &Slice, total: &mut Lanes) {
        with_float!(vectors.dtype(), T => {
            let vectors = vectors.typed::<T>().as_chunks::<MAX_LANES>().0;
            vectorized!(isa, simd => {
                let mut folded = simd.load(total);
                for lanes in vectors {
                    folded = J::of(folded, M::of(simd.load(lanes)));
                }
                simd.store(folded, total);
            });
        });
    }
}

#[inline(always)]
fn fold_rows<S: Simd, T: Float, M: Term, J: Join>(
    simd: S,
    pass: Pass,
    input: &[T],
    mut row: usize,
    totals: &mut [f32],
) {
    let square = &mut [simd.splat(J::NEUTRAL); MAX_LANES];
    for totals in totals.chunks_mut(S::LANES) {
        for partial in &mut square[..totals.len()] {
            let (start, len) = pass.source(row);
            *partial = fold_run::<S, T, M, J>(simd, &input[..start + len], len);
            row += 1;
        }
        join_lanes::<S, J>(simd, square, totals);
    }
}

/// Folds the last `len` values of `input`, which is a vector long at least, down to one vector.
#[inline(always)]
fn fold_run<S: Simd, T: Float, M: Term, J: Join>(simd: S, input: &[T], len: usize) -> S::Vector {
    /// For each lane of the widest vector, the lanes from it to the end.
    const DISTANCES: [f32; 16] = [16., 15., 14., 13., 12., 11., 10., 9., 8., 7., 6., 5., 4., 3., 2., 1.];
    let (neutral, mut rest) = (simd.splat(J::NEUTRAL), &input[input.len() - len..]);
    let [mut a, mut b, mut c, mut d] = [neutral; UNROLL];
    while rest.len() >= UNROLL * S::LANES {
        a = J::of(a, M::of(simd.load(rest)));
        b = J::of(b, M::of(simd.load(&rest[S::LANES..])));
        c = J::of(c, M::of(simd.load(&rest[2 * S::LANES..])));
        d = J::of(d, M::of(simd.load(&rest[3 * S::LANES..])));
        rest = &rest[UNROLL * S::LANES..];
    }
    let mut total = J::of(J::of(a, b), J::of(c, d));
    while rest.len() >= S::LANES {
        (total, rest) = (J::of(total, M::of(simd.load(rest))), &rest[S::LANES..]);
    }
    // The last vector overlaps values that are counted already, or are another run's.
    let is_new = simd.load(&DISTANCES[DISTANCES.len() - S::LANES..]).le(simd.splat(rest.len() as u8 as f32));
    let last = M::of(simd.load(&input[input.len() - S::LANES..]));
    J::of(total, Vector::select(is_new, last, neutral))
}

/// Joins the lanes of each vector of `square`. A transposition finishes them all at once.
#[inline(never)]
fn join_lanes<S: Simd, J: Join>(simd: S, square: &[S::Vector; MAX_LANES], totals: &mut [f32]) {
    simd.vectorize(
        #[inline(always)]
        || {
            let square = &mut { *square }[..S::LANES];
            simd.transpose(square);
            let mut total = square[0];
            for &partial in &square[1..] {
                total = J::of(total, partial);
            }
            simd.store_partial(total, totals);
        },
    );
}

#[inline(always)]
fn fold_columns<S: Simd, T: Float, M: Term, J: Join>(
    simd: S,
    input: &[T],
    rows: usize,
    stride: usize,
    totals: &mut [f32],
) {
    let mut row = input[..span(rows, stride, totals.len())].as_ptr();
    // The last vector may overlap the one before, so it is kept apart until the end.
    let (edge, mut last) =
        (totals.len().checked_sub(S::LANES).expect("there is a vector"), [J::NEUTRAL; MAX_LANES]);
    let (targets, mut left) = (totals.as_mut_ptr(), rows);
    while left > 0 {
        let mut column = 0;
        while column < edge + S::LANES {
            // SAFETY: `left` rows follow `row` in the input, and no vector starts after `edge`.
            unsafe {
                let (values, target) = match column < edge {
                    true => (row.add(column), targets.add(column)),
                    false => (row.add(edge), last.as_mut_ptr()),
                };
                let mut terms = M::of(simd.read(values));
                if left >= UNROLL {
                    let [b, c, d] = [values.add(stride), values.add(2 * stride), values.add(3 * stride)];
                    let second_pair = J::of(M::of(simd.read(c)), M::of(simd.read(d)));
                    terms = J::of(J::of(terms, M::of(simd.read(b))), second_pair);
                }
                simd.write(J::of(simd.read(target), terms), target);
            }
            column += S::LANES;
        }
        let step = if left >= UNROLL { UNROLL } else { 1 };
        (row, left) = (row.wrapping_add(step * stride), left - step);
    }
    totals[edge..].copy_from_slice(&last[..S::LANES]);
}
