//! Float16 rows times float16 weights as they are, on ARM CPUs that have instructions for that.

use super::interface::{Geometry, Job, Microkernel, PanelSource, Rows, Strip};
use super::panels::{Panels, Prefetch};
use super::tile;
use super::widening::Widening;
use crate::access::matrix::span;
use crate::access::staging::narrow;
use crate::simd::fp16::Fp16;
use crate::simd::neon::Fmlal;
use crate::{DType, Isa, Scratch, f16};

/// Its panels are [`Widening`]'s, which takes over any rows that float16 does not hold.
#[derive(Clone, Copy, Debug)]
pub struct Float16 {
    inner: HalfLoop,
    widening: Widening,
}

#[derive(Clone, Copy, Debug)]
enum HalfLoop {
    /// Float32 sums, with the bits that widened rows would give.
    WideSums(Fmlal),
    /// Short runs summed in float16.
    HalfSums(Fp16),
}

pub enum HalfRows {
    InPlace,
    /// Gathered as float32, and narrowed again, which is exact.
    Narrowed(Scratch),
    Widened(<Widening as Microkernel>::Prepared),
}

impl Float16 {
    pub(super) fn unpack(self, panel: &[u8], column: usize, balance: Option<&[f32]>, weights: &mut [f32]) {
        self.widening.unpack(panel, column, balance, weights);
    }
}

impl Microkernel for Float16 {
    type Sum = f32;
    type Prepared = HalfRows;

    fn for_job(job: Job) -> Option<Self> {
        let inner = match job.isa {
            _ if job.dtype != DType::F16 || !job.is_constant => return None,
            isa if isa.has_half_sums() => HalfLoop::HalfSums(isa.fp16()?),
            Isa::Neon(neon) => HalfLoop::WideSums(neon.fmlal()?),
            Isa::Portable(_) => return None,
        };
        Some(Self { inner, widening: Widening::for_job(job)? })
    }

    fn geometry(self) -> Geometry {
        self.widening.geometry()
    }

    fn panel_bytes(self, depth: usize) -> usize {
        self.widening.panel_bytes(depth)
    }

    fn pack(self, source: &PanelSource, panel: &mut [u8]) {
        self.widening.pack(source, panel);
    }

    fn is_finite(self, panel: &[u8]) -> bool {
        self.widening.is_finite(panel)
    }

    fn reads_in_place(self, dtype: DType) -> bool {
        dtype == DType::F16
    }

    fn prepare(self, rows: &Rows) -> HalfRows {
        match (rows.values.dtype(), rows.origin) {
            (DType::F16, _) => HalfRows::InPlace,
            (_, DType::F16) => {
                let wide = &rows.values.typed()[..span(rows.count, rows.stride, rows.depth)];
                let mut room = Scratch::new(wide.len().div_ceil(2));
                let halves: &mut [f16] = &mut bytemuck::cast_slice_mut(&mut room)[..wide.len()];
                narrow(self.widening.isa, wide, halves.into());
                HalfRows::Narrowed(room)
            }
            _ => HalfRows::Widened(self.widening.prepare(rows)),
        }
    }

    fn multiply(
        self,
        rows: &Rows,
        prepared: &HalfRows,
        panels: &Panels,
        strip: &mut Strip<f32>,
        prefetch: &mut Prefetch,
    ) {
        let rows = match prepared {
            HalfRows::InPlace => rows,
            HalfRows::Narrowed(room) => {
                &Rows { values: bytemuck::cast_slice::<_, f16>(room).into(), ..*rows }
            }
            HalfRows::Widened(prepared) => {
                return self.widening.multiply(rows, prepared, panels, strip, prefetch);
            }
        };
        match self.inner {
            HalfLoop::WideSums(inner) => tile::multiply(inner, rows, panels, strip, prefetch),
            HalfLoop::HalfSums(inner) => tile::multiply(inner, rows, panels, strip, prefetch),
        }
    }

    /// In float16, a term is rounded 32 times at most in its own sum, and once when two sums are joined.
    #[cfg(test)]
    fn error_bound(self, row: &[f64], column: &[f64]) -> f64 {
        let HalfLoop::HalfSums(_) = self.inner else { return self.widening.error_bound(row, column) };
        let magnitude: f64 = row.iter().zip(column).map(|(a, b)| (a * b).abs()).sum();
        let roundings = row.len().div_ceil(2).min(32) as f64 + 1.0;
        roundings * (magnitude * crate::testing::unit_roundoff(DType::F16) + 2f64.powi(-25))
    }
}
