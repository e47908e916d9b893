//! Batch normalisation, its statistics and its gradients.

use halfwise_kernels::batch_norm::{self as kernel, Affine, ChannelShape, Forward};
use halfwise_kernels::{Cpu, Operand};

use super::input::{Input, check_alike, new_tensor};
use super::threads::on_cpu;
use crate::{Error, Result, Tensor, TensorView, TensorViewMut};

/// A batch norm's parameters, one float32 value for each channel, and its settings.
///
/// ```
/// use halfwise::Tensor;
/// use halfwise::ops::{BatchNorm, Running};
///
/// let x = Tensor::new(&[2, 1], &[10.0f32, 14.0])?;
/// let norm = BatchNorm::new(&[1.0], &[0.5]).eps(0.0);
/// let (mut mean, mut var) = ([0.0], [1.0]);
/// let (y, batch) = norm.train(&x, Some(Running::new(&mut mean, &mut var).momentum(0.25)))?;
/// assert_eq!(y.as_slice::<f32>()?, [-0.5, 1.5]);
/// assert_eq!((batch.mean[0], batch.var[0]), (12.0, 4.0));
/// assert_eq!((mean, var), ([3.0], [2.75]));
/// # Ok::<(), halfwise::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct BatchNorm<'a> {
    scale: &'a [f32],
    bias: &'a [f32],
    eps: f32,
    axis: isize,
    relu: bool,
    frozen: bool,
}

/// The statistics of one batch. Those of an empty batch are zeros.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Statistics {
    /// The mean of each channel.
    pub mean: Vec<f32>,
    /// The biased variance of each channel.
    pub var: Vec<f32>,
}

/// The gradients of a batch norm's parameters.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ParameterGradients {
    /// The gradient of each channel's scale.
    pub scale: Vec<f32>,
    /// The gradient of each channel's bias.
    pub bias: Vec<f32>,
}

impl<'a> BatchNorm<'a> {
    /// Starts with an epsilon of 1e-5, channels along axis 1 and no ReLU.
    pub fn new(scale: &'a [f32], bias: &'a [f32]) -> Self {
        Self { scale, bias, eps: 1e-5, axis: 1, relu: false, frozen: false }
    }

    /// Sets what is added to the variance.
    pub fn eps(self, eps: f32) -> Self {
        Self { eps, ..self }
    }

    /// Sets the axis of the channels. A negative one counts from the end, so -1 is channels-last.
    pub fn axis(self, axis: isize) -> Self {
        Self { axis, ..self }
    }

    /// Says whether a ReLU follows in the same pass.
    pub fn relu(self, relu: bool) -> Self {
        Self { relu, ..self }
    }

    /// Says whether [`backward`](Self::backward) takes the statistics as constants, which makes it
    /// the gradient of [`infer`](Self::infer) rather than of [`train`](Self::train).
    pub fn frozen(self, frozen: bool) -> Self {
        Self { frozen, ..self }
    }

    /// Normalises `x` with known statistics.
    pub fn infer<'x>(&self, x: impl Into<TensorView<'x>>, mean: &[f32], var: &[f32]) -> Result<Tensor> {
        let x = x.into();
        Ok(new_tensor(x.dtype(), x.shape(), |y| self.infer_into(x, mean, var, y))?.0)
    }

    /// Like [`infer`](Self::infer), writing to `out`.
    pub fn infer_into<'x, 'y>(
        &self,
        x: impl Into<Input<'x>>,
        mean: &[f32],
        var: &[f32],
        out: impl Into<TensorViewMut<'y>>,
    ) -> Result<()> {
        let (x, out) = (x.into(), out.into());
        check_alike(x, None, &out)?;
        let layout = self.layout(out.shape(), &[("mean", mean), ("var", var)])?;
        on_cpu(|cpu| self.normalise(cpu, layout, x, mean, var, out))?;
        Ok(())
    }

    /// Normalises `x` with its own statistics, and returns them too.
    pub fn train<'x>(
        &self,
        x: impl Into<TensorView<'x>>,
        running: Option<Running>,
    ) -> Result<(Tensor, Statistics)> {
        let x = x.into();
        new_tensor(x.dtype(), x.shape(), |y| self.train_into(x, running, y))
    }

    /// Like [`train`](Self::train), writing to `out`.
    pub fn train_into<'x, 'y>(
        &self,
        x: impl Into<Input<'x>>,
        running: Option<Running>,
        out: impl Into<TensorViewMut<'y>>,
    ) -> Result<Statistics> {
        let (x, out) = (x.into(), out.into());
        check_alike(x, None, &out)?;
        let layout = self.layout(out.shape(), &[])?;
        let kernel::Statistics { mean, var } =
            on_cpu(|cpu| kernel::statistics(cpu, layout, x.view(&out).0.data()))?;
        if let Some(running) = running {
            running.update(&mean, &var, layout.count())?;
        }
        on_cpu(|cpu| self.normalise(cpu, layout, x, &mean, &var, out))?;
        Ok(Statistics { mean, var })
    }

    /// The gradients of `x` and of the parameters, given the statistics that the forward pass used.
    pub fn backward<'x>(
        &self,
        dy: impl Into<TensorView<'x>>,
        x: impl Into<TensorView<'x>>,
        mean: &[f32],
        var: &[f32],
    ) -> Result<(Tensor, ParameterGradients)> {
        let (dy, x) = (dy.into(), x.into());
        new_tensor(x.dtype(), x.shape(), |dx| self.backward_into(dy, x, mean, var, dx))
    }

    /// Like [`backward`](Self::backward), writing the gradient of `x` to `out`.
    pub fn backward_into<'x, 'y>(
        &self,
        dy: impl Into<Input<'x>>,
        x: impl Into<Input<'x>>,
        mean: &[f32],
        var: &[f32],
        out: impl Into<TensorViewMut<'y>>,
    ) -> Result<ParameterGradients> {
        let (dy, x, out) = (dy.into(), x.into(), out.into());
        check_alike(x, Some(dy), &out)?;
        let layout = self.layout(out.shape(), &[("mean", mean), ("var", var)])?;
        let relu_bias = self.relu.then_some(self.bias);
        let forward =
            Forward { scale: self.scale, mean, var, eps: self.eps, training: !self.frozen, relu_bias };
        let gradients =
            on_cpu(|cpu| kernel::backward(cpu, layout, &forward, dy.operand(), x.operand(), out.data))?;
        Ok(ParameterGradients { scale: gradients.scale, bias: gradients.bias })
    }

    fn normalise(
        &self,
        cpu: &Cpu,
        layout: ChannelShape,
        x: Input,
        mean: &[f32],
        var: &[f32],
        out: TensorViewMut,
    ) {
        let affine = Affine::new(self.scale, self.bias, mean, var, self.eps).with_relu(self.relu);
        match x.operand() {
            Operand::Slice(x) => kernel::affine(cpu, layout, x, &affine, out.data),
            Operand::Output => kernel::affine_in_place(cpu, layout, &affine, out.data),
        }
    }

    fn layout(&self, shape: &[usize], statistics: &[(&str, &[f32])]) -> Result<ChannelShape> {
        let axis = channel_axis(self.eps, self.axis, shape)?;
        let (outer, channels, inner) = (&shape[..axis], shape[axis], &shape[axis + 1..]);
        check_channels(&[("scale", self.scale), ("bias", self.bias)], channels)?;
        check_channels(statistics, channels)?;
        Ok(ChannelShape { outer: outer.iter().product(), channels, inner: inner.iter().product() })
    }
}

/// Resolves the axis, once `eps` is known to be valid.
pub(super) fn channel_axis(eps: f32, axis: isize, shape: &[usize]) -> Result<usize> {
    if !(eps >= 0.0 && eps.is_finite()) {
        return Err(Error::wrong_value(format!("eps is {eps}, but must be finite and not negative")));
    }
    let index = if axis < 0 { shape.len().checked_add_signed(axis) } else { Some(axis.unsigned_abs()) };
    let missing = || Error::wrong_value(format!("x has shape {shape:?}, which has no axis {axis}"));
    index.filter(|&index| index < shape.len()).ok_or_else(missing)
}

pub(super) fn check_momentum(momentum: f64) -> Result<()> {
    match momentum {
        0.0..=1.0 => Ok(()),
        _ => Err(Error::wrong_value(format!("momentum is {momentum}, but must be from 0 to 1"))),
    }
}

/// What the variance of `count` values is multiplied by.
pub(super) fn correction(count: usize, unbiased: bool) -> f64 {
    if unbiased { count as f64 / count.saturating_sub(1).max(1) as f64 } else { 1.0 }
}

/// Running statistics, which training sets to `(1 - momentum) * old + momentum * batch`.
///
/// A batch that is empty, or has a statistic that is not finite, changes no channel, so that a loss
/// scaler can skip the step.
#[derive(Debug)]
#[must_use]
pub struct Running<'a> {
    mean: &'a mut [f32],
    var: &'a mut [f32],
    momentum: f64,
    unbiased: bool,
}

impl<'a> Running<'a> {
    /// Starts with a momentum of 0.1 and the unbiased variance.
    pub fn new(mean: &'a mut [f32], var: &'a mut [f32]) -> Self {
        Self { mean, var, momentum: 0.1, unbiased: true }
    }

    /// Sets the weight of the new batch.
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// Says whether the variance of `n` values is first multiplied by `n / max(n - 1, 1)`.
    pub fn unbiased(self, unbiased: bool) -> Self {
        Self { unbiased, ..self }
    }

    fn update(self, mean: &[f32], var: &[f32], count: usize) -> Result<()> {
        let momentum = self.momentum;
        check_channels(&[("running_mean", self.mean), ("running_var", self.var)], mean.len())?;
        check_momentum(momentum)?;
        if count == 0 || !mean.iter().chain(var).all(|value| value.is_finite()) {
            return Ok(());
        }
        let correction = correction(count, self.unbiased);
        for (running, batch, weight) in [(self.mean, mean, momentum), (self.var, var, momentum * correction)]
        {
            for (old, &new) in running.iter_mut().zip(batch) {
                *old = ((1.0 - momentum) * f64::from(*old) + weight * f64::from(new)) as f32;
            }
        }
        Ok(())
    }
}

fn check_channels(arguments: &[(&str, &[f32])], channels: usize) -> Result<()> {
    match arguments.iter().find(|(_, values)| values.len() != channels) {
        Some((name, values)) => Err(Error::wrong_value(format!(
            "{name} has {} values, but x has {channels} channels",
            values.len()
        ))),
        None => Ok(()),
    }
}
