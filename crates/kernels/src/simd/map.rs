//! Loops that run a formula on vectors over float32 values, on the calling thread.
//!
//! Each formula is compiled into one loop over whole vectors. The padding of a last, partial vector
//! is done once, around the dispatch, by [`padded`] and [`padded_pair`].

use crate::simd::{MAX_LANES, Simd};

/// Replaces each of `$values`, which fill whole vectors, with `$formula`, compiled for `$isa`.
///
/// With `slice`, the formula is given all the values and replaces them itself.
macro_rules! map_vectors {
    ($isa:expr, $values:expr, slice |$x:ident| $formula:expr) => {{
        let $x = $values;
        $crate::vectorized!($isa, _simd => $formula)
    }};
    ($isa:expr, $values:expr, |$x:ident| $formula:expr) => {
        $crate::vectorized!($isa, simd => $crate::simd::map::map(simd, $values, #[inline(always)] |$x| $formula))
    };
}

/// Like [`map_vectors`], for a formula of each value and its partner in `$others`.
macro_rules! zip_vectors {
    ($isa:expr, $values:expr, $others:expr, |$a:ident, $b:ident| $formula:expr) => {
        $crate::vectorized!($isa, simd => {
            $crate::simd::map::zip(simd, $values, $others, #[inline(always)] |$a, $b| $formula)
        })
    };
}
pub(crate) use {map_vectors, zip_vectors};

#[inline(always)]
pub fn map<S: Simd>(simd: S, values: &mut [f32], formula: impl Fn(S::Vector) -> S::Vector) {
    for lanes in values.chunks_exact_mut(S::LANES) {
        overwrite(simd, formula(simd.load(lanes)), lanes);
    }
}

#[inline(always)]
fn overwrite<S: Simd>(simd: S, result: S::Vector, lanes: &mut [f32]) {
    // Where a formula keeps some lanes, the compiler would else use a masked store, which is
    // several times slower on AMD's cores. This emits no instruction.
    std::hint::black_box(());
    simd.store(result, lanes);
}

#[inline(always)]
pub fn zip<S: Simd>(
    simd: S,
    values: &mut [f32],
    others: &[f32],
    formula: impl Fn(S::Vector, S::Vector) -> S::Vector,
) {
    for (lanes, others) in values.chunks_exact_mut(S::LANES).zip(others.chunks_exact(S::LANES)) {
        overwrite(simd, formula(simd.load(lanes), simd.load(others)), lanes);
    }
}

/// Runs `kernel`, which takes only whole vectors, on all of `values`.
#[inline]
pub fn padded(values: &mut [f32], kernel: impl Fn(&mut [f32])) {
    let (whole, tail) = values.split_at_mut(values.len() / MAX_LANES * MAX_LANES);
    kernel(whole);
    if !tail.is_empty() {
        let mut lanes = pad(tail);
        kernel(&mut lanes);
        tail.copy_from_slice(&lanes[..tail.len()]);
    }
}

/// Like [`padded`], for a kernel that also reads `others`.
#[inline]
pub fn padded_pair(values: &mut [f32], others: &[f32], kernel: impl Fn(&mut [f32], &[f32])) {
    assert_eq!(values.len(), others.len());
    let (whole, tail) = values.split_at_mut(others.len() / MAX_LANES * MAX_LANES);
    kernel(whole, &others[..whole.len()]);
    if !tail.is_empty() {
        let mut lanes = pad(tail);
        kernel(&mut lanes, &pad(&others[whole.len()..]));
        tail.copy_from_slice(&lanes[..tail.len()]);
    }
}

fn pad(tail: &[f32]) -> [f32; MAX_LANES] {
    std::array::from_fn(|lane| tail.get(lane).copied().unwrap_or(1.0))
}
