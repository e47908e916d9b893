//! Matrix products: packed, cache-blocked, register-tiled and threaded.
//!
//! A task owns a block of the output. For each block of the depth it widens its rows of the left
//! operand to float32 once, then runs tiles against the right operand's panels, which stay in their
//! storage type and are widened in registers. Sums leave through the [`Epilogue`] while still in L1.

mod left;
mod narrow;
mod packed;
mod sparse;
#[cfg(test)]
mod tests;
pub(crate) mod tile;

use std::ops::Range;

pub(crate) use left::Halves;
use left::LeftBlock;
pub use packed::PackedMatrices;
pub(crate) use packed::{DepthBlocks, PanelWriter};
use tile::{HalfLoop, Panels, Prefetch, panel_width, tile_rows};

pub use crate::access::matrix::Matrix;
use crate::product::epilogue::{Destination, Epilogue, Region};
use crate::runtime::split::{Cut, TaskGrid};
use crate::{Cpu, DType, Isa, Scratch, SliceMut};

/// Columns that a tile's rows meet before the next rows do: two cache lines of half output.
pub(crate) const GROUP_COLUMNS: usize = 64;
/// Float32 values of the left operand, and of unfinished sums, that a task keeps in L2.
const LEFT_BUDGET: usize = 32 << 10;
const SUMS_BUDGET: usize = 32 << 10;
const MAX_TASK_ROWS: usize = 120;
/// The rows and the columns below which a task's share of reading the other operand starts to tell.
pub(crate) const LEAST_TASK: [usize; 2] = [24, 256];
/// The most rows whose sums go through the epilogue together: whole tiles on every instruction set.
const STRIP_ROWS: usize = 60;

/// The sizes of a batch of `[rows, depth] × [depth, columns]` products.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub products: usize,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
}

/// The right operands of a batch of products.
#[derive(Clone, Copy)]
pub enum Right<'a> {
    /// Weights packed beforehand, one matrix for each product.
    Packed(&'a PackedMatrices),
    /// Each product's matrix, to be packed as it is used.
    Plain(&'a (dyn Fn(usize) -> Matrix<'a> + Sync)),
}

/// Multiplies each matrix that `left` yields by its right operand, into `[products, rows, columns]`.
pub fn matmul<'a>(
    cpu: &Cpu,
    sizes: Sizes,
    left: &(dyn Fn(usize) -> Matrix<'a> + Sync),
    right: Right,
    epilogue: Epilogue,
    output: SliceMut,
) {
    let halves = Halves::Matrices(left);
    let left = |product, rows, depth, target: &mut [f32], stride| {
        left(product).read(cpu.isa(), rows, depth, target, stride);
        true
    };
    Products { sizes, left: &left, halves, right, side_by_side: false }.run(cpu, epilogue, output);
}

/// Writes the given rows and depth range of one product's left operand, with the given row stride.
/// It may return false if they are all zeros.
pub(crate) type Gather<'a> = dyn Fn(usize, Range<usize>, Range<usize>, &mut [f32], usize) -> bool + Sync + 'a;

pub(crate) struct Products<'a, 'b, 'c> {
    pub sizes: Sizes,
    pub left: &'a Gather<'a>,
    pub halves: Halves<'a, 'c>,
    pub right: Right<'b>,
    /// Whether the products fill neighbouring columns, as groups do, rather than following rows.
    pub side_by_side: bool,
}

impl Products<'_, '_, '_> {
    pub fn run(&self, cpu: &Cpu, epilogue: Epilogue, output: SliceMut) {
        let Sizes { products, rows, depth, columns } = self.sizes;
        assert_eq!(output.len(), products * rows * columns);
        assert_eq!(epilogue.scale.len(), if self.side_by_side { products * columns } else { columns });
        if let Right::Packed(packed) = self.right {
            assert_eq!((packed.isa(), packed.depth(), packed.columns()), (cpu.isa(), depth, columns));
        }
        if output.is_empty() {
            return;
        }
        let blocks = DepthBlocks::new(depth);
        let most_rows = (LEFT_BUDGET / blocks.size).min(MAX_TASK_ROWS).next_multiple_of(tile_rows(cpu.isa()));
        let row_cut = Cut::new(rows, 1, most_rows);
        let most_columns = if blocks.count > 1 { SUMS_BUDGET / row_cut.longest() } else { usize::MAX };
        // Zeros are skipped only in whole groups.
        let unit = if columns.is_multiple_of(GROUP_COLUMNS) { GROUP_COLUMNS } else { panel_width(cpu.isa()) };
        let column_cut = Cut::new(columns, unit, most_columns);
        let work = output.len().saturating_mul(depth + 16);
        let grid = TaskGrid { products, rows: row_cut, columns: column_cut }.refined(
            cpu.threads(),
            work,
            LEAST_TASK,
        );
        let destination = Destination::new(cpu.isa(), epilogue, output);
        let half_loop = HalfLoop::of(cpu.isa()).filter(|_| self.multiplies_halves());
        cpu.for_each(grid.tasks(), |index| {
            let (product, rows, columns) = grid.task(index);
            Task { products: self, isa: cpu.isa(), half_loop, blocks, product, rows, columns }
                .run(&destination);
        });
    }

    fn multiplies_halves(&self) -> bool {
        matches!(self.right, Right::Packed(packed) if packed.dtype() == DType::F16)
            && self.halves.is_float16()
    }
}

/// A row stride of at least `len` floats that spreads successive rows over the cache's sets.
pub(crate) fn padded_stride(len: usize) -> usize {
    len.next_multiple_of(16) | 16
}

struct Task<'a, 'b, 'c, 'd> {
    products: &'a Products<'b, 'c, 'd>,
    isa: Isa,
    half_loop: Option<HalfLoop>,
    blocks: DepthBlocks,
    product: usize,
    rows: Range<usize>,
    columns: Range<usize>,
}

impl Task<'_, '_, '_, '_> {
    fn run(&self, destination: &Destination) {
        let rows = self.rows.len();
        let mut left = LeftBlock::new(self);
        // Sums are kept only between depth blocks. Without those, one strip's room is used over and over.
        let groups = self.columns.len().div_ceil(GROUP_COLUMNS);
        let kept = self.blocks.count > 1;
        let mut sums = Scratch::new(GROUP_COLUMNS * if kept { groups * rows } else { STRIP_ROWS });
        let mut packing_room = Scratch::new(match self.products.right {
            Right::Packed(_) => 0,
            Right::Plain(_) => self.blocks.size * GROUP_COLUMNS,
        });
        let strips = Cut::new(rows, tile_rows(self.isa), STRIP_ROWS);
        // Zero times infinity must be NaN however the rows were cut.
        let may_skip = matches!(self.products.right, Right::Packed(packed) if packed.is_finite());
        for block in 0..self.blocks.count {
            let counts = left.fetch(self, block);
            // Widely dilated kernels fall mostly on padding. The first block starts the sums and the last ends them.
            if may_skip && !counts && (1..self.blocks.count - 1).contains(&block) {
                continue;
            }
            for group in 0..groups {
                let (panels, next) = self.panels(block, group, &mut packing_room);
                let mut prefetch = Prefetch::new(next, panels, rows.div_ceil(tile_rows(self.isa)));
                let sums_stride = panels.count * panel_width(self.isa);
                for strip in (0..strips.parts).map(|index| strips.part(index)) {
                    let finishing =
                        (block + 1 == self.blocks.count).then(|| self.region(strip.clone(), group));
                    finishing.iter().for_each(|region| destination.prefetch(region));
                    let sums =
                        &mut sums[if kept { (group * rows + strip.start) * GROUP_COLUMNS } else { 0 }..];
                    left.multiply(strip, [panels, next], &mut prefetch, sums, block > 0);
                    if let Some(region) = finishing {
                        // SAFETY: the grid gives each task a region of its own.
                        unsafe { destination.finish(sums, sums_stride, &region) };
                    }
                }
            }
        }
    }

    fn group_columns(&self, group: usize) -> Range<usize> {
        let start = self.columns.start + group * GROUP_COLUMNS;
        start..self.columns.end.min(start + GROUP_COLUMNS)
    }

    /// One group's panels, and those that will be wanted after them.
    fn panels<'s>(&'s self, block: usize, group: usize, room: &'s mut [f32]) -> (Panels<'s>, Panels<'s>) {
        let columns = self.group_columns(group);
        match self.products.right {
            Right::Packed(packed) => {
                let (next_block, next_group) = if columns.end < self.columns.end {
                    (block, group + 1)
                } else {
                    ((block + 1) % self.blocks.count, 0)
                };
                let next = packed.panels(self.product, next_block, self.group_columns(next_group));
                (packed.panels(self.product, block, columns), next)
            }
            Right::Plain(matrices) => {
                let panels = matrices(self.product).pack(self.isa, self.blocks.range(block), columns, room);
                (panels, panels)
            }
        }
    }

    fn region(&self, strip: Range<usize>, group: usize) -> Region {
        let Products { sizes, side_by_side, .. } = *self.products;
        let (row, column) = match side_by_side {
            true => (self.rows.start, self.product * sizes.columns),
            false => (self.rows.start + self.product * sizes.rows, 0),
        };
        let columns = self.group_columns(group);
        Region {
            rows: row + strip.start..row + strip.end,
            columns: column + columns.start..column + columns.end,
        }
    }
}
