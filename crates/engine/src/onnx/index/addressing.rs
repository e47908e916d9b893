//! The two ways in which indices name places, each shared by a gather and a scatter.

use halfwise_kernels::strided::dense_strides;
use halfwise_kernels::{Slice, halt};

use crate::Result;
use crate::cpu::movement::positions;
use crate::operator::axis_index;

/// An index replaces one coordinate of its own place.
pub struct Elements {
    /// The length and stride of the data's indexed axis.
    len: usize,
    stride: usize,
    /// For each axis of the indices, its length and the data's stride, which is zero for the indexed one.
    axes: Vec<(usize, usize)>,
}

impl Elements {
    pub fn new(data: &[usize], indices: &[usize], axis: i64) -> Result<Self> {
        let axis = axis_index(axis, data.len())?;
        let fits = |other: usize| other == axis || indices[other] <= data[other];
        ensure!(
            indices.len() == data.len() && (0..data.len()).all(fits),
            "the indices {indices:?} do not fit the data {data:?} along axis {axis}"
        );
        let mut strides = dense_strides(data);
        let stride = std::mem::take(&mut strides[axis]);
        Ok(Self { len: data[axis], stride, axes: indices.iter().copied().zip(strides).collect() })
    }

    /// The element of the data that each index names.
    pub fn positions(&self, indices: Slice) -> Result<Vec<usize>> {
        let mut positions = positions(indices, &[self.len])?;
        let (&(columns, column_stride), outer) = self.axes.split_last().expect("there is an indexed axis");
        for (mut rest, row) in positions.chunks_exact_mut(columns.max(1)).enumerate() {
            let mut origin = 0;
            for &(len, stride) in outer.iter().rev() {
                origin += rest % len * stride;
                rest /= len;
            }
            for (column, position) in row.iter_mut().enumerate() {
                *position = origin + column * column_stride + *position * self.stride;
            }
        }
        Ok(positions)
    }
}

/// The last axis of the indices holds coordinates for the data's first axes after the batch.
pub struct Tuples {
    /// The shape of all the slices that are named.
    pub shape: Vec<usize>,
    /// The elements in one slice.
    pub run: usize,
    lens: Vec<usize>,
    batches: usize,
    per_batch: usize,
}

impl Tuples {
    pub fn new(data: &[usize], indices: &[usize], batch_axes: usize) -> Result<Self> {
        let fits = |&(&depth, outer): &(&usize, &[usize])| {
            outer.get(..batch_axes).is_some_and(|batch| data.starts_with(batch))
                && depth <= data.len() - batch_axes
        };
        let Some((&depth, outer)) = indices.split_last().filter(fits) else {
            bail!("the indices {indices:?} do not fit the data {data:?} with {batch_axes} batch axes")
        };
        let (lens, slice) = data[batch_axes..].split_at(depth);
        Ok(Self {
            shape: [outer, slice].concat(),
            run: slice.iter().product(),
            lens: lens.to_vec(),
            batches: outer[..batch_axes].iter().product(),
            per_batch: outer[batch_axes..].iter().product(),
        })
    }

    /// The slice of the data that each tuple names.
    pub fn positions(&self, indices: Slice) -> Result<Vec<usize>> {
        let (coordinates, depth) = (positions(indices, &self.lens)?, self.lens.len());
        let position = |tuple: usize| {
            let coordinates = coordinates[tuple * depth..].iter().zip(&self.lens);
            coordinates
                .fold(tuple / self.per_batch, |position, (coordinate, len)| position * len + coordinate)
        };
        Ok(halt::collected((0..self.batches * self.per_batch).map(position)))
    }
}
