//! Convolution of 8-bit integers, whose sums are exact.
//!
//! Most are products of bytes. A depthwise one would waste most of each tile, so the float kernels compute
//! it: less their zero points, both operands are integers of at most 255, which float16 holds, and the
//! sums of a few are exact in float32.

use std::borrow::Cow;

use halfwise_graph::{DType, Element};
use halfwise_kernels::conv::{Convolution, Filter};
use halfwise_kernels::epilogue::Epilogue;
use halfwise_kernels::quantized::{self, Left, Output, PackedBytes, Product, Requantization};
use halfwise_kernels::window::Window;
use halfwise_kernels::{Cpu, Scratch, Slice};

use super::{Geometry, Kernel};
use crate::Result;
use crate::cpu::numeric::read;
use crate::onnx::quantized::{BYTES, check_among, check_zero_point};
use crate::operator::{Io, Layout, Loader, Operator, Packing, Routine, Unpacked};

/// The most products of bytes whose sum float32 always holds.
const MAX_FLOAT_DEPTH: usize = (1 << 24) / (255 * 255);

/// Where an operator has its operands.
#[derive(Clone, Copy)]
struct Inputs {
    input_zero: usize,
    weight: usize,
    weight_zero: usize,
}

/// Computes a convolution into an output.
type Convolve<'a> = dyn Fn(Output) + 'a;

pub fn conv_integer(node: &mut Loader) -> Result<Operator> {
    load(node, Inputs { input_zero: 2, weight: 1, weight_zero: 3 }, |io, _, convolve| {
        convolve(Output::Sums(io.output(0).typed()));
        Ok(())
    })
}

pub fn qlinear_conv(node: &mut Loader) -> Result<Operator> {
    check_among("the output", node.output_dtype(0)?, BYTES)?;
    load(node, Inputs { input_zero: 2, weight: 3, weight_zero: 5 }, |io, channels, convolve| {
        let requantization = Requantization {
            row_scales: &[one(io, 1, "x_scale")?],
            scale: one(io, 6, "y_scale")?,
            column_scales: &per_channel(io, 4, "w_scale", channels)?,
            bias: &per_channel(io, 8, "the bias", channels)?,
            zero: one(io, 7, "y_zero_point")?,
        };
        convolve(Output::Bytes(requantization, io.output(0)));
        Ok(())
    })
}

fn load(
    node: &mut Loader,
    inputs: Inputs,
    finish: fn(&mut Io, usize, &Convolve) -> Result<()>,
) -> Result<Operator> {
    for (name, value, zero) in [("x", 0, inputs.input_zero), ("w", inputs.weight, inputs.weight_zero)] {
        check_among(name, node.dtype(value)?, BYTES)?;
        check_zero_point(node, zero, node.dtype(value)?)?;
    }
    let geometry = Geometry::read(node)?;
    let attributes = geometry.clone();
    let measure = move |[shape, zero]: [Option<&[usize]>; 2]| {
        let kernel = attributes.kernel(shape.unwrap_or_default())?;
        check_count("w_zero_point", zero.map_or(1, |zero| zero.iter().product()), kernel.filter.outputs)?;
        Ok(kernel)
    };
    let weights = Packing::load(node, [inputs.weight, inputs.weight_zero], measure, Weights::pack)?;
    Operator::opaque(move |site| {
        let (kernel, packed) = weights.at(site)?;
        let ((window, shape), channels) = (geometry.place(&kernel, site.shape(0))?, kernel.filter.outputs);
        let routine = Routine::new([shape], move |io| {
            let zero = one(io, inputs.input_zero, "x_zero_point")?;
            let (cpu, input, weights) = (io.cpu, io.input(0), packed(io));
            finish(io, channels, &|output| weights.convolve(cpu, &window, input, zero, output))
        });
        Ok(routine.in_layout(Layout::ChannelsLast, [0]))
    })
}

fn check_count(name: &str, count: usize, channels: usize) -> Result<()> {
    ensure!(
        count == 1 || count == channels,
        "{name} has {count} values, but the weight has {channels} outputs"
    );
    Ok(())
}

/// An input that is one value, or zero if it is left out.
fn one<T: Element>(io: &Io, index: usize, name: &str) -> Result<T> {
    let Some(values) = io.optional_input(index) else { return Ok(T::default()) };
    ensure!(values.len() == 1, "{name} must be one value, but has {}", values.len());
    Ok(read(io.cpu, values)[0])
}

/// An input with a value for each channel or one for all, which is zero if it is left out.
fn per_channel<'a, T: Element>(
    io: &Io<'a>,
    index: usize,
    name: &str,
    channels: usize,
) -> Result<Cow<'a, [T]>> {
    let Some(values) = io.optional_input(index) else { return Ok(vec![T::default()].into()) };
    check_count(name, values.len(), channels)?;
    Ok(read(io.cpu, values))
}

enum Weights {
    /// With their zero points.
    Bytes(PackedBytes, Vec<i32>),
    /// Less their zero points, with a scale of one and a bias of zero for each channel.
    Floats(Convolution, [Vec<f32>; 2]),
}

impl Weights {
    fn pack(cpu: &Cpu, kernel: &Kernel, [weights, zeros]: [Option<Unpacked>; 2]) -> Self {
        let (weights, filter) = (weights.expect("the weight is required"), kernel.filter);
        let zeros = zeros.map_or(vec![0], |zeros| zeros.values::<i32>(cpu));
        let Filter { inputs, outputs, groups, taps } = filter;
        if !(inputs == groups && outputs == groups && taps <= MAX_FLOAT_DEPTH) {
            return Self::Bytes(PackedBytes::filter(cpu, weights.data, filter), zeros);
        }
        let mut weights = weights.values::<f32>(cpu);
        for (own, &zero) in weights.chunks_mut(taps).zip(zeros.iter().cycle()) {
            own.iter_mut().for_each(|weight| *weight -= zero as f32);
        }
        let convolution = kernel.pack(&cpu.clone().without_int16(), weights[..].into(), DType::F16);
        Self::Floats(convolution, [1.0, 0.0].map(|value| vec![value; outputs]))
    }

    fn convolve(&self, cpu: &Cpu, window: &Window, input: Slice, zero: i32, output: Output) {
        match self {
            Self::Bytes(right, column_zeros) => {
                Product { left: Left::Patches(input, window), right, row_zeros: &[zero], column_zeros }
                    .run(cpu, output)
            }
            Self::Floats(convolution, [scale, bias]) => {
                let (mut centred, mut sums) =
                    (Scratch::new(input.len()), Scratch::new(window.output_pixels() * scale.len()));
                quantized::centre(cpu, input, zero, &mut centred);
                convolution.run(
                    cpu,
                    window,
                    centred[..].into(),
                    Epilogue::affine(scale, bias),
                    (&mut sums[..]).into(),
                );
                output.store(cpu, &sums, scale.len());
            }
        }
    }
}
