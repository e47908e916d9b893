//! Block-scaled int16, which x86 multiplies at up to twice the rate of floats.
//!
//! A block of a row, or of a column of weights, becomes integers and one float32 scale. The integers'
//! L2 norms are fixed, so by Cauchy–Schwarz no sum of their products overflows, whatever the data.
//!
//! A shared scale has one weakness: beside a loud value, the others are left with few bits. That matters
//! only to a column that ignores the loud one, so each panel is given a [`Form`] that says what it needs.

mod balanced;
mod panel;
mod remainder;
mod rows;
#[cfg(test)]
mod tests;

use std::ops::Range;

use panel::Form;
use rows::ScaledRows;

use super::interface::{Geometry, Job, Microkernel, PanelSource, Rows, Strip};
use super::panels::{GROUP_COLUMNS, Panels, Prefetch, TURN_STEPS};
use super::tile::{self, PairLoop, TileLoop};
use super::widening::Widening;
use crate::simd::Simd;
use crate::simd::avx2::Avx2;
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

#[derive(Clone, Copy, Debug)]
pub struct Int16 {
    isa: Isa,
    dtype: DType,
    is_gradient: bool,
    block_depth: usize,
    /// It takes the panels that a shared scale does not suit.
    floats: Widening,
}

/// The pairs that hold `depth` values, in whole turns of the inner loop.
fn pairs(depth: usize) -> usize {
    depth.div_ceil(2).next_multiple_of(TURN_STEPS)
}

/// Whether the faster multiplications make up for rounding the operands. The costs are Zen 3's, in
/// cycles for one row. Wider vectors change them all alike.
fn pays([rows, depth, columns]: [usize; 3], width: usize) -> bool {
    let blocks = depth.div_ceil(BLOCK_DEPTH).max(1);
    let depth = depth.div_ceil(blocks);
    let [floats, integers] = [width / 2, width].map(|unit| columns.next_multiple_of(unit) as f32);
    let multiplying = integers * (pairs(depth) as f32 * 0.08 + 0.12);
    let rounding = depth as f32 * (0.25 + integers / rows as f32) + 6.0;
    multiplying + rounding < floats * depth as f32 / 16.0
}

impl Microkernel for Int16 {
    type Sum = f32;
    type Prepared = ScaledRows;

    fn for_job(job: Job) -> Option<Self> {
        let sizes = job.int16_sizes?;
        let is_faster = match job.isa {
            Isa::Portable(_) => false,
            Isa::Avx2(simd) => simd.has_fast_pairs(),
            Isa::Avx512(simd) => simd.has_vnni(),
        };
        let floats = Widening::for_job(Job { is_constant: true, ..job })?;
        (is_faster && pays(sizes, floats.geometry().panel_width) && job.dtype.is_half()).then_some(Self {
            isa: job.isa,
            dtype: job.dtype,
            is_gradient: job.is_gradient,
            block_depth: job.int16_depth.min(BLOCK_DEPTH),
            floats,
        })
    }

    #[inline]
    fn geometry(self) -> Geometry {
        Geometry { block_depth: self.block_depth, ..self.floats.geometry() }
    }

    fn wants_balance(self) -> bool {
        true
    }

    fn panel_bytes(self, depth: usize) -> usize {
        (pairs(depth) + 1) * self.geometry().panel_width * size_of::<f32>()
    }

    fn pack(self, source: &PanelSource, bytes: &mut [u8]) {
        let depth = source.steps.len();
        if depth > MOST_DEPTH || panel::round(self, source, bytemuck::cast_slice_mut(bytes)) == Form::Floats {
            bytes.fill(0);
            panel::mark_as_floats(bytes);
            self.floats.pack(source, &mut bytes[..self.floats.panel_bytes(depth)]);
        }
    }

    fn is_finite(self, bytes: &[u8]) -> bool {
        Form::of(bytes) != Form::Floats || self.floats.is_finite(&bytes[..bytes.len() - size_of::<f32>()])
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
        for (run, form) in runs(panels) {
            let (sums, panels) = (&mut strip.sums[run.start * width..], &panels.only(run));
            let strip = &mut Strip { rows: strip.rows.clone(), sums, ..*strip };
            if form == Form::Floats {
                self.floats.multiply(&scaled.widened(rows), &None, panels, strip, prefetch);
            } else if scaled.unfinished(rows, &strip.rows, form).is_empty() {
                self.multiply_integers(scaled, panels, strip, prefetch);
            } else {
                self.multiply_with_remainders(rows, scaled, panels, strip, prefetch);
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

impl Int16 {
    pub(super) fn unpack(self, panel: &[u8], column: usize, balance: Option<&[f32]>, weights: &mut [f32]) {
        if Form::of(panel) == Form::Floats {
            return self.floats.unpack(panel, column, None, weights);
        }
        let (width, integers) = (self.geometry().panel_width, bytemuck::cast_slice::<u8, [i16; 2]>(panel));
        let scale: f32 = bytemuck::cast(integers[integers.len() - width + column]);
        for (step, weight) in weights.iter_mut().enumerate() {
            let integer = integers[step / 2 * width + column][step % 2];
            *weight = f32::from(integer) * scale * balance.map_or(1.0, |balance| balance[step]);
        }
    }

    fn multiply_integers(
        self,
        scaled: &ScaledRows,
        panels: &Panels,
        strip: &mut Strip<f32>,
        prefetch: &mut Prefetch,
    ) {
        match self.isa {
            Isa::Avx2(simd) if simd.has_vnni() => {
                multiply_with(PairLoop::<_, true>(simd), tile::multiply, scaled, panels, strip, prefetch)
            }
            Isa::Avx2(simd) => {
                multiply_with(PairLoop(simd), tile::wide::multiply, scaled, panels, strip, prefetch)
            }
            Isa::Avx512(simd) => {
                multiply_with(PairLoop(simd), tile::multiply, scaled, panels, strip, prefetch)
            }
            Isa::Portable(_) => unreachable!("the job was refused"),
        }
    }

    /// Each panel decides for itself, so that a sum does not depend on how the columns were cut. The earlier totals
    /// are set aside meanwhile, so that they take the block's whole sum in one addition, as all others do.
    #[cold]
    fn multiply_with_remainders(
        self,
        rows: &Rows,
        scaled: &ScaledRows,
        panels: &Panels,
        strip: &mut Strip<f32>,
        prefetch: &mut Prefetch,
    ) {
        let (width, mut unfinished, mut earlier) = (self.geometry().panel_width, Vec::new(), Vec::new());
        for index in 0..panels.count {
            let panel = panels.only(index..index + 1);
            for &row in scaled.unfinished(rows, &strip.rows, Form::of(panel.bytes)) {
                let start = (row - strip.rows.start) * strip.stride + index * width;
                if strip.accumulate {
                    earlier.extend(strip.sums[start..][..width].iter_mut().map(std::mem::take));
                }
                unfinished.push((row, panel, start));
            }
        }
        self.multiply_integers(scaled, panels, strip, prefetch);
        let mut earlier = earlier.into_iter();
        for (row, panel, start) in unfinished {
            let sums = &mut strip.sums[start..][..width];
            remainder::add_products(self.isa, &scaled.remainder(rows, row), &panel, sums);
            sums.iter_mut().zip(&mut earlier).for_each(|(sum, earlier)| *sum += earlier);
        }
    }
}

/// The runs of panels that all hold floats or all hold integers, each with the neediest form in it.
fn runs<'a>(panels: &'a Panels) -> impl Iterator<Item = (Range<usize>, Form)> + 'a {
    let mut forms =
        (0..panels.count).map(|index| (index, Form::of(panels.only(index..index + 1).bytes))).peekable();
    std::iter::from_fn(move || {
        let (start, mut neediest) = forms.next()?;
        let mut end = start + 1;
        while let Some((_, form)) =
            forms.next_if(|&(_, form)| (form == Form::Floats) == (neediest == Form::Floats))
        {
            (neediest, end) = (neediest.max(form), end + 1);
        }
        Some((start..end, neediest))
    })
}

fn multiply_with<I: TileLoop<f32, f32, Simd: PairSimd>>(
    inner: I,
    by_tiles: fn(I, &Rows, &Panels, &mut Strip<f32>, &mut Prefetch),
    scaled: &ScaledRows,
    panels: &Panels,
    strip: &mut Strip<f32>,
    prefetch: &mut Prefetch,
) {
    let rows = scaled.pairs();
    let panels = &Panels { first_step: panels.first_step / 2, depth: rows.depth, ..*panels };
    match scaled.nonzeros().filter(|_| panels.count * tile::width::<I::Simd>() == GROUP_COLUMNS) {
        Some(nonzeros) if const { I::Simd::LANES == Avx2::LANES } => {
            nonzeros.multiply(inner, &rows, panels, strip, prefetch.next)
        }
        _ => by_tiles(inner, &rows, panels, strip, prefetch),
    }
}
