//! Functions of two numbers, with broadcasting.

use halfwise_kernels::binary::{self, Arithmetic, Broadcast};

use crate::Result;
use crate::operator::{Fact, Layout, Loader, Operator, Planned, Role, Site};

pub fn add(node: &mut Loader) -> Result<Operator> {
    arithmetic(node, Arithmetic::Add)
}

pub fn sub(node: &mut Loader) -> Result<Operator> {
    arithmetic(node, Arithmetic::Sub)
}

pub fn mul(node: &mut Loader) -> Result<Operator> {
    arithmetic(node, Arithmetic::Mul)
}

pub fn div(node: &mut Loader) -> Result<Operator> {
    arithmetic(node, Arithmetic::Div)
}

fn arithmetic(node: &mut Loader, op: Arithmetic) -> Result<Operator> {
    node.vector_dtype(0)?;
    node.vector_dtype(1)?;
    Operator::planned(move |site| {
        let broadcasting = Broadcasting::new(site)?;
        let role = role(site, op, &broadcasting);
        let Broadcasting { shape, layout, walk, .. } = broadcasting;
        let planned = Planned::run([shape], move |io| {
            binary::arithmetic(io.cpu, op, &walk, io.input(0).into(), io.input(1).into(), io.output(0));
            Ok(())
        });
        Ok(planned.in_layout(layout, [0, 1]).with_role(role))
    })
}

/// All of a node's inputs broadcast together, in the layout of the largest.
pub struct Broadcasting {
    pub shape: Vec<usize>,
    pub layout: Layout,
    /// Each input's shape, with as many axes as the output, in the order of memory.
    pub stored: Vec<Vec<usize>>,
    pub walk: Broadcast,
}

impl Broadcasting {
    pub fn new(site: &Site) -> Result<Self> {
        let inputs: Vec<&Fact> = site.inputs.iter().flatten().collect();
        let rank = inputs.iter().map(|input| input.shape.len()).max().unwrap_or(0);
        let full_rank = inputs.iter().filter(|input| input.shape.len() == rank);
        let largest = full_rank
            .max_by_key(|input| (input.known.is_none(), input.len(), input.layout == Layout::ChannelsLast));
        let layout = largest.map_or(Layout::Plain, |input| input.layout);
        let padded = |input: &&Fact| [&vec![1; rank - input.shape.len()][..], &input.shape].concat();
        let stored: Vec<Vec<usize>> = inputs.iter().map(|input| layout.arrange(&padded(input))).collect();
        let Some(walk) = Broadcast::new(&stored.iter().map(Vec::as_slice).collect::<Vec<_>>()) else {
            let shapes: Vec<String> = inputs.iter().map(|input| format!("{:?}", input.shape)).collect();
            bail!("the shapes {} cannot be broadcast together", shapes.join(" and "))
        };
        let shape = (0..rank).map(|axis| walk.shape()[layout.position(axis, rank)]).collect();
        Ok(Self { shape, layout, stored, walk })
    }
}

fn role(site: &Site, op: Arithmetic, broadcasting: &Broadcasting) -> Role {
    let is_whole = |input: usize| broadcasting.walk.operand_len(input) == broadcasting.walk.len();
    let by_channel = |input: usize| {
        let repeats = broadcasting.stored[input].iter().rev().skip(1).all(|&len| len == 1);
        let known = site
            .input(input)
            .known
            .as_ref()
            .filter(|known| repeats && is_whole(1 - input) && !known.is_empty())?;
        affine(op, 1 - input, site.elements(known))
    };
    let otherwise = if is_whole(0) && is_whole(1) { Role::Elementwise(op) } else { Role::Opaque };
    by_channel(1).or_else(|| by_channel(0)).unwrap_or(otherwise)
}

/// The operation between `input` and the other operand's `constants` as a scale and a bias.
fn affine(op: Arithmetic, input: usize, constants: Vec<f32>) -> Option<Role> {
    let all = |value: f32| vec![value; constants.len()];
    let each = |map: fn(f32) -> f32| constants.iter().copied().map(map).collect();
    let (scale, bias) = match (op, input) {
        (Arithmetic::Add, _) => (all(1.0), each(|value| value)),
        (Arithmetic::Sub, 0) => (all(1.0), each(|value| -value)),
        (Arithmetic::Sub, _) => (all(-1.0), each(|value| value)),
        (Arithmetic::Mul, _) => (each(|value| value), all(0.0)),
        (Arithmetic::Div, 0) => (each(f32::recip), all(0.0)),
        _ => return None,
    };
    Some(Role::Affine { input, scale, bias })
}
