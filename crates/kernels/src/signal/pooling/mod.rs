//! Pooling over channels-last data.

#[cfg(target_arch = "aarch64")]
mod fp16;

use std::ops::Range;

use crate::access::matrix::extent;
use crate::access::window::{Axis, Window};
use crate::runtime::halt;
use crate::runtime::split::tasks_wanted;
use crate::simd::{Simd, Vector};
use crate::{Cpu, Float, Scratch, Slice, SliceMut, vectorized, with_float};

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
    pool_with_gaps(cpu, pooling, window, channels, (input, 0), (output, 0));
}

/// Like [`pool`], where each side has a gap between its pixels, being some channels of a wider tensor.
pub fn pool_with_gaps(
    cpu: &Cpu,
    pooling: Pooling,
    window: &Window,
    channels: usize,
    (input, input_gap): (Slice, usize),
    (output, output_gap): (SliceMut, usize),
) {
    assert_eq!(input.len(), extent(window.input_pixels(), channels, input_gap));
    assert_eq!(output.len(), extent(window.output_pixels(), channels, output_gap));
    if let Some([lines, columns]) = apart(window).filter(|_| pooling == Pooling::Max) {
        return Scratch::with(input.dtype(), lines.output_pixels() * channels, |mut between| {
            pool_with_gaps(cpu, pooling, &lines, channels, (input, input_gap), (between.reborrow(), 0));
            pool_with_gaps(cpu, pooling, &columns, channels, (between.as_slice(), 0), (output, output_gap));
        });
    }
    let strides @ [input_stride, output_stride] = [channels + input_gap, channels + output_gap];
    let tasks = tasks_wanted(
        cpu.threads(),
        (window.output_pixels() * channels).saturating_mul(window.taps()).saturating_mul(4),
    );
    let chain = window.taps().isqrt().max(64);
    cpu.for_each_piece(output, window.output_pixels().div_ceil(tasks) * output_stride, |start, mut piece| {
        // An average in float16 would be rounded at every addition.
        #[cfg(target_arch = "aarch64")]
        if pooling == Pooling::Max
            && strides == [channels; 2]
            && let Some(pooler) = fp16::MaxPooler::new(cpu.isa(), window, channels, input)
        {
            return pooler.run(start / channels, piece.typed());
        }
        let ([depth, height, width], mut starts) = (&window.axes, Vec::new());
        for line in window.lines(start / output_stride..(start + piece.len()).div_ceil(output_stride)) {
            starts.clear();
            for z in depth.inner_taps(line.z).map(|tap| depth.position(line.z, tap) as usize) {
                for y in height.inner_taps(line.y).map(|tap| height.position(line.y, tap) as usize) {
                    halt::push(&mut starts, window.line_start(line.image, z, y) * input_stride);
                }
            }
            let line_count = match pooling {
                Pooling::Average { count_padding: true } => {
                    depth.padded_taps(line.z) as f32 * height.padded_taps(line.y) as f32
                }
                _ => depth.inner_taps(line.z).len() as f32 * height.inner_taps(line.y).len() as f32,
            };
            let output = piece.range(line.first * output_stride..(line.first + line.xs.len()) * output_stride - output_gap);
            with_float!(input.dtype(), T => {
                let (input, output) = (input.typed::<T>(), output.typed::<T>());
                let pooler = LinePooler { pooling, width, channels, strides, chain, input, starts: &starts, line_count };
                match pooling {
                    Pooling::Max => vectorized!(cpu.isa(), simd => pooler.run::<_, true>(simd, line.xs, output)),
                    _ => vectorized!(cpu.isa(), simd => pooler.run::<_, false>(simd, line.xs, output)),
                }
            });
        }
    });
}

/// A large window as one along the lines and then one across them, if that takes far fewer taps and no more
/// room than the input.
fn apart(window: &Window) -> Option<[Window; 2]> {
    let ([depth, height, width], kept) = (window.axes, |len| Axis { input: len, output: len, ..Axis::UNIT });
    let [lines, columns] =
        [[kept(depth.input), kept(height.input), width], [depth, height, kept(width.output)]]
            .map(|axes| Window { axes, ..*window });
    let work = |window: &Window| window.output_pixels().saturating_mul(window.taps());
    (width.output <= width.input && work(&lines).saturating_add(work(&columns)) < work(window) / 2)
        .then_some([lines, columns])
}

/// The input under one line of the output.
struct LinePooler<'a, T> {
    pooling: Pooling,
    width: &'a Axis,
    channels: usize,
    /// From pixel to pixel, in the input and in the output.
    strides: [usize; 2],
    /// How many taps are summed apart. Two short chains of additions round far less than one long one.
    chain: usize,
    input: &'a [T],
    /// The first element of each input line that the windows span.
    starts: &'a [usize],
    /// How many lines an average counts.
    line_count: f32,
}

/// Neighbouring windows that take as many pixels of each line.
struct Reach {
    windows: usize,
    /// The first window's first pixel.
    first: usize,
    taps: usize,
    /// What a sum is divided by.
    divisor: f32,
}

impl<T: Float> LinePooler<'_, T> {
    /// The first of the windows at `xs`, and the following ones if all lie wholly on the input.
    fn reach(&self, xs: Range<usize>) -> Reach {
        let (width, taps) = (self.width, self.width.inner_taps(xs.start));
        let counted = match self.pooling {
            Pooling::Average { count_padding: true } => width.padded_taps(xs.start),
            _ => taps.len(),
        };
        let first = width.position(xs.start, taps.start).max(0) as usize;
        Reach { windows: width.alike(xs), first, taps: taps.len(), divisor: self.line_count * counted as f32 }
    }

    #[inline(always)]
    fn run<S: Simd, const IS_MAX: bool>(&self, simd: S, mut xs: Range<usize>, mut output: &mut [T]) {
        while !xs.is_empty() {
            let reach = self.reach(xs.clone());
            let own = output.split_off_mut(..output.len().min(reach.windows * self.strides[1]));
            let own = own.expect("there is a pixel for each");
            // At a stride of one, neighbouring pixels are just further channels.
            let are_joined = self.width.stride == 1 && self.strides == [self.channels; 2];
            let [len, stride] = if are_joined { [own.len(); 2] } else { [self.channels, self.strides[1]] };
            for (window, output) in own.chunks_mut(stride).enumerate() {
                let first = (reach.first + window * self.width.stride) * self.strides[0];
                let mut done = 0;
                while const { S::HAS_VARIANTS } && done + VECTORS * S::LANES <= len {
                    self.vectors::<S, IS_MAX, VECTORS>(
                        simd,
                        &reach,
                        first + done,
                        &mut output[done..][..VECTORS * S::LANES],
                    );
                    done += VECTORS * S::LANES;
                }
                while done < len {
                    // The last vector overlaps the one before, which is cheaper than a partial one.
                    done = done.min(len.saturating_sub(S::LANES));
                    self.vectors::<S, IS_MAX, 1>(
                        simd,
                        &reach,
                        first + done,
                        &mut output[done..len.min(done + S::LANES)],
                    );
                    done += S::LANES;
                }
            }
            xs.start += reach.windows;
        }
    }

    /// Pools `N` vectors whose first tap is at element `first` of each line. Only a lone vector may be partial.
    #[inline(always)]
    fn vectors<S: Simd, const IS_MAX: bool, const N: usize>(
        &self,
        simd: S,
        reach: &Reach,
        first: usize,
        output: &mut [T],
    ) {
        let mut totals = [simd.splat(if IS_MAX { f32::NEG_INFINITY } else { 0.0 }); N];
        let (mut sums, mut terms) = ([simd.splat(0.0); N], 0);
        let step = self.width.dilation * self.strides[0];
        for start in self.starts {
            let mut at = start + first;
            for _ in 0..reach.taps {
                let values = &self.input[at..at + output.len()];
                at = at.wrapping_add(step);
                for index in 0..N {
                    let value = if const { N == 1 } {
                        simd.load_or(values, 0.0)
                    } else {
                        simd.load(&values[index * S::LANES..])
                    };
                    if IS_MAX {
                        totals[index] = totals[index].maximum(value);
                    } else {
                        sums[index] = sums[index] + value;
                    }
                }
                terms += 1;
                if !IS_MAX && terms == self.chain {
                    for index in 0..N {
                        totals[index] = totals[index] + sums[index];
                    }
                    (sums, terms) = ([simd.splat(0.0); N], 0);
                }
            }
        }
        for index in 0..N {
            let value = if IS_MAX { totals[index] } else { (totals[index] + sums[index]) / reach.divisor };
            if const { N == 1 } {
                simd.store_partial(value, output);
            } else {
                simd.store(value, &mut output[index * S::LANES..]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;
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
        let large = Axis { input: 9, output: 9, kernel: 7, stride: 1, dilation: 1, padding: [3, 3] };
        for (case, window) in windows().iter().chain([&Window::new(2, &[large; 2])]).enumerate() {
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
    fn gaps_between_pixels_change_nothing() {
        for (window, pooling) in windows().iter().flat_map(|window| POOLINGS.map(|pooling| (window, pooling)))
        {
            let (input, pixels) =
                (Random(3).array(DType::F16, window.input_pixels() * 41), window.output_pixels());
            for cpu in cpus() {
                let [mut dense, mut wide] =
                    [0, 2].map(|gap| Array::unwritten(DType::F16, extent(pixels, 41, gap)));
                pool(&cpu, pooling, window, 41, input.slice(), dense.slice_mut());
                pool_with_gaps(
                    &cpu,
                    pooling,
                    window,
                    41,
                    (input.with_gaps(41, 5).slice(), 5),
                    (wide.slice_mut(), 2),
                );
                assert_eq!(wide.bits_but_for_nan(), dense.with_gaps(41, 2).bits_but_for_nan(), "{window:?}");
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
