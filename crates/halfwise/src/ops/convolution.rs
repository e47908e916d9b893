//! Convolutions and their gradients.

use halfwise_kernels::conv::Filter;
use halfwise_kernels::halt;
use halfwise_kernels::reduce::{Reducer, Reduction};
use halfwise_kernels::training::Layer;
use halfwise_kernels::window::{Axis, Window};

use super::input::{check_float, check_form, new_tensor};
use super::layout::{Layout, Lengths};
use super::threads::on_cpu;
use crate::{Error, Result, Tensor, TensorView, TensorViewMut};

/// The most that a padding, a dilation or the product of the strides may be.
const MOST_STEP: usize = 1 << 20;

/// The settings of a convolution along one or two spatial axes. With none, it is a linear layer.
///
/// `x` is `[batch, inputs, …]`, the weight `[outputs, inputs / groups, …]` and the result `[batch, outputs, …]`,
/// unless their [layouts](Self::layouts) say otherwise. The weight may have another float type than the data.
///
/// ```
/// use halfwise::Tensor;
/// use halfwise::ops::Convolution;
///
/// let x = Tensor::new(&[1, 1, 4], &[1.0f32, 2.0, 3.0, 4.0])?;
/// let weight = Tensor::new(&[1, 1, 2], &[1.0f32, 10.0])?;
/// let convolution = Convolution::new().strides(&[2]);
/// let y = convolution.forward(&x, &weight, Some(&[0.5]))?;
/// assert_eq!(y.as_slice::<f32>()?, [21.5, 43.5]);
///
/// let gradients = convolution.backward(&Tensor::new(&[1, 1, 2], &[1.0f32, 2.0])?, &x, &weight)?;
/// assert_eq!(gradients.x.as_slice::<f32>()?, [1.0, 10.0, 2.0, 20.0]);
/// assert_eq!(gradients.weight.as_slice::<f32>()?, [7.0, 10.0]);
/// assert_eq!(gradients.bias, [3.0]);
/// # Ok::<(), halfwise::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Convolution<'a> {
    strides: Option<&'a [usize]>,
    padding: Option<&'a [[usize; 2]]>,
    dilations: Option<&'a [usize]>,
    groups: usize,
    x: Layout,
    weight: Layout,
    y: Layout,
}

/// The gradients of a convolution or a linear layer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Gradients {
    /// With the type and shape of `x`.
    pub x: Tensor,
    /// With the type and shape of the weight.
    pub weight: Tensor,
    /// One value for each output channel.
    pub bias: Vec<f32>,
}

/// A convolution whose operands fit together.
struct Checked {
    layer: Layer,
    x: Lengths,
    weight: Lengths,
    y: Lengths,
}

impl Default for Convolution<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> Convolution<'a> {
    /// Starts with strides and dilations of 1, no padding, one group and channels first.
    pub fn new() -> Self {
        let first = Layout::ChannelsFirst;
        Self { strides: None, padding: None, dilations: None, groups: 1, x: first, weight: first, y: first }
    }

    /// Sets the step from one window to the next, for each spatial axis.
    pub fn strides(self, strides: &'a [usize]) -> Self {
        Self { strides: Some(strides), ..self }
    }

    /// Sets the zeros before and after each spatial axis.
    pub fn padding(self, padding: &'a [[usize; 2]]) -> Self {
        Self { padding: Some(padding), ..self }
    }

    /// Sets the step from one tap to the next, for each spatial axis.
    pub fn dilations(self, dilations: &'a [usize]) -> Self {
        Self { dilations: Some(dilations), ..self }
    }

    /// Sets how many groups the channels are divided into.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Says where the channels lie in `x`, the weight and the result, and so in their gradients.
    /// Channels-last tensors are the fastest, because others are transposed.
    pub fn layouts(self, x: Layout, weight: Layout, y: Layout) -> Self {
        Self { x, weight, y, ..self }
    }

    /// The shape of the result for operands of these shapes.
    pub fn output_shape(&self, x: &[usize], weight: &[usize]) -> Result<Vec<usize>> {
        Ok(self.check(x, weight)?.y.shape())
    }

    /// Convolves `x`, and adds a bias for each output channel. The result has the type of `x`.
    pub fn forward<'x>(
        &self,
        x: impl Into<TensorView<'x>>,
        weight: impl Into<TensorView<'x>>,
        bias: Option<&[f32]>,
    ) -> Result<Tensor> {
        let (x, weight) = (x.into(), weight.into());
        let shape = self.output_shape(x.shape(), weight.shape())?;
        Ok(new_tensor(x.dtype(), &shape, |y| self.forward_into(x, weight, bias, y))?.0)
    }

    /// Like [`forward`](Self::forward), writing to `out`.
    pub fn forward_into<'x, 'y>(
        &self,
        x: impl Into<TensorView<'x>>,
        weight: impl Into<TensorView<'x>>,
        bias: Option<&[f32]>,
        out: impl Into<TensorViewMut<'y>>,
    ) -> Result<()> {
        let (x, weight, mut out) = (x.into(), weight.into(), out.into());
        let checked = self.check_operands(x, weight, ("out", out.view()))?;
        let outputs = checked.y.channels;
        if let Some(len) = bias.map(<[f32]>::len).filter(|&len| len != outputs) {
            return Err(Error::wrong_value(format!(
                "bias has {len} values, but the weight has {outputs} outputs"
            )));
        }
        on_cpu(|cpu| {
            let zeros = halt::filled(0.0, outputs);
            checked.x.read(cpu, x.0.data(), &mut |x| {
                checked.weight.read(cpu, weight.0.data(), &mut |weight| {
                    checked.y.write(cpu, out.data.reborrow(), &mut |y| {
                        checked.layer.forward(cpu, x, weight, bias.unwrap_or(&zeros), y)
                    })
                })
            })
        })
    }

    /// All three gradients, given that of the result.
    pub fn backward<'x>(
        &self,
        dy: impl Into<TensorView<'x>>,
        x: impl Into<TensorView<'x>>,
        weight: impl Into<TensorView<'x>>,
    ) -> Result<Gradients> {
        let (dy, x, weight) = (dy.into(), x.into(), weight.into());
        let (dx, ()) = new_tensor(x.dtype(), x.shape(), |dx| self.input_gradient_into(dy, weight, dx))?;
        let (dw, ()) = new_tensor(weight.dtype(), weight.shape(), |dw| self.weight_gradient_into(dy, x, dw))?;
        Ok(Gradients { x: dx, weight: dw, bias: self.bias_gradient(dy)? })
    }

    /// Writes the gradient of `x` to `out`, which has the type and shape of `x`.
    pub fn input_gradient_into<'x, 'y>(
        &self,
        dy: impl Into<TensorView<'x>>,
        weight: impl Into<TensorView<'x>>,
        out: impl Into<TensorViewMut<'y>>,
    ) -> Result<()> {
        let (dy, weight, mut out) = (dy.into(), weight.into(), out.into());
        let checked = self.check_operands(out.view(), weight, ("dy", dy))?;
        on_cpu(|cpu| {
            checked.y.read(cpu, dy.0.data(), &mut |dy| {
                checked.weight.read(cpu, weight.0.data(), &mut |weight| {
                    checked.x.write(cpu, out.data.reborrow(), &mut |dx| {
                        checked.layer.input_gradient(cpu, dy, weight, dx)
                    })
                })
            })
        })
    }

    /// Writes the gradient of the weight to `out`, which has the weight's shape and any float type.
    pub fn weight_gradient_into<'x, 'y>(
        &self,
        dy: impl Into<TensorView<'x>>,
        x: impl Into<TensorView<'x>>,
        out: impl Into<TensorViewMut<'y>>,
    ) -> Result<()> {
        let (dy, x, mut out) = (dy.into(), x.into(), out.into());
        let checked = self.check_operands(x, out.view(), ("dy", dy))?;
        on_cpu(|cpu| {
            checked.y.read(cpu, dy.0.data(), &mut |dy| {
                checked.x.read(cpu, x.0.data(), &mut |x| {
                    checked.weight.write(cpu, out.data.reborrow(), &mut |dw| {
                        checked.layer.weight_gradient(cpu, dy, x, dw)
                    })
                })
            })
        })
    }

    /// The gradient of the bias, which is the sum of each channel of `dy`.
    pub fn bias_gradient<'x>(&self, dy: impl Into<TensorView<'x>>) -> Result<Vec<f32>> {
        let dy = dy.into();
        check_float("dy", dy)?;
        let (channels, rank) = (Lengths::of("dy", dy.shape(), self.y)?.channels, dy.shape().len());
        let summed: Vec<_> = (0..rank).map(|axis| axis != self.y.channel_axis(rank)).collect();
        on_cpu(|cpu| {
            let mut sums = halt::filled(0.0, channels);
            if let Some(reduction) = Reduction::new(dy.shape(), &summed).filter(|_| !dy.as_bytes().is_empty())
            {
                reduction.run(cpu, Reducer::Sum, dy.0.data(), (&mut sums[..]).into());
            }
            sums
        })
    }

    fn check_operands(
        &self,
        x: TensorView,
        weight: TensorView,
        (name, y): (&str, TensorView),
    ) -> Result<Checked> {
        check_float("x", x)?;
        check_float("weight", weight)?;
        let checked = self.check(x.shape(), weight.shape())?;
        check_form(name, y, x.dtype(), &checked.y.shape())?;
        Ok(checked)
    }

    fn check(&self, x: &[usize], weight: &[usize]) -> Result<Checked> {
        if x.len() != weight.len() {
            return Err(Error::wrong_value(format!(
                "x has {} axes, but the weight has {}",
                x.len(),
                weight.len()
            )));
        }
        let (x, weight) = (Lengths::of("x", x, self.x)?, Lengths::of("weight", weight, self.weight)?);
        let (groups, outputs) = (self.groups, weight.count);
        if groups == 0 || !outputs.is_multiple_of(groups) {
            return Err(Error::wrong_value(format!(
                "the weight's {outputs} outputs cannot form {groups} groups"
            )));
        }
        let expected = weight.channels.saturating_mul(groups);
        if x.channels != expected {
            return Err(Error::wrong_value(format!(
                "x has {} channels, but the weight expects {expected}",
                x.channels
            )));
        }
        let axes = self.axes(&x.spatial, &weight.spatial)?;
        let (window, spatial) = (Window::new(x.count, &axes), axes.iter().map(|axis| axis.output).collect());
        let filter = Filter { inputs: x.channels, outputs, groups, taps: window.taps() };
        let y = Lengths { count: x.count, channels: outputs, spatial, layout: self.y };
        Ok(Checked { layer: Layer { filter, window }, x, weight, y })
    }

    fn axes(&self, inputs: &[usize], kernels: &[usize]) -> Result<Vec<Axis>> {
        let rank = inputs.len();
        let strides = for_each_axis("stride", self.strides, 1, rank)?;
        let dilations = for_each_axis("dilation", self.dilations, 1, rank)?;
        let padding = for_each_axis("padding", self.padding, [0, 0], rank)?;
        for (name, values, least) in
            [("stride", &strides[..], 1), ("dilation", &dilations, 1), ("padding", padding.as_flattened(), 0)]
        {
            if let Some(value) = values.iter().find(|value| !(least..=MOST_STEP).contains(value)) {
                return Err(Error::wrong_value(format!(
                    "{name} is {value}, but must be from {least} to {MOST_STEP}"
                )));
            }
        }
        if strides.iter().fold(1, |all: usize, &stride| all.saturating_mul(stride)) > MOST_STEP {
            return Err(Error::wrong_value(format!(
                "the strides {strides:?} multiply to more than {MOST_STEP}"
            )));
        }
        let axis = |index: usize| {
            let (input, kernel, padding) = (inputs[index], kernels[index], padding[index]);
            if input == 0 || kernel == 0 {
                return Err(Error::wrong_value(format!("spatial axis {index} of x or the weight is empty")));
            }
            let (stride, dilation) = (strides[index], dilations[index]);
            let (extent, padded) = (
                (kernel - 1).saturating_mul(dilation).saturating_add(1),
                input.saturating_add(padding[0] + padding[1]),
            );
            let room = padded.checked_sub(extent).ok_or_else(|| {
                Error::wrong_value(format!(
                    "the kernel spans {extent} along spatial axis {index}, but the padded x has only {padded}"
                ))
            })?;
            Ok(Axis { input, output: room / stride + 1, kernel, stride, dilation, padding })
        };
        (0..rank).map(axis).collect()
    }
}

fn for_each_axis<T: Copy>(name: &str, values: Option<&[T]>, default: T, rank: usize) -> Result<Vec<T>> {
    match values {
        Some(values) if values.len() != rank => Err(Error::wrong_value(format!(
            "{name} has {} values, but x has {rank} spatial axes",
            values.len()
        ))),
        _ => Ok(values.map_or_else(|| vec![default; rank], <[T]>::to_vec)),
    }
}
