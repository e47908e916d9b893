//! Batch normalisation, with frozen statistics or with the batch's own.

use std::sync::Arc;

use halfwise_kernels::batch_norm::{self, Affine, Statistics};

use super::Array;
use crate::Result;
use crate::cpu::numeric::read;
use crate::ir::{Len, Lengths, Op, Symbols, fixed, volume};
use crate::onnx::support::types::all_vectorised;
use crate::operator::{Io, Layout, Loader, Operator, Routine};

pub fn batch_normalization(node: &mut Loader) -> Result<Operator> {
    all_vectorised(node)?;
    let epsilon = node.float("epsilon")?.unwrap_or(1e-5);
    let momentum = f64::from(node.float("momentum")?.unwrap_or(0.9));
    // Before opset 14, asking for the statistics is what selects training.
    let trains =
        node.flag("training_mode")? || (node.opset() < 14 && (1..5).any(|index| node.has_output(index)));
    let is_spatial = node.int("spatial")? != Some(0);
    if !trains && node.dtype(0)?.is_vectorised() {
        return frozen(node, is_spatial, epsilon);
    }
    Operator::opaque(move |site| {
        let (stored, lens) = (
            if is_spatial { site.input(0).layout } else { Layout::Plain },
            [1, 2, 3, 4].map(|it| site.input(it).len()),
        );
        let sizes = arrangement(&Symbols::default(), &fixed(site.shape(0)), stored, is_spatial, lens)?;
        let [outer, channels, inner] = sizes.map(|len| len.bind(&Lengths::default()));
        let layout = batch_norm::ChannelShape { outer, channels, inner };
        let shapes = [0, 3, 4, 3, 4].map(|index| site.shape(index));
        let routine = Routine::new(&shapes[..if trains { 5 } else { 1 }], move |io| {
            let per_channel = |index| Array::read(io.cpu, io.input(index), &[layout.channels, 1]);
            let running = [3, 4].map(per_channel);
            let measured = match io.input(0).dtype().is_vectorised() {
                true => train(io, layout, epsilon),
                false => plain(io, layout, epsilon, (!trains).then(|| running.clone())),
            };
            for (index, (old, new)) in running.into_iter().zip(measured).enumerate() {
                let updated = old.zip(&new, |old, new| old * momentum + new * (1.0 - momentum));
                updated.write(io.cpu, io.optional_output(1 + index));
                new.write(io.cpu, io.optional_output(3 + index));
            }
            Ok(())
        });
        Ok(routine.in_layout(stored, [0]))
    })
}

/// The input as `[outer, channels, inner]`, once each of the four parameters is known to have a value for each channel.
/// If the operator is not spatial, every element of an image is a channel of its own.
fn arrangement(
    symbols: &Symbols,
    shape: &[Len],
    stored: Layout,
    is_spatial: bool,
    lens: [usize; 4],
) -> Result<[Len; 3]> {
    let arranged = stored.arrange(shape);
    let span = match is_spatial && shape.len() > 1 {
        true => stored.position(1, shape.len())..stored.position(1, shape.len()) + 1,
        false => shape.len().min(1)..shape.len(),
    };
    let channels = volume(&arranged[span.clone()]);
    for (name, len) in ["scale", "bias", "mean", "variance"].into_iter().zip(lens) {
        let fits = symbols.equal(&channels, &len.into());
        ensure!(fits, "the input {shape:?} has {channels:?} channels, but the {name} has {len} values");
    }
    Ok([volume(&arranged[..span.start]), channels, volume(&arranged[span.end..])])
}

fn frozen(node: &mut Loader, is_spatial: bool, epsilon: f32) -> Result<Operator> {
    let settings = [node.setting(1)?, node.setting(2)?, node.setting(3)?, node.setting(4)?];
    Operator::traced(move |tracer| {
        let mut parameters: [Vec<f32>; 4] = Default::default();
        for (values, setting) in parameters.iter_mut().zip(&settings) {
            *values = tracer.values(setting)?.unwrap_or_default();
        }
        let (shape, stored) =
            (tracer.shape(0), if is_spatial { tracer.input(0).layout } else { Layout::Plain });
        let [outer, _, inner] =
            arrangement(tracer.symbols, shape, stored, is_spatial, parameters.each_ref().map(Vec::len))?;
        let [scale, bias, mean, var] = &parameters;
        let (input, affine) =
            (tracer.buffer(0, stored)?, Arc::new(Affine::new(scale, bias, mean, var, epsilon)));
        tracer.step(Op::BatchNorm { input, outer, inner, affine }, &[shape], stored)
    })
}

/// Normalises by the batch's mean and variance, and returns them.
fn train(io: &mut Io, layout: batch_norm::ChannelShape, epsilon: f32) -> [Array; 2] {
    let Statistics { mean, var } = batch_norm::statistics(io.cpu, layout, io.input(0));
    let affine = Affine::new(&read(io.cpu, io.input(1)), &read(io.cpu, io.input(2)), &mean, &var, epsilon);
    batch_norm::affine(io.cpu, layout, io.input(0), &affine, io.output(0));
    [mean, var].map(|values| Array::read(io.cpu, values[..].into(), &[layout.channels, 1]))
}

/// Normalises by the given mean and variance, or else the batch's, and returns them.
fn plain(
    io: &mut Io,
    layout: batch_norm::ChannelShape,
    epsilon: f32,
    given: Option<[Array; 2]>,
) -> [Array; 2] {
    let input = Array::read(io.cpu, io.input(0), &[layout.outer, layout.channels, layout.inner]);
    let [centred, mean, variance] = match given {
        Some([mean, variance]) => [input.zip(&mean, |value, mean| value - mean), mean, variance],
        None => input.centred(&[layout.channels, 1]),
    };
    let parameters = [1, 2].map(|index| Some(Array::read(io.cpu, io.input(index), &[layout.channels, 1])));
    centred.normalised(&variance, epsilon, parameters).write(io.cpu, io.optional_output(0));
    [mean, variance]
}
