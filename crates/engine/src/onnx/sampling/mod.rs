//! Operators that read an image between its pixels, and those that work on its boxes.

mod coordinates;
mod fraction;
pub mod grid;
pub mod resize;
pub mod roi;
pub mod suppression;

use halfwise_kernels::resample::Tap;
use halfwise_kernels::{Cpu, Slice, SliceMut};
use smallvec::{SmallVec, smallvec};

use crate::Result;
use crate::cpu::numeric::{read, write};

/// The value of Keys's cubic kernel, whose slope at 1 is `slope`, at a distance from its centre.
fn cubic(distance: f64, slope: f64) -> f64 {
    match distance.abs() {
        near @ ..=1.0 => ((slope + 2.0) * near - (slope + 3.0)) * near * near + 1.0,
        2.0.. => 0.0,
        far => (((far - 5.0) * far + 8.0) * far - 4.0) * slope,
    }
}

/// The weights of neighbouring pixels along one axis, some of which may be outside it.
#[derive(Clone, Copy)]
pub struct Stencil {
    first: i64,
    len: usize,
    weights: [f64; 4],
}

impl Stencil {
    /// Farther than any axis is long, and near enough for neighbours to be told apart.
    const FAR: f64 = (1u64 << 50) as f64;

    pub fn linear(position: f64) -> Self {
        let (first, past) = Self::split(position);
        Self { first, len: 2, weights: [1.0 - past, past, 0.0, 0.0] }
    }

    fn nearest(position: f64) -> Self {
        Self { first: Self::split(position.round_ties_even()).0, len: 1, weights: [1.0, 0.0, 0.0, 0.0] }
    }

    fn cubic(position: f64) -> Self {
        let (second, past) = Self::split(position);
        Self { first: second - 1, len: 4, weights: [-1.0, 0.0, 1.0, 2.0].map(|at| cubic(at - past, -0.75)) }
    }

    /// The pixel at or before a position, and how far past it the position is, which is NaN for NaN.
    fn split(position: f64) -> (i64, f64) {
        let position = position.clamp(-Self::FAR, Self::FAR);
        let before = position as i64 - i64::from(position < position as i64 as f64);
        (before, position - before as f64)
    }

    fn pixels(self) -> impl Iterator<Item = (i64, f64)> + Clone {
        (self.first..).zip(self.weights).take(self.len)
    }

    /// The taps on an axis of `len` with zeros around it.
    pub fn inside(self, len: usize) -> impl Iterator<Item = Tap> + Clone {
        self.pixels()
            .filter(move |&(at, _)| (0..len as i64).contains(&at))
            .map(|(at, weight)| (at as usize, weight))
    }
}

/// The taps of one sample, built up an axis at a time from the outermost.
pub struct Footprint(SmallVec<[Tap; 32]>);

impl Footprint {
    pub fn new(image: usize, weight: f64) -> Self {
        Self(smallvec![(image, weight)])
    }

    /// Adds an axis of `len`, with the sample's taps along it.
    pub fn cross(&mut self, len: usize, along: impl Iterator<Item = Tap> + Clone) {
        let outer = self.0.len();
        for index in 0..outer {
            let (line, weight) = self.0[index];
            along.clone().for_each(|(at, factor)| self.0.push((line * len + at, weight * factor)));
        }
        self.0.drain(..outer);
    }

    pub fn taps(&self) -> impl Iterator<Item = Tap> {
        self.0.iter().copied()
    }
}

/// Lets `interpolate`, which takes floats, work on integers too. They are rounded to the nearest
/// that their type has.
fn as_floats(
    cpu: &Cpu,
    input: Slice,
    output: SliceMut,
    interpolate: impl FnOnce(Slice, SliceMut),
) -> Result<()> {
    if input.dtype().is_float() {
        interpolate(input, output);
        return Ok(());
    }
    write(cpu, output, |output: &mut [f64]| {
        interpolate(read::<f64>(cpu, input)[..].into(), output.into());
        output.iter_mut().for_each(|value| *value = value.round_ties_even());
        Ok(())
    })
}
