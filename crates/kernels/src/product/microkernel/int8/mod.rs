//! Rows of uint8 times weights of int8, whose sums are exact and wrap at 32 bits.
//!
//! A lane of a vector sums one column, four steps of the depth at a time. With VNNI that is one
//! instruction. Other x86 CPUs have `vpmaddubsw`, which saturates if two products sum to more than
//! 16 bits. Packing therefore takes apart the pairs of weights that could, as [`panel`] describes.

mod loops;
mod panel;

use std::cell::OnceCell;

use loops::{Loops, Operands};
use panel::{Layout, QUAD};

use super::interface::{Geometry, Job, Microkernel, PanelSource, Rows, Strip};
use super::panels::{Panels, Prefetch};
use crate::{DType, Isa, Scratch, vectorized};

#[derive(Clone, Copy, Debug)]
pub struct Int8 {
    isa: Isa,
    loops: Loops,
}

/// Other forms of a block of rows.
pub struct Copies {
    /// With zeros to fill the last quad, if that is short.
    padded: Option<Scratch>,
    /// In 16 bits, once a panel has needed that.
    words: OnceCell<Scratch>,
}

impl Int8 {
    pub fn new(isa: Isa) -> Self {
        Self { isa, loops: Loops::of(isa) }
    }

    fn layout(self) -> Layout {
        Layout { width: self.loops.panel_width, splits_pairs: self.loops.saturating.is_some() }
    }

    fn words(self, rows: &[u8], count: usize, quads: usize, stride: usize) -> Scratch {
        const EVEN: u32 = 0x00ff_00ff;
        let mut words = Scratch::new(count * quads * 2);
        let targets = bytemuck::cast_slice_mut::<_, [u32; 2]>(&mut words);
        vectorized!(self.isa, _simd => for row in 0..count {
            for (target, &quad) in targets[row * quads..][..quads].iter_mut().zip(rows[row * stride..].as_chunks().0) {
                let quad = u32::from_le_bytes(quad);
                *target = [quad & EVEN, quad >> 8 & EVEN];
            }
        });
        words
    }
}

impl Microkernel for Int8 {
    type Sum = i32;
    type Prepared = Copies;

    fn for_job(job: Job) -> Option<Self> {
        (job.dtype == DType::I8).then(|| Self::new(job.isa))
    }

    fn geometry(self) -> Geometry {
        Geometry {
            tile_rows: self.loops.tile_rows,
            panel_width: self.loops.panel_width,
            block_depth: usize::MAX,
        }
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

    fn prepare(self, &Rows { values, count, depth, stride, .. }: &Rows) -> Copies {
        let padded = (!depth.is_multiple_of(QUAD)).then(|| {
            let mut padded = Scratch::new(count * depth.div_ceil(QUAD));
            let rows =
                bytemuck::cast_slice_mut::<_, u8>(&mut padded).chunks_mut(depth.next_multiple_of(QUAD));
            for (row, source) in rows.zip(values.typed::<u8>().chunks(stride)) {
                row[..depth].copy_from_slice(&source[..depth]);
                row[depth..].fill(0);
            }
            padded
        });
        Copies { padded, words: OnceCell::new() }
    }

    fn multiply(
        self,
        rows: &Rows,
        copies: &Copies,
        panels: &Panels,
        strip: &mut Strip<i32>,
        _: &mut Prefetch,
    ) {
        let (left, stride) = match &copies.padded {
            Some(padded) => (bytemuck::cast_slice(padded), rows.depth.next_multiple_of(QUAD)),
            None => (rows.values.typed::<u8>(), rows.stride),
        };
        let (first, quads) = (panels.first_step / QUAD, rows.depth.div_ceil(QUAD));
        for index in 0..panels.count {
            let weights = self.layout().read(panels.only(index..index + 1).bytes, first..first + quads);
            let chosen =
                self.loops.saturating.filter(|_| weights.cannot_saturate).unwrap_or(self.loops.exact);
            let (left, stride) = match chosen.takes_words {
                true => {
                    let words = copies.words.get_or_init(|| self.words(left, rows.count, quads, stride));
                    (bytemuck::cast_slice(words), 2 * quads * QUAD)
                }
                false => (left, stride),
            };
            let left = &left[strip.rows.start * stride..];
            let sums = &mut strip.sums[index * self.loops.panel_width..];
            let strip =
                Strip { rows: 0..strip.rows.len(), sums, stride: strip.stride, accumulate: strip.accumulate };
            // SAFETY: the loops were chosen by a token for their instructions.
            unsafe { (chosen.multiply)(&Operands { left, stride, weights }, strip) };
        }
    }

    #[cfg(test)]
    fn error_bound(self, _: &[f64], _: &[f64]) -> f64 {
        0.0
    }
}
