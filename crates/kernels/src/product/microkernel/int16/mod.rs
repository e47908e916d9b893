//! Block-scaled int16, which x86 multiplies at up to twice the rate of floats.
//!
//! A block of a row, or of a column of weights, becomes integers and one float32 scale. The integers'
//! L2 norms are fixed, so by Cauchy–Schwarz no sum of their products overflows, whatever the data.
//!
//! A shared scale has one weakness: beside a huge value, the others are left with few bits. Such a row
//! is multiplied as floats, as is one that is not finite, and such a panel is packed as floats.

mod panel;
mod rows;
mod unscaled;

use std::ops::Range;

use rows::ScaledRows;

use super::interface::{Geometry, Job, Microkernel, PanelSource, Rows, Strip};
use super::panels::{GROUP_COLUMNS, Panels, Prefetch, TURN_STEPS};
use super::tile::{self, PairLoop, TileLoop};
use super::widening::Widening;
use crate::simd::pairs::PairSimd;
use crate::{DType, Isa};

/// The L2 norm of a row's integers, and the most that a column's have.
const ROW_NORM: f32 = 32_700.0;
const COLUMN_NORM: f32 = 65_400.0;
/// The error grows with the root of the depth, and here it is still below that of rounding to float16.
const BLOCK_DEPTH: usize = 256;
/// Rounding adds at most half the root of the depth to each norm.
const MOST_DEPTH: usize = 1024;
const _: () = assert!((ROW_NORM as i64 + 17) * (COLUMN_NORM as i64 + 17) <= i32::MAX as i64);

/// The depth and the columns below which rounding the rows costs more than it saves.
const LEAST_SIZES: [usize; 2] = [32, 24];

#[derive(Clone, Copy, Debug)]
pub struct Int16 {
    isa: Isa,
    dtype: DType,
    /// It takes the panels that a shared scale does not suit.
    floats: Widening,
}

/// The pairs that hold `depth` values, in whole turns of the inner loop.
fn pairs(depth: usize) -> usize {
    depth.div_ceil(2).next_multiple_of(TURN_STEPS)
}

impl Microkernel for Int16 {
    type Sum = f32;
    type Prepared = ScaledRows;

    fn for_job(job: Job) -> Option<Self> {
        let [depth, columns] = job.int16_sizes?;
        let is_faster = match job.isa {
            Isa::Portable(_) => false,
            Isa::Avx2(simd) => simd.has_fast_pairs(),
            Isa::Avx512(simd) => simd.has_vnni(),
        };
        let is_large = depth >= LEAST_SIZES[0] && columns >= LEAST_SIZES[1];
        let floats = Widening::for_job(Job { is_constant: true, ..job })?;
        (is_faster && is_large && job.dtype.is_half()).then_some(Self {
            isa: job.isa,
            dtype: job.dtype,
            floats,
        })
    }

    #[inline]
    fn geometry(self) -> Geometry {
        Geometry { block_depth: BLOCK_DEPTH, ..self.floats.geometry() }
    }

    fn wants_balance(self) -> bool {
        true
    }

    fn panel_bytes(self, depth: usize) -> usize {
        (pairs(depth) + 1) * self.geometry().panel_width * size_of::<f32>()
    }

    fn pack(self, source: &PanelSource, bytes: &mut [u8]) {
        let depth = source.steps.len();
        if depth > MOST_DEPTH || !panel::round(self.isa, self.dtype, source, bytemuck::cast_slice_mut(bytes))
        {
            bytes.fill(0);
            panel::mark_as_floats(bytes);
            self.floats.pack(source, &mut bytes[..self.floats.panel_bytes(depth)]);
        }
    }

    fn is_finite(self, bytes: &[u8]) -> bool {
        !panel::holds_floats(bytes) || self.floats.is_finite(&bytes[..bytes.len() - size_of::<f32>()])
    }

    fn reads_in_place(self, dtype: DType) -> bool {
        dtype.is_vectorised()
    }

    fn prepare(self, rows: &Rows) -> ScaledRows {
        ScaledRows::new(self.isa, rows)
    }

    fn multiply(
        self,
        rows: &Rows,
        scaled: &ScaledRows,
        panels: &Panels,
        strip: &mut Strip<f32>,
        prefetch: &mut Prefetch,
    ) {
        let width = self.geometry().panel_width;
        for (run, holds_floats) in runs(panels) {
            let (sums, panels) = (&mut strip.sums[run.start * width..], &panels.only(run));
            let strip = &mut Strip { rows: strip.rows.clone(), sums, ..*strip };
            if holds_floats {
                self.floats.multiply(&scaled.widened(self.isa, rows), &None, panels, strip, prefetch);
                continue;
            }
            match self.isa {
                Isa::Avx2(simd) if simd.has_vnni() => {
                    multiply_with(PairLoop::<_, true>(simd), scaled, panels, strip, prefetch)
                }
                Isa::Avx2(simd) => multiply_with(PairLoop::<_, false>(simd), scaled, panels, strip, prefetch),
                Isa::Avx512(simd) => multiply_with(PairLoop(simd), scaled, panels, strip, prefetch),
                Isa::Portable(_) => unreachable!("the job was refused"),
            }
            for &row in scaled.unscaled(&strip.rows) {
                let sums = &mut strip.sums[(row - strip.rows.start) * strip.stride..];
                unscaled::add_products(self.isa, rows, row, panels, sums);
            }
        }
    }

    /// Each integer is within a half of its value, and a unit is the block's norm over the integers' norm.
    /// A column's unit may instead be set by its greatest weight, which makes it twice as large at most.
    #[cfg(test)]
    fn error_bound(self, row: &[f64], column: &[f64]) -> f64 {
        let l1 = |values: &[f64]| values.iter().map(|value| value.abs()).sum::<f64>();
        let l2 = |values: &[f64]| values.iter().map(|value| value * value).sum::<f64>().sqrt();
        let [row_error, weight_error] = [row, column].map(|values| l2(values) / f64::from(ROW_NORM) / 2.0);
        let both = row.len() as f64 * row_error * weight_error;
        row_error * l1(column) + weight_error * l1(row) + both + self.floats.error_bound(row, column)
    }
}

/// The runs of panels that are of one form, and whether each holds floats.
fn runs<'a>(panels: &'a Panels) -> impl Iterator<Item = (Range<usize>, bool)> + 'a {
    let holds_floats = |index: usize| panel::holds_floats(panels.only(index..index + 1).bytes);
    let mut start = 0;
    std::iter::from_fn(move || {
        let form = (start < panels.count).then(|| holds_floats(start))?;
        let end =
            (start + 1..panels.count).find(|&index| holds_floats(index) != form).unwrap_or(panels.count);
        Some((std::mem::replace(&mut start, end)..end, form))
    })
}

fn multiply_with<I: TileLoop<f32, f32, Simd: PairSimd>>(
    inner: I,
    scaled: &ScaledRows,
    panels: &Panels,
    strip: &mut Strip<f32>,
    prefetch: &mut Prefetch,
) {
    let rows = scaled.pairs();
    let panels = &Panels { first_step: panels.first_step / 2, depth: rows.depth, ..*panels };
    match scaled.nonzeros().filter(|_| panels.count * tile::width::<I::Simd>() == GROUP_COLUMNS) {
        Some(nonzeros) => nonzeros.multiply(inner, &rows, panels, strip, prefetch.next),
        None => tile::multiply(inner, &rows, panels, strip, prefetch),
    }
}
