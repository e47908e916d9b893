//! What rounding left out of a row, as floats, times panels of integers, which are widened in registers.

use crate::Isa;
use crate::product::microkernel::panels::Panels;
use crate::product::microkernel::tile;
use crate::simd::pairs::{PairSimd, with_pairs};
use crate::simd::{Simd, Vector};

/// Adds the products of `row`, which is whole pairs, to `sums`.
pub fn add_products(isa: Isa, row: &[f32], panels: &Panels, sums: &mut [f32]) {
    with_pairs!(isa, simd => simd.vectorize(#[inline(always)] || add_with(simd, row.as_chunks().0, panels, sums)));
}

#[inline(always)]
fn add_with<S: PairSimd>(simd: S, row: &[[f32; 2]], panels: &Panels, sums: &mut [f32]) {
    let width = tile::width::<S>();
    for index in 0..panels.count {
        let panel: &[f32] = bytemuck::cast_slice(panels.only(index..index + 1).bytes);
        let (integers, scales) = panel.split_at(panel.len() - width);
        let scales = [simd.load(scales), simd.load(&scales[S::LANES..])];
        let mut totals = [[simd.splat(0.0); 2]; 2];
        for (values, pairs) in row.iter().zip(integers[panels.first_step / 2 * width..].chunks_exact(width)) {
            for (half, totals) in totals.iter_mut().enumerate() {
                let weights = simd.split(simd.load(&pairs[half * S::LANES..]));
                for step in 0..2 {
                    // Scaling the weights, not the sum, lets nothing overflow that should not.
                    totals[step] =
                        (weights[step] * scales[half]).mul_add(simd.splat(values[step]), totals[step]);
                }
            }
        }
        for (half, &[even, odd]) in totals.iter().enumerate() {
            let sums = &mut sums[index * width + half * S::LANES..];
            simd.store(simd.load(sums) + (even + odd), sums);
        }
    }
}
