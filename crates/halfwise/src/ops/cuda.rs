//! The operators on CUDA tensors, with the same checks as on the CPU.

use halfwise_cuda::ops::{self, Running, Term};
use halfwise_cuda::{DeviceTensor, Stream};

use super::batch_norm::{channel_axis, check_momentum, correction};
use super::binary::BinaryKernel;
use super::input::{TensorForm, check_float, check_form};
use super::{Activation, Binary};
use crate::{DType, Error, Result};

impl<'a> From<&'a DeviceTensor> for TensorForm<'a> {
    fn from(tensor: &'a DeviceTensor) -> Self {
        Self { dtype: DType::from_inner(tensor.dtype()), shape: tensor.shape() }
    }
}

/// Checks that `x` is a float, and that `dy`, if any, and `out` have its type and shape.
fn check_alike(x: &DeviceTensor, dy: Option<&DeviceTensor>, out: &DeviceTensor) -> Result<()> {
    super::input::check_forms(x.into(), dy.map(TensorForm::from), out.into())
}

/// Converts `x` to the type of `out`.
pub fn cast(stream: Stream, x: &DeviceTensor, saturates: bool, out: &DeviceTensor) -> Result<()> {
    check_form("out", out, TensorForm::from(out).dtype, x.shape())?;
    ops::cast(stream, x, saturates, out).map_err(Error::on_device)
}

/// The activation of `x` or, given `dy`, its gradient.
pub fn activation(
    stream: Stream,
    function: Activation,
    x: &DeviceTensor,
    dy: Option<&DeviceTensor>,
    out: &DeviceTensor,
) -> Result<()> {
    check_alike(x, dy, out)?;
    let outcome = match dy {
        None => ops::activation(stream, function.checked()?, x, out),
        Some(dy) => ops::gradient(stream, function.checked()?, [dy, x], out),
    };
    outcome.map_err(Error::on_device)
}

/// The type and shape of a result. A number has the type of the tensor beside it.
pub fn binary_output(function: Binary, terms: [Term; 2]) -> Result<(DType, Vec<usize>)> {
    let forms =
        terms.map(|term| if let Term::Tensor(tensor) = term { Some(TensorForm::from(tensor)) } else { None });
    let number =
        TensorForm { dtype: forms[0].or(forms[1]).map_or(DType::F32, |form| form.dtype), shape: &[] };
    let (dtype, plan) = function.plan(forms[0].unwrap_or(number), forms[1].unwrap_or(number))?;
    Ok((dtype, plan.shape().to_vec()))
}

/// Applies a function to each pair of elements.
pub fn binary(stream: Stream, function: Binary, terms: [Term; 2], out: &DeviceTensor) -> Result<()> {
    let (dtype, shape) = binary_output(function, terms)?;
    check_form("out", out, dtype, &shape)?;
    let outcome = match function.kernel() {
        BinaryKernel::Arithmetic(op) => ops::arithmetic(stream, op, terms, out),
        BinaryKernel::Comparison(relation) => ops::compare(stream, relation, terms, out),
    };
    outcome.map_err(Error::on_device)
}

/// A batch norm whose parameters and statistics are on the GPU.
#[derive(Clone, Copy, Debug)]
pub struct BatchNorm<'a> {
    /// The scale, the bias, the mean and the variance. Training writes the last two, which are then dense float32.
    pub tensors: [&'a DeviceTensor; 4],
    /// What is added to the variance.
    pub eps: f32,
    /// The axis of the channels.
    pub axis: isize,
    /// Whether a ReLU follows.
    pub relu: bool,
}

impl<'a> BatchNorm<'a> {
    /// Normalises `x` with known statistics.
    pub fn infer(self, stream: Stream, x: &DeviceTensor, out: &DeviceTensor) -> Result<()> {
        check_alike(x, None, out)?;
        self.checked(x, &[])?.infer(stream, x, out).map_err(Error::on_device)
    }

    /// Normalises `x` with its own statistics. `running` has the mean and the variance, the momentum, and
    /// whether the variance is unbiased.
    pub fn train(
        self,
        stream: Stream,
        x: &DeviceTensor,
        running: Option<([&DeviceTensor; 2], f64, bool)>,
        out: &DeviceTensor,
    ) -> Result<()> {
        check_alike(x, None, out)?;
        let named = running
            .iter()
            .flat_map(|(statistics, ..)| ["running_mean", "running_var"].into_iter().zip(*statistics));
        let norm = self.checked(x, &named.collect::<Vec<_>>())?;
        let count = x.shape().iter().product::<usize>() / x.shape()[norm.axis].max(1);
        let running = running.map(|(statistics, momentum, unbiased)| {
            check_momentum(momentum).map(|()| Running {
                statistics,
                momentum,
                correction: correction(count, unbiased),
            })
        });
        norm.train(stream, x, running.transpose()?, out).map_err(Error::on_device)
    }

    /// Writes the gradients of `x`, the scale and the bias.
    pub fn backward(
        self,
        stream: Stream,
        training: bool,
        [dy, x]: [&DeviceTensor; 2],
        results: [&DeviceTensor; 3],
    ) -> Result<()> {
        check_alike(x, Some(dy), results[0])?;
        let norm = self.checked(x, &[("dscale", results[1]), ("dbias", results[2])])?;
        norm.gradients(stream, training, [dy, x], results).map_err(Error::on_device)
    }

    /// `written` are further tensors with a float32 for each channel.
    fn checked(self, x: &DeviceTensor, written: &[(&str, &DeviceTensor)]) -> Result<ops::BatchNorm<'a>> {
        let axis = channel_axis(self.eps, self.axis, x.shape())?;
        let channels = &x.shape()[axis..=axis];
        for (name, tensor) in ["scale", "bias", "mean", "var"].into_iter().zip(self.tensors) {
            check_float(name, tensor)?;
            check_form(name, tensor, TensorForm::from(tensor).dtype, channels)?;
        }
        written.iter().try_for_each(|&(name, tensor)| check_form(name, tensor, DType::F32, channels))?;
        let [scale, bias, mean, variance] = self.tensors;
        Ok(ops::BatchNorm { scale, bias, mean, variance, epsilon: self.eps, axis, relu: self.relu })
    }
}
