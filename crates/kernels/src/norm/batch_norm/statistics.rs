//! The mean and variance of each channel, in one pass over memory.
//!
//! Values are summed as distances from a centre that a few samples suggest. The sums then show
//! whether that centre was near the mean. In the rare case that it was not, they also say where the
//! mean is, and a second pass starts from there.

use super::channels::{ChannelShape, Formula};
use super::sums::sum_channels;
use crate::simd::Vector;
use crate::{Cpu, Float, Slice, with_float};

const SAMPLES: usize = 8;
/// How far the mean may be from the centre, squared and in variances. Three bits cancel at most.
const MAX_DRIFT: f64 = 7.0;

/// The statistics of a batch, one value for each channel.
#[derive(Clone, Debug, PartialEq)]
pub struct Statistics {
    pub mean: Vec<f32>,
    /// The biased variance.
    pub var: Vec<f32>,
}

/// Measures each channel of `x`. An empty batch gives zeros.
pub fn statistics(cpu: &Cpu, shape: ChannelShape, x: Slice) -> Statistics {
    if x.is_empty() {
        return Statistics { mean: vec![0.0; shape.channels], var: vec![0.0; shape.channels] };
    }
    let mut centres: Vec<f32> = with_float!(x.dtype(), T => {
        (0..shape.channels).map(|channel| guess_centre(shape, x.typed::<T>(), channel)).collect()
    });
    let mut moments = moments_about(cpu, shape, x, &centres);
    if moments.iter().any(Moments::cancelled) {
        for (centre, moments) in centres.iter_mut().zip(&moments).filter(|(_, moments)| moments.cancelled()) {
            *centre = with_float!(x.dtype(), T => representable::<T>(moments.mean(*centre)));
        }
        moments = moments_about(cpu, shape, x, &centres);
    }
    Statistics {
        mean: moments.iter().zip(centres).map(|(moments, centre)| moments.mean(centre)).collect(),
        var: moments.iter().map(|moments| moments.var as f32).collect(),
    }
}

/// Zero if the samples lie on both sides of it, and otherwise the middle of their range.
fn guess_centre<T: Float>(shape: ChannelShape, x: &[T], channel: usize) -> f32 {
    let (mut low, mut high) = (f32::INFINITY, f32::NEG_INFINITY);
    for sample in 0..SAMPLES.min(shape.count()) {
        let outer = sample * shape.outer / SAMPLES.min(shape.count());
        let inner = (2 * sample + 1) * shape.inner / (2 * SAMPLES);
        let value = x[(outer * shape.channels + channel) * shape.inner + inner].widen();
        (low, high) = (low.min(value), high.max(value));
        if low <= 0.0 && high >= 0.0 {
            return 0.0;
        }
    }
    representable::<T>(low.midpoint(high))
}

/// A centre with more digits than the data would give every term the same rounding error.
fn representable<T: Float>(centre: f32) -> f32 {
    if centre.is_finite() { T::narrow(centre).widen() } else { 0.0 }
}

struct Moments {
    /// The mean less the centre.
    drift: f64,
    var: f64,
}

impl Moments {
    fn mean(&self, centre: f32) -> f32 {
        (f64::from(centre) + self.drift) as f32
    }

    fn cancelled(&self) -> bool {
        self.drift * self.drift > MAX_DRIFT * self.var
    }
}

fn moments_about(cpu: &Cpu, shape: ChannelShape, x: Slice, centres: &[f32]) -> Vec<Moments> {
    let count = shape.count() as f64;
    let moments = |[distances, squares]: [f64; 2]| {
        let drift = distances / count;
        Moments { drift, var: squares / count - drift * drift }
    };
    let mut sums = vec![[0.0; 2]; shape.channels];
    sum_channels(cpu, shape, Distances, [x], [centres], &mut sums);
    sums.into_iter().map(moments).collect()
}

#[derive(Clone, Copy)]
struct Distances;

impl Formula<1, 1, 2> for Distances {
    #[inline(always)]
    fn eval<V: Vector>(self, [x]: [V; 1], [centre]: [V; 1]) -> [V; 2] {
        let distance = x - centre;
        [distance, distance * distance]
    }
}
