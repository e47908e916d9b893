//! Stored tensors to and from their messages.

use std::mem::take;

use bytes::Bytes;

use super::proto::{SparseTensorProto, TensorProto};
use crate::{Constant, DType, ElemType, Error, Extra, SparseTensor, Tensor, element_count, text};

fn elem(proto: &TensorProto) -> ElemType {
    ElemType::from_code(proto.data_type.unwrap_or(0))
}

fn shape(dims: &[i64]) -> Result<Vec<usize>, Error> {
    let shape: Result<_, _> = dims.iter().map(|&len| usize::try_from(len)).collect();
    shape.map_err(|_| Error::new(format!("the shape {dims:?} has a negative length")))
}

fn dims(shape: &[usize]) -> Vec<i64> {
    shape.iter().map(|&len| len as i64).collect()
}

/// How many bytes the tensor's type and shape call for, if we compute with that type.
pub fn byte_len(proto: &TensorProto) -> Option<usize> {
    let len = element_count(&shape(&proto.dims).ok()?)?;
    match elem(proto) {
        ElemType::INT4 | ElemType::UINT4 => Some(len.div_ceil(2)),
        elem => len.checked_mul(elem.dtype()?.size()),
    }
}

/// Takes the value out of `proto`, leaving its name and documentation.
pub fn take_dense(proto: &mut TensorProto) -> Result<Constant, Error> {
    Ok(match elem(proto) {
        ElemType::Plain(dtype) => Constant::Dense(take_tensor(proto, dtype)?),
        elem => Constant::Opaque { elem, stored: Extra::keep(take(proto)) },
    })
}

pub fn take_sparse(proto: &mut SparseTensorProto) -> Result<Constant, Error> {
    let (ElemType::Plain(value_type), ElemType::Plain(index_type)) =
        (elem(&proto.values), elem(&proto.indices))
    else {
        return Ok(Constant::Opaque { elem: elem(&proto.values), stored: Extra::keep(take(proto)) });
    };
    Ok(Constant::Sparse(Box::new(SparseTensor {
        shape: shape(&take(&mut proto.dims))?,
        values: take_tensor(proto.values.get_or_insert_default(), value_type)?,
        indices: take_tensor(proto.indices.get_or_insert_default(), index_type)?,
    })))
}

fn take_tensor(proto: &mut TensorProto, dtype: DType) -> Result<Tensor, Error> {
    proto.data_type = None;
    let shape = shape(&take(&mut proto.dims))?;
    let listed = match dtype {
        DType::F32 => joined(take(&mut proto.float_data)),
        DType::F64 => joined(take(&mut proto.double_data)),
        DType::I64 => low_bytes(take(&mut proto.int64_data), i64::to_le_bytes, dtype),
        DType::U32 | DType::U64 => low_bytes(take(&mut proto.uint64_data), u64::to_le_bytes, dtype),
        _ => low_bytes(take(&mut proto.int32_data), i32::to_le_bytes, dtype),
    };
    let bytes = proto.raw_data.take().filter(|raw| !raw.is_empty()).unwrap_or(listed);
    Ok(Tensor::from_bytes(dtype, &shape, bytes)?)
}

impl Constant {
    /// The shape of a dense tensor of int4 or uint4, and its bytes. Each has two elements, the first in its low bits.
    pub fn nibbles(&self) -> Result<Option<(Vec<usize>, Tensor)>, Error> {
        let Self::Opaque { elem: ElemType::INT4 | ElemType::UINT4, stored } = self else { return Ok(None) };
        let mut proto = stored.rest::<TensorProto>();
        let shape = shape(&proto.dims)?;
        let Some(len) = element_count(&shape).filter(|_| elem(&proto) == self.elem()) else {
            return Ok(None);
        };
        proto.dims = dims(&[len.div_ceil(2)]);
        Ok(Some((shape, take_tensor(&mut proto, DType::U8)?)))
    }
}

fn joined(mut runs: Vec<Bytes>) -> Bytes {
    if runs.len() == 1 { runs.remove(0) } else { runs.concat().into() }
}

/// Narrow types, the bits of half-precision ones included, are listed in wider integers.
fn low_bytes<T, const N: usize>(values: Vec<T>, to_bytes: fn(T) -> [u8; N], dtype: DType) -> Bytes {
    values.into_iter().flat_map(|value| to_bytes(value).into_iter().take(dtype.size())).collect()
}

impl Constant {
    /// A scalar, if there is no `len`, or else a vector.
    pub(crate) fn of_strings(strings: &[Vec<u8>], len: Option<usize>) -> Self {
        let proto = TensorProto {
            dims: dims(len.as_slice()),
            data_type: Some(ElemType::STRING.code()),
            string_data: strings.iter().cloned().map(Bytes::from).collect(),
            ..TensorProto::default()
        };
        Self::Opaque { elem: ElemType::STRING, stored: Extra::keep(proto) }
    }

    /// Its elements, if they are strings.
    pub(crate) fn strings(&self) -> Vec<Vec<u8>> {
        let Self::Opaque { elem: ElemType::STRING, stored } = self else { return Vec::new() };
        stored.rest::<TensorProto>().string_data.into_iter().map(Vec::from).collect()
    }
}

/// The [codes](crate::text) of a stored tensor of strings.
pub(crate) fn codes(stored: &Extra) -> Result<Tensor, Error> {
    let proto = stored.rest::<TensorProto>();
    if elem(&proto) != ElemType::STRING {
        return Err(Error::unsupported("sparse tensors of strings are not supported"));
    }
    let shape = shape(&proto.dims)?;
    text::check_count(&shape, proto.string_data.len())?;
    Ok(Tensor::new(&shape, &Vec::from_iter(proto.string_data.iter().map(|string| text::code(string))))?)
}

/// A value put back into a message of the kind that holds it.
pub enum StoredTensor {
    Dense(Box<TensorProto>),
    Sparse(SparseTensorProto),
}

/// `dense` and `sparse` are what reading left of the message, whichever it was.
pub fn store(constant: &Constant, dense: TensorProto, mut sparse: SparseTensorProto) -> StoredTensor {
    match constant {
        Constant::Dense(tensor) => StoredTensor::Dense(filled(dense, tensor).into()),
        Constant::Sparse(tensor) => {
            sparse.dims = dims(&tensor.shape);
            sparse.values = filled(sparse.values.take().unwrap_or_default(), &tensor.values).into();
            sparse.indices = filled(sparse.indices.take().unwrap_or_default(), &tensor.indices).into();
            StoredTensor::Sparse(sparse)
        }
        Constant::Opaque { stored, .. } => match stored.rest::<SparseTensorProto>() {
            sparse if sparse != SparseTensorProto::default() => StoredTensor::Sparse(sparse),
            _ => StoredTensor::Dense(Box::new(stored.rest())),
        },
    }
}

fn filled(rest: TensorProto, tensor: &Tensor) -> TensorProto {
    let data_type = Some(ElemType::Plain(tensor.dtype()).code());
    TensorProto { dims: dims(tensor.shape()), data_type, raw_data: Some(tensor.to_bytes()), ..rest }
}
