//! Float32 rows times float32, float16 or bfloat16 weights, which are widened in registers.

use super::interface::{Geometry, Job, Microkernel, PanelSource, Rows, Strip};
use super::last_panel;
use super::panels::{GROUP_COLUMNS, Panels, Prefetch};
use super::sparse::Nonzeros;
use super::tile::{self, TileLoop};
use crate::access::matrix::Matrix;
use crate::access::staging::narrow;
use crate::simd::Simd;
use crate::summary::finite::are_finite;
use crate::{DType, Float, Isa, Scratch, Slice, SliceMut, with_float, with_simd};

/// Six rows of a block take 14 kB of L1.
const BLOCK_DEPTH: usize = 576;

/// The microkernel that every instruction set has. A panel is plain rows of weights, two vectors wide.
#[derive(Clone, Copy, Debug)]
pub struct Widening {
    pub(super) isa: Isa,
    weights: DType,
}

impl Microkernel for Widening {
    type Sum = f32;
    /// The rows without their zeros, where skipping those is faster.
    type Prepared = Option<Nonzeros>;

    fn for_job(Job { isa, dtype, is_constant, .. }: Job) -> Option<Self> {
        // Weights that are packed for one task stay in its cache, where narrow ones save nothing.
        dtype.is_vectorised().then_some(Self { isa, weights: if is_constant { dtype } else { DType::F32 } })
    }

    #[inline]
    fn geometry(self) -> Geometry {
        fn of<S: Simd + TileLoop<f32, f32>>(_: S) -> Geometry {
            Geometry { tile_rows: S::MOST_ROWS, panel_width: tile::width::<S>(), block_depth: BLOCK_DEPTH }
        }
        with_simd!(self.isa, simd => of(simd))
    }

    fn panel_bytes(self, depth: usize) -> usize {
        depth * self.geometry().panel_width * self.weights.size()
    }

    fn pack(self, source: &PanelSource, panel: &mut [u8]) {
        let PanelSource { weights, steps, columns, .. } = source;
        let (width, panel) = (self.geometry().panel_width, SliceMut::from_bytes(self.weights, panel));
        let widen_into = |floats: &mut [f32]| {
            if columns.len() < width {
                floats.fill(0.0);
            }
            source.read(self.isa, floats, width);
        };
        if self.weights == DType::F32 {
            widen_into(panel.typed());
        } else if let Some(floats) = weights.as_floats(width).filter(|_| *columns == (0..width)) {
            narrow(self.isa, &floats[steps.start * width..steps.end * width], panel);
        } else {
            let mut floats = Scratch::new(panel.len());
            widen_into(&mut floats);
            narrow(self.isa, &floats, panel);
        }
    }

    fn is_finite(self, panel: &[u8]) -> bool {
        are_finite(self.isa, Slice::from_bytes(self.weights, panel))
    }

    /// Even float32 rows are gathered, to a stride that suits the cache.
    fn reads_in_place(self, _: DType) -> bool {
        false
    }

    #[inline]
    fn prepare(self, rows: &Rows) -> Option<Nonzeros> {
        rows.may_skip_zeros.then(|| Nonzeros::of(self.isa, self.weights, rows))?
    }

    fn multiply(
        self,
        rows: &Rows,
        nonzeros: &Option<Nonzeros>,
        panels: &Panels,
        strip: &mut Strip<f32>,
        prefetch: &mut Prefetch,
    ) {
        with_simd!(self.isa, simd => with_float!(self.weights, W => {
            multiply_with::<_, W>(simd, rows, nonzeros.as_ref(), panels, strip, prefetch)
        }));
    }
}

impl Widening {
    pub(super) fn unpack(self, panel: &[u8], column: usize, _: Option<&[f32]>, weights: &mut [f32]) {
        let panel = Slice::from_bytes(self.weights, &panel[..self.panel_bytes(weights.len())]);
        let width = self.geometry().panel_width;
        Matrix::row_major(panel, width).read(self.isa, 0..weights.len(), column..column + 1, weights, 1);
    }
}

fn multiply_with<S: Simd + TileLoop<f32, W>, W: Float>(
    simd: S,
    rows: &Rows,
    nonzeros: Option<&Nonzeros>,
    panels: &Panels,
    strip: &mut Strip<f32>,
    prefetch: &mut Prefetch,
) {
    if const { S::HAS_VARIANTS } {
        if let Some(nonzeros) = nonzeros.filter(|_| panels.count * tile::width::<S>() == GROUP_COLUMNS) {
            return nonzeros.multiply::<W, S>(simd, rows, panels, strip, prefetch.next);
        }
        if panels.unread_columns >= S::LANES {
            tile::multiply::<f32, W, S>(simd, rows, &panels.only(0..panels.count - 1), strip, prefetch);
            return last_panel::multiply::<S, W>(simd, rows, panels, strip);
        }
    }
    tile::multiply::<f32, W, S>(simd, rows, panels, strip, prefetch);
}
