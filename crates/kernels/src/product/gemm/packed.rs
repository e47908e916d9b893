//! Weights rearranged once into the order in which tiles read them.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Matrix;
use super::tile::{Panels, panel_width};
use crate::access::staging;
use crate::runtime::disjoint::Disjoint;
use crate::summary::finite::are_finite;
use crate::{AlignedVec, Cpu, DType, Isa, Scratch, Slice, SliceMut, with_float};

/// The deepest block: six rows of it take 14 kB of L1.
const MAX_BLOCK_DEPTH: usize = 576;

/// How a product's depth is cut into blocks. It depends on the depth alone, since it fixes the
/// order of the additions.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DepthBlocks {
    depth: usize,
    /// The depth of every block but the last.
    pub size: usize,
    pub count: usize,
}

impl DepthBlocks {
    pub fn new(depth: usize) -> Self {
        let size = depth.div_ceil(depth.div_ceil(MAX_BLOCK_DEPTH).max(1)).max(1).next_multiple_of(16);
        Self { depth, size, count: depth.div_ceil(size).max(1) }
    }

    pub fn range(self, index: usize) -> Range<usize> {
        index * self.size..self.depth.min((index + 1) * self.size)
    }
}

/// Matrices of one size, as right operands. Each is cut into depth blocks, and each block into
/// panels a tile wide, padded with zeros.
#[derive(Debug)]
pub struct PackedMatrices {
    layout: Layout,
    dtype: DType,
    bytes: AlignedVec<u8>,
    is_finite: bool,
}

#[derive(Clone, Copy, Debug)]
struct Layout {
    isa: Isa,
    depth: usize,
    columns: usize,
    blocks: DepthBlocks,
    width: usize,
    panels: usize,
}

impl Layout {
    /// The elements of some panels in one block of one matrix.
    fn span(&self, matrix: usize, block: usize, panels: Range<usize>) -> Range<usize> {
        let depth = self.blocks.range(block);
        let start = (matrix * self.depth + depth.start) * self.panels * self.width;
        start + panels.start * depth.len() * self.width..start + panels.end * depth.len() * self.width
    }
}

impl PackedMatrices {
    /// Rounds one matrix of `depth` rows to `dtype` and packs it.
    pub fn new(cpu: &Cpu, dtype: DType, source: Matrix, depth: usize, columns: usize) -> Self {
        Self::build(cpu, dtype, [1, depth, columns], |panel| {
            let mut values = Scratch::new(depth * panel.width());
            source.pack(cpu.isa(), 0..depth, panel.columns(), &mut values);
            panel.store(0, &values);
        })
    }

    /// Packs `count` matrices that `fill` supplies a panel at a time.
    pub(crate) fn build(
        cpu: &Cpu,
        dtype: DType,
        [count, depth, columns]: [usize; 3],
        fill: impl Fn(&mut PanelWriter) + Sync,
    ) -> Self {
        let width = panel_width(cpu.isa());
        let panels = columns.div_ceil(width);
        let layout =
            Layout { isa: cpu.isa(), depth, columns, blocks: DepthBlocks::new(depth), width, panels };
        let mut bytes = AlignedVec::zeroed(count * depth * panels * width * dtype.size());
        let is_finite = AtomicBool::new(true);
        if depth > 0 {
            let output = Disjoint::new(SliceMut::from_bytes(dtype, &mut bytes));
            cpu.for_each(panels, |panel| {
                fill(&mut PanelWriter { layout, output: &output, is_finite: &is_finite, panel })
            });
        }
        Self { layout, dtype, bytes, is_finite: is_finite.into_inner() }
    }

    pub fn depth(&self) -> usize {
        self.layout.depth
    }

    pub fn columns(&self) -> usize {
        self.layout.columns
    }

    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    /// Whether zero times any weight is zero.
    pub(crate) fn is_finite(&self) -> bool {
        self.is_finite
    }

    pub(crate) fn isa(&self) -> Isa {
        self.layout.isa
    }

    /// The panels that hold `columns`, which start at a panel's edge, in one block of one matrix.
    pub(crate) fn panels(&self, matrix: usize, block: usize, columns: Range<usize>) -> Panels<'_> {
        let Layout { width, blocks, .. } = self.layout;
        let panels = columns.start >> width.ilog2()..(columns.end + width - 1) >> width.ilog2();
        let data =
            Slice::from_bytes(self.dtype, &self.bytes).range(self.layout.span(matrix, block, panels.clone()));
        let ends_narrow = panels.end * width - columns.end >= width / 2;
        Panels { data, depth: blocks.range(block).len(), count: panels.len(), ends_narrow }
    }
}

/// The same panel of each matrix being packed.
pub(crate) struct PanelWriter<'a> {
    layout: Layout,
    output: &'a Disjoint<'a>,
    is_finite: &'a AtomicBool,
    panel: usize,
}

impl PanelWriter<'_> {
    pub fn width(&self) -> usize {
        self.layout.width
    }

    /// The columns that exist. The rest of the panel's width is padding.
    pub fn columns(&self) -> Range<usize> {
        self.panel * self.width()..self.layout.columns.min((self.panel + 1) * self.width())
    }

    /// Rounds and stores the panel of one matrix, given as rows of the full width.
    pub fn store(&mut self, matrix: usize, values: &[f32]) {
        let Layout { isa, blocks, width, .. } = self.layout;
        for block in 0..blocks.count {
            let (rows, span) =
                (blocks.range(block), self.layout.span(matrix, block, self.panel..self.panel + 1));
            with_float!(self.output.dtype(), T => {
                // SAFETY: each panel has one writer.
                let target = unsafe { self.output.claim::<T>(span) };
                staging::narrow(isa, &values[rows.start * width..rows.end * width], (&mut *target).into());
                if !are_finite(isa, (&*target).into()) {
                    self.is_finite.store(false, Relaxed);
                }
            });
        }
    }
}

impl Matrix<'_> {
    /// Widens a block into panels in `room`, to be a right operand.
    pub(crate) fn pack(
        self,
        isa: Isa,
        rows: Range<usize>,
        columns: Range<usize>,
        room: &mut [f32],
    ) -> Panels<'_> {
        let (depth, width) = (rows.len(), panel_width(isa));
        let count = columns.len().div_ceil(width);
        for (index, start) in columns.clone().step_by(width).enumerate() {
            let panel = &mut room[index * depth * width..][..depth * width];
            if start + width > columns.end {
                panel.fill(0.0);
            }
            self.read(isa, rows.clone(), start..columns.end.min(start + width), panel, width);
        }
        Panels { data: Slice::from(&room[..count * depth * width]), depth, count, ends_narrow: false }
    }
}
