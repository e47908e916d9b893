//! Reordering and repeating.

use super::{Selection, varying_lengths};
use crate::Result;
use crate::ir::{Len, Symbols};
use crate::operator::{Layout, Loader, Operator, distinct_axes};

pub fn transpose(node: &mut Loader) -> Result<Operator> {
    let perm = node.ints("perm")?;
    Operator::traced(move |tracer| {
        let (input, rank) = (tracer.input(0), tracer.shape(0).len());
        let perm = perm.clone().unwrap_or_else(|| (0..rank as i64).rev().collect());
        ensure!(perm.len() == rank, "perm {perm:?} does not fit the input {:?}", input.shape);
        let all = Selection::all(input);
        let axes = distinct_axes(&perm, rank)?.into_iter().map(|axis| all.axes[axis].clone()).collect();
        Selection { axes, ..all }.trace(tracer, Layout::Plain)
    })
}

pub fn expand(node: &mut Loader) -> Result<Operator> {
    let wanted = node.setting(1)?;
    Operator::traced(move |tracer| {
        let wanted =
            varying_lengths(tracer.symbols, &tracer.per_axis(&wanted)?.unwrap_or_default(), "the shape")?;
        let (input, mut selection) = (tracer.input(0), Selection::all(tracer.input(0)));
        let missing = wanted.len().saturating_sub(input.shape.len());
        selection.axes.splice(..0, vec![vec![(Len::ONE, Len::ZERO)]; missing]);
        for (axis, len) in selection.axes.iter_mut().rev().zip(wanted.iter().rev()) {
            match &axis[0].0 {
                own if *own == 1 => axis[0] = (len.clone(), Len::ZERO),
                own => ensure!(
                    *len == 1 || tracer.symbols.equal(len, own),
                    "the input {:?} cannot be broadcast with {wanted:?}",
                    input.shape
                ),
            }
        }
        selection.trace(tracer, if missing > 0 { Layout::Plain } else { input.layout })
    })
}

pub fn tile(node: &mut Loader) -> Result<Operator> {
    let repeats = node.setting(1)?;
    Operator::traced(move |tracer| {
        let (input, repeats) = (tracer.input(0), tracer.per_axis(&repeats)?.unwrap_or_default());
        ensure!(
            repeats.len() == input.shape.len(),
            "the repeats {repeats:?} do not fit the input {:?}",
            input.shape
        );
        let mut selection = Selection::all(input);
        for (axis, count) in
            selection.axes.iter_mut().zip(varying_lengths(tracer.symbols, &repeats, "the repeats")?)
        {
            axis.insert(0, (count, Len::ZERO));
        }
        selection.trace(tracer, input.layout)
    })
}

pub fn depth_to_space(node: &mut Loader) -> Result<Operator> {
    let (block, channels_first) = blocks(node)?;
    Operator::traced(move |tracer| {
        let (input, mut selection) = (tracer.input(0), Selection::all(tracer.input(0)));
        let channels = input.shape.get(1).and_then(|len| whole_parts(tracer.symbols, len, block * block));
        let Some(channels) = channels.filter(|_| input.shape.len() == 4) else {
            bail!(
                "the input {:?} must have 4 axes, and channels that make blocks of {block} by {block}",
                input.shape
            )
        };
        let stride = selection.stride(1);
        let [channel, column] = if channels_first {
            [&stride * (block * block), stride]
        } else {
            [stride.clone(), stride * &channels]
        };
        selection.axes[1] = vec![(channels, channel)];
        selection.axes[2].push((block.into(), &column * block));
        selection.axes[3].push((block.into(), column));
        selection.trace(tracer, input.layout)
    })
}

pub fn space_to_depth(node: &mut Loader) -> Result<Operator> {
    let (block, channels_first) = blocks(node)?;
    Operator::traced(move |tracer| {
        let (input, mut selection) = (tracer.input(0), Selection::all(tracer.input(0)));
        let sides = input.shape.iter().skip(2).map(|len| whole_parts(tracer.symbols, len, block));
        let Some(sides) = sides.collect::<Option<Vec<_>>>().filter(|sides| sides.len() == 2) else {
            bail!("the input {:?} must have 4 axes, and sides that are multiples of {block}", input.shape)
        };
        let within_block = [2, 3].map(|axis| (block.into(), selection.stride(axis)));
        let position = usize::from(channels_first);
        selection.axes[1].splice(position..position, within_block);
        for (axis, side) in (2..).zip(sides) {
            selection = selection.narrow(axis, &Len::ZERO, side, block);
        }
        selection.trace(tracer, input.layout)
    })
}

/// How often `size` goes into `len`, if nothing is left over.
fn whole_parts(symbols: &Symbols, len: &Len, size: i64) -> Option<Len> {
    Some(symbols.length(&symbols.quotient(len, &size.into())))
        .filter(|parts| symbols.equal(&(parts * size), len))
}

/// The side of a block, and whether the channel varies more slowly than the place in the block.
fn blocks(node: &mut Loader) -> Result<(i64, bool)> {
    let block = node.int("blocksize")?.unwrap_or(0);
    ensure!((1..=i32::MAX.into()).contains(&block), "blocksize {block} is out of range");
    Ok((block, node.choice("mode", &[("DCR", false), ("CRD", true)])?))
}
