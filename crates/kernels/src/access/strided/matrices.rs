//! Batches of strided matrices, which a kernel reads or writes in place of a copy.

use super::view::View;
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

    /// The index of the first element of a row of one matrix.
    pub(crate) fn row_start(&self, matrix: usize, row: usize) -> usize {
        self.origins.origin(&self.origins.axes, matrix) as usize + row * self.row_stride
    }

    pub fn matrix<'a>(&self, data: Slice<'a>, index: usize) -> Matrix<'a> {
        let Self { row_stride, column_stride, .. } = *self;
        Matrix { data, row_stride, column_stride }.offset(self.row_start(index, 0))
    }

    /// Whether there are `count` matrices, and at this size no two elements share a place and none leaves a gap.
    pub(crate) fn is_permutation(&self, count: usize, rows: usize, columns: usize) -> bool {
        let view = self.view(rows, columns);
        let mut axes = Vec::from_iter(view.axes());
        axes.sort_by_key(|&(_, stride)| std::cmp::Reverse(stride));
        self.origins.len() == count && View::new(view.offset(), axes).is_dense()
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

    #[test]
    fn only_matrices_that_fill_their_memory_once_are_a_permutation() {
        let heads =
            |batch_stride, strides| Matrices::new(0, &[(3, batch_stride)], strides).is_permutation(3, 5, 4);
        assert!(heads(20, [4, 1]) && heads(4, [12, 1]) && heads(20, [1, 5]));
        assert!(!heads(0, [4, 1]) && !heads(21, [4, 1]) && !heads(4, [4, 1]));
    }
}
