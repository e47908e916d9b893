//! The gradients of batch norm: one pass for the sums of each channel, and one to write `dx`.

use std::ops::Range;
use std::sync::Mutex;

use super::affine::{Affine, deviation};
use super::apply::apply;
use super::channels::{ChannelShape, Formula, MIN_RUN};
use super::sums::sum_channels;
use crate::access::operand::Operand;
use crate::simd::Vector;
use crate::{Cpu, SliceMut};

/// Consecutive elements that repay a jump in memory.
const MIN_STRETCH: usize = 1 << 13;
/// The most values of a group of channels that one thread's share of the cache holds.
const MAX_GROUP: usize = 1 << 20;
/// Fewer groups would leave threads idle.
const MIN_GROUPS: usize = 16;

/// What the forward pass was given, one value for each channel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Forward<'a> {
    pub scale: &'a [f32],
    pub mean: &'a [f32],
    pub var: &'a [f32],
    pub eps: f32,
    /// Whether `mean` and `var` are those of the batch, and so depend on `x`.
    pub training: bool,
    /// The bias, if a ReLU followed: the ReLU's input is computed again rather than stored.
    pub relu_bias: Option<&'a [f32]>,
}

impl Forward<'_> {
    fn of(&self, channels: Range<usize>) -> Self {
        let [scale, mean, var] = [self.scale, self.mean, self.var].map(|values| &values[channels.clone()]);
        Self { scale, mean, var, relu_bias: self.relu_bias.map(|bias| &bias[channels]), ..*self }
    }
}

/// The gradients of the parameters, one value for each channel.
#[derive(Clone, Debug, PartialEq)]
pub struct Gradients {
    pub scale: Vec<f32>,
    pub bias: Vec<f32>,
}

/// Writes the gradient of `x` to `dx` and returns the others.
pub fn backward(
    cpu: &Cpu,
    shape: ChannelShape,
    forward: &Forward,
    dy: Operand,
    x: Operand,
    dx: SliceMut,
) -> Gradients {
    let mut gradients = Gradients { scale: vec![0.0; shape.channels], bias: vec![0.0; shape.channels] };
    if dx.is_empty() {
        return gradients;
    }
    assert_eq!(dx.len(), shape.len());
    let Some(size) = group_size(shape) else {
        return both_passes(cpu, shape, forward, &mut [Stretch { inputs: [dy, x], dx }]);
    };
    let groups = split_into_groups(shape, size, [dy, x], dx);
    let (alone, results) = (Cpu::with_isa(cpu.isa(), 1), Mutex::new(&mut gradients));
    cpu.for_each(groups.len(), |index| {
        let channels = index * size..shape.channels.min((index + 1) * size);
        let each = ChannelShape { outer: 1, channels: channels.len(), inner: shape.inner };
        let parts = &mut groups[index].lock().expect("one task takes each group");
        let Gradients { scale, bias } = both_passes(&alone, each, &forward.of(channels.clone()), parts);
        let mut results = results.lock().expect("copying does not panic");
        results.scale[channels.clone()].copy_from_slice(&scale);
        results.bias[channels].copy_from_slice(&bias);
    });
    gradients
}

/// Corresponding stretches of `dy`, `x` and `dx`.
struct Stretch<'a> {
    inputs: [Operand<'a>; 2],
    dx: SliceMut<'a>,
}

/// How many channels one thread should take through both passes, if that keeps them in its cache.
fn group_size(shape: ChannelShape) -> Option<usize> {
    let size = MIN_STRETCH.div_ceil(shape.inner);
    let pays =
        shape.inner >= MIN_RUN && size * shape.count() <= MAX_GROUP && shape.channels / size >= MIN_GROUPS;
    pays.then_some(size)
}

/// For each `size` channels, their part of each sample.
fn split_into_groups<'a>(
    shape: ChannelShape,
    size: usize,
    inputs: [Operand<'a>; 2],
    dx: SliceMut<'a>,
) -> Vec<Mutex<Vec<Stretch<'a>>>> {
    let mut groups: Vec<Vec<Stretch>> = (0..shape.channels.div_ceil(size)).map(|_| Vec::new()).collect();
    let (dtype, mut start) = (dx.dtype(), 0);
    let channel_bytes = shape.inner * dtype.size();
    for sample in dx.bytes().chunks_mut(shape.channels * channel_bytes) {
        for (group, bytes) in groups.iter_mut().zip(sample.chunks_mut(size * channel_bytes)) {
            let dx = SliceMut::from_bytes(dtype, bytes);
            let end = start + dx.len();
            let inputs = inputs.map(|input| match input {
                Operand::Slice(slice) => slice.range(start..end).into(),
                Operand::Output => input,
            });
            group.push(Stretch { inputs, dx });
            start = end;
        }
    }
    groups.into_iter().map(Mutex::new).collect()
}

/// The gradients of channels whose values are all in `parts`, each of which has this `shape`.
fn both_passes(cpu: &Cpu, shape: ChannelShape, forward: &Forward, parts: &mut [Stretch]) -> Gradients {
    let Forward { scale, mean, var, eps, training, relu_bias } = *forward;
    let zeros = vec![0.0; shape.channels];
    let affine = Affine::new(scale, relu_bias.unwrap_or(&zeros), mean, var, eps);
    let ([_, factor, bias], gate) = (affine.coefficients(), Gate { relu: relu_bias.is_some() });

    let mut sums = vec![[0.0; 3]; shape.channels];
    for Stretch { inputs, dx } in &*parts {
        sum_channels(
            cpu,
            shape,
            Terms(gate),
            inputs.map(|input| input.or(dx.as_slice())),
            [mean, factor, bias],
            &mut sums,
        );
    }
    let count = (shape.count() * parts.len()) as f64;
    let channels: Vec<_> =
        (0..shape.channels).map(|index| Channel::new(forward, index, count, sums[index])).collect();
    let column = |field: fn(&Channel) -> f64| channels.iter().map(|it| field(it) as f32).collect::<Vec<_>>();

    let (offset, slope) = (column(|channel| channel.offset), column(|channel| channel.slope));
    for Stretch { inputs, dx } in parts {
        if training {
            apply(cpu, shape, BatchDx(gate), *inputs, [mean, factor, bias, &offset, &slope], dx.reborrow());
        } else {
            apply(cpu, shape, FrozenDx(gate), *inputs, [mean, factor, bias], dx.reborrow());
        }
    }
    Gradients { scale: column(|channel| channel.dscale), bias: column(|channel| channel.dbias) }
}

/// What follows from one channel's sums.
struct Channel {
    dscale: f64,
    dbias: f64,
    /// With `slope`, the line in `x - mean` that is the part of `dy` which the statistics absorb.
    offset: f64,
    slope: f64,
}

impl Channel {
    fn new(forward: &Forward, index: usize, count: f64, [dy, distances, products]: [f64; 3]) -> Self {
        let deviation = deviation(forward.var[index], forward.eps);
        // Rounding the batch mean to float32 shifted every distance alike, which adds up over a channel.
        let drift = distances / count;
        let is_rounding = drift.abs() <= f64::from(forward.mean[index].abs() * f32::EPSILON);
        let drift = if forward.training && is_rounding { drift } else { 0.0 };
        let dscale = (products - drift * dy) / deviation;
        let slope = dscale / (count * deviation);
        Self { dscale, dbias: dy, offset: dy / count - drift * slope, slope }
    }
}

/// Takes `dy` back through the ReLU, if there was one.
#[derive(Clone, Copy)]
struct Gate {
    relu: bool,
}

impl Gate {
    #[inline(always)]
    fn pass<V: Vector>(self, dy: V, distance: V, factor: V, bias: V) -> V {
        let zero = dy.splat(0.0);
        if self.relu { V::select(distance.mul_add(factor, bias).le(zero), zero, dy) } else { dy }
    }
}

#[derive(Clone, Copy)]
struct Terms(Gate);

impl Formula<2, 3, 3> for Terms {
    #[inline(always)]
    fn eval<V: Vector>(self, [dy, x]: [V; 2], [mean, factor, bias]: [V; 3]) -> [V; 3] {
        let distance = x - mean;
        let dy = self.0.pass(dy, distance, factor, bias);
        [dy, distance, dy * distance]
    }
}

#[derive(Clone, Copy)]
struct BatchDx(Gate);

impl Formula<2, 5, 1> for BatchDx {
    #[inline(always)]
    fn eval<V: Vector>(self, [dy, x]: [V; 2], [mean, factor, bias, offset, slope]: [V; 5]) -> [V; 1] {
        let distance = x - mean;
        [(self.0.pass(dy, distance, factor, bias) - distance.mul_add(slope, offset)) * factor]
    }
}

#[derive(Clone, Copy)]
struct FrozenDx(Gate);

impl Formula<2, 3, 1> for FrozenDx {
    #[inline(always)]
    fn eval<V: Vector>(self, [dy, x]: [V; 2], [mean, factor, bias]: [V; 3]) -> [V; 1] {
        [self.0.pass(dy, x - mean, factor, bias) * factor]
    }
}
