//! One thread's block of a product.

use std::ops::Range;

use super::operands::{Origin, Products, Right};
use crate::access::matrix::{Matrix, padded_stride};
use crate::product::epilogue::{Destination, Region};
use crate::product::microkernel::{
    AnyMicrokernel, FEW_ROWS, GROUP_COLUMNS, Geometry, Microkernel, Panels, Prefetch, Rows, Strip,
};
use crate::product::packed::{DepthBlocks, PackingRoom};
use crate::runtime::split::Cut;
use crate::{DType, Scratch, Slice};

/// The most rows whose sums go through the epilogue together: whole tiles on every instruction set.
const STRIP_ROWS: usize = 60;
/// The group of columns for a few rows, which stream best through long runs of packed weights. Its panels
/// divide evenly among the streams.
const STREAMED_COLUMNS: usize = 768;

pub(super) struct Task<'a, 'b, 'c, 'd> {
    pub products: &'a Products<'b, 'c, 'd>,
    pub kernel: AnyMicrokernel,
    pub blocks: DepthBlocks,
    pub own_blocks: Range<usize>,
    pub product: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

/// A task's rows of the left operand.
struct Left<'a> {
    origin: DType,
    stride: usize,
    /// The rows where they lie, if the microkernel reads them there. Otherwise each block is gathered.
    in_place: Option<Slice<'a>>,
    gathered: Scratch,
}

impl<'d> Task<'_, '_, '_, 'd> {
    pub fn run(&self, destination: &Destination) {
        let (count, Geometry { tile_rows, panel_width, .. }) = (self.rows.len(), self.kernel.geometry());
        let Left { origin, stride, in_place, mut gathered } = self.left();
        // Sums are kept only between depth blocks. Without those, one strip's room is used over and over.
        let (groups, group_len) = (self.columns.len().div_ceil(self.group_len()), self.group_len());
        let (Range { start: first, end }, kept) = (self.own_blocks.clone(), self.own_blocks.len() > 1);
        let mut sums = Scratch::new(group_len * if kept { groups * count } else { count.min(STRIP_ROWS) });
        let mut packing_room = None;
        let strips = Cut::new(count, tile_rows, STRIP_ROWS);
        let packed = if let Right::Packed(packed) = self.products.right { Some(packed) } else { None };
        // Zero times infinity must be NaN however the rows were cut.
        let is_finite = packed.is_some_and(|packed| packed.is_finite());
        let may_skip_zeros = is_finite && self.columns.len() >= GROUP_COLUMNS;
        for block in first..end {
            let steps = self.blocks.range(block);
            let counts = in_place.is_some()
                || (self.products.left)(
                    self.product,
                    self.rows.clone(),
                    steps.clone(),
                    &mut gathered,
                    stride,
                );
            // Widely dilated kernels fall mostly on padding. The first block starts the sums and the last ends them.
            if is_finite && !counts && (first + 1..end - 1).contains(&block) {
                continue;
            }
            let values = in_place.map_or(gathered[..].into(), |all| all.range(steps.start..all.len()));
            let balance = packed.and_then(|packed| packed.balance(self.product, block));
            let rows = Rows { values, count, depth: steps.len(), stride, origin, may_skip_zeros, balance };
            let prepared = self.kernel.prepare(&rows);
            for group in 0..groups {
                let (panels, next) = self.panels(block, group, &mut packing_room);
                let mut prefetch = Prefetch::new(next, panels, count.div_ceil(tile_rows));
                for part in (0..strips.parts).map(|index| strips.part(index)) {
                    let finishing = (block + 1 == end).then(|| self.region(part.clone(), group));
                    finishing.iter().for_each(|region| destination.prefetch(region));
                    let sums = &mut sums[if kept { (group * count + part.start) * group_len } else { 0 }..];
                    let mut strip = Strip {
                        rows: part,
                        sums,
                        stride: panels.count * panel_width,
                        accumulate: block > first,
                    };
                    self.kernel.multiply(&rows, &prepared, &panels, &mut strip, &mut prefetch);
                    if let Some(region) = finishing {
                        // SAFETY: the grid gives each task a region of its own.
                        unsafe { destination.finish(strip.sums, strip.stride, &region) };
                    }
                }
            }
        }
    }

    fn left(&self) -> Left<'d> {
        let longest = self.blocks.range(0).len();
        let origin = match self.products.origin {
            Origin::Gathered(dtype) => dtype,
            Origin::Matrices(matrices) => {
                let matrix = matrices(self.product);
                let origin = matrix.data.dtype();
                if let Some(all) =
                    matrix.in_place().filter(|_| longest > 0 && self.kernel.reads_in_place(origin))
                {
                    let in_place = Some(all.range(self.rows.start * matrix.row_stride..all.len()));
                    return Left { origin, stride: matrix.row_stride, in_place, gathered: Scratch::new(0) };
                }
                origin
            }
        };
        // Short rows are kept dense, so that they can be widened as one.
        let stride = if longest < 256 { longest } else { padded_stride(longest) };
        Left { origin, stride, in_place: None, gathered: Scratch::new(self.rows.len() * stride) }
    }

    /// The columns that the rows meet together.
    fn group_len(&self) -> usize {
        let streams = self.rows.len() <= FEW_ROWS && matches!(self.products.right, Right::Packed(_));
        if streams { STREAMED_COLUMNS } else { GROUP_COLUMNS }
    }

    fn group_columns(&self, group: usize) -> Range<usize> {
        let start = self.columns.start + group * self.group_len();
        start..self.columns.end.min(start + self.group_len())
    }

    /// One group's panels, and those that will be wanted after them.
    fn panels<'s>(
        &'s self,
        block: usize,
        group: usize,
        room: &'s mut Option<PackingRoom>,
    ) -> (Panels<'s>, Panels<'s>) {
        let (steps, columns) = (self.blocks.range(block), self.group_columns(group));
        let new_room = || PackingRoom::new(self.kernel, self.blocks.size, GROUP_COLUMNS);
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
                let (panels, _) =
                    room.get_or_insert_with(new_room).pack(matrices(self.product), steps, columns);
                (panels, panels)
            }
            Right::Encoded(decode) => {
                let mut floats = Scratch::new(self.blocks.size * GROUP_COLUMNS);
                decode(steps.clone(), columns.clone(), &mut floats);
                let floats = Matrix::row_major(floats[..].into(), GROUP_COLUMNS);
                let (panels, _) =
                    room.get_or_insert_with(new_room).pack(floats, 0..steps.len(), 0..columns.len());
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
