//! Weights made float32 in registers: for one row at once, or into a block for an ordinary product.

use std::ops::Range;

use super::AHEAD;
use super::weights::{Layout, PackedBlocks, two_vectors};
use crate::product::microkernel::GROUP_COLUMNS;
use crate::runtime::aligned::CACHE_LINE;
use crate::simd::{Simd, Vector};
use crate::vectorized;

/// Adds the products of one panel and a `row`, which is whole blocks, to `sums`.
pub fn add_products(weights: &PackedBlocks, panel: usize, row: &[f32], sums: &mut [f32]) {
    match weights.layout().bits {
        4 => vectorized!(weights.isa(), simd => add_with::<_, 4>(simd, weights, panel, row, sums)),
        _ => vectorized!(weights.isa(), simd => add_with::<_, 8>(simd, weights, panel, row, sums)),
    }
}

#[inline(always)]
fn add_with<S: Simd, const BITS: usize>(
    simd: S,
    weights: &PackedBlocks,
    panel: usize,
    row: &[f32],
    sums: &mut [f32],
) {
    let (layout, mut totals) = (weights.layout(), [simd.load(sums), simd.load(&sums[S::LANES..])]);
    for (block, values) in weights.blocks(panel).zip(row.chunks_exact(layout.block)) {
        let zeros = zero_points(simd, &layout, block);
        // Even and odd steps are summed apart, to hide the latency of a multiply-add.
        let mut parts = [[simd.splat(0.0); 2]; 2];
        for (line, values) in layout.lines::<S>(block).zip(values.chunks_exact(32 / BITS)) {
            prefetch(simd, line);
            let words = two_vectors::<S, f32>(simd, line);
            for (step, &value) in values.iter().enumerate() {
                for (half, parts) in parts.iter_mut().enumerate() {
                    let weight = code::<_, BITS>(words[half], step) - zeros[half];
                    parts[step % 2] = weight.mul_add(simd.splat(value), parts[step % 2]);
                }
            }
        }
        let scales = layout.scales(simd, block);
        for (half, &[even, odd]) in parts.iter().enumerate() {
            totals[half] = (even + odd).mul_add(scales[half], totals[half]);
        }
    }
    simd.store(totals[0], sums);
    simd.store(totals[1], &mut sums[S::LANES..]);
}

/// Does what [`Right::Encoded`](crate::gemm::Right::Encoded) asks.
pub fn decode(weights: &PackedBlocks, steps: Range<usize>, columns: Range<usize>, target: &mut [f32]) {
    for column in columns.clone().step_by(weights.width()) {
        let (panel, target) = (column / weights.width(), &mut target[column - columns.start..]);
        match weights.layout().bits {
            4 => {
                vectorized!(weights.isa(), simd => decode_with::<_, 4>(simd, weights, panel, &steps, target))
            }
            _ => {
                vectorized!(weights.isa(), simd => decode_with::<_, 8>(simd, weights, panel, &steps, target))
            }
        }
    }
}

#[inline(always)]
fn decode_with<S: Simd, const BITS: usize>(
    simd: S,
    weights: &PackedBlocks,
    panel: usize,
    steps: &Range<usize>,
    target: &mut [f32],
) {
    let layout = weights.layout();
    let blocks = weights.blocks(panel).enumerate().take(steps.end.div_ceil(layout.block));
    for (index, block) in blocks.skip(steps.start / layout.block) {
        let (zeros, scales) = (zero_points(simd, &layout, block), layout.scales(simd, block));
        for (line, first) in layout.lines::<S>(block).zip((index * layout.block..).step_by(32 / BITS)) {
            if !steps.contains(&first) {
                continue;
            }
            prefetch(simd, line);
            let words = two_vectors::<S, f32>(simd, line);
            let target = &mut target[(first - steps.start) * GROUP_COLUMNS..];
            let target = &mut target[..(32 / BITS - 1) * GROUP_COLUMNS + 2 * S::LANES];
            for step in 0..32 / BITS {
                for half in 0..2 {
                    let weight = (code::<_, BITS>(words[half], step) - zeros[half]) * scales[half];
                    simd.store(weight, &mut target[step * GROUP_COLUMNS + half * S::LANES..]);
                }
            }
        }
    }
}

#[inline(always)]
fn code<V: Vector, const BITS: usize>(words: V, step: usize) -> V {
    words.bit_field((step % 2 * 16 + step / 2 * BITS) as u32, BITS as u32)
}

#[inline(always)]
fn zero_points<S: Simd>(simd: S, layout: &Layout, block: &[u8]) -> [S::Vector; 2] {
    let middle = simd.splat(layout.middle() as f32);
    if !layout.has_zeros {
        return [middle; 2];
    }
    let [low, high] = layout.offsets(simd, block);
    [low + middle, high + middle]
}

/// Fetches the weights that will be needed a while after `line`.
#[inline(always)]
pub fn prefetch<S: Simd>(simd: S, line: &[u8]) {
    for offset in (0..line.len()).step_by(CACHE_LINE) {
        simd.prefetch(line.as_ptr().wrapping_add(AHEAD + offset));
    }
}
