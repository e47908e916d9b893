//! Operators' inputs, and the checks that operators share.

use halfwise_kernels::Operand;

use crate::{DType, Error, Result, Tensor, TensorView, TensorViewMut};

/// An input of an operator that writes to the caller's memory: a tensor, or that memory itself.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a>(Option<TensorView<'a>>);

impl<'a> Input<'a> {
    /// What the output holds before the call: the operator works in place.
    pub const OUTPUT: Self = Self(None);

    pub(super) fn view(self, out: &'a TensorViewMut) -> TensorView<'a> {
        self.0.unwrap_or_else(|| out.view())
    }

    pub(super) fn operand(self) -> Operand<'a> {
        self.0.map_or(Operand::Output, |view| view.0.data().into())
    }
}

impl<'a> From<TensorView<'a>> for Input<'a> {
    fn from(view: TensorView<'a>) -> Self {
        Self(Some(view))
    }
}

impl<'a> From<&'a Tensor> for Input<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        tensor.view().into()
    }
}

/// Allocates a result and has `write` fill it. Whatever `write` returns comes second.
pub(super) fn new_tensor<R>(
    dtype: DType,
    shape: &[usize],
    write: impl FnOnce(TensorViewMut) -> Result<R>,
) -> Result<(Tensor, R)> {
    let mut tensor = Tensor::zeros(dtype, shape)?;
    let extra = write(tensor.view_mut())?;
    Ok((tensor, extra))
}

/// What the checks look at, in a tensor on any device.
#[derive(Clone, Copy)]
pub(crate) struct TensorForm<'a> {
    pub dtype: DType,
    pub shape: &'a [usize],
}

impl<'a> From<TensorView<'a>> for TensorForm<'a> {
    fn from(tensor: TensorView<'a>) -> Self {
        Self { dtype: tensor.dtype(), shape: tensor.shape() }
    }
}

pub(super) fn check_float<'a>(name: &str, tensor: impl Into<TensorForm<'a>>) -> Result<()> {
    match tensor.into().dtype {
        dtype if dtype.inner().is_vectorised() => Ok(()),
        dtype => {
            Err(Error::wrong_type(format!("{name} is {dtype}, but must be float16, bfloat16 or float32")))
        }
    }
}

pub(crate) fn check_form<'a>(
    name: &str,
    tensor: impl Into<TensorForm<'a>>,
    dtype: DType,
    shape: &[usize],
) -> Result<()> {
    let tensor = tensor.into();
    if tensor.dtype != dtype {
        return Err(Error::wrong_type(format!("{name} is {}, but must be {dtype}", tensor.dtype)));
    }
    if tensor.shape != shape {
        return Err(Error::wrong_value(format!(
            "{name} has shape {:?}, but must have {shape:?}",
            tensor.shape
        )));
    }
    Ok(())
}

/// Checks that `x` is a float, and that `dy`, if any, and `out` have its type and shape.
pub(super) fn check_alike(x: Input, dy: Option<Input>, out: &TensorViewMut) -> Result<()> {
    check_forms(x.view(out).into(), dy.map(|dy| dy.view(out).into()), out.view().into())
}

pub(super) fn check_forms(x: TensorForm, dy: Option<TensorForm>, out: TensorForm) -> Result<()> {
    check_float("x", x)?;
    dy.map_or(Ok(()), |dy| check_form("dy", dy, x.dtype, x.shape))?;
    check_form("out", out, x.dtype, x.shape)
}
