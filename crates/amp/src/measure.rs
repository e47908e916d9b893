//! Measures values as they stream by, in memory that does not grow with the samples.
//!
//! A value's range comes from all its elements. Its error comes from a sketch: a few elements, at
//! places that depend on its shape alone, so that two runs need not be in memory together.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};
use std::mem::take;

use halfwise_graph::{DType, Tensor};
use halfwise_kernels::cast::cast;
use halfwise_kernels::{Cpu, Magnitude, Slice};

use crate::half_range::HalfRange;

/// The elements in a sketch. After the first samples, sketches shrink to spare the disk.
const SKETCH_LEN: usize = 1024;
const LATE_SKETCH_LEN: usize = 128;
const EARLY_SAMPLES: usize = 8;
/// From here on a value stands for infinity, as in an attention mask, and its size means nothing.
pub const AS_IF_INFINITE: f32 = 1e30;

/// What was seen of each floating-point value, by name.
pub type Ranges = HashMap<String, ValueRange>;
/// One run's sketch of each value, by name.
pub type Sketches = HashMap<String, Vec<f32>>;
/// Each value's relative distance from its float32 counterpart, by name. For integers, the share that differ.
pub type Errors = HashMap<String, f64>;

#[derive(Clone, Copy, Debug, Default)]
pub struct ValueRange {
    /// Its floor is the smallest normal number of the half type.
    pub magnitude: Magnitude,
    /// The largest relative error that rounding to the half type would have made.
    pub loss: f64,
    /// How many values had been seen when this one first held an infinity or a NaN.
    pub(crate) first_not_finite: Option<u64>,
}

pub struct RangeRecorder {
    cpu: Cpu,
    half: DType,
    samples: usize,
    values_seen: u64,
    ranges: Ranges,
    /// How often each value has been seen in this run, and its sketch so far.
    sketches: HashMap<String, (u64, Vec<f32>)>,
}

impl RangeRecorder {
    pub fn new(cpu: &Cpu, half: DType) -> Self {
        Self {
            cpu: cpu.clone(),
            half,
            samples: 0,
            values_seen: 0,
            ranges: Ranges::new(),
            sketches: HashMap::new(),
        }
    }

    /// Takes in a value. Only floats may have other than row-major `strides`.
    pub fn see(&mut self, name: &str, data: Slice, shape: &[usize], strides: &[usize]) {
        self.values_seen += 1;
        let (times, sketch) = self.sketches.entry(name.to_owned()).or_default();
        *times += 1;
        // A loop is sketched in its first, second, fourth, eighth… turn.
        let start = sketch.len();
        if times.is_power_of_two() {
            let len = if self.samples < EARLY_SAMPLES { SKETCH_LEN } else { LATE_SKETCH_LEN };
            sketch.extend(elements(&self.cpu, data, shape, strides, len));
            sketch.extend((!data.dtype().is_float()).then(|| digest(data)));
        }
        if !data.dtype().is_float() {
            return;
        }
        let range = self.ranges.entry(name.to_owned()).or_default();
        if data.dtype() == DType::F32 {
            range.loss = range.loss.max(rounding_loss(&self.cpu, &sketch[start..], self.half));
        }
        if data.dtype().is_vectorised() {
            let magnitude = Magnitude::of(&self.cpu, data, HalfRange::of(self.half).smallest_normal);
            range.magnitude = range.magnitude.merged(magnitude);
            range.first_not_finite =
                range.first_not_finite.or((magnitude.not_finite > 0).then_some(self.values_seen));
        }
    }

    /// Ends a run, and returns its sketches.
    pub fn end_sample(&mut self) -> Sketches {
        self.samples += 1;
        self.sketches.drain().map(|(name, (_, sketch))| (name, sketch)).collect()
    }

    /// Takes the ranges of all runs.
    pub fn take_ranges(&mut self) -> Ranges {
        take(&mut self.ranges)
    }
}

/// All the elements in row-major order or, if there are over `most`, one from each of `most` equal stretches.
fn elements(cpu: &Cpu, data: Slice, shape: &[usize], strides: &[usize], most: usize) -> Vec<f32> {
    let (count, size) = (data.len().min(most), data.dtype().size());
    let mut picked = Tensor::zeros(data.dtype(), &[count]).expect("a sketch is small");
    let is_row_major = strides.is_sorted_by(|outer, inner| outer >= inner);
    for (index, element) in picked.data_mut().bytes().chunks_exact_mut(size).enumerate() {
        // Evenly spaced places could all fall in one channel.
        let jitter = (index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let place = index * data.len() / count + ((jitter * (data.len() / count) as u64) >> 32) as usize;
        let offset = if is_row_major { place } else { offset_of(place, shape, strides) };
        element.copy_from_slice(&data.bytes()[offset * size..][..size]);
    }
    to_f32(cpu, picked.data())
}

fn offset_of(mut place: usize, shape: &[usize], strides: &[usize]) -> usize {
    let mut offset = 0;
    for (len, stride) in shape.iter().zip(strides).rev() {
        offset += place % len * stride;
        place /= len;
    }
    offset
}

fn to_f32(cpu: &Cpu, data: Slice) -> Vec<f32> {
    let mut wide = vec![0f32; data.len()];
    cast(cpu, data, wide.as_mut_slice().into(), false);
    wide
}

/// Shows a difference between integers even where the sketch passes it by.
fn digest(data: Slice) -> f32 {
    let mut hasher = DefaultHasher::new();
    hasher.write(data.bytes());
    (hasher.finish() >> 40) as f32
}

fn rounding_loss(cpu: &Cpu, sketch: &[f32], half: DType) -> f64 {
    let mut rounded = Tensor::zeros(half, &[sketch.len()]).expect("a sketch is small");
    cast(cpu, sketch.into(), rounded.data_mut(), false);
    sketch_error(sketch, &to_f32(cpu, rounded.data()), true)
}

/// The relative L2 distance between two sketches of floats, or the share that differ between others.
pub fn sketch_error(expected: &[f32], actual: &[f32], are_floats: bool) -> f64 {
    let pairs = expected.iter().zip(actual);
    if expected.len() != actual.len() {
        return 1.0;
    } else if !are_floats {
        return pairs.filter(|(expected, actual)| expected != actual).count() as f64
            / expected.len().max(1) as f64;
    }
    let mut distance = Distance::default();
    for (&expected, &actual) in
        pairs.filter(|(expected, actual)| expected.abs() < AS_IF_INFINITE || actual.is_nan())
    {
        distance.add(expected.into(), actual.into());
    }
    distance.relative()
}

/// The L2 distance of some numbers from those that were expected, where these are finite.
#[derive(Clone, Copy, Debug, Default)]
pub struct Distance {
    squared: f64,
    squared_norm: f64,
    /// How many are infinite or NaN although a finite number was expected.
    pub lost: u64,
}

impl Distance {
    /// That of many numbers at once, if all are finite and those expected have a norm below `bound`.
    pub fn if_within(bound: f64, expected: &[f64], actual: &[f64]) -> Option<Self> {
        // Sums that do not wait for each other become vectors.
        const LANES: usize = 4;
        let [mut squared, mut squared_norm] = [[0.0; LANES]; 2];
        let mut add = |expected: &[f64], actual: &[f64]| {
            for (lane, (expected, actual)) in expected.iter().zip(actual).enumerate() {
                squared[lane] += (actual - expected) * (actual - expected);
                squared_norm[lane] += expected * expected;
            }
        };
        let [(expected, last_expected), (actual, last_actual)] =
            [expected, actual].map(<[f64]>::as_chunks::<LANES>);
        expected.iter().zip(actual).for_each(|(expected, actual)| add(expected, actual));
        add(last_expected, last_actual);
        let [squared, squared_norm] = [squared, squared_norm].map(|sums| sums.iter().sum::<f64>());
        (squared.is_finite() && squared_norm < bound * bound).then_some(Self {
            squared,
            squared_norm,
            lost: 0,
        })
    }

    pub fn add(&mut self, expected: f64, actual: f64) {
        if expected.is_finite() && actual.is_finite() {
            self.squared += (actual - expected) * (actual - expected);
            self.squared_norm += expected * expected;
        } else if expected.is_finite() {
            self.lost += 1;
        }
    }

    /// Takes in the numbers of `other`.
    pub fn merge(&mut self, other: Self) {
        self.squared += other.squared;
        self.squared_norm += other.squared_norm;
        self.lost += other.lost;
    }

    pub fn relative(&self) -> f64 {
        match self.squared {
            _ if self.lost > 0 => f64::INFINITY,
            0.0 => 0.0,
            squared => (squared / self.squared_norm.max(1e-90)).sqrt(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recorder() -> RangeRecorder {
        RangeRecorder::new(&Cpu::new(Some(1)).unwrap(), DType::F16)
    }

    #[test]
    fn a_sketch_does_not_depend_on_the_layout() {
        let plain: Vec<f32> = (0..3 * 700).map(|index| index as f32).collect();
        let channels_last: Vec<f32> = (0..3 * 700).map(|index| plain[index % 3 * 700 + index / 3]).collect();
        let mut recorder = recorder();
        recorder.see("plain", plain[..].into(), &[1, 3, 700], &[2100, 700, 1]);
        recorder.see("last", channels_last[..].into(), &[1, 3, 700], &[2100, 1, 3]);
        let sketches = recorder.end_sample();
        assert_eq!(sketches["plain"], sketches["last"]);
        assert!(sketches["plain"].len() == SKETCH_LEN && sketches["plain"].is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn one_differing_integer_shows_however_many_there_are() {
        let (mut recorder, mut values) = (recorder(), vec![0i64; 100_000]);
        recorder.see("before", values[..].into(), &[100_000], &[1]);
        values[77_777] = 1;
        recorder.see("after", values[..].into(), &[100_000], &[1]);
        let sketches = recorder.end_sample();
        assert!(sketch_error(&sketches["before"], &sketches["after"], false) > 0.0);
    }

    #[test]
    fn every_turn_of_a_loop_counts_for_the_range_but_few_for_the_sketch() {
        let mut recorder = recorder();
        (1..=1000).for_each(|turn| recorder.see("x", [turn as f32][..].into(), &[], &[]));
        assert_eq!(recorder.end_sample()["x"].len(), 10);
        assert_eq!(recorder.take_ranges()["x"].magnitude.largest, 1000.0);
    }
}
