//! Normalising groups of channels in each image, in either layout.

use halfwise_kernels::batch_norm::{self, Affine, Statistics};

use super::Array;
use crate::Result;
use crate::backend::Work;
use crate::operator::{Io, Layout, Loader, Operator, Planned, Site};
use crate::ops::elementwise::all_vectorised;
use crate::ops::numeric::read;

pub fn instance_normalization(node: &mut Loader) -> Result<Operator> {
    load(node, None)
}

pub fn group_normalization(node: &mut Loader) -> Result<Operator> {
    // Statistics are float32 or wider, whatever is asked.
    node.int("stash_type")?;
    match node.int("num_groups")? {
        Some(groups @ 1..) => load(node, Some(groups as usize)),
        Some(groups) => bail!("num_groups is {groups}, but must be positive"),
        None => bail!("the attribute \"num_groups\" is missing"),
    }
}

/// Without `groups`, each channel is one.
fn load(node: &mut Loader, groups: Option<usize>) -> Result<Operator> {
    let (is_vectorised, epsilon) = (all_vectorised(node)?, node.float("epsilon")?.unwrap_or(1e-5));
    let by_group = node.opset() < 21;
    Operator::planned(move |site| {
        let shape = site.shape(0);
        let [images, channels, ref pixels @ ..] = *shape else {
            bail!("the input {shape:?} has no axis of channels")
        };
        let groups = groups.unwrap_or(channels);
        ensure!(
            channels.is_multiple_of(groups),
            "{channels} channels cannot be split into {groups} equal groups"
        );
        let wanted = if by_group { groups } else { channels };
        for (index, name) in [(1, "scale"), (2, "bias")] {
            let given = site.shape(index);
            ensure!(
                given == [wanted],
                "the input {shape:?} needs a {name} of {wanted} values, but it is {given:?}"
            );
        }
        let sizes = [images, groups, channels / groups.max(1), pixels.iter().product()];
        Ok(if is_vectorised { vectorised(site, sizes, epsilon) } else { plain(site, sizes, epsilon) })
    })
}

fn vectorised(site: &Site, [images, groups, members, pixels]: [usize; 4], epsilon: f32) -> Planned {
    let (input, channels) = (site.input(0), groups * members);
    // In the plain layout, the images are just further channels.
    let (count, layout) = match input.layout.strides(&input.shape)[1] {
        1 if pixels > 1 => (images, batch_norm::ChannelShape { outer: pixels, channels, inner: 1 }),
        _ => (1, batch_norm::ChannelShape { outer: 1, channels: images * channels, inner: pixels }),
    };
    let planned = Planned::run([&input.shape], move |io| {
        let [scale, bias] = [1, 2].map(|index| by_channel(io, index, channels, layout.channels));
        let mut output = io.output(0);
        let len = output.len() / count;
        for part in (0..count).map(|index| index * len..(index + 1) * len) {
            let input = io.input(0).range(part.clone());
            let Statistics { mean, var } = pooled(batch_norm::statistics(io.cpu, layout, input), members);
            let affine = Affine::new(&scale, &bias, &mean, &var, epsilon);
            batch_norm::affine(io.cpu, layout, input, &affine, output.range(part));
        }
        Ok(())
    });
    let (sizes, channels_last) = ([images, groups, members, pixels], input.layout == Layout::ChannelsLast);
    planned.in_layout(input.layout, [0]).with_work(Work::GroupNorm { sizes, channels_last, epsilon })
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

fn plain(site: &Site, sizes @ [images, groups, ..]: [usize; 4], epsilon: f32) -> Planned {
    Planned::run([site.shape(0)], move |io| {
        let [centred, _, variance] =
            Array::read(io.cpu, io.input(0), &sizes).centred(&[images, groups, 1, 1]);
        let parameter =
            |index| Some(Array::read(io.cpu, io.input(index), &[groups, io.input(index).len() / groups, 1]));
        centred.normalised(&variance, epsilon, [1, 2].map(parameter)).write(io.cpu, io.optional_output(0));
        Ok(())
    })
}
