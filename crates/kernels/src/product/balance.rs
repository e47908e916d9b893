//! Evening out the rows of a matrix of weights, so that a block of them can share a scale.
//!
//! An input that is always loud has small weights, and the other way round. Dividing each row of the
//! weights by its size, and multiplying that input by the same, brings both to common units.

use super::microkernel::PanelSource;
use crate::simd::{Simd, Vector};
use crate::{Isa, Scratch, vectorized};

/// The least factor. It leaves the squares of balanced float16 values within float32's range.
pub(super) const LEAST: f32 = 1.0 / (1u64 << 30) as f32;

/// The size of each row of a panel that is two vectors wide, with no column counting for more than another.
pub(super) fn measure(isa: Isa, source: &PanelSource, sizes: &mut [f32]) {
    let width = 2 * isa.lanes();
    let mut weights = Scratch::new(sizes.len() * width);
    weights.fill(0.0);
    source.read(isa, &mut weights, width);
    vectorized!(isa, simd => measure_with(simd, &weights, sizes));
}

#[inline(always)]
fn measure_with<S: Simd>(simd: S, weights: &[f32], sizes: &mut [f32]) {
    let mut columns = [simd.splat(1e-20); 2];
    for row in weights.chunks_exact(2 * S::LANES) {
        let (first, second) = (simd.load(row).abs(), simd.load(&row[S::LANES..]).abs());
        let share = (first + second).sum().max(1e-30).recip();
        columns = [columns[0] + first * share, columns[1] + second * share];
    }
    let shares = [simd.splat(1.0) / columns[0], simd.splat(1.0) / columns[1]];
    for (size, row) in sizes.iter_mut().zip(weights.chunks_exact(2 * S::LANES)) {
        *size = (simd.load(row).abs() * shares[0] + simd.load(&row[S::LANES..]).abs() * shares[1]).sum();
    }
}

/// Turns the sizes of one block's rows into factors, of which the greatest is 1.
pub(super) fn normalise(sizes: &mut [f32]) {
    let greatest = sizes.iter().copied().fold(0.0, f32::max);
    match greatest.is_normal() && sizes.iter().all(|size| size.is_finite()) {
        true => sizes.iter_mut().for_each(|size| *size = (*size / greatest).max(LEAST)),
        false => sizes.fill(1.0),
    }
}
