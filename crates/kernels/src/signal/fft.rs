//! The discrete Fourier transform of any length, in `n log n` steps and in float64.
//!
//! A few signals go through the same steps side by side, which the compiler turns into vectors.

use std::array::from_fn;
use std::f64::consts::{PI, TAU};

use crate::elementwise::cast;
use crate::runtime::halt::{collected, filled};
use crate::{Cpu, Isa, Slice, SliceMut, vectorized};

/// Signals transformed together.
const LANES: usize = 4;
/// A length with a greater prime factor is cheaper as a convolution.
const LARGEST_RADIX: usize = 61;
/// Points per task.
const TASK_LEN: usize = 1 << 14;

/// The real and the imaginary part.
pub type Complex = [f64; 2];

/// One point of each signal.
#[derive(Clone, Copy, Default)]
struct Points {
    real: [f64; LANES],
    imaginary: [f64; LANES],
}

impl Points {
    /// `self · factor + addend`
    #[inline(always)]
    fn mul_add(self, [real, imaginary]: Complex, addend: Self) -> Self {
        let mut sum = addend;
        for lane in 0..LANES {
            sum.real[lane] += self.real[lane] * real - self.imaginary[lane] * imaginary;
            sum.imaginary[lane] += self.real[lane] * imaginary + self.imaginary[lane] * real;
        }
        sum
    }

    #[inline(always)]
    fn times(self, factor: Complex) -> Self {
        self.mul_add(factor, Self::default())
    }

    fn splat([real, imaginary]: Complex) -> Self {
        Self { real: [real; LANES], imaginary: [imaginary; LANES] }
    }

    fn lane(&self, lane: usize) -> Complex {
        [self.real[lane], self.imaginary[lane]]
    }
}

/// The plan for one length.
#[derive(Clone, Debug, PartialEq)]
pub struct Fft {
    len: usize,
    stockham: Stockham,
    chirp: Option<Chirp>,
}

/// Bluestein's algorithm: a transform as a convolution, of a length that factors well.
#[derive(Clone, Debug, PartialEq)]
struct Chirp {
    factors: Vec<Complex>,
    /// The transform of the conjugate factors, over its length.
    filter: Vec<Complex>,
}

impl Fft {
    pub fn new(isa: Isa, len: usize) -> Self {
        assert!(len > 0);
        if let Some(stockham) = Stockham::new(len) {
            return Self { len, stockham, chirp: None };
        }
        let padded = (2 * len - 1).next_power_of_two();
        let stockham = Stockham::new(padded).expect("two is a radix");
        let factors = collected((0..len).map(|n| turn(-PI * (n * n % (2 * len)) as f64 / len as f64)));
        let mut filter = filled(Points::default(), padded);
        for (n, &[real, imaginary]) in factors.iter().enumerate() {
            filter[n] = Points::splat([real / padded as f64, -imaginary / padded as f64]);
            filter[(padded - n) % padded] = filter[n];
        }
        stockham.run(isa, &mut filter, &mut filled(Points::default(), padded));
        let filter = collected(filter.iter().map(|points| points.lane(0)));
        Self { len, stockham, chirp: Some(Chirp { factors, filter }) }
    }

    /// Fills `output`, which is `[signals, bins, 2]` in any type, with the first `bins` of each
    /// signal's transform. `load` is given a signal's index, and zeros to overwrite with it.
    pub fn run(
        &self,
        cpu: &Cpu,
        load: &(dyn Fn(usize, &mut [Complex]) + Sync),
        bins: usize,
        output: SliceMut,
    ) {
        let (row_len, padded) = (2 * bins, self.stockham.roots.len());
        cpu.for_each_piece(
            output,
            TASK_LEN.div_ceil(padded * LANES) * LANES * row_len,
            |start, mut piece| {
                let [mut points, mut spare] = from_fn(|_| filled(Points::default(), padded));
                let (mut signal, count) = (filled([0.0; 2], self.len), piece.len() / row_len);
                for first in (0..count).step_by(LANES) {
                    let lanes = 0..LANES.min(count - first);
                    points.fill(Points::default());
                    for lane in lanes.clone() {
                        signal.fill([0.0; 2]);
                        load(start / row_len + first + lane, &mut signal);
                        for (points, value) in points.iter_mut().zip(&signal) {
                            [points.real[lane], points.imaginary[lane]] = *value;
                        }
                    }
                    self.transform(cpu.isa(), &mut points, &mut spare);
                    for lane in lanes {
                        signal
                            .iter_mut()
                            .zip(&points[..bins])
                            .for_each(|(bin, points)| *bin = points.lane(lane));
                        let row = piece.range((first + lane) * row_len..(first + lane + 1) * row_len);
                        cast::cast(cpu, Slice::from(signal[..bins].as_flattened()), row, false);
                    }
                }
            },
        );
    }

    fn transform(&self, isa: Isa, points: &mut Vec<Points>, spare: &mut Vec<Points>) {
        let Some(Chirp { factors, filter }) = &self.chirp else {
            return self.stockham.run(isa, points, spare);
        };
        let multiply = |points: &mut [Points], by: &[Complex]| {
            points.iter_mut().zip(by).for_each(|(points, &factor)| *points = points.times(factor));
        };
        multiply(points, factors);
        self.stockham.run(isa, points, spare);
        multiply(points, filter);
        // Transforming again is the inverse, but for the order.
        self.stockham.run(isa, points, spare);
        points[1..].reverse();
        multiply(points, factors);
    }
}

/// Stockham's algorithm, which moves between two buffers and so needs no reordering.
#[derive(Clone, Debug, PartialEq)]
struct Stockham {
    radices: Vec<usize>,
    roots: Vec<Complex>,
}

impl Stockham {
    fn new(len: usize) -> Option<Self> {
        let (mut radices, mut rest) = (Vec::new(), len);
        for radix in [4].into_iter().chain(2..=LARGEST_RADIX) {
            while rest.is_multiple_of(radix) {
                radices.push(radix);
                rest /= radix;
            }
        }
        let roots = || collected((0..len).map(|n| turn(-TAU * n as f64 / len as f64)));
        (rest == 1).then(|| Self { radices, roots: roots() })
    }

    fn run(&self, isa: Isa, points: &mut Vec<Points>, spare: &mut Vec<Points>) {
        let mut stride = 1;
        for &radix in &self.radices {
            vectorized!(isa, _simd => self.stage(radix, stride, points, spare));
            std::mem::swap(points, spare);
            stride *= radix;
        }
    }

    /// Splits each of `stride` interleaved transforms into `radix` shorter ones.
    #[inline(always)]
    fn stage(&self, radix: usize, stride: usize, source: &[Points], target: &mut [Points]) {
        let (len, part) = (self.roots.len(), self.roots.len() / radix);
        for (start, group) in (0..part).step_by(stride).zip(target.chunks_mut(radix * stride)) {
            for (residue, run) in group.chunks_mut(stride).enumerate() {
                for (place, result) in (start..).zip(run) {
                    let (mut sum, mut root) = (Points::default(), residue * start);
                    for term in 0..radix {
                        sum = source[place + term * part].mul_add(self.roots[root], sum);
                        root += residue * part;
                        root = root.min(root.wrapping_sub(len));
                    }
                    *result = sum;
                }
            }
        }
    }
}

fn turn(angle: f64) -> Complex {
    [angle.cos(), angle.sin()]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Random, affordable, cpus};

    fn by_definition(signal: &[Complex], bin: usize) -> Complex {
        signal.iter().enumerate().fold([0.0; 2], |[real, imaginary], (n, [a, b])| {
            let [cos, sin] = turn(-TAU * (n * bin % signal.len()) as f64 / signal.len() as f64);
            [real + a * cos - b * sin, imaginary + a * sin + b * cos]
        })
    }

    #[test]
    fn matches_the_definition_for_smooth_and_prime_lengths() {
        for len in (1..=17).chain([61, 67, 134, affordable(256, 32), affordable(400, 40)]) {
            let values: Vec<f64> =
                Random(1).values(2 * len * (LANES + 1)).into_iter().map(f64::from).collect();
            let signals: Vec<&[Complex]> = values.as_chunks().0.chunks(len).collect();
            let bins = signals.iter().flat_map(|signal| (0..len).map(|bin| by_definition(signal, bin)));
            let expected: Vec<f64> = bins.flatten().collect();
            for cpu in cpus() {
                let mut output = vec![f64::NAN; values.len()];
                let load = |index: usize, signal: &mut [Complex]| signal.copy_from_slice(signals[index]);
                Fft::new(cpu.isa(), len).run(&cpu, &load, len, (&mut output[..]).into());
                let close = |(got, want): (&f64, &f64)| (got - want).abs() < 1e-14 * len as f64;
                assert!(output.iter().zip(&expected).all(close), "length {len} on {}", cpu.isa());
            }
        }
    }
}
