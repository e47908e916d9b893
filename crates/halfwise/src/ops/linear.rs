//! Linear layers and their gradients.

use super::convolution::{Convolution, Gradients};
use super::input::{check_form, new_tensor};
use crate::{Error, Result, Tensor, TensorView, TensorViewMut};

/// `x · weightᵀ + bias`, where `x` is `[…, inputs]` and the weight `[outputs, inputs]`.
///
/// To write to your own memory, or to compute only some gradients, give matrices to a [`Convolution`].
///
/// ```
/// use halfwise::{Tensor, ops};
///
/// let (x, weight) = (Tensor::new(&[2], &[1.0f32, 2.0])?, Tensor::new(&[1, 2], &[3.0f32, 4.0])?);
/// let y = ops::linear(&x, &weight, None)?;
/// assert_eq!(y.as_slice::<f32>()?, [11.0]);
/// assert_eq!(ops::linear_backward(&y, &x, &weight)?.weight.as_slice::<f32>()?, [11.0, 22.0]);
/// # Ok::<(), halfwise::Error>(())
/// ```
pub fn linear<'a>(
    x: impl Into<TensorView<'a>>,
    weight: impl Into<TensorView<'a>>,
    bias: Option<&[f32]>,
) -> Result<Tensor> {
    let (x, weight) = (x.into(), weight.into());
    let shapes = Shapes::of(x, weight)?;
    let rows = TensorView::from_bytes(x.dtype(), &shapes.x_rows, x.as_bytes())?;
    let write =
        |y: TensorViewMut| Convolution::new().forward_into(rows, weight, bias, reshaped(y, &shapes.y_rows)?);
    Ok(new_tensor(x.dtype(), &shapes.y, write)?.0)
}

/// The gradients of [`linear`], given that of its result.
pub fn linear_backward<'a>(
    dy: impl Into<TensorView<'a>>,
    x: impl Into<TensorView<'a>>,
    weight: impl Into<TensorView<'a>>,
) -> Result<Gradients> {
    let (dy, x, weight, layer) = (dy.into(), x.into(), weight.into(), Convolution::new());
    let shapes = Shapes::of(x, weight)?;
    check_form("dy", dy, x.dtype(), &shapes.y)?;
    let dy = TensorView::from_bytes(dy.dtype(), &shapes.y_rows, dy.as_bytes())?;
    let rows = TensorView::from_bytes(x.dtype(), &shapes.x_rows, x.as_bytes())?;
    let (dx, ()) = new_tensor(x.dtype(), x.shape(), |dx| {
        layer.input_gradient_into(dy, weight, reshaped(dx, &shapes.x_rows)?)
    })?;
    let (dw, ()) = new_tensor(weight.dtype(), weight.shape(), |dw| layer.weight_gradient_into(dy, rows, dw))?;
    Ok(Gradients { x: dx, weight: dw, bias: layer.bias_gradient(dy)? })
}

/// The shapes of `x` and the result as matrices, and the result's own.
struct Shapes {
    x_rows: [usize; 2],
    y_rows: [usize; 2],
    y: Vec<usize>,
}

impl Shapes {
    fn of(x: TensorView, weight: TensorView) -> Result<Self> {
        let ([leading @ .., inputs], &[outputs, _]) = (x.shape(), weight.shape()) else {
            return Err(Error::wrong_value(format!(
                "x has shape {:?} and the weight {:?}, but they must be […, inputs] and [outputs, inputs]",
                x.shape(),
                weight.shape()
            )));
        };
        let rows = leading.iter().fold(1, |rows: usize, &len| rows.saturating_mul(len));
        Ok(Self { x_rows: [rows, *inputs], y_rows: [rows, outputs], y: [leading, &[outputs]].concat() })
    }
}

fn reshaped<'a>(tensor: TensorViewMut<'a>, shape: &[usize]) -> Result<TensorViewMut<'a>> {
    TensorViewMut::from_bytes(tensor.dtype(), shape, tensor.into_bytes())
}
