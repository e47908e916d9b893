//! A panel of weights as integers: a row of pairs for every two steps of the depth, and then a row of scales.

use super::{COLUMN_NORM, pairs};
use crate::product::microkernel::interface::PanelSource;
use crate::product::microkernel::tile;
use crate::simd::pairs::{PairSimd, with_pairs};
use crate::simd::{Mask, Simd, Vector};
use crate::{DType, Isa, Scratch};

/// An integer below this has under 8 bits. Evenly sized weights come to about 4,000.
const FAINT: f32 = 128.0;
/// The share of a column that may be faint or zero. With more, it might ignore all of a row's strong values.
const MOST_FAINT: f32 = 0.25;
/// The bounds of a column's greatest weight, within which no square or scale leaves float32's range.
const GREATEST: [f32; 2] = [1e-12, 1e12];

/// No scale is NaN, so that in place of the last one marks a panel that holds floats.
pub fn mark_as_floats(panel: &mut [u8]) {
    *panel.last_chunk_mut().expect("a panel has scales") = f32::NAN.to_ne_bytes();
}

#[inline]
pub fn holds_floats(panel: &[u8]) -> bool {
    f32::from_ne_bytes(*panel.last_chunk().expect("a panel has scales")).is_nan()
}

/// Fills `panel`, and says whether that has kept the precision of every column.
pub fn round(isa: Isa, dtype: DType, source: &PanelSource, panel: &mut [f32]) -> bool {
    let (depth, width) = (source.steps.len(), tile::TILE_VECTORS * isa.lanes());
    let mut weights = Scratch::new(2 * pairs(depth) * width);
    weights[if source.columns.len() < width { 0 } else { depth * width }..].fill(0.0);
    source.read(isa, &mut weights, width);
    with_pairs!(isa, simd => simd.vectorize(
        #[inline(always)]
        || round_with(simd, dtype, &mut weights, depth, source.balance, panel)
    ))
}

#[inline(always)]
fn round_with<S: PairSimd>(
    simd: S,
    dtype: DType,
    weights: &mut [f32],
    depth: usize,
    balance: Option<&[f32]>,
    panel: &mut [f32],
) -> bool {
    let (width, zero) = (tile::width::<S>(), simd.splat(0.0));
    let (mut squares, mut greatest) = ([zero; 2], [zero; 2]);
    for (step, row) in weights.chunks_exact_mut(width).take(depth).enumerate() {
        let factor = balance.map_or(1.0, |balance| balance[step].recip());
        for half in 0..2 {
            let weight = simd.load(&row[half * S::LANES..]) * factor;
            simd.store(weight, &mut row[half * S::LANES..]);
            squares[half] = weight.mul_add(weight, squares[half]);
            greatest[half] = greatest[half].at_least(weight.abs());
        }
    }
    let (integers, scales) = panel.split_at_mut(panel.len() - width);
    for half in 0..2 {
        let (at, greatest) = (half * S::LANES, greatest[half]);
        let is_tiny = greatest.lt(simd.splat(GREATEST[0]));
        // Float16 would lose a tiny column too.
        let is_zero = if dtype == DType::F16 { is_tiny } else { greatest.eq(zero) };
        let scale = (squares[half].sqrt() / COLUMN_NORM).at_least(greatest / f32::from(i16::MAX));
        let factor = S::Vector::select(is_zero, zero, simd.splat(1.0) / scale);
        simd.store(S::Vector::select(is_zero, zero, scale), &mut scales[at..]);
        let mut strong = zero;
        for (pair, steps) in integers.chunks_exact_mut(width).zip(weights.chunks_exact(2 * width)) {
            let (even, odd) = (simd.load(&steps[at..]) * factor, simd.load(&steps[width + at..]) * factor);
            simd.store(simd.round_across(even, odd), &mut pair[at..]);
            strong = strong + (one_if_strong(even) + one_if_strong(odd));
        }
        let is_faint = strong.lt(simd.splat((1.0 - MOST_FAINT) * depth as f32));
        let is_huge = simd.splat(GREATEST[1]).lt(greatest) | squares[half].is_nan();
        if (is_huge | (is_tiny | is_faint) & !is_zero).any() {
            return false;
        }
    }
    true
}

#[inline(always)]
fn one_if_strong<V: Vector>(value: V) -> V {
    V::select(value.abs().lt(value.splat(FAINT)), value.splat(0.0), value.splat(1.0))
}
