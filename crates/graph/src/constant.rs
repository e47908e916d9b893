//! Tensors as files store them.

use crate::{ElemType, Error, Extra, Tensor};

/// A tensor stored in a file.
#[derive(Clone, Debug)]
pub enum Constant {
    Dense(Tensor),
    Sparse(Box<SparseTensor>),
    /// One that is carried but not computed with.
    Opaque {
        elem: ElemType,
        stored: Extra,
    },
}

/// A tensor that is zero except at the places listed.
#[derive(Clone, Debug)]
pub struct SparseTensor {
    pub shape: Vec<usize>,
    pub values: Tensor,
    /// For each value, an int64 position in row-major order or a row of coordinates.
    pub indices: Tensor,
}

impl Constant {
    pub fn elem(&self) -> ElemType {
        match self {
            Self::Dense(tensor) => ElemType::Plain(tensor.dtype()),
            Self::Sparse(sparse) => ElemType::Plain(sparse.values.dtype()),
            Self::Opaque { elem, .. } => *elem,
        }
    }

    /// Its shape, unless it is opaque.
    pub fn shape(&self) -> Option<&[usize]> {
        match self {
            Self::Dense(tensor) => Some(tensor.shape()),
            Self::Sparse(sparse) => Some(&sparse.shape),
            Self::Opaque { .. } => None,
        }
    }

    /// The tensor to compute with. A dense one is shared, not copied. Strings give their [codes](crate::text).
    pub fn to_dense(&self) -> Result<Tensor, Error> {
        match self {
            Self::Dense(tensor) => Ok(tensor.clone()),
            Self::Sparse(sparse) => sparse.to_dense(),
            Self::Opaque { elem: ElemType::STRING, stored } => crate::onnx::tensor::codes(stored),
            Self::Opaque { elem, .. } => Err(Error::unsupported(format!("{elem} tensors are not supported"))),
        }
    }
}

impl From<Tensor> for Constant {
    fn from(tensor: Tensor) -> Self {
        Self::Dense(tensor)
    }
}

impl SparseTensor {
    fn to_dense(&self) -> Result<Tensor, Error> {
        let mut dense = Tensor::zeros(self.values.dtype(), &self.shape)?;
        let (len, size) = (dense.len(), dense.dtype().size());
        let axes: &[usize] = match *self.indices.shape() {
            [count] if count == self.values.len() => &[len],
            [count, rank] if count == self.values.len() && rank == self.shape.len() => &self.shape,
            _ => return Err(self.misfit()),
        };
        let indices = self.indices.to_vec::<i64>().ok_or_else(|| self.misfit())?;
        let bytes = dense.data_mut().bytes();
        for (row, value) in self.values.data().bytes().chunks(size).enumerate() {
            let index = &indices[row * axes.len()..][..axes.len()];
            let position = position(index, axes).ok_or_else(|| {
                Error::new(format!("the sparse index {index:?} is outside the shape {:?}", self.shape))
            })?;
            bytes[position * size..][..size].copy_from_slice(value);
        }
        Ok(dense)
    }

    fn misfit(&self) -> Error {
        let Self { shape, values, indices } = self;
        Error::new(format!("{indices:?} cannot index {} values of a sparse tensor {shape:?}", values.len()))
    }
}

fn position(index: &[i64], axes: &[usize]) -> Option<usize> {
    index.iter().zip(axes).try_fold(0, |position, (&at, &len)| {
        usize::try_from(at).ok().filter(|&at| at < len).map(|at| position * len + at)
    })
}
