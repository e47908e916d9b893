//! Pooling over channels-last data.

#[cfg(target_arch = "aarch64")]
mod fp16;

use std::ops::Range;

use crate::access::window::{Line, Window};
use crate::runtime::split::tasks_wanted;
use crate::simd::{Simd, Vector};
use crate::{Cpu, Float, Slice, SliceMut, vectorized, with_float};

/// Vectors of channels pooled together, so that their chains of additions overlap.
const VECTORS: usize = 4;

/// What a window's values are reduced to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// The greatest value, or NaN if there is one.
    Max,
    Average {
        count_padding: bool,
    },
}

/// Pools `input` into `output`, which has the same type.
pub fn pool(cpu: &Cpu, pooling: Pooling, window: &Window, channels: usize, input: Slice, output: SliceMut) {
    assert_eq!(
        (input.len(), output.len()),
        (window.input_pixels() * channels, window.output_pixels() * channels)
    );
    let tasks = tasks_wanted(cpu.threads(), output.len().saturating_mul(window.taps()).saturating_mul(4));
    let chain = window.taps().isqrt().max(64);
    cpu.for_each_piece(output, window.output_pixels().div_ceil(tasks) * channels, |start, piece| {
        // An average in float16 would be rounded at every addition.
        #[cfg(target_arch = "aarch64")]
        if pooling == Pooling::Max
            && let Some(pooler) = fp16::MaxPooler::new(cpu.isa(), window, channels, input)
        {
            return pooler.run(start / channels, piece.typed());
        }
        with_float!(input.dtype(), T => vectorized!(cpu.isa(), simd => {
            let pooler = Pooler { simd, pooling, window, channels, chain, input: input.typed::<T>() };
            pooler.run(start / channels, piece.typed());
        }));
    });
}

struct Pooler<'a, S, T> {
    simd: S,
    pooling: Pooling,
    window: &'a Window,
    channels: usize,
    /// How many taps are summed apart. Two short chains of additions round far less than one long one.
    chain: usize,
    input: &'a [T],
}

impl<S: Simd, T: Float> Pooler<'_, S, T> {
    #[inline(always)]
    fn run(&self, first_pixel: usize, output: &mut [T]) {
        let block = VECTORS * S::LANES;
        for line in self.window.lines(first_pixel..first_pixel + output.len() / self.channels) {
            for (index, x) in line.xs.clone().enumerate() {
                let output = &mut output[(line.first + index) * self.channels..][..self.channels];
                let whole = self.channels - self.channels % block;
                for start in (0..whole).step_by(block) {
                    self.pixel::<VECTORS>(&line, x, start..start + block, output);
                }
                for start in (whole..self.channels).step_by(S::LANES) {
                    self.pixel::<1>(&line, x, start..self.channels.min(start + S::LANES), output);
                }
            }
        }
    }

    /// Pools `N` vectors of channels of one pixel.
    #[inline(always)]
    fn pixel<const N: usize>(&self, line: &Line, x: usize, channels: Range<usize>, output: &mut [T]) {
        let (simd, [depth, height, width]) = (self.simd, &self.window.axes);
        let taps = [depth.inner_taps(line.z), height.inner_taps(line.y), width.inner_taps(x)];
        let is_max = self.pooling == Pooling::Max;
        let mut totals = [simd.splat(if is_max { f32::NEG_INFINITY } else { 0.0 }); N];
        let (mut sums, mut terms) = ([simd.splat(0.0); N], 0);
        for tap_z in taps[0].clone() {
            for tap_y in taps[1].clone() {
                let (z, y) =
                    (depth.position(line.z, tap_z) as usize, height.position(line.y, tap_y) as usize);
                let line_start = self.window.line_start(line.image, z, y);
                for tap_x in taps[2].clone() {
                    let pixel = line_start + width.position(x, tap_x) as usize;
                    let values = &self.input[pixel * self.channels + channels.start..][..channels.len()];
                    for index in 0..N {
                        let value = simd.load_or(&values[index * S::LANES..], 0.0);
                        if is_max {
                            totals[index] = totals[index].maximum(value);
                        } else {
                            sums[index] = sums[index] + value;
                        }
                    }
                    terms += 1;
                    if !is_max && terms == self.chain {
                        for index in 0..N {
                            totals[index] = totals[index] + sums[index];
                        }
                        (sums, terms) = ([simd.splat(0.0); N], 0);
                    }
                }
            }
        }
        let counts = match self.pooling {
            Pooling::Average { count_padding: true } => {
                [depth.padded_taps(line.z), height.padded_taps(line.y), width.padded_taps(x)]
            }
            _ => [taps[0].len(), taps[1].len(), taps[2].len()],
        };
        let output = &mut output[channels];
        for (index, total) in totals.into_iter().enumerate() {
            let count = counts[0] as f32 * counts[1] as f32 * counts[2] as f32;
            let value = if is_max { total } else { (total + sums[index]) / count };
            simd.store_partial(value, &mut output[index * S::LANES..]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;
    use crate::access::window::Axis;
    use crate::testing::{Array, FLOATS, Random, assert_same_on_every_set, cpus, window_sources, windows};

    const POOLINGS: [Pooling; 3] =
        [Pooling::Max, Pooling::Average { count_padding: false }, Pooling::Average { count_padding: true }];

    fn reference(pooling: Pooling, window: &Window, channels: usize, input: &[f64]) -> Vec<(f64, f64)> {
        let pool = |sources: &[Option<usize>], channel: usize| {
            let values: Vec<f64> =
                sources.iter().flatten().map(|pixel| input[pixel * channels + channel]).collect();
            match pooling {
                Pooling::Max => (values.into_iter().fold(f64::NEG_INFINITY, f64::max), 0.0),
                Pooling::Average { count_padding } => {
                    let count = if count_padding { sources.len() } else { values.len() } as f64;
                    (values.iter().sum::<f64>() / count, count * f64::from(f32::EPSILON))
                }
            }
        };
        window_sources(window)
            .iter()
            .flat_map(|sources| (0..channels).map(|channel| pool(sources, channel)))
            .collect()
    }

    #[test]
    fn matches_float64() {
        let mut random = Random(1);
        for (case, window) in windows().iter().enumerate() {
            for (channels, pooling) in
                [1, 7, 8, 9, 31, 32, 33].into_iter().flat_map(|c| POOLINGS.map(|p| (c, p)))
            {
                let dtype = FLOATS[(case + channels) % 3];
                let input = random.array(dtype, window.input_pixels() * channels);
                let expected = reference(pooling, window, channels, &input.to_f64());
                for cpu in cpus() {
                    let mut output = Array::unwritten(dtype, expected.len());
                    pool(&cpu, pooling, window, channels, input.slice(), output.slice_mut());
                    output
                        .assert_close(&expected, &format!("{} {pooling:?} {channels} {window:?}", cpu.isa()));
                }
            }
        }
    }

    #[test]
    fn a_long_average_is_accurate_along_any_axis() {
        let long = Axis { input: 1 << 20, kernel: 1 << 20, ..Axis::UNIT };
        let input = Array::new(DType::F32, &vec![0.1; long.input]);
        for axes in [[long, Axis::UNIT], [Axis::UNIT, long]] {
            let mut output = Array::unwritten(DType::F32, 1);
            pool(&cpus()[0], POOLINGS[1], &Window::new(1, &axes), 1, input.slice(), output.slice_mut());
            assert!((output.to_f64()[0] - 0.1).abs() < 3e-6, "{:?}", output.to_f64());
        }
    }

    #[test]
    fn nan_wins_wherever_it_is() {
        let window = Window::new(3, &[Axis { input: 3, kernel: 3, ..Axis::UNIT }]);
        let input = Array::new(DType::F16, &[f32::NAN, 1.0, 2.0, 1.0, f32::NAN, 2.0, 1.0, 2.0, f32::NAN]);
        for cpu in cpus() {
            let mut output = Array::new(DType::F16, &[0.0; 3]);
            pool(&cpu, Pooling::Max, &window, 1, input.slice(), output.slice_mut());
            assert!(output.to_f64().iter().all(|value| value.is_nan()));
        }
    }

    #[test]
    fn the_greatest_half_has_the_same_bits_on_every_instruction_set() {
        let window = Window::new(2, &[Axis { input: 4, output: 2, kernel: 3, ..Axis::UNIT }]);
        for channels in [7, 8, 13, 32, 45] {
            let input = Random(2).awkward_halves(window.input_pixels() * channels);
            assert_same_on_every_set(&format!("{channels} channels"), |cpu| {
                let mut output = Array::unwritten(DType::F16, window.output_pixels() * channels);
                pool(cpu, Pooling::Max, &window, channels, input.slice(), output.slice_mut());
                output.bits_but_for_nan()
            });
        }
    }

    #[test]
    fn taps_beyond_the_padding_are_not_counted() {
        let axis = Axis { input: 3, output: 2, kernel: 3, stride: 2, dilation: 1, padding: [0, 1] };
        let (input, mut output) = (Array::new(DType::F32, &[1.0, 2.0, 6.0]), Array::unwritten(DType::F32, 2));
        pool(&cpus()[0], POOLINGS[2], &Window::new(1, &[axis]), 1, input.slice(), output.slice_mut());
        assert_eq!(output.to_f64(), [3.0, 3.0]);
    }
}
