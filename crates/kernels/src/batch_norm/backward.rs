//! The gradients of batch norm: one pass for the sums of each channel, and one to write `dx`.

use super::affine::{Affine, deviation};
use super::layout::{Formula, Layout};
use super::map::map;
use super::reduce::reduce;
use crate::operand::Operand;
use crate::simd::Vector;
use crate::{Cpu, SliceMut};

/// What the forward pass was given, one value for each channel.
#[derive(Clone, Copy, Debug)]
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

/// The gradients of the parameters, one value for each channel.
#[derive(Clone, Debug, PartialEq)]
pub struct Gradients {
    pub scale: Vec<f32>,
    pub bias: Vec<f32>,
}

/// Writes the gradient of `x` to `dx` and returns the others.
pub fn backward(
    cpu: &Cpu,
    layout: Layout,
    forward: &Forward,
    dy: Operand,
    x: Operand,
    dx: SliceMut,
) -> Gradients {
    let zeros = vec![0.0; layout.channels];
    if dx.is_empty() {
        return Gradients { scale: zeros.clone(), bias: zeros };
    }
    let Forward { scale, mean, var, eps, training, relu_bias } = *forward;
    let affine = Affine::new(scale, relu_bias.unwrap_or(&zeros), mean, var, eps);
    let [_, factor, bias] = affine.coefficients();
    let gate = Gate { relu: relu_bias.is_some() };

    let inputs = [dy, x].map(|input| input.or(dx.as_slice()));
    let sums = reduce(cpu, layout, Terms(gate), inputs, [mean, factor, bias]);
    let channels: Vec<_> = sums
        .into_iter()
        .enumerate()
        .map(|(index, sums)| Channel::new(layout, forward, index, sums))
        .collect();
    let column =
        |field: fn(&Channel) -> f64| channels.iter().map(|channel| field(channel) as f32).collect::<Vec<_>>();
    if training {
        let (offset, slope) = (column(|channel| channel.offset), column(|channel| channel.slope));
        map(cpu, layout, BatchDx(gate), [dy, x], [mean, factor, bias, &offset, &slope], dx);
    } else {
        map(cpu, layout, FrozenDx(gate), [dy, x], [mean, factor, bias], dx);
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
    fn new(layout: Layout, forward: &Forward, index: usize, [dy, distances, products]: [f64; 3]) -> Self {
        let count = layout.count() as f64;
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
