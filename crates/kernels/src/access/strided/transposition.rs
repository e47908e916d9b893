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
            let (source, target) = (
                source + (rows.start + columns.start * column_stride) as isize,
                target + rows.start * row_stride + columns.start,
            );
            // Small planes follow one another along the innermost of the other axes.
            let (count, [source_step, target_step]) = match self.outer.last() {
                Some(&(ViewAxis { len, stride: stride @ 0.. }, span)) if per_plane == 1 => {
                    ((len - plane % len).min(tiles.len()), [stride as usize, span])
                }
                _ => (1, [0, 0]),
            };
            let (source, size) = (&input[source as usize..], [rows.len(), columns.len()]);
            let last_row = (count - 1) * target_step + (rows.len() - 1) * row_stride;
            let target = output.pointer::<T>(target..target + last_row + columns.len());
            let last_column = (count - 1) * source_step + (columns.len() - 1) * column_stride;
            assert!(last_column + rows.len() <= source.len());
            let series = (0..count).map(|step| Tile {
                source: &source[step * source_step..],
                target: target.wrapping_add(step * target_step),
                size,
                column_stride,
                row_stride,
            });
            // SAFETY: the source and the target were checked up to the last tile, and no other task has these.
            unsafe {
                match size {
                    [rows, columns] if rows >= SIDE && columns >= SIDE => {
                        series.for_each(|tile| tile.copy_squares::<SIDE>())
                    }
                    [rows, 2] if rows >= SIDE && row_stride == 2 => {
                        series.for_each(|tile| tile.copy_pairs::<SIDE>())
                    }
                    _ => series.for_each(|tile| tile.copy_narrow::<SIDE>()),
                }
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

/// Where the pieces of `SIDE` that cover `len` start. The last overlaps the one before.
#[inline(always)]
fn starts<const SIDE: usize>(len: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(SIDE)).map(move |piece| (piece * SIDE).min(len - SIDE))
}

/// `SIDE` elements fill a register. Each method needs the source to be readable, and the target writable,
/// at every element of the tile.
impl<T: Pod> Tile<'_, T> {
    /// For a tile with at least `SIDE` rows and columns.
    #[inline(always)]
    unsafe fn copy_squares<const SIDE: usize>(self) {
        for row in starts::<SIDE>(self.size[0]) {
            for column in starts::<SIDE>(self.size[1]) {
                // SAFETY: the square is within the tile.
                unsafe { self.square::<SIDE>(row, column, [SIDE; 2]) };
            }
        }
    }

    /// For a tile with at least `SIDE` rows, which are two long and lie together, as in a channel shuffle.
    #[inline(always)]
    unsafe fn copy_pairs<const SIDE: usize>(self) {
        for row in starts::<SIDE>(self.size[0]) {
            // SAFETY: those rows are within the tile.
            unsafe {
                let zipped = zip::<T>(self.load(row, 0), self.load(row, 1));
                self.target.add(2 * row).cast::<[Register; 2]>().write_unaligned(zipped);
            }
        }
    }

    /// For a tile with fewer than `SIDE` rows or columns.
    #[inline(always)]
    unsafe fn copy_narrow<const SIDE: usize>(self) {
        let Self { source, size: [rows, columns], column_stride, row_stride, .. } = self;
        let (mut rows_left, mut columns_left) = (0..rows, 0..columns);
        // SAFETY: each branch says why it may go beyond the tile's elements.
        unsafe {
            if columns >= SIDE {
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
