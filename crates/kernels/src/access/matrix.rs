//! Reading blocks of a strided matrix as float32.

use std::ops::Range;

use crate::access::staging::widen_bytes;
use crate::simd::{MAX_LANES, Simd};
use crate::{DType, Float, Isa, Slice, vectorized, with_float};

/// A matrix within a slice, which need not be aligned. One of its strides is 1.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a> {
    pub data: Slice<'a>,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl<'a> Matrix<'a> {
    pub fn row_major(data: Slice<'a>, row_stride: usize) -> Self {
        Self { data, row_stride, column_stride: 1 }
    }

    pub fn transposed(self) -> Self {
        Self { data: self.data, row_stride: self.column_stride, column_stride: self.row_stride }
    }

    /// The matrix of the same strides that starts `offset` elements later.
    #[inline]
    pub fn offset(self, offset: usize) -> Self {
        Self { data: self.data.range(offset..self.data.len()), ..self }
    }

    /// The elements as they lie, if they are aligned and each row is contiguous.
    pub(crate) fn in_place(self) -> Option<Slice<'a>> {
        let is_aligned = self.data.bytes().as_ptr().addr().is_multiple_of(self.data.dtype().size());
        (self.column_stride == 1 && is_aligned).then_some(self.data)
    }

    /// The elements as they lie, if they are float32 rows that are `stride` apart.
    pub(crate) fn as_floats(self, stride: usize) -> Option<&'a [f32]> {
        self.in_place()
            .filter(|data| data.dtype() == DType::F32 && self.row_stride == stride)
            .map(Slice::typed)
    }

    /// Widens a block into `target`, whose rows are `stride` apart.
    pub(crate) fn read(
        &self,
        isa: Isa,
        rows: Range<usize>,
        columns: Range<usize>,
        target: &mut [f32],
        stride: usize,
    ) {
        if rows.is_empty() || columns.is_empty() {
            return;
        }
        let block = self.offset(rows.start * self.row_stride + columns.start * self.column_stride);
        let size = [rows.len(), columns.len()];
        match self.column_stride {
            1 => block.read_rows(isa, size, target, stride),
            _ => block.read_columns(isa, size, target, stride),
        }
    }

    /// Widens the first rows and columns, at least one of each, of a matrix whose column stride is 1.
    #[inline(always)]
    pub(crate) fn read_rows(&self, isa: Isa, [rows, columns]: [usize; 2], target: &mut [f32], stride: usize) {
        let is_dense = self.row_stride == columns && stride == columns;
        let size = if is_dense { [1, rows * columns] } else { [rows, columns] };
        with_float!(self.data.dtype(), T => {
            vectorized!(isa, simd => self.read_rows_as::<_, T>(simd, size, target, stride))
        });
    }

    #[inline(always)]
    fn read_rows_as<S: Simd, T: Float>(
        &self,
        simd: S,
        [rows, columns]: [usize; 2],
        target: &mut [f32],
        stride: usize,
    ) {
        let source =
            &self.data.bytes()[..span(rows, self.row_stride, columns).saturating_mul(size_of::<T>())];
        let target = &mut target[..span(rows, stride, columns)];
        if !(S::LANES..=4 * S::LANES).contains(&columns) {
            for row in 0..rows {
                let source = &source[row * self.row_stride * size_of::<T>()..][..columns * size_of::<T>()];
                widen_bytes::<S, T>(simd, source, &mut target[row * stride..][..columns]);
            }
            return;
        }
        // Short rows go without a loop of their own. Vectors past the end overlap the last.
        let (source, target, last) = (source.as_ptr().cast::<T>(), target.as_mut_ptr(), columns - S::LANES);
        macro_rules! copy {
            ($($column:expr),*) => {
                for row in 0..rows {
                    // SAFETY: both slices hold every row, and no vector starts after `last`.
                    $(unsafe { simd.write(simd.read(source.add(row * self.row_stride + $column)), target.add(row * stride + $column)) };)*
                }
            };
        }
        match columns.div_ceil(S::LANES) {
            1 | 2 => copy!(0, last),
            3 => copy!(0, S::LANES, last),
            _ => copy!(0, S::LANES, 2 * S::LANES, last),
        }
    }

    #[inline(always)]
    fn read_columns(&self, isa: Isa, size: [usize; 2], target: &mut [f32], stride: usize) {
        with_float!(self.data.dtype(), T => {
            vectorized!(isa, simd => self.read_columns_as::<_, T>(simd, size, target, stride))
        });
    }

    #[inline(always)]
    fn read_columns_as<S: Simd, T: Float>(
        &self,
        simd: S,
        [rows, columns]: [usize; 2],
        target: &mut [f32],
        stride: usize,
    ) {
        assert!(self.row_stride == 1);
        let source = self.data.range(0..span(columns, self.column_stride, rows)).bytes().as_ptr().cast::<T>();
        let at = |row: usize, column: usize| source.wrapping_add(column * self.column_stride + row);
        let (whole_rows, whole_columns) = (rows - rows % S::LANES, columns - columns % S::LANES);
        for column in (0..whole_columns).step_by(S::LANES) {
            for row in (0..whole_rows).step_by(S::LANES) {
                let square = &mut [simd.splat(0.0); MAX_LANES][..S::LANES];
                for (lane, vector) in square.iter_mut().enumerate() {
                    // SAFETY: the square is inside the block, whose extent `source` was checked for.
                    *vector = unsafe { simd.read(at(row, column + lane)) };
                }
                simd.transpose(square);
                for (lane, &vector) in square.iter().enumerate() {
                    simd.store(vector, &mut target[(row + lane) * stride + column..]);
                }
            }
        }
        for row in 0..rows {
            for column in if row < whole_rows { whole_columns } else { 0 }..columns {
                // SAFETY: the element is inside the block.
                target[row * stride + column] = unsafe { at(row, column).read_unaligned() }.widen();
            }
        }
    }
}

/// The elements from the first to the last of `rows` rows of `len`. It never wraps, so it can vouch for a pointer.
#[inline(always)]
pub(crate) fn span(rows: usize, stride: usize, len: usize) -> usize {
    (rows - 1).saturating_mul(stride).saturating_add(len)
}

/// The elements from the first to the last of `rows` rows of `len`, which have a `gap` between them.
#[inline]
pub(crate) fn extent(rows: usize, len: usize, gap: usize) -> usize {
    (rows * (len + gap)).saturating_sub(gap)
}

/// A row stride of at least `len` floats that spreads successive rows over the cache's sets.
pub(crate) fn padded_stride(len: usize) -> usize {
    len.next_multiple_of(16) | 16
}
