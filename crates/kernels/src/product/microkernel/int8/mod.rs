//! Rows of uint8 times weights of int8, whose sums are exact and wrap at 32 bits.
//!
//! A lane of a vector sums one column, four steps of the depth at a time. With VNNI that is one
//! instruction. Other x86 CPUs have `vpmaddubsw`, which saturates if two products sum to more than
//! 16 bits. Packing therefore takes apart the pairs of weights that could, as [`panel`] describes.

mod loops;
mod panel;

use loops::{Loops, Operands};
use panel::{Layout, QUAD};

use super::interface::{Geometry, Job, Microkernel, PanelSource, Rows, Strip};
use super::panels::{Panels, Prefetch};
use crate::{DType, Isa, Scratch};

#[derive(Clone, Copy, Debug)]
pub struct Int8(Loops);

impl Int8 {
    pub fn new(isa: Isa) -> Self {
        Self(Loops::of(isa))
    }

    fn layout(self) -> Layout {
        Layout { width: self.0.panel_width, splits_pairs: self.0.saturating.is_some() }
    }
}

impl Microkernel for Int8 {
    type Sum = i32;
    /// The rows padded with zeros to whole quads, unless they are that long.
    type Prepared = Option<Scratch>;

    fn for_job(job: Job) -> Option<Self> {
        (job.dtype == DType::I8).then(|| Self::new(job.isa))
    }

    fn geometry(self) -> Geometry {
        Geometry { tile_rows: self.0.tile_rows, panel_width: self.0.panel_width, block_depth: usize::MAX }
    }

    fn panel_bytes(self, depth: usize) -> usize {
        self.layout().panel_bytes(depth)
    }

    fn pack(self, source: &PanelSource, panel: &mut [u8]) {
        self.layout().pack(source, panel);
    }

    fn is_finite(self, _: &[u8]) -> bool {
        true
    }

    fn reads_in_place(self, dtype: DType) -> bool {
        dtype == DType::U8
    }

    fn prepare(self, &Rows { values, count, depth, stride, .. }: &Rows) -> Option<Scratch> {
        (!depth.is_multiple_of(QUAD)).then(|| {
            let mut padded = Scratch::new(count * depth.div_ceil(QUAD));
            let rows =
                bytemuck::cast_slice_mut::<_, u8>(&mut padded).chunks_mut(depth.next_multiple_of(QUAD));
            for (row, source) in rows.zip(values.typed::<u8>().chunks(stride)) {
                row[..depth].copy_from_slice(&source[..depth]);
                row[depth..].fill(0);
            }
            padded
        })
    }

    fn multiply(
        self,
        rows: &Rows,
        padded: &Option<Scratch>,
        panels: &Panels,
        strip: &mut Strip<i32>,
        _: &mut Prefetch,
    ) {
        let (left, stride) = match padded {
            Some(padded) => (bytemuck::cast_slice(padded), rows.depth.next_multiple_of(QUAD)),
            None => (rows.values.typed::<u8>(), rows.stride),
        };
        let (left, first) = (&left[strip.rows.start * stride..], panels.first_step / QUAD);
        for index in 0..panels.count {
            let bytes = panels.only(index..index + 1).bytes;
            let weights = self.layout().read(bytes, first..first + rows.depth.div_ceil(QUAD));
            let multiply = self.0.saturating.filter(|_| weights.cannot_saturate).unwrap_or(self.0.exact);
            let sums = &mut strip.sums[index * self.0.panel_width..];
            let strip =
                Strip { rows: 0..strip.rows.len(), sums, stride: strip.stride, accumulate: strip.accumulate };
            // SAFETY: the loops were chosen by a token for their instructions.
            unsafe { multiply(&Operands { left, stride, weights }, strip) };
        }
    }

    #[cfg(test)]
    fn error_bound(self, _: &[f64], _: &[f64]) -> f64 {
        0.0
    }
}
