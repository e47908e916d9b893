//! Packed weights as a microkernel is given them, and the fetching of the next ones.

use std::ops::Range;

use crate::Element;
use crate::access::matrix::span;
use crate::runtime::aligned::CACHE_LINE;

/// Columns that some rows meet before the next rows do: two cache lines of half output.
pub const GROUP_COLUMNS: usize = 64;
/// Up to this many rows are multiplied by several panels at once, and so like far wider groups.
pub const FEW_ROWS: usize = 2;
/// Steps along the depth for each turn of an inner loop, and so for each prefetch.
pub const TURN_STEPS: usize = 4;

/// Neighbouring panels. Only the microkernel that packed them knows what their bytes mean.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    pub bytes: &'a [u8],
    pub count: usize,
    /// The bytes in each.
    pub stride: usize,
    /// The part of the packed depth to multiply. It starts at a multiple of the panels' width.
    pub first_step: usize,
    pub depth: usize,
    /// The columns at the end of the last panel whose sums nobody reads.
    pub unread_columns: usize,
}

impl<'a> Panels<'a> {
    /// The panels that are numbered `which`.
    #[inline]
    pub fn only(self, which: Range<usize>) -> Self {
        Self {
            bytes: &self.bytes[which.start * self.stride..which.end * self.stride],
            count: which.len(),
            unread_columns: if which.end == self.count { self.unread_columns } else { 0 },
            ..self
        }
    }

    /// For panels that end in `width` scales: those of the first.
    #[inline]
    pub(super) fn scales(&self, width: usize) -> *const f32 {
        self.bytes.as_ptr().wrapping_add(self.stride).cast::<f32>().wrapping_sub(width)
    }

    /// For panels that are plain rows of `width` weights: all from the first step of the first
    /// panel to the last step of the last.
    #[inline]
    pub(super) fn weights<W: Element>(&self, width: usize) -> &'a [W] {
        let step_bytes = width * size_of::<W>();
        let bytes = &self.bytes[self.first_step * step_bytes..]
            [..span(self.count, self.stride, self.depth * step_bytes)];
        if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) }
    }
}

/// Walks the weights that will be needed next, a little for each turn of the inner loop, so that
/// they arrive from memory while the present ones are being multiplied.
pub struct Prefetch<'a> {
    pub(super) next: &'a [u8],
    pub(super) address: *const u8,
    bytes_per_turn: usize,
}

impl<'a> Prefetch<'a> {
    /// Spreads `next` over `tiles` multiplications by `current`.
    pub fn new(next: Panels<'a>, current: Panels, tiles: usize) -> Self {
        let turns = tiles * current.count * (current.depth / TURN_STEPS);
        let bytes_per_turn = next.bytes.len().div_ceil(turns.max(1));
        Self { next: next.bytes, address: next.bytes.as_ptr(), bytes_per_turn }
    }

    /// How far apart the addresses are, for a loop with so many `prefetches` in a turn.
    #[inline]
    pub(super) fn step(&self, prefetches: usize) -> usize {
        self.bytes_per_turn.div_ceil(prefetches).min(CACHE_LINE)
    }
}
