//! Whole tensors in float64, for that type and for normalisations that no model spends its time in.

use halfwise_kernels::binary::Broadcast;
use halfwise_kernels::{Cpu, Slice, SliceMut, cast, halt};

use crate::cpu::numeric::copy;

/// The shapes that its methods take must broadcast to its own.
#[derive(Clone)]
pub struct Array {
    shape: Vec<usize>,
    values: Vec<f64>,
}

impl Array {
    pub fn read(cpu: &Cpu, elements: Slice, shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), values: copy(cpu, elements) }
    }

    pub fn write(&self, cpu: &Cpu, output: Option<SliceMut>) {
        if let Some(output) = output {
            cast::cast(cpu, self.values[..].into(), output, false);
        }
    }

    pub fn map(mut self, function: impl Fn(f64) -> f64) -> Self {
        self.values.iter_mut().for_each(|value| *value = function(*value));
        self
    }

    /// `function` of each element and its partner in `other`.
    pub fn zip(mut self, other: &Self, function: impl Fn(f64, f64) -> f64) -> Self {
        let values = &mut self.values;
        pairs(&self.shape, &other.shape, |own, partner| {
            values[own] = function(values[own], other.values[partner])
        });
        self
    }

    /// Reduces to `shape`.
    pub fn fold(&self, shape: &[usize], start: f64, join: impl Fn(f64, f64) -> f64) -> Self {
        let mut values = halt::filled(start, shape.iter().product());
        pairs(&self.shape, shape, |own, total| values[total] = join(values[total], self.values[own]));
        Self { shape: shape.to_vec(), values }
    }

    /// The mean of `term` of the elements, reduced to `shape`.
    pub fn mean(&self, shape: &[usize], term: impl Fn(f64) -> f64) -> Self {
        let sums = self.fold(shape, 0.0, |sum, value| sum + term(value));
        let count = self.values.len() as f64 / sums.values.len() as f64;
        sums.map(|sum| sum / count)
    }

    /// The elements less their mean, the mean and the variance, the last two reduced to `shape`.
    pub fn centred(self, shape: &[usize]) -> [Self; 3] {
        let mean = self.mean(shape, |value| value);
        let centred = self.zip(&mean, |value, mean| value - mean);
        let variance = centred.mean(shape, |value| value * value);
        [centred, mean, variance]
    }

    /// `self / √(variance + epsilon) · scale + bias`
    pub fn normalised(self, variance: &Self, epsilon: f32, [scale, bias]: [Option<Self>; 2]) -> Self {
        let normal = self.zip(variance, |value, variance| value / (variance + f64::from(epsilon)).sqrt());
        let scaled =
            scale.iter().fold(normal, |normal, scale| normal.zip(scale, |value, scale| value * scale));
        bias.iter().fold(scaled, |scaled, bias| scaled.zip(bias, |value, bias| value + bias))
    }
}

/// Calls `visit` with each index into `shape` and the index into `smaller` that goes with it.
fn pairs(shape: &[usize], smaller: &[usize], mut visit: impl FnMut(usize, usize)) {
    let walk = Broadcast::new(&[shape, smaller]).expect("planning checked the shapes");
    walk.for_each_run::<2>(0..walk.len(), |run| {
        (0..run.len).for_each(|step| visit(run.start + step, run.offsets[1] + step * run.steps[1]));
    });
}
