//! Calls of normalisations.

use std::sync::Arc;

use halfwise_kernels::batch_norm::{self, Affine, Statistics};
use halfwise_kernels::row_norm::{Operands, Outputs, RowNorm};
use halfwise_kernels::{SliceMut, cast, halt};

use super::call::{Call, Io};
use super::numeric::read;
use crate::ir::{BufferId, Layout};

pub(super) fn batch(input: BufferId, outer: usize, inner: usize, affine: Arc<Affine>) -> Call {
    let layout = batch_norm::ChannelShape { outer, channels: affine.coefficients()[0].len(), inner };
    Call::new([input], move |io| batch_norm::affine(io.cpu, layout, io.input(0), &affine, io.output(0)))
}

/// It writes the three outputs of [`normalise_rows`], and then the copy.
pub(super) fn rows(norm: RowNorm, inputs: [Option<BufferId>; 3]) -> Call {
    Call::fallible(inputs, move |io| {
        let operands =
            Operands { input: io.input(0), scale: io.optional_input(1), bias: io.optional_input(2) };
        let copy = io.optional_output(3);
        normalise_rows(io, norm, operands, copy);
        Ok(())
    })
}

/// Writes the result, the means and the inverse deviations as the first three outputs.
pub fn normalise_rows(io: &mut Io, norm: RowNorm, operands: Operands, copy: Option<SliceMut>) {
    let wanted = [io.optional_output(1), io.optional_output(2)];
    let mut pairs =
        wanted.iter().any(Option::is_some).then(|| halt::filled(0.0, operands.input.len() / norm.len * 2));
    norm.run(io.cpu, operands, Outputs { result: io.output(0), copy, statistics: pairs.as_deref_mut() });
    for (index, output) in wanted.into_iter().enumerate() {
        if let Some((output, pairs)) = output.zip(pairs.as_ref()) {
            let values = halt::collected(pairs.iter().copied().skip(index).step_by(2));
            cast::cast(io.cpu, values[..].into(), output, false);
        }
    }
}

pub(super) fn groups(inputs: [BufferId; 3], sizes: [usize; 4], stored: Layout, epsilon: f32) -> Call {
    let [images, groups, members, pixels] = sizes;
    let channels = groups * members;
    // In the plain layout, the images are just further channels.
    let (count, layout) = match stored {
        Layout::ChannelsLast if pixels > 1 => {
            (images, batch_norm::ChannelShape { outer: pixels, channels, inner: 1 })
        }
        _ => (1, batch_norm::ChannelShape { outer: 1, channels: images * channels, inner: pixels }),
    };
    Call::new(inputs, move |io| {
        let [scale, bias] = [1, 2].map(|index| by_channel(io, index, channels, layout.channels));
        let mut output = io.output(0);
        let len = output.len() / count;
        for part in (0..count).map(|index| index * len..(index + 1) * len) {
            let input = io.input(0).range(part.clone());
            let Statistics { mean, var } = pooled(batch_norm::statistics(io.cpu, layout, input), members);
            let affine = Affine::new(&scale, &bias, &mean, &var, epsilon);
            batch_norm::affine(io.cpu, layout, input, &affine, output.range(part));
        }
    })
}

/// A parameter with one value for each group or each channel, repeated until there are `len`.
fn by_channel(io: &Io, index: usize, channels: usize, len: usize) -> Vec<f32> {
    let values = read::<f32>(io.cpu, io.input(index));
    values
        .iter()
        .flat_map(|&value| std::iter::repeat_n(value, channels / values.len()))
        .cycle()
        .take(len)
        .collect()
}

/// Gives each channel the statistics of its group.
fn pooled(mut statistics: Statistics, members: usize) -> Statistics {
    for (means, variances) in statistics.mean.chunks_mut(members).zip(statistics.var.chunks_mut(members)) {
        let mean = means.iter().copied().map(f64::from).sum::<f64>() / members as f64;
        let spread = |(&own, &variance): (&f32, &f32)| f64::from(variance) + (f64::from(own) - mean).powi(2);
        let variance = means.iter().zip(&*variances).map(spread).sum::<f64>() / members as f64;
        means.fill(mean as f32);
        variances.fill(variance as f32);
    }
    statistics
}
