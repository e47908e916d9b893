//! Normalising with known statistics.

use super::apply::apply;
use super::channels::{ChannelShape, Formula};
use crate::access::operand::Operand;
use crate::simd::Vector;
use crate::{Cpu, Slice, SliceMut};

/// The map `(x - mean) * factor + bias` of each channel, with or without a ReLU after it.
///
/// The mean is not folded into the bias, which would cancel when it dwarfs the deviation.
#[derive(Clone, Debug, PartialEq)]
pub struct Affine {
    mean: Vec<f32>,
    factor: Vec<f32>,
    bias: Vec<f32>,
    relu: bool,
}

impl Affine {
    /// Takes one value for each channel from each slice.
    pub fn new(scale: &[f32], bias: &[f32], mean: &[f32], var: &[f32], eps: f32) -> Self {
        assert!([bias, mean, var].iter().all(|values| values.len() == scale.len()));
        let factor = scale.iter().zip(var).map(|(&scale, &var)| f64::from(scale) / deviation(var, eps));
        let factor = factor.map(|factor| factor as f32).collect();
        Self { mean: mean.to_vec(), factor, bias: bias.to_vec(), relu: false }
    }

    /// Says whether a ReLU follows.
    #[must_use]
    pub fn with_relu(self, relu: bool) -> Self {
        Self { relu, ..self }
    }

    /// The mean, the factor and the bias.
    pub fn coefficients(&self) -> [&[f32]; 3] {
        [&self.mean, &self.factor, &self.bias]
    }

    fn apply(&self, cpu: &Cpu, shape: ChannelShape, x: Operand, y: SliceMut) {
        let floor = if self.relu { 0.0 } else { f32::NEG_INFINITY };
        apply(cpu, shape, Normalise { floor }, [x], self.coefficients(), y);
    }
}

/// Writes the normalised `x` to `y`, which has the same type.
pub fn affine(cpu: &Cpu, shape: ChannelShape, x: Slice, affine: &Affine, y: SliceMut) {
    affine.apply(cpu, shape, x.into(), y);
}

/// Normalises `x` where it lies.
pub fn affine_in_place(cpu: &Cpu, shape: ChannelShape, affine: &Affine, x: SliceMut) {
    affine.apply(cpu, shape, Operand::Output, x);
}

pub(super) fn deviation(var: f32, eps: f32) -> f64 {
    (f64::from(var) + f64::from(eps)).sqrt()
}

#[derive(Clone, Copy)]
struct Normalise {
    floor: f32,
}

impl Formula<1, 3, 1> for Normalise {
    #[inline(always)]
    fn eval<V: Vector>(self, [x]: [V; 1], [mean, factor, bias]: [V; 3]) -> [V; 1] {
        [(x - mean).mul_add(factor, bias).at_least(x.splat(self.floor))]
    }
}
