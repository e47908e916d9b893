//! The casts of automatic mixed precision, as MXNet defined them.

use super::cast::cast;
use crate::{DType, Error, Result, Tensor};

/// Which of its inputs' types [`amp_multicast`] casts to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Towards {
    /// Float32 if any input has it.
    #[default]
    Widest,
    /// A half type if any input has one.
    Narrowest,
}

/// Casts a float32, float16 or bfloat16 tensor to the float type `dtype`, and passes others through.
pub fn amp_cast(x: &Tensor, dtype: DType) -> Result<Tensor> {
    shared_or_cast(x, amp_cast_type(x.dtype(), dtype)?)
}

/// The type that [`amp_cast`] gives a tensor of type `from`.
pub fn amp_cast_type(from: DType, to: DType) -> Result<DType> {
    if !to.inner().is_float() {
        return Err(Error::wrong_type(format!("amp_cast casts to a float type, not to {to}")));
    }
    Ok(if is_cast(from) { to } else { from })
}

/// Casts the float32, float16 and bfloat16 tensors to one type, and passes others through.
///
/// Neither half type holds the other, so float16 with bfloat16 always gives float32.
pub fn amp_multicast(xs: &[Tensor], towards: Towards) -> Result<Vec<Tensor>> {
    let types = amp_multicast_types(&xs.iter().map(Tensor::dtype).collect::<Vec<_>>(), towards);
    xs.iter().zip(types).map(|(x, dtype)| shared_or_cast(x, dtype)).collect()
}

/// The types that [`amp_multicast`] gives tensors of these types.
pub fn amp_multicast_types(types: &[DType], towards: Towards) -> Vec<DType> {
    let halves_win = towards == Towards::Narrowest || !types.contains(&DType::F32);
    let common = match [DType::F16, DType::BF16].map(|half| halves_win && types.contains(&half)) {
        [true, false] => DType::F16,
        [false, true] => DType::BF16,
        _ => DType::F32,
    };
    types.iter().map(|&dtype| if is_cast(dtype) { common } else { dtype }).collect()
}

/// The gradient of [`amp_cast`], or of one output of [`amp_multicast`]: `dy` in the input's type.
pub fn amp_backward(dy: &Tensor, input: DType) -> Result<Tensor> {
    shared_or_cast(dy, input)
}

fn is_cast(dtype: DType) -> bool {
    dtype.inner().is_vectorised()
}

fn shared_or_cast(x: &Tensor, dtype: DType) -> Result<Tensor> {
    if x.dtype() == dtype { Ok(x.clone()) } else { cast(x, dtype) }
}
