//! Makes arrays, as people save them, what a model's inputs declare.
//!
//! What cannot be mended without guessing is left as it is, for the session to refuse.

use crate::ops::cast;
use crate::{DType, Dim, Error, Result, Tensor, TensorView, ValueInfo};

/// Converts between floats, or between integers, provided that every value is in range.
pub(super) fn to_declared_type(tensor: Tensor, input: &ValueInfo) -> Result<Tensor> {
    let kind = |dtype: DType| (dtype.inner().is_float(), dtype == DType::Bool);
    let from = tensor.dtype();
    let Some(to) = input.dtype().filter(|&to| to != from && kind(to) == kind(from)) else {
        return Ok(tensor);
    };
    let converted = cast(&tensor, to)?;
    let [before, after] = [cast(&tensor, DType::F64)?, cast(&converted, DType::F64)?];
    let is_lost = |&(before, after): &(&f64, &f64)| match to.inner().is_float() {
        true => before.is_finite() && !after.is_finite(),
        false => before != after,
    };
    match before.as_slice()?.iter().zip(after.as_slice()?).find(is_lost) {
        None => Ok(converted),
        Some((value, _)) => Err(Error::wrong_value(format!(
            "input {:?} takes {to}, which cannot hold {value:?}",
            input.name()
        ))),
    }
}

/// Adds a batch axis of one, if that is all that the tensor lacks.
pub(super) fn with_batch_axis(tensor: Tensor, input: &ValueInfo) -> Result<Tensor> {
    let batched = [&[1], tensor.shape()].concat();
    if input.admits(tensor.shape()) || !input.admits(&batched) {
        return Ok(tensor);
    }
    Ok(Tensor::from_inner(tensor.into_inner().reshaped(&batched)?))
}

/// Cuts `tensor` into batches, if it is several of the fixed batch that `input` declares: joined along
/// the batch axis, or stacked along a new one.
pub(super) fn split_stack(tensor: Tensor, input: &ValueInfo) -> Result<Vec<Tensor>> {
    let batch = input.shape().and_then(<[_]>::first).and_then(Dim::fixed);
    let (Some(batch), [count, rest @ ..]) = (batch, tensor.shape()) else { return Ok(vec![tensor]) };
    let (rows, shape) =
        if input.admits(rest) { (1, rest.to_vec()) } else { (batch, [&[batch], rest].concat()) };
    let bytes = tensor.view().as_bytes();
    if input.admits(tensor.shape())
        || bytes.is_empty()
        || !count.is_multiple_of(rows)
        || !input.admits(&shape)
    {
        return Ok(vec![tensor]);
    }
    let pieces = bytes.chunks(bytes.len() / count * rows);
    pieces.map(|piece| Ok(TensorView::from_bytes(tensor.dtype(), &shape, piece)?.to_tensor())).collect()
}
