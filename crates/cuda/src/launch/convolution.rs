//! Convolution by cuDNN, with the engine that is fastest for each shape.
//!
//! An engine either applies the whole epilogue to its float32 sums, or stores the sums and leaves the
//! epilogue to a kernel of ours. Both kinds are timed.

use halfwise_kernels::DType;
use halfwise_kernels::activation::Activation;
use halfwise_kernels::conv::Filter;
use halfwise_kernels::strided::View;
use halfwise_kernels::window::{Axis, Window};

use super::choices::{Choice, Problem};
use super::product::rounded;
use super::trials::Trials;
use super::{Array, Epilogue, Recorder};
use crate::Result;
use crate::nvidia::cudnn::{self, Port, Tail};

/// All but the weights of a convolution of channels-last data.
#[derive(Clone, Copy)]
pub(crate) struct Convolution<'a> {
    pub window: Window,
    pub filter: Filter,
    pub input: &'a Array,
    pub epilogue: Epilogue<'a>,
    pub output: &'a Array,
}

impl Convolution<'_> {
    pub fn is_depthwise(&self) -> bool {
        let Filter { inputs, outputs, groups, .. } = self.filter;
        inputs == groups && outputs == groups
    }

    /// ONNX's weights as `[outputs, taps, inputs of a group]`.
    pub fn channels_last(&self) -> View {
        self.arranged([0, 2, 1])
    }

    /// ONNX's weights as `[taps, inputs of a group, outputs]`.
    pub fn outputs_last(&self) -> View {
        self.arranged([2, 1, 0])
    }

    fn arranged(&self, order: [usize; 3]) -> View {
        let Filter { inputs, outputs, groups, taps } = self.filter;
        View::permuted(&[outputs, inputs / groups, taps], &order)
    }

    pub(super) fn for_cudnn(&self) -> cudnn::Convolution {
        let ([_, height, width], Filter { inputs, outputs, groups, .. }) = (self.window.axes, self.filter);
        let pair = |field: fn(Axis) -> usize| [height, width].map(|axis| field(axis) as i64);
        let shape = |first: usize, second: usize, [height, width]: [i64; 2]| {
            [first as i64, second as i64, height, width]
        };
        cudnn::Convolution {
            dtype: self.input.dtype,
            input: shape(self.window.batch, inputs, pair(|axis| axis.input)),
            weights: shape(outputs, inputs / groups, pair(|axis| axis.kernel)),
            output: shape(self.window.batch, outputs, pair(|axis| axis.output)),
            strides: pair(|axis| axis.stride),
            dilations: pair(|axis| axis.dilation),
            padding: [pair(|axis| axis.padding[0]), pair(|axis| axis.padding[1])],
        }
    }

    pub fn is_scaled(&self) -> bool {
        self.epilogue.scale.iter().any(|&factor| factor != 1.0)
    }

    /// Whether an engine could apply the epilogue, were its scale in the weights.
    pub fn is_fusible(&self) -> bool {
        let (Epilogue { bias, residual, activation, .. }, dtype) = (self.epilogue, self.input.dtype);
        matches!(activation, None | Some(Activation::Relu))
            && residual.into_iter().chain([self.output]).all(|array| array.dtype == dtype)
            && bias.iter().all(|&shift| rounded(shift, dtype).is_finite())
    }

    /// Whether the sums are the result.
    fn is_bare(&self) -> bool {
        let Epilogue { bias, residual, activation, .. } = self.epilogue;
        let has_terms = residual.is_some() || bias.iter().any(|&shift| shift != 0.0);
        !has_terms && !self.is_scaled() && activation.is_none() && self.output.dtype == self.input.dtype
    }

    /// The epilogue in cuDNN's terms, if there is one and cuDNN has them.
    pub(super) fn tail(&self) -> Option<Tail> {
        let tail =
            Tail { residual: self.epilogue.residual.is_some(), relu: self.epilogue.activation.is_some() };
        (self.is_fusible() && !self.is_scaled() && !self.is_bare()).then_some(tail)
    }

    /// Whether cuDNN has engines for it on every GPU that it supports.
    fn is_ordinary(&self) -> bool {
        let is_plain = |axis: &Axis| axis.padding[0] == axis.padding[1] && axis.padding[0] < axis.extent();
        self.filter.groups == 1 && self.window.axes.iter().all(is_plain)
    }
}

impl Recorder<'_> {
    /// Whether [`convolve`](Self::convolve) is worth trying with weights of this type.
    pub fn suits_cudnn(&self, conv: &Convolution, weights: DType) -> bool {
        let is_flat = conv.window.axes[0] == Axis::UNIT;
        is_flat && !conv.is_depthwise() && weights == conv.input.dtype && self.gpu.multiplies(weights)
    }

    /// Takes [channels-last](Convolution::channels_last) weights, and says whether cuDNN has an engine.
    pub fn convolve(&mut self, conv: &Convolution, weights: &Array) -> Result<bool> {
        if let Some([patches, weights]) = self.as_patches(conv, weights)? {
            return self.convolve(&conv.over(&patches), &weights);
        }
        let trials = Trials { gpu: self.gpu, conv: *conv, weights };
        let problem = Problem::Convolution(conv.for_cudnn(), conv.tail());
        match self.gpu.choose(problem, |choice| trials.passes(choice), || trials.fastest()) {
            Ok(Some(choice)) => self.call(&choice, conv, weights).map(|()| true),
            // Our own kernel would hide a broken install behind its slowness.
            Err(error) if conv.is_ordinary() => Err(error),
            Ok(None) | Err(_) => Ok(false),
        }
    }

    pub(super) fn call(&mut self, choice: &Choice, conv: &Convolution, weights: &Array) -> Result<()> {
        let (Convolution { input, epilogue, output, .. }, dtype) = (*conv, conv.input.dtype);
        let sums = if output.dtype == dtype { output.clone() } else { self.scratch(dtype, output.len())? };
        let mut tensors = vec![
            (Port::Input, input.start()),
            (Port::Weights, weights.start()),
            (Port::Output, sums.start()),
        ];
        if choice.applies_tail {
            tensors.push((Port::Bias, self.upload_as(epilogue.bias, dtype)?.start()));
            tensors.extend(epilogue.residual.map(|residual| (Port::Residual, residual.start())));
        }
        let call =
            choice.engine.bind(&tensors, &[], self.scratch(DType::U8, choice.engine.workspace)?.start())?;
        self.push(move |stream| call.launch(stream));
        if choice.applies_tail || conv.is_bare() {
            return self.scan(output);
        }
        let coefficients = self.coefficients(epilogue)?;
        self.finish(&sums, epilogue, &coefficients, output)
    }
}
