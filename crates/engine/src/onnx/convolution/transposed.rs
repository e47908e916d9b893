//! ConvTranspose.

use halfwise_graph::{DType, limits};
use halfwise_kernels::conv::Filter;
use halfwise_kernels::conv_transpose::TransposedConvolution;
use halfwise_kernels::halt;
use halfwise_kernels::window::{Axis, Window};

use super::float64::Operands;
use super::{Geometry, Kernel};
use crate::backend::Purpose;
use crate::cpu::weights::Form;
use crate::ir::Description;
use crate::onnx::support::types::Kind;
use crate::onnx::support::types::common_dtype;
use crate::onnx::support::window::{AutoPad, per_axis, sizes};
use crate::operator::{Layout, Loader, Operator, Routine};
use crate::{Error, Result};

/// Each phase takes a little memory even if no tap reaches it.
const MAX_PHASES: u128 = 1 << 20;

pub fn conv_transpose(node: &mut Loader) -> Result<Operator> {
    let transposition = Transposition {
        geometry: Geometry::read(node)?,
        output_padding: sizes(node, "output_padding", 0)?,
        output_shape: sizes(node, "output_shape", 0)?,
    };
    let dtype = node.dtype(0)?;
    if dtype == DType::F64 {
        return in_float64(node, transposition);
    }
    node.vector_dtype(0)?;
    node.vector_dtype(1)?;
    let kernel = node.constant(1).map(|weights| transposition.kernel(weights.shape())).transpose()?;
    let packed = kernel.and_then(|kernel| {
        Some((node.take_packed(1, Purpose::TransposedFilter(kernel.filter, &kernel.window))?, kernel))
    });
    let bias = node.setting(2)?;
    Operator::opaque(move |site| {
        let (packed, kernel) = packed.clone().unzip();
        let kernel = kernel.map_or_else(|| transposition.kernel(site.shape(1)), Ok)?;
        let (window, shape) = transposition.place(&kernel, site.shape(0))?;
        let size = TransposedConvolution::working_size(kernel.filter, &window);
        limits::tensor_bytes(dtype, &[&shape[..2], &size[5 - shape.len()..]].concat())
            .map_err(|error| Error::new(format!("before its output is cropped, {error}")))?;
        let affine = [halt::filled(1.0, kernel.filter.outputs), kernel.bias(site.values(&bias))?];
        let depth = kernel.filter.depth().div_ceil(window.axes.iter().map(|axis| axis.stride).product());
        let Kernel { filter, window: unplaced, .. } = kernel;
        let routine = Routine::product(&shape, depth, affine, move |io, epilogue| {
            let weights = match packed.as_ref().map(Form::of) {
                Some(Form::Transposed(packed)) => packed,
                _ => &TransposedConvolution::new(io.cpu, filter, &unplaced, io.input(1), io.input(1).dtype()),
            };
            weights.run(io.cpu, &window, io.input(0), epilogue, io.output(0));
        });
        let describe = move || Description::TransposedConvolution(window, filter);
        Ok(routine.in_layout(Layout::ChannelsLast, [0]).described(describe))
    })
}

fn in_float64(node: &mut Loader, transposition: Transposition) -> Result<Operator> {
    common_dtype(node, 0..2, Kind::Floats)?;
    let bias = node.setting(2)?;
    Operator::opaque(move |site| {
        let kernel = transposition.kernel(site.shape(1))?;
        let ((window, shape), bias) =
            (transposition.place(&kernel, site.shape(0))?, kernel.bias(site.values(&bias))?);
        let routine = Routine::new([shape], move |io| {
            let operands = Operands { filter: kernel.filter, weights: io.input(1).typed(), bias: &bias };
            operands.convolve_transposed(&window, io.input(0).typed(), io.output(0).typed());
            Ok(())
        });
        Ok(routine.in_layout(Layout::ChannelsLast, [0]))
    })
}

struct Transposition {
    geometry: Geometry,
    output_padding: Vec<usize>,
    output_shape: Vec<usize>,
}

impl Transposition {
    /// Checks a weight of shape `[inputs, outputs / groups, …]`.
    fn kernel(&self, shape: &[usize]) -> Result<Kernel> {
        let kernel = self.geometry.kernel(shape)?;
        let strides = &self.geometry.sliding.strides;
        let phases: u128 = strides.iter().map(|&stride| stride as u128).product();
        ensure!(phases <= MAX_PHASES, "the product of the strides {strides:?} must be at most {MAX_PHASES}");
        let Filter { inputs: outputs, outputs: inputs, .. } = kernel.filter;
        Ok(Kernel { filter: Filter { inputs, outputs, ..kernel.filter }, ..kernel })
    }

    /// The window of the convolution that is transposed, and the output's shape.
    fn place(&self, kernel: &Kernel, input: &[usize]) -> Result<(Window, Vec<usize>)> {
        kernel.check_input(input)?;
        let rank = input.len() - 2;
        let extra = per_axis("output_padding", &self.output_padding, rank, 0)?;
        // Some exporters give the batch and the channels too.
        let wanted = &self.output_shape[if self.output_shape.len() == input.len() { 2 } else { 0 }..];
        per_axis("output_shape", wanted, rank, 0)?;
        let mut axes = kernel.window.axes[3 - rank..].to_vec();
        for (index, axis) in axes.iter_mut().enumerate() {
            ensure!(
                extra[index] < axis.stride.max(axis.dilation),
                "output_padding {extra:?} must be less than the stride or the dilation"
            );
            let unfitted = Axis { output: input[2 + index], ..*axis };
            let Some(fitted) = self.fit(unfitted, extra[index], wanted.get(index).copied()) else {
                bail!(
                    "the input {input:?} and the padding {:?} leave no output on axis {}",
                    axis.padding,
                    index + 2
                )
            };
            *axis = fitted;
        }
        let shape = [input[0], kernel.filter.outputs].into_iter().chain(axes.iter().map(|axis| axis.input));
        Ok((Window::new(input[0], &axes), shape.collect()))
    }

    fn fit(&self, axis: Axis, extra: usize, wanted: Option<usize>) -> Option<Axis> {
        let (auto_pad, stretched) = (self.geometry.sliding.auto_pad, axis.output.checked_mul(axis.stride)?);
        let full = stretched.checked_add(axis.extent() + extra)?.checked_sub(axis.stride)?;
        let same = matches!(auto_pad, AutoPad::SameUpper | AutoPad::SameLower).then_some(stretched);
        if let Some(len) = wanted.or(same) {
            let total = full.saturating_sub(len);
            let before = if auto_pad == AutoPad::SameUpper { total / 2 } else { total.div_ceil(2) };
            return Some(Axis { input: len, padding: [before, total - before], ..axis });
        }
        let padding = if auto_pad == AutoPad::Valid { [0, 0] } else { axis.padding };
        Some(Axis { input: full.checked_sub(padding[0] + padding[1])?, padding, ..axis })
    }
}
