//! Copying a view in which the input's neighbours lie along some other axis than the last.
//!
//! That axis and the last make planes. Those are cut into tiles, so that whole cache lines are used, and
//! the tiles into squares that are transposed in 16-byte registers, which every CPU has.

use std::ops::Range;

use bytemuck::Pod;
use smallvec::SmallVec;

use super::view::{View, ViewAxis};
use crate::runtime::disjoint::Disjoint;
use crate::runtime::split::{Cut, even_part, tasks_wanted};
use crate::{Cpu, Slice, SliceMut};

const TILE_SIDE: usize = 64;
/// What moving an element costs, in multiply-adds of a matrix product.
const WORK: usize = 12;

/// A view as planes, whose rows are neighbours in the input and whose columns are neighbours in the output.
pub(super) struct Transposition {
    offset: isize,
    /// The other axes, each with its stride in the output.
    outer: SmallVec<[(ViewAxis, usize); 4]>,
    rows: Cut,
    columns: Cut,
    /// Between columns in the input, and between rows in the output.
    column_stride: isize,
    row_stride: usize,
}

impl Transposition {
    pub fn of(view: &View) -> Option<Self> {
        let (&last, others) = view.axes.split_last()?;
        let unit =
            others.iter().rposition(|axis| axis.stride == 1 && axis.len > 1).filter(|_| last.stride > 1)?;
        let span = |axis: usize| view.axes[axis + 1..].iter().map(|axis| axis.len).product();
        // A narrow tile is longer.
        let cut = |len, across: usize| Cut::new(len, 1, TILE_SIDE * TILE_SIDE / across.min(TILE_SIDE));
        Some(Self {
            offset: view.offset as isize,
            outer: (0..others.len())
                .filter(|&axis| axis != unit)
                .map(|axis| (others[axis], span(axis)))
                .collect(),
            rows: cut(others[unit].len, last.len),
            columns: cut(last.len, others[unit].len),
            column_stride: last.stride,
            row_stride: span(unit),
        })
    }

    pub fn copy(&self, cpu: &Cpu, input: Slice, output: SliceMut) {
        let planes: usize = self.outer.iter().map(|(axis, _)| axis.len).product();
        let tiles = self.rows.parts * self.columns.parts;
        let tasks = tasks_wanted(cpu.threads(), output.len().saturating_mul(WORK)).min(planes * tiles);
        let output = Disjoint::new(output);
        cpu.for_each(tasks, |task| {
            let own = even_part(planes * tiles, tasks, task);
            match input.dtype().size() {
                1 => self.copy_tiles::<u8, 16>(input.bits(), &output, own),
                2 => self.copy_tiles::<u16, 8>(input.bits(), &output, own),
                4 => self.copy_tiles::<u32, 4>(input.bits(), &output, own),
                _ => self.copy_tiles::<u64, 2>(input.bits(), &output, own),
            }
        });
    }

    fn copy_tiles<T: Pod, const SIDE: usize>(&self, input: &[T], output: &Disjoint, mut tiles: Range<usize>) {
        let Self { column_stride, row_stride, .. } = *self;
        let (column_stride, per_plane) = (column_stride as usize, self.rows.parts * self.columns.parts);
        while !tiles.is_empty() {
            let (plane, tile) = (tiles.start / per_plane, tiles.start % per_plane);
            let (rows, columns) = self.tile(tile);
            let (source, target) = self.origins(plane);
            let (mut source, mut target) = (
                source + (rows.start + columns.start * column_stride) as isize,
                target + rows.start * row_stride + columns.start,
            );
            // Small planes follow one another along the innermost of the other axes.
            let (count, strides) = match self.outer.last() {
                Some(&(axis, span)) if per_plane == 1 => {
                    ((axis.len - plane % axis.len).min(tiles.len()), (axis.stride, span))
                }
                _ => (1, (0, 0)),
            };
            for _ in 0..count {
                let tile = Tile {
                    source: &input[source as usize..],
                    target: output.pointer(target..target + (rows.len() - 1) * row_stride + columns.len()),
                    size: [rows.len(), columns.len()],
                    column_stride,
                    row_stride,
                };
                // SAFETY: the pointer was checked for the tile, which no other task has.
                unsafe { tile.copy::<SIDE>() };
                (source, target) = (source + strides.0, target + strides.1);
            }
            tiles.start += count;
        }
    }

    /// Tiles go across the shorter side first, so that a thread keeps to the pixels that it has in cache.
    fn tile(&self, index: usize) -> (Range<usize>, Range<usize>) {
        let Self { rows, columns, .. } = self;
        match rows.parts < columns.parts {
            true => (rows.part(index % rows.parts), columns.part(index / rows.parts)),
            false => (rows.part(index / columns.parts), columns.part(index % columns.parts)),
        }
    }

    /// Where a plane starts in the input and in the output.
    fn origins(&self, mut plane: usize) -> (isize, usize) {
        self.outer.iter().rev().fold((self.offset, 0), |(source, target), (axis, span)| {
            let step = plane % axis.len;
            plane /= axis.len;
            (source + step as isize * axis.stride, target + step * span)
        })
    }
}

#[derive(Clone, Copy)]
struct Tile<'a, T> {
    /// From the tile's first element to the end of the input.
    source: &'a [T],
    target: *mut T,
    size: [usize; 2],
    column_stride: usize,
    row_stride: usize,
}

impl<T: Pod> Tile<'_, T> {
    /// `SIDE` elements fill a register.
    ///
    /// # Safety
    /// The target may be written at each element of the tile.
    #[inline(always)]
    unsafe fn copy<const SIDE: usize>(self) {
        let Self { source, size: [rows, columns], column_stride, row_stride, .. } = self;
        assert!((columns - 1) * column_stride + rows <= source.len());
        // The last square overlaps the one before.
        let squares = |len: usize| (0..len.div_ceil(SIDE)).map(move |square| (square * SIDE).min(len - SIDE));
        let (mut rows_left, mut columns_left) = (0..rows, 0..columns);
        // SAFETY: the assertion covers reads within the tile. Each branch says why it may go beyond.
        unsafe {
            if rows >= SIDE && columns >= SIDE {
                for row in squares(rows) {
                    for column in squares(columns) {
                        self.square::<SIDE>(row, column, [SIDE; 2]);
                    }
                }
                return;
            } else if rows >= SIDE && columns == 2 && row_stride == 2 {
                for row in squares(rows) {
                    let zipped = zip::<T>(self.load(row, 0), self.load(row, 1));
                    self.target.add(2 * row).cast::<[Register; 2]>().write_unaligned(zipped);
                }
                return;
            } else if columns >= SIDE {
                // Reading runs on past the rows, as far as the input goes.
                while columns_left.len() >= SIDE
                    && (columns_left.start + SIDE - 1) * column_stride + SIDE <= source.len()
                {
                    self.square::<SIDE>(0, columns_left.start, [rows, SIDE]);
                    columns_left.start += SIDE;
                }
            } else if columns == row_stride {
                // Writing runs on into the tile's next rows, which are written afterwards.
                while rows_left.len() * columns >= (SIDE - 1) * columns + SIDE {
                    self.square::<SIDE>(rows_left.start, 0, [SIDE, columns]);
                    rows_left.start += SIDE;
                }
            }
            for row in rows_left {
                for column in columns_left.clone() {
                    *self.target.add(row * row_stride + column) = source[column * column_stride + row];
                }
            }
        }
    }

    /// Loads whole registers from so many `columns`, and stores whole registers to so many `rows`.
    #[inline(always)]
    unsafe fn square<const SIDE: usize>(&self, row: usize, column: usize, [rows, columns]: [usize; 2]) {
        // SAFETY: the caller has checked that those are there.
        let mut square: [Register; SIDE] =
            std::array::from_fn(|step| unsafe { self.load(row, column + step.min(columns - 1)) });
        // Each perfect shuffle rotates the bits of every element's index by one.
        for _ in 0..SIDE.ilog2() {
            square = std::array::from_fn(|index| {
                zip::<T>(square[index / 2], square[(index + SIDE) / 2])[index % 2]
            });
        }
        for (step, register) in square.into_iter().enumerate() {
            if step < rows {
                // SAFETY: as above.
                unsafe {
                    self.target
                        .add((row + step) * self.row_stride + column)
                        .cast::<Register>()
                        .write_unaligned(register)
                };
            }
        }
    }

    #[inline(always)]
    unsafe fn load(&self, row: usize, column: usize) -> Register {
        // SAFETY: the caller has checked that a register's worth is there.
        unsafe {
            self.source.as_ptr().add(column * self.column_stride + row).cast::<Register>().read_unaligned()
        }
    }
}

#[cfg(target_arch = "x86_64")]
type Register = std::arch::x86_64::__m128i;
#[cfg(target_arch = "aarch64")]
type Register = std::arch::aarch64::uint8x16_t;
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
type Register = [u64; 2];

/// The elements of two registers in turn.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn zip<T>(a: Register, b: Register) -> [Register; 2] {
    use std::arch::x86_64::*;
    // SAFETY: every x86-64 CPU has SSE2.
    unsafe {
        match size_of::<T>() {
            1 => [_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)],
            2 => [_mm_unpacklo_epi16(a, b), _mm_unpackhi_epi16(a, b)],
            4 => [_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b)],
            _ => [_mm_unpacklo_epi64(a, b), _mm_unpackhi_epi64(a, b)],
        }
    }
}

#[cfg(target_arch = "aarch64")]
#[inline(always)]
fn zip<T>(a: Register, b: Register) -> [Register; 2] {
    use std::arch::aarch64::*;

    use bytemuck::cast;
    // SAFETY: every 64-bit ARM CPU has NEON.
    unsafe {
        match size_of::<T>() {
            1 => [vzip1q_u8(a, b), vzip2q_u8(a, b)],
            2 => cast([vzip1q_u16(cast(a), cast(b)), vzip2q_u16(cast(a), cast(b))]),
            4 => cast([vzip1q_u32(cast(a), cast(b)), vzip2q_u32(cast(a), cast(b))]),
            _ => cast([vzip1q_u64(cast(a), cast(b)), vzip2q_u64(cast(a), cast(b))]),
        }
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
#[inline(always)]
fn zip<T: Pod>(a: Register, b: Register) -> [Register; 2] {
    let (sources, mut zipped) = ([&a, &b].map(|it| bytemuck::cast_slice::<_, T>(it)), [[0; 2]; 2]);
    for (index, element) in bytemuck::cast_slice_mut::<_, T>(&mut zipped).iter_mut().enumerate() {
        *element = sources[index % 2][index / 2];
    }
    zipped
}
