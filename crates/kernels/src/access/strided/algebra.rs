//! Reasoning about views, so that a kernel can read or write through one in place of a copy.

use super::view::{View, ViewAxis, dense_strides};
use crate::Slice;
use crate::access::matrix::Matrix;

/// Where each matrix of a batch lies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Matrices {
    /// The first element of each.
    pub origins: View,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl View {
    /// The view that repeats a dense array of `shape` to fill `target`, to which it broadcasts.
    pub fn broadcast(shape: &[usize], target: &[usize]) -> Self {
        let own = shape.iter().zip(dense_strides(shape));
        let own = own.map(|(&len, stride)| if len == 1 { 0 } else { stride as isize });
        let strides = std::iter::repeat_n(0, target.len() - shape.len()).chain(own);
        Self::new(0, target.iter().copied().zip(strides))
    }

    /// The one view that picks what this one would pick from the output of `source`, if there is one.
    pub fn through(&self, source: &Self) -> Option<Self> {
        if self.len() == 0 {
            return None;
        }
        // An index into the source's output has a digit for each of its axes. Stepping along one of
        // our axes is a fixed stride in the source's input for as long as no digit carries.
        let spans = dense_strides(&source.axes.iter().map(|axis| axis.len).collect::<Vec<_>>());
        let mut greatest_digits: Vec<usize> =
            spans.iter().zip(&source.axes).map(|(span, axis)| self.offset / span % axis.len).collect();
        let mut axes = Vec::new();
        for axis in self.axes.iter().rev() {
            let (mut len, mut stride) = (axis.len, usize::try_from(axis.stride).ok()?);
            while len > 1 && stride > 0 {
                let digit = spans.iter().position(|&span| span <= stride)?;
                let (step, radix) = (stride / spans[digit], source.axes[digit].len);
                let taken = len.min(radix.div_ceil(step));
                greatest_digits[digit] += step * (taken - 1);
                let is_regular = stride.is_multiple_of(spans[digit]) && len.is_multiple_of(taken);
                if !is_regular || taken == 1 || greatest_digits[digit] >= radix {
                    return None;
                }
                axes.push((taken, step as isize * source.axes[digit].stride));
                (len, stride) = (len / taken, stride * taken);
            }
            axes.push((len, 0));
        }
        Some(Self::new(source.origin(&source.axes, self.offset) as usize, axes.into_iter().rev()))
    }

    /// Where each input element goes, if the view takes each of the first so many exactly once.
    pub fn inverse(&self) -> Option<Self> {
        let spans = dense_strides(&self.axes.iter().map(|axis| axis.len).collect::<Vec<_>>());
        let mut axes: Vec<(&ViewAxis, usize)> = self.axes.iter().zip(spans).collect();
        axes.sort_by_key(|(axis, _)| std::cmp::Reverse(axis.stride));
        let in_order = Self::new(self.offset, axes.iter().map(|(axis, _)| (axis.len, axis.stride)));
        in_order.is_dense().then(|| Self::new(0, axes.iter().map(|&(axis, span)| (axis.len, span as isize))))
    }

    /// The view's output as a batch of matrices that are not empty, if each has fixed strides.
    pub fn matrices(&self, rows: usize, columns: usize) -> Option<Matrices> {
        let mut axes: Vec<(usize, isize)> = self.axes.iter().map(|axis| (axis.len, axis.stride)).collect();
        let mut split_off = |len: usize| {
            axes.retain(|&(len, _)| len != 1);
            if len == 1 {
                return Some(1);
            }
            let (whole, stride) = axes.pop().filter(|(whole, _)| len > 0 && whole.is_multiple_of(len))?;
            axes.push((whole / len, stride * len as isize));
            usize::try_from(stride).ok()
        };
        let (column_stride, row_stride) = (split_off(columns)?, split_off(rows)?);
        Some(Matrices { origins: Self::new(self.offset, axes), row_stride, column_stride })
    }
}

impl Matrices {
    /// Takes the first element's index, the length and stride of each axis of the batch, and the
    /// strides of rows and of columns.
    pub fn new(offset: usize, batch: &[(usize, usize)], [row_stride, column_stride]: [usize; 2]) -> Self {
        let origins = View::new(offset, batch.iter().map(|&(len, stride)| (len, stride as isize)));
        Self { origins, row_stride, column_stride }
    }

    pub fn transposed(self) -> Self {
        Self { row_stride: self.column_stride, column_stride: self.row_stride, ..self }
    }

    /// Whether rows or columns lie together, as a [`Matrix`] needs.
    pub fn has_unit_stride(&self) -> bool {
        self.row_stride == 1 || self.column_stride == 1
    }

    /// The index of the first element of a row of one matrix.
    pub(crate) fn row_start(&self, matrix: usize, row: usize) -> usize {
        self.origins.origin(&self.origins.axes, matrix) as usize + row * self.row_stride
    }

    pub(crate) fn matrix<'a>(&self, data: Slice<'a>, index: usize) -> Matrix<'a> {
        let Self { row_stride, column_stride, .. } = *self;
        Matrix { data, row_stride, column_stride }.offset(self.row_start(index, 0))
    }

    /// Whether there are `count` matrices, and at this size no two elements share a place and none leaves a gap.
    pub(crate) fn is_permutation(&self, count: usize, rows: usize, columns: usize) -> bool {
        self.origins.len() == count && self.view(rows, columns).inverse().is_some()
    }

    /// The view that makes a dense batch of matrices of this size.
    pub fn view(&self, rows: usize, columns: usize) -> View {
        let matrix = [(rows, self.row_stride as isize), (columns, self.column_stride as isize)];
        View::new(self.origins.offset, self.origins.axes().chain(matrix))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Random;

    fn picks(view: &View) -> Vec<usize> {
        (0..view.len()).map(|index| view.origin(&view.axes, index) as usize).collect()
    }

    /// Reshapes `len` elements, and then permutes, slices and repeats the axes.
    fn random_view(random: &mut Random, mut len: usize) -> View {
        let mut below = |bound: usize| random.bits() as usize % bound;
        let (mut offset, mut stride, mut axes) = (0, 1, Vec::new());
        while len > 1 {
            let whole =
                (2 + below(5)..).find(|&whole| len.is_multiple_of(whole) || whole > len).unwrap().min(len);
            let (start, step) = if below(5) == 0 { (below(whole), 1 + below(2)) } else { (0, 1) };
            axes.insert(below(axes.len() + 1), ((whole - start).div_ceil(step), (stride * step) as isize));
            (offset, stride, len) = (offset + start * stride, stride * whole, len / whole);
        }
        if below(5) == 0 {
            axes.insert(below(axes.len() + 1), (2, 0));
        }
        View::new(offset, axes)
    }

    #[test]
    fn derived_views_pick_the_same_elements() {
        let (mut random, mut found) = (Random(3), [0; 3]);
        for _ in 0..3000 {
            let source = random_view(&mut random, 144);
            let view = random_view(&mut random, source.len());
            let (first, second) = (picks(&source), picks(&view));
            if let Some(both) = view.through(&source) {
                assert_eq!(picks(&both), second.iter().map(|&index| first[index]).collect::<Vec<_>>());
                found[0] += 1;
            }
            if let Some(inverse) = source.inverse() {
                assert!(picks(&inverse).into_iter().map(|index| first[index]).eq(0..first.len()));
                found[1] += 1;
            }
            if let Some(matrices) = source.matrices(3, 2) {
                let at =
                    |index| matrices.row_start(index / 6, index / 2 % 3) + index % 2 * matrices.column_stride;
                assert_eq!((0..first.len()).map(at).collect::<Vec<_>>(), first);
                found[2] += 1;
            }
        }
        assert!(found.iter().all(|&count| count > 100), "{found:?}");
    }
}
