//! Batch normalisation, with frozen statistics or with the batch's own.

use std::sync::Arc;

use halfwise_kernels::batch_norm::{self, Affine, Statistics};

use super::elementwise::all_vectorised;
use super::norm::Array;
use super::numeric::read;
use crate::Result;
use crate::backend::Work;
use crate::operator::{Fact, Io, Layout, Loader, Operator, Planned, Role};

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
    Operator::planned(move |site| {
        let input = site.input(0);
        let (layout, stored) =
            arrangement(input, is_spatial, [1, 2, 3, 4].map(|index| site.input(index).len()))?;
        let shapes = [0, 3, 4, 3, 4].map(|index| site.shape(index));
        let planned = Planned::run(&shapes[..if trains { 5 } else { 1 }], move |io| {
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
        Ok(planned.in_layout(stored, [0]))
    })
}

/// Where the channels lie, once each of the four parameters is known to have a value for each.
/// If the operator is not spatial, every element of an image is a channel of its own.
fn arrangement(
    input: &Fact,
    is_spatial: bool,
    lens: [usize; 4],
) -> Result<(batch_norm::ChannelShape, Layout)> {
    let (shape, stored) = (&input.shape, if is_spatial { input.layout } else { Layout::Plain });
    let (channels, inner) = match is_spatial && shape.len() > 1 {
        true => (shape[1], stored.strides(shape)[1]),
        false => (shape.iter().skip(1).product(), 1),
    };
    for (name, len) in ["scale", "bias", "mean", "variance"].into_iter().zip(lens) {
        ensure!(
            len == channels,
            "the input {shape:?} has {channels} channels, but the {name} has {len} values"
        );
    }
    Ok((batch_norm::ChannelShape { outer: input.len() / (channels * inner).max(1), channels, inner }, stored))
}

fn frozen(node: &mut Loader, is_spatial: bool, epsilon: f32) -> Result<Operator> {
    let parameters = [node.setting(1)?, node.setting(2)?, node.setting(3)?, node.setting(4)?];
    Operator::planned(move |site| {
        let parameters = parameters.each_ref().map(|setting| site.values::<f32>(setting).unwrap_or_default());
        let (layout, stored) = arrangement(site.input(0), is_spatial, parameters.each_ref().map(Vec::len))?;
        let [scale, bias, mean, var] = &parameters;
        let affine = Arc::new(Affine::new(scale, bias, mean, var, epsilon));
        let work = Work::BatchNorm(layout, affine.clone());
        let role = if layout.inner == 1 && layout.channels > 0 { folded(&affine) } else { Role::Opaque };
        let planned = Planned::run([site.shape(0)], move |io| {
            batch_norm::affine(io.cpu, layout, io.input(0), &affine, io.output(0));
            Ok(())
        });
        Ok(planned.in_layout(stored, [0]).with_role(role).with_work(work))
    })
}

/// A product's sums are still float32, so the mean can go into the bias at no cost in accuracy.
fn folded(affine: &Affine) -> Role {
    let [mean, factor, bias] = affine.coefficients();
    let bias =
        (0..bias.len()).map(|c| (f64::from(bias[c]) - f64::from(mean[c]) * f64::from(factor[c])) as f32);
    Role::Affine { scale: factor.to_vec(), bias: bias.collect() }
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
