//! A panel of weights as integers: a row of pairs for every two steps of the depth, and then a row of scales.

use super::{COLUMN_NORM, Int16, pairs};
use crate::product::balance;
use crate::product::microkernel::interface::PanelSource;
use crate::product::microkernel::tile;
use crate::simd::pairs::{PairSimd, with_pairs};
use crate::simd::{Mask, Simd, Vector};
use crate::{DType, Scratch};

/// Evenly sized weights become integers of about 4,000. One in 80 of them is below this, and so has few bits.
const FAINT: f32 = 64.0;
/// The shares of a column, and of a step, that chance does not make faint.
const FAINT_IN_COLUMN: f32 = 0.25;
const FAINT_IN_STEP: f32 = 0.375;
/// A weight below this is as good as zero. Chance puts one into every fortieth panel.
const HOLE: f32 = 1.0 / 32.0;
/// The least that a gradient's integers may be, on average over the steps that count. Its error is then about 1e-3.
const FAINT_GRADIENT: f32 = 512.0;
/// The bounds of a column's greatest weight, within which no square or scale leaves float32's range.
const GREATEST: [f32; 2] = [1e-12, 1e12];

/// What a panel holds. Its last scale tells: that is negated if it has holes, and NaN if it has floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    /// Every column heeds every input, so an input that takes the others' bits also outweighs them.
    Dense,
    /// Some column ignores some input.
    Holed,
    /// Integers would have lost too much of the weights themselves.
    Floats,
}

impl Form {
    #[inline]
    pub fn of(panel: &[u8]) -> Self {
        match f32::from_ne_bytes(*panel.last_chunk().expect("a panel has scales")) {
            last if last.is_nan() => Self::Floats,
            last if last.is_sign_negative() => Self::Holed,
            _ => Self::Dense,
        }
    }
}

pub fn mark_as_floats(panel: &mut [u8]) {
    *panel.last_chunk_mut().expect("a panel has scales") = f32::NAN.to_ne_bytes();
}

/// Fills `panel` with integers, unless it needs floats.
pub fn round(Int16 { isa, dtype, is_gradient, .. }: Int16, source: &PanelSource, panel: &mut [f32]) -> Form {
    let (depth, width) = (source.steps.len(), tile::TILE_VECTORS * isa.lanes());
    let mut weights = Scratch::new(2 * pairs(depth) * width);
    weights[if source.columns.len() < width { 0 } else { depth * width }..].fill(0.0);
    source.read(isa, &mut weights, width);
    let balance = |step: usize| source.balance.map_or(1.0, |balance| balance[step]);
    // What the weights' own type would round to zero.
    let negligible = if dtype == DType::F16 { 2f32.powi(-25) } else { 0.0 };
    with_pairs!(isa, simd => simd.vectorize(#[inline(always)] || {
        let (integers, scales) = panel.split_at_mut(panel.len() - width);
        let own = &mut weights[..depth * width];
        let form = match find_scales(simd, own, balance, negligible, scales) {
            Some(()) if is_gradient => scale_gradients(simd, own, balance, scales),
            Some(()) => scale(simd, own, balance, negligible, scales),
            None => Form::Floats,
        };
        if form == Form::Holed {
            scales[width - 1] = -scales[width - 1];
            weights.chunks_exact_mut(width).for_each(|step| step[width - 1] = -step[width - 1]);
        }
        for (pairs, steps) in integers.chunks_exact_mut(width).zip(weights.chunks_exact(2 * width)) {
            interleave(simd, steps, pairs);
        }
        form
    }))
}

/// Balances `weights`, and finds the scale of each column if all are within range. That of an empty column is zero.
#[inline(always)]
fn find_scales<S: Simd>(
    simd: S,
    weights: &mut [f32],
    balance: impl Fn(usize) -> f32,
    negligible: f32,
    scales: &mut [f32],
) -> Option<()> {
    let zero = simd.splat(0.0);
    let (mut squares, mut greatest) = ([zero; 2], [zero; 2]);
    for (step, row) in weights.chunks_exact_mut(tile::width::<S>()).enumerate() {
        let factor = balance(step).recip();
        for half in 0..2 {
            let weight = simd.load(&row[half * S::LANES..]) * factor;
            simd.store(weight, &mut row[half * S::LANES..]);
            squares[half] = weight.mul_add(weight, squares[half]);
            greatest[half] = greatest[half].at_least(weight.abs());
        }
    }
    for half in 0..2 {
        let (squares, greatest) = (squares[half], greatest[half]);
        let is_empty = greatest.le(simd.splat(negligible.min(GREATEST[0])));
        let is_in_range = simd.splat(GREATEST[0]).le(greatest) & greatest.le(simd.splat(GREATEST[1]));
        if (squares.is_nan() | !(is_empty | is_in_range)).any() {
            return None;
        }
        let scale = (squares.sqrt() / COLUMN_NORM).at_least(greatest / f32::from(i16::MAX));
        simd.store(S::Vector::select(is_empty, zero, scale), &mut scales[half * S::LANES..]);
    }
    Some(())
}

/// Divides `weights` by their scales, and judges what rounding them would do.
#[inline(always)]
fn scale<S: Simd>(
    simd: S,
    weights: &mut [f32],
    balance: impl Fn(usize) -> f32,
    negligible: f32,
    scales: &[f32],
) -> Form {
    let (width, zero, one) = (tile::width::<S>(), simd.splat(0.0), simd.splat(1.0));
    let (is_live, factors) = reciprocals(simd, scales);
    let (mut faint_in_column, mut least, mut most_in_step) = ([zero; 2], [one; 2], 0);
    for (step, row) in weights.chunks_exact_mut(width).enumerate() {
        let mut faint_in_step = 0;
        for half in 0..2 {
            let weight = simd.load(&row[half * S::LANES..]);
            let integer = weight * factors[half];
            simd.store(integer, &mut row[half * S::LANES..]);
            let is_faint = integer.abs().lt(simd.splat(FAINT)) & is_live[half];
            let counts = simd.splat(negligible).lt(weight.abs() * balance(step));
            faint_in_step += (is_faint & counts).bits().count_ones();
            faint_in_column[half] = faint_in_column[half] + S::Vector::select(is_faint, one, zero);
            least[half] = least[half].at_most(integer.abs());
        }
        most_in_step = most_in_step.max(faint_in_step);
    }
    let most_in_column = faint_in_column[0].at_least(faint_in_column[1]);
    let is_hole = [least[0].lt(simd.splat(HOLE)) & is_live[0], least[1].lt(simd.splat(HOLE)) & is_live[1]];
    if most_in_step as f32 >= FAINT_IN_STEP * width as f32
        || simd.splat(FAINT_IN_COLUMN * (weights.len() / width) as f32).lt(most_in_column).any()
    {
        Form::Floats
    } else if (is_hole[0] | is_hole[1]).any() {
        Form::Holed
    } else {
        Form::Dense
    }
}

/// Like [`scale`], for gradients. A ReLU leaves half of those faint, which does no harm while each column has
/// bits at the steps that weigh most in the sum. The balance says which steps those are.
#[inline(always)]
fn scale_gradients<S: Simd>(
    simd: S,
    gradients: &mut [f32],
    balance: impl Fn(usize) -> f32,
    scales: &[f32],
) -> Form {
    let (width, zero) = (tile::width::<S>(), simd.splat(0.0));
    let (is_live, factors) = reciprocals(simd, scales);
    let (mut squares, mut weights) = ([zero; 2], 0.0);
    for (step, row) in gradients.chunks_exact_mut(width).enumerate() {
        let weight = balance(step);
        // The balance could not make up for how quiet this step is, and the rows may be as loud.
        if weight <= balance::LEAST
            && (zero.lt(simd.load(row).abs()) | zero.lt(simd.load(&row[S::LANES..]).abs())).any()
        {
            return Form::Floats;
        }
        weights += weight * weight;
        for half in 0..2 {
            let integer = simd.load(&row[half * S::LANES..]) * factors[half];
            simd.store(integer, &mut row[half * S::LANES..]);
            let weighted = integer * weight;
            squares[half] = weighted.mul_add(weighted, squares[half]);
        }
    }
    let least = simd.splat(FAINT_GRADIENT * FAINT_GRADIENT * weights);
    let is_faint = (squares[0].lt(least) & is_live[0]) | (squares[1].lt(least) & is_live[1]);
    if is_faint.any() { Form::Floats } else { Form::Dense }
}

/// Which columns have a scale, and what their values are multiplied by.
#[inline(always)]
fn reciprocals<S: Simd>(simd: S, scales: &[f32]) -> ([<S::Vector as Vector>::Mask; 2], [S::Vector; 2]) {
    let (zero, one) = (simd.splat(0.0), simd.splat(1.0));
    let scales = [simd.load(scales), simd.load(&scales[S::LANES..])];
    let is_live = [zero.lt(scales[0]), zero.lt(scales[1])];
    let factors = [
        S::Vector::select(is_live[0], one / scales[0], zero),
        S::Vector::select(is_live[1], one / scales[1], zero),
    ];
    (is_live, factors)
}

#[inline(always)]
fn interleave<S: PairSimd>(simd: S, steps: &[f32], pairs: &mut [f32]) {
    for at in [0, S::LANES] {
        let rounded =
            simd.round_across(simd.load(&steps[at..]), simd.load(&steps[tile::width::<S>() + at..]));
        simd.store(rounded, &mut pairs[at..]);
    }
}
