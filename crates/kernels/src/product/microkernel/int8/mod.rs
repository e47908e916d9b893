//! Rows of int8 or uint8 times weights of int8, whose sums are exact and wrap at 32 bits.
//!
//! Bytes are widened to 16 bits first: the instructions that multiply bytes directly saturate.

use super::interface::{Geometry, Job, Microkernel, PanelSource, Rows, Strip};
use super::panels::{Panels, Prefetch};
use crate::{DType, Isa, Scratch, vectorized, with_type_among};

const PANEL_WIDTH: usize = 16;
const TILE_ROWS: usize = 4;

/// Two neighbouring steps of the depth, for each column of a panel.
type PairedStep = [[i8; 2]; PANEL_WIDTH];
type RowSums = [i32; PANEL_WIDTH];

/// Its panels are the same on every instruction set.
#[derive(Clone, Copy, Debug)]
pub struct Int8(pub Isa);

impl Microkernel for Int8 {
    type Sum = i32;
    /// The rows as pairs of int16, one after another.
    type Prepared = Scratch;

    fn for_job(job: Job) -> Option<Self> {
        (job.dtype == DType::I8).then_some(Self(job.isa))
    }

    fn geometry(self) -> Geometry {
        Geometry { tile_rows: TILE_ROWS, panel_width: PANEL_WIDTH, block_depth: usize::MAX }
    }

    fn panel_bytes(self, depth: usize) -> usize {
        depth.div_ceil(2) * size_of::<PairedStep>()
    }

    fn pack(self, PanelSource { weights, steps, columns, .. }: &PanelSource, panel: &mut [u8]) {
        panel.fill(0);
        let (values, panel) = (weights.data.typed::<i8>(), bytemuck::cast_slice_mut::<_, PairedStep>(panel));
        for (pairs, step) in panel.iter_mut().zip(steps.clone().step_by(2)) {
            let row =
                |step: usize| &values[step * weights.row_stride + columns.start * weights.column_stride..];
            if columns.len() == PANEL_WIDTH && weights.column_stride == 1 && step + 1 < steps.end {
                // Of a known length, this is two loads and a shuffle.
                let (even, odd) = (&row(step)[..PANEL_WIDTH], &row(step + 1)[..PANEL_WIDTH]);
                *pairs = std::array::from_fn(|column| [even[column], odd[column]]);
                continue;
            }
            for (half, step) in (step..steps.end.min(step + 2)).enumerate() {
                for (column, pair) in pairs[..columns.len()].iter_mut().enumerate() {
                    pair[half] = row(step)[column * weights.column_stride];
                }
            }
        }
    }

    fn is_finite(self, _: &[u8]) -> bool {
        true
    }

    fn reads_in_place(self, dtype: DType) -> bool {
        matches!(dtype, DType::I8 | DType::U8)
    }

    fn prepare(self, &Rows { values, count, depth, stride, .. }: &Rows) -> Scratch {
        let (mut pairs, len) = (Scratch::new(count * depth.div_ceil(2)), depth.next_multiple_of(2));
        let targets = bytemuck::cast_slice_mut::<f32, i16>(&mut pairs);
        with_type_among!(values.dtype(), [U8: u8, I8: i8], T => {
            let values = values.typed::<T>();
            vectorized!(self.0, _simd => for row in 0..count {
                let (target, padding) = targets[row * len..][..len].split_at_mut(depth);
                padding.fill(0);
                for (target, &value) in target.iter_mut().zip(&values[row * stride..][..depth]) {
                    *target = value.into();
                }
            })
        });
        pairs
    }

    fn multiply(
        self,
        rows: &Rows,
        pairs: &Scratch,
        panels: &Panels,
        strip: &mut Strip<i32>,
        _: &mut Prefetch,
    ) {
        let (len, pairs) = (rows.depth.div_ceil(2), bytemuck::cast_slice::<f32, [i16; 2]>(pairs));
        for index in 0..panels.count {
            let panel: &[PairedStep] = bytemuck::cast_slice(panels.only(index..index + 1).bytes);
            let panel = &panel[panels.first_step / 2..][..len];
            let left = &pairs[strip.rows.start * len..strip.rows.end * len];
            let sums = &mut strip.sums[index * PANEL_WIDTH..];
            multiply_panel(
                self.0,
                left,
                panel,
                Strip { rows: 0..strip.rows.len(), sums, stride: strip.stride, accumulate: strip.accumulate },
            );
        }
    }

    #[cfg(test)]
    fn error_bound(self, _: &[f64], _: &[f64]) -> f64 {
        0.0
    }
}

/// Multiplies each row of `left`, which is as long as `panel`, by it.
fn multiply_panel(isa: Isa, left: &[[i16; 2]], panel: &[PairedStep], mut strip: Strip<i32>) {
    #[cfg(target_arch = "x86_64")]
    if !matches!(isa, Isa::Portable(_)) && is_x86_feature_detected!("avx2") {
        // SAFETY: the CPU has AVX2.
        return unsafe { avx2::multiply_panel(left, panel, strip) };
    }
    vectorized!(isa, _simd => for row in strip.rows.clone() {
        let mut totals: RowSums = [0; PANEL_WIDTH];
        for (pair, step) in left[row * panel.len()..].iter().zip(panel) {
            let [first, second] = pair.map(i32::from);
            for (total, weights) in totals.iter_mut().zip(step) {
                *total = total.wrapping_add(first * i32::from(weights[0]) + second * i32::from(weights[1]));
            }
        }
        store_row(&mut strip, row, totals);
    });
}

#[inline(always)]
fn store_row(strip: &mut Strip<i32>, row: usize, mut totals: RowSums) {
    let target = &mut strip.sums[row * strip.stride..][..PANEL_WIDTH];
    if strip.accumulate {
        for (total, before) in totals.iter_mut().zip(&*target) {
            *total = total.wrapping_add(*before);
        }
    }
    target.copy_from_slice(&totals);
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{PairedStep, Strip, TILE_ROWS, store_row};

    #[target_feature(enable = "avx2")]
    pub fn multiply_panel(left: &[[i16; 2]], panel: &[PairedStep], mut strip: Strip<i32>) {
        for first in strip.rows.clone().step_by(TILE_ROWS) {
            let left = &left[first * panel.len()..];
            match strip.rows.end - first {
                1 => tile::<1>(left, panel, &mut strip, first),
                2 => tile::<2>(left, panel, &mut strip, first),
                3 => tile::<3>(left, panel, &mut strip, first),
                _ => tile::<TILE_ROWS>(left, panel, &mut strip, first),
            }
        }
    }

    #[target_feature(enable = "avx2")]
    fn tile<const ROWS: usize>(
        left: &[[i16; 2]],
        panel: &[PairedStep],
        strip: &mut Strip<i32>,
        first: usize,
    ) {
        // A plain loop, unlike `array::from_fn`, lets the compiler see that no index needs checking.
        let mut rows = [left; ROWS];
        for (index, row) in rows.iter_mut().enumerate() {
            *row = &left[index * panel.len()..][..panel.len()];
        }
        let mut totals = [[_mm256_setzero_si256(); 2]; ROWS];
        for level in 0..panel.len() {
            let [low, high]: [__m128i; 2] = cast(panel[level]);
            let weights = [_mm256_cvtepi8_epi16(low), _mm256_cvtepi8_epi16(high)];
            for (totals, row) in totals.iter_mut().zip(rows) {
                let pair = _mm256_set1_epi32(cast(row[level]));
                for (total, weights) in totals.iter_mut().zip(weights) {
                    *total = _mm256_add_epi32(*total, _mm256_madd_epi16(pair, weights));
                }
            }
        }
        for (row, &totals) in (first..).zip(&totals) {
            store_row(strip, row, cast(totals));
        }
    }
}
