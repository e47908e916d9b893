//! Convolution of 8-bit integers, computed exactly by the float kernels.
//!
//! Less their zero points, both operands are integers of at most 255, which float16 holds. Their
//! sums are exact in float32 while they stay below 2²⁴, so weights that could exceed that are dealt
//! into layers that cannot, and the layers' results are added as integers.

use halfwise_graph::{DType, Element, Tensor};
use halfwise_kernels::activation::Activation;
use halfwise_kernels::conv::Convolution;
use halfwise_kernels::epilogue::Epilogue;
use halfwise_kernels::window::Window;
use halfwise_kernels::{Cpu, Scratch, Slice, SliceMut, cast, halt};

use super::{Geometry, Kernel};
use crate::Result;
use crate::cpu::numeric::read;
use crate::onnx::quantized::{BYTES, check_among, check_zero_point};
use crate::operator::{Io, Layout, Loader, Operator, Packing, Routine, Unpacked};

/// The most that the magnitudes of one channel's weights may sum to in a layer.
const LAYER_BUDGET: f32 = ((1 << 24) / 255) as f32;
/// Each layer is as large as the whole weight, and their number grows with the depth.
const MAX_DEPTH: usize = 1 << 16;
/// Sums that are requantized together, while they are in cache.
const BATCH: usize = 1 << 13;

/// Where an operator has its operands.
#[derive(Clone, Copy)]
struct Inputs {
    input_zero: usize,
    weight: usize,
    weight_zero: usize,
}

pub fn conv_integer(node: &mut Loader) -> Result<Operator> {
    load(node, Inputs { input_zero: 2, weight: 1, weight_zero: 3 }, |io, _, sums| {
        io.output(0).typed().copy_from_slice(sums);
        Ok(())
    })
}

pub fn qlinear_conv(node: &mut Loader) -> Result<Operator> {
    check_among("the output", node.output_dtype(0)?, BYTES)?;
    load(node, Inputs { input_zero: 2, weight: 3, weight_zero: 5 }, |io, channels, sums| {
        let [input_scale, output_scale] = [one::<f32>(io, 1, "x_scale")?, one(io, 6, "y_scale")?];
        let scales = per_channel::<f32>(io, 4, "w_scale", channels)?;
        let scales: Vec<f32> = scales.iter().map(|scale| input_scale * scale / output_scale).collect();
        let (bias, zero) = (per_channel(io, 8, "the bias", channels)?, one(io, 7, "y_zero_point")?);
        requantize(io.cpu, sums, &bias, &scales, zero, io.output(0));
        Ok(())
    })
}

fn load(
    node: &mut Loader,
    inputs: Inputs,
    finish: fn(&mut Io, usize, &[i32]) -> Result<()>,
) -> Result<Operator> {
    for (name, value, zero) in [("x", 0, inputs.input_zero), ("w", inputs.weight, inputs.weight_zero)] {
        check_among(name, node.dtype(value)?, BYTES)?;
        check_zero_point(node, zero, node.dtype(value)?)?;
    }
    let geometry = Geometry::read(node)?;
    let attributes = geometry.clone();
    let measure = move |[shape, zero]: [Option<&[usize]>; 2]| {
        let kernel = attributes.kernel(shape.unwrap_or_default())?;
        let depth = kernel.filter.depth();
        ensure_supported!(
            depth <= MAX_DEPTH,
            "each output sums {depth} products, but at most {MAX_DEPTH} are supported"
        );
        check_count("w_zero_point", zero.map_or(1, |zero| zero.iter().product()), kernel.filter.outputs)?;
        Ok(kernel)
    };
    let weights = Packing::load(node, [inputs.weight, inputs.weight_zero], measure, layers)?;
    Operator::opaque(move |site| {
        let (kernel, packed) = weights.at(site)?;
        let ((window, shape), channels) = (geometry.place(&kernel, site.shape(0))?, kernel.filter.outputs);
        let routine = Routine::new([shape], move |io| {
            let zero = one(io, inputs.input_zero, "x_zero_point")?;
            let mut sums = Tensor::zeros(DType::I32, &[window.output_pixels(), channels])?;
            convolve(io.cpu, &packed(io), &window, io.input(0), zero, sums.data_mut().typed());
            finish(io, channels, sums.data().typed())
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

/// An input with a value for each channel or one for all, or zeros if it is left out.
fn per_channel<T: Element>(io: &Io, index: usize, name: &str, channels: usize) -> Result<Vec<T>> {
    let Some(values) = io.optional_input(index) else { return Ok(vec![T::default(); channels]) };
    check_count(name, values.len(), channels)?;
    Ok(read(io.cpu, values).iter().copied().cycle().take(channels).collect())
}

fn layers(cpu: &Cpu, kernel: &Kernel, [weights, zeros]: [Option<Unpacked>; 2]) -> Vec<Convolution> {
    let weights = weights.expect("the weight is required").values::<f32>(cpu);
    let (zeros, depth) = (zeros.map_or(vec![0.0], |zeros| zeros.values::<f32>(cpu)), kernel.filter.depth());
    let mut layers: Vec<Vec<f32>> = Vec::new();
    for (channel, (own, zero)) in weights.chunks(depth.max(1)).zip(zeros.iter().cycle()).enumerate() {
        let (mut layer, mut spent) = (0, 0.0);
        for (index, weight) in (channel * depth..).zip(own.iter().map(|weight| weight - zero)) {
            spent += weight.abs();
            if spent > LAYER_BUDGET {
                (layer, spent) = (layer + 1, weight.abs());
            }
            if layer == layers.len() {
                layers.push(halt::filled(0.0, weights.len()));
            }
            layers[layer][index] = weight;
        }
    }
    layers.iter().map(|layer| kernel.pack(cpu, layer[..].into(), DType::F16)).collect()
}

fn convolve(cpu: &Cpu, layers: &[Convolution], window: &Window, input: Slice, zero: f32, sums: &mut [i32]) {
    let (mut centred, mut partial) = (Scratch::new(input.len()), Scratch::new(sums.len()));
    cast::cast(cpu, input, (&mut centred[..]).into(), false);
    centred.iter_mut().for_each(|value| *value -= zero);
    let [scale, bias] = [1.0, 0.0].map(|value| vec![value; sums.len() / window.output_pixels()]);
    for layer in layers {
        let epilogue = Epilogue::affine(&scale, &bias);
        layer.run(cpu, window, centred[..].into(), epilogue, (&mut partial[..]).into());
        sums.iter_mut().zip(&*partial).for_each(|(sum, &part)| *sum = sum.wrapping_add(part as i32));
    }
}

fn requantize(cpu: &Cpu, sums: &[i32], bias: &[i32], scales: &[f32], zero: f32, output: SliceMut) {
    cpu.for_each_piece(output, BATCH.next_multiple_of(scales.len()), |start, piece| {
        let mut values = Scratch::new(piece.len());
        for (values, sums) in values.chunks_mut(scales.len()).zip(sums[start..].chunks(scales.len())) {
            for (value, ((sum, &bias), scale)) in values.iter_mut().zip(sums.iter().zip(bias).zip(scales)) {
                *value = sum.wrapping_add(bias) as f32 * scale;
            }
        }
        Activation::Round.apply(cpu.isa(), &mut values);
        values.iter_mut().for_each(|value| *value += zero);
        cast::cast(cpu, values[..].into(), piece, true);
    });
}
