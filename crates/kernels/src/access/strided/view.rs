//! A strided view, and copying it into a dense array.

use bytemuck::Pod;
use smallvec::SmallVec;

use super::runs::Runs;
use super::transposition::Transposition;
use crate::runtime::split::tasks_wanted;
use crate::{Cpu, Slice, SliceMut, with_bits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ViewAxis {
    pub len: usize,
    pub stride: isize,
}

/// Where the elements of a dense output are found in the input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    pub(super) offset: usize,
    /// Outermost first and at least two, with neighbours merged wherever they can be.
    pub(super) axes: SmallVec<[ViewAxis; 3]>,
}

impl View {
    /// Takes the first element's index, and the length and input stride of each output axis.
    /// A stride may be zero or negative.
    pub fn new(offset: usize, axes: impl IntoIterator<Item = (usize, isize)>) -> Self {
        let mut merged: SmallVec<[ViewAxis; 3]> = SmallVec::new();
        for (len, stride) in axes.into_iter().filter(|&(len, _)| len != 1) {
            match merged.last_mut() {
                Some(outer) if outer.stride == stride.wrapping_mul(len as isize) => {
                    *outer = ViewAxis { len: outer.len * len, stride };
                }
                _ => merged.push(ViewAxis { len, stride }),
            }
        }
        while merged.len() < 2 {
            merged.insert(0, ViewAxis { len: 1, stride: 1 });
        }
        Self { offset, axes: merged }
    }

    /// The view of a dense array of `shape` whose axis `i` is the array's axis `order[i]`.
    pub fn permuted(shape: &[usize], order: &[usize]) -> Self {
        let strides = dense_strides(shape);
        Self::new(0, order.iter().map(|&axis| (shape[axis], strides[axis] as isize)))
    }

    /// The index of the first element.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The length and input stride of each axis that is longer than one, outermost first.
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        self.axes.iter().filter(|axis| axis.len != 1).map(|axis| (axis.len, axis.stride))
    }

    /// Whether the view is the start of the input, in order.
    pub fn is_dense(&self) -> bool {
        self.offset == 0 && matches!(self.axes[..], [ViewAxis { len: 1, .. }, ViewAxis { stride: 1, .. }])
    }

    /// Copies the viewed elements of `input` to `output`.
    pub fn copy(&self, cpu: &Cpu, input: Slice, output: SliceMut) {
        assert_eq!(input.dtype(), output.dtype());
        assert_eq!(output.len(), self.len());
        let [ref outer @ .., rows, row] = self.axes[..] else { unreachable!("there are two axes") };
        if output.is_empty() {
            return;
        }
        if let Some(transposition) = Transposition::of(self) {
            return transposition.copy(cpu, input, output);
        }
        let tasks = tasks_wanted(cpu.threads(), output.len() * if row.stride == 1 { 4 } else { 16 });
        cpu.for_each_piece(output, (self.len() / row.len).div_ceil(tasks) * row.len, |start, piece| {
            with_bits!(input.dtype(), T => {
                let (mut first, mut piece) = (start / row.len, piece.bits::<T>());
                while !piece.is_empty() {
                    let count = (rows.len - first % rows.len).min(piece.len() / row.len);
                    let (plane, rest) = piece.split_at_mut(count * row.len);
                    let origin = self.origin(outer, first / rows.len) + (first % rows.len) as isize * rows.stride;
                    copy_plane(input.bits::<T>(), origin, rows.stride, row, plane);
                    (first, piece) = (first + count, rest);
                }
            });
        });
    }

    pub(super) fn len(&self) -> usize {
        self.axes.iter().map(|axis| axis.len).product()
    }

    pub(super) fn origin(&self, outer: &[ViewAxis], mut plane: usize) -> isize {
        let mut origin = self.offset as isize;
        for axis in outer.iter().rev() {
            origin += (plane % axis.len) as isize * axis.stride;
            plane /= axis.len;
        }
        origin
    }
}

/// The elements between neighbours along each axis of a row-major array.
pub fn dense_strides(shape: &[usize]) -> Vec<usize> {
    let mut strides = vec![1; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis];
    }
    strides
}

fn copy_plane<T: Pod>(input: &[T], origin: isize, row_stride: isize, row: ViewAxis, output: &mut [T]) {
    let start_of = |index: usize| (origin + index as isize * row_stride) as usize;
    match row.stride {
        0 => output
            .chunks_exact_mut(row.len)
            .enumerate()
            .for_each(|(index, output)| output.fill(input[start_of(index)])),
        1 => {
            let runs = Runs {
                count: output.len() / row.len,
                len: row.len,
                source_stride: row_stride,
                target_stride: row.len,
            };
            assert!([0, runs.count - 1].iter().all(|&index| input[start_of(index)..].len() >= row.len));
            // SAFETY: the first run and the last are in the input, and the others lie between them.
            unsafe { runs.copy(input.as_ptr().add(start_of(0)), output.as_mut_ptr()) };
        }
        stride => {
            for (index, output) in output.chunks_exact_mut(row.len).enumerate() {
                let start = start_of(index);
                for (column, output) in output.iter_mut().enumerate() {
                    *output = input[start.wrapping_add_signed(column as isize * stride)];
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;
    use crate::testing::{Random, cpus};

    fn check(offset: usize, axes: &[(usize, isize)]) {
        let expected = axes.iter().fold(vec![offset as i32], |indices, &(len, stride)| {
            indices
                .iter()
                .flat_map(|index| (0..len as i32).map(move |step| index + step * stride as i32))
                .collect()
        });
        let (cpu, mut random) = (&cpus()[0], Random(1));
        // The input ends with the last element that is read.
        let len = expected.iter().max().map_or(0, |&last| last as usize + 1);
        for dtype in [DType::U8, DType::U16, DType::U32, DType::U64] {
            with_bits!(dtype, T => {
                let (input, mut output) = (Vec::from_iter((0..len).map(|_| random.bits() as T)), vec![0 as T; expected.len()]);
                View::new(offset, axes.iter().copied()).copy(cpu, input[..].into(), (&mut output[..]).into());
                assert!(output.into_iter().eq(expected.iter().map(|&index| input[index as usize])), "{dtype} {axes:?}");
            });
        }
    }

    #[test]
    fn copies_every_kind_of_view() {
        check(7, &[]);
        check(0, &[(3, 1), (0, 3)]);
        check(5, &[(4, 30), (5, 6), (6, 1)]);
        check(0, &[(3, 0), (4, 1), (5, 0)]);
        check(119, &[(4, -30), (3, -12), (2, -2)]);
        check(0, &[(7, 64), (3, 448), (64, 1)]);
        (1..=70).for_each(|len| check(400, &[(5, -100), (len, 1)]));
    }

    #[test]
    fn transposes_planes_of_every_size() {
        let sides = [2, 3, 4, 7, 8, 9, 16, 17, 65, 170];
        for (rows, columns) in sides.into_iter().flat_map(|rows| sides.map(|columns| (rows, columns))) {
            let [across, plane] = [rows, rows * columns].map(|len| len as isize);
            check(0, &[(3, plane), (rows, 1), (columns, across)]);
            check(1 + plane as usize, &[(rows, 1), (2, -plane), (columns, across)]);
        }
        check(0, &[(3, 1), (30_000, 3)]);
        check(0, &[(30_000, 1), (3, 30_000)]);
        check(29, &[(2, 116 * 800), (784, 116), (29, 1), (2, 58)]);
    }

    #[test]
    fn moving_unit_axes_moves_nothing() {
        assert!(View::permuted(&[2, 5, 1, 1], &[0, 2, 3, 1]).is_dense());
        assert!(View::permuted(&[1, 1], &[1, 0]).is_dense());
        assert!(!View::permuted(&[2, 5, 3], &[0, 2, 1]).is_dense());
    }
}
