//! Rows rounded to int16, with a scale for each of the weights' blocks, times the codes as they are.
//!
//! A value is off by at most 2⁻¹⁶ of the greatest in its block. The codes are exact, and so are a block's sums.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use super::floats::{self, prefetch};
use super::weights::two_vectors;
use super::{PackedBlocks, Task};
use crate::access::matrix::padded_stride;
use crate::product::microkernel::GROUP_COLUMNS;
use crate::simd::pairs::{PairSimd, with_pairs};
use crate::simd::{Simd, Vector};
use crate::{Isa, Scratch};

pub fn run(task: &Task) {
    let (weights, rows) = (task.weights, ScaledRows::new(task));
    let multiply = match weights.layout().bits {
        4 => multiply::<4>,
        _ => multiply::<8>,
    };
    task.run(&|panel, sums| {
        multiply(&Operands { weights, panel, rows: &rows }, sums);
        for (row, values) in &rows.unscaled {
            let sums = &mut sums[row * GROUP_COLUMNS..][..weights.width()];
            sums.fill(0.0);
            floats::add_products(weights, panel, values, sums);
        }
    });
}

struct ScaledRows {
    count: usize,
    /// Each is the bits of a float32.
    pairs: Scratch,
    stride: usize,
    /// By block, and then by row.
    summaries: Scratch,
    /// The rows that no scale suits, as float32: those with an infinity, NaN or a block near the end of the range.
    unscaled: Vec<(usize, Scratch)>,
}

/// One block of a row.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Summary {
    scale: f32,
    /// Of its integers.
    sum: f32,
    /// The bits of the int32 that a product starts from, to take the middle code out of every weight.
    start: f32,
}

impl ScaledRows {
    fn new(task: &Task) -> Self {
        let (weights, count) = (task.weights, task.rows.len());
        let (layout, depth) = (weights.layout(), weights.padded_depth());
        let stride = padded_stride(depth / 2);
        let (mut pairs, mut summaries) =
            (Scratch::new(count * stride), Scratch::new(count * depth / layout.block * 3));
        let mut unscaled = Vec::new();
        for (index, (row, pairs)) in task.rows.clone().zip(pairs.chunks_mut(stride)).enumerate() {
            let (values, own) = (task.widened(row), &mut cast_slice_mut(&mut summaries)[index..]);
            let is_finite = with_pairs!(weights.isa().fitting(layout.block / 2), simd => simd.vectorize(
                #[inline(always)]
                || {
                    let blocks = values.chunks_exact(layout.block).zip(pairs.chunks_mut(layout.block / 2));
                    let mut is_finite = true;
                    for ((values, pairs), summary) in blocks.zip(own.iter_mut().step_by(count)) {
                        let [scale, sum] = round(simd, values, pairs);
                        let start = (sum as i32).wrapping_mul(-layout.middle());
                        *summary = Summary { scale, sum, start: f32::from_bits(start.cast_unsigned()) };
                        is_finite &= sum.is_finite();
                    }
                    is_finite
                }
            ));
            unscaled.extend((!is_finite).then_some((index, values)));
        }
        Self { count, pairs, stride, summaries, unscaled }
    }
}

/// Rounds one block, and returns its scale and the sum of its integers. That is not finite if no scale suits.
#[inline(always)]
fn round<S: PairSimd>(simd: S, values: &[f32], pairs: &mut [f32]) -> [f32; 2] {
    const MOST: f32 = i16::MAX as f32;
    let mut greatest = simd.splat(0.0);
    for values in values.chunks_exact(S::LANES) {
        greatest = greatest.at_least(simd.load(values).abs());
    }
    let greatest = simd.greatest(greatest);
    let (factor, mut sum) = (if greatest == 0.0 { 0.0 } else { MOST / greatest }, simd.splat(0.0));
    for (values, pairs) in values.chunks_exact(2 * S::LANES).zip(pairs.chunks_exact_mut(S::LANES)) {
        let low = (simd.load(values) * factor).round_ties_even();
        let high = (simd.load(&values[S::LANES..]) * factor).round_ties_even();
        simd.store(simd.round_in_order(low, high), pairs);
        sum = sum + (low + high);
    }
    [greatest / MOST, sum.sum()]
}

struct Operands<'a> {
    weights: &'a PackedBlocks,
    panel: usize,
    rows: &'a ScaledRows,
}

fn multiply<const BITS: usize>(operands: &Operands, sums: &mut [f32]) {
    match operands.weights.isa() {
        Isa::Avx2(simd) if simd.has_vnni() => by_tiles::<_, true, BITS>(simd, operands, sums),
        Isa::Avx2(simd) => by_tiles::<_, false, BITS>(simd, operands, sums),
        Isa::Avx512(simd) if simd.has_vnni() => by_tiles::<_, true, BITS>(simd, operands, sums),
        Isa::Avx512(simd) => by_tiles::<_, false, BITS>(simd, operands, sums),
        Isa::Portable(_) => unreachable!("portable code has no pairs"),
    }
}

/// Covers the rows with tiles. The lowest go without VNNI, whose latency they have too few sums to hide.
fn by_tiles<S: PairSimd, const VNNI: bool, const BITS: usize>(
    simd: S,
    operands: &Operands,
    sums: &mut [f32],
) {
    let mut first = 0;
    while first < operands.rows.count {
        let sums = &mut sums[first * GROUP_COLUMNS..];
        first += match operands.rows.count - first {
            8.. if const { S::LANES > 8 } => tile::<S, VNNI, BITS, 8>(simd, operands, first, sums),
            4.. => tile::<S, VNNI, BITS, 4>(simd, operands, first, sums),
            2.. => tile::<S, false, BITS, 2>(simd, operands, first, sums),
            _ => tile::<S, false, BITS, 1>(simd, operands, first, sums),
        };
    }
}

/// Adds the products of the panel and `ROWS` rows from the `first` on to `sums`, and returns that number.
fn tile<S: PairSimd, const VNNI: bool, const BITS: usize, const ROWS: usize>(
    simd: S,
    &Operands { weights, panel, rows }: &Operands,
    first: usize,
    sums: &mut [f32],
) -> usize {
    simd.vectorize(
        #[inline(always)]
        move || {
            let (layout, stride) = (weights.layout(), rows.stride);
            let sums = sums[..(ROWS - 1) * GROUP_COLUMNS + 2 * S::LANES].as_mut_ptr();
            let mut left = rows.pairs[first * stride..(first + ROWS) * stride].as_ptr();
            let mut summaries =
                cast_slice::<_, Summary>(&rows.summaries)[first..].as_ptr().cast::<[Summary; ROWS]>();
            for block in weights.blocks(panel) {
                // SAFETY: for every block, each row has a summary, and a pair for every two steps. `sums` was
                // sliced for the tile, and the token has VNNI if that is asked for.
                unsafe {
                    let mut integers = [[simd.splat(0.0); 2]; ROWS];
                    for (row, integers) in integers.iter_mut().enumerate() {
                        *integers = [simd.splat((*summaries)[row].start); 2];
                    }
                    for line in layout.lines::<S>(block) {
                        prefetch(simd, line);
                        let [low, high] = two_vectors::<S, f32>(simd, line);
                        for shift in (0..16).step_by(BITS) {
                            let codes = [simd.fields::<BITS>(low, shift), simd.fields::<BITS>(high, shift)];
                            for (row, integers) in integers.iter_mut().enumerate() {
                                let pair = simd.splat(*left.add(row * stride));
                                integers[0] = simd.add_products::<VNNI>(integers[0], pair, codes[0]);
                                integers[1] = simd.add_products::<VNNI>(integers[1], pair, codes[1]);
                            }
                            left = left.add(1);
                        }
                    }
                    prefetch(simd, &block[block.len() - 1..]);
                    let mut products = integers;
                    for products in products.as_flattened_mut() {
                        *products = simd.convert(*products);
                    }
                    if layout.has_zeros {
                        let [low, high] = layout.offsets(simd, block);
                        for (row, products) in products.iter_mut().enumerate() {
                            let sum = simd.splat(-(*summaries)[row].sum);
                            *products = [low.mul_add(sum, products[0]), high.mul_add(sum, products[1])];
                        }
                    }
                    let scales = layout.scales(simd, block);
                    for (row, products) in products.iter().enumerate() {
                        let scale = simd.splat((*summaries)[row].scale);
                        for half in 0..2 {
                            let sums = sums.add(row * GROUP_COLUMNS + half * S::LANES);
                            simd.write((products[half] * scales[half]).mul_add(scale, simd.read(sums)), sums);
                        }
                    }
                }
                summaries = summaries.wrapping_byte_add(rows.count * size_of::<Summary>());
            }
        },
    );
    ROWS
}
