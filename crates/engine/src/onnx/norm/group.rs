//! Normalising groups of channels in each image, in either layout.

use super::Array;
use crate::Result;
use crate::ir::{Len, Lengths, Op, Symbols, fixed, volume};
use crate::onnx::support::types::all_vectorised;
use crate::operator::{Layout, Loader, Operator, Routine, Site};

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
    if !is_vectorised {
        return Operator::opaque(move |site| {
            let shapes = [0, 1, 2].map(|index| fixed(site.shape(index)));
            let sizes = sizes(&Symbols::default(), shapes.each_ref().map(Vec::as_slice), groups, by_group)?;
            Ok(plain(site, sizes.map(|len| len.bind(&Lengths::default())), epsilon))
        });
    }
    Operator::traced(move |tracer| {
        let sizes = sizes(tracer.symbols, [0, 1, 2].map(|index| tracer.shape(index)), groups, by_group)?;
        let (data, scale, bias) =
            (tracer.input(0), tracer.buffer(1, Layout::Plain)?, tracer.buffer(2, Layout::Plain)?);
        let op = Op::GroupNorm { input: data.buffer, scale, bias, sizes, layout: data.layout, epsilon };
        tracer.step(op, &[&data.shape], data.layout)
    })
}

/// The images, the groups, the channels of a group and the pixels, once the parameters are known to fit.
fn sizes(
    symbols: &Symbols,
    [shape, scale, bias]: [&[Len]; 3],
    groups: Option<usize>,
    by_group: bool,
) -> Result<[Len; 4]> {
    let [images, channels, pixels @ ..] = shape else { bail!("the input {shape:?} has no axis of channels") };
    let channels = symbols.fix(channels) as usize;
    let groups = groups.unwrap_or(channels);
    ensure!(
        channels.is_multiple_of(groups),
        "{channels} channels cannot be split into {groups} equal groups"
    );
    let wanted = if by_group { groups } else { channels };
    for (given, name) in [(scale, "scale"), (bias, "bias")] {
        let fits = symbols.all_equal(given, &[wanted.into()]);
        ensure!(fits, "the input {shape:?} needs a {name} of {wanted} values, but it is {given:?}");
    }
    Ok([images.clone(), groups.into(), (channels / groups.max(1)).into(), volume(pixels)])
}

fn plain(site: &Site, sizes @ [images, groups, ..]: [usize; 4], epsilon: f32) -> Routine {
    Routine::new([site.shape(0)], move |io| {
        let [centred, _, variance] =
            Array::read(io.cpu, io.input(0), &sizes).centred(&[images, groups, 1, 1]);
        let parameter =
            |index| Some(Array::read(io.cpu, io.input(index), &[groups, io.input(index).len() / groups, 1]));
        centred.normalised(&variance, epsilon, [1, 2].map(parameter)).write(io.cpu, io.optional_output(0));
        Ok(())
    })
}
