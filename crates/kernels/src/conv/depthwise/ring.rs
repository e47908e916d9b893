//! The input lines that a window spans, and the sums over them.

use std::ops::Range;

use crate::access::window::Axis;
use crate::runtime::halt;
use crate::simd::{Simd, Vector};
use crate::{Isa, Scratch, with_simd};

/// Channels in a block: one cache line of half values.
pub(super) const BLOCK: usize = 32;
/// Neighbouring outputs summed together, which share their inputs' loads.
pub(super) const PIXELS: usize = 7;

/// Padded float32 lines of a block of channels. Each new line takes the place of the oldest.
pub(super) struct Ring {
    values: Scratch,
    /// How many lines there are, and the values in each.
    lines: usize,
    line_len: usize,
    /// The values of a line that are input rather than padding.
    inside: Range<usize>,
    /// Lines from one tap to the next.
    dilation: usize,
    width: Axis,
}

impl Ring {
    pub fn new(height: &Axis, width: &Axis) -> Self {
        let pixels = (width.output.next_multiple_of(PIXELS) - 1) * width.stride + width.extent();
        let (lines, line_len) = (height.extent().min(height.input).max(1), pixels * BLOCK);
        let inside = pixels.min(width.padding[0]) * BLOCK..pixels.min(width.padding[0] + width.input) * BLOCK;
        let mut values = Scratch::new(lines * line_len);
        for line in values.chunks_exact_mut(line_len) {
            line[..inside.start].fill(0.0);
            line[inside.end..].fill(0.0);
        }
        Self { values, lines, line_len, inside, dilation: height.dilation, width: *width }
    }

    /// The place of input line `y`: a block for each of its pixels, up to the last that a window reaches.
    pub fn entry(&mut self, y: usize) -> &mut [f32] {
        &mut self.values[y % self.lines * self.line_len..][self.inside.clone()]
    }

    /// Sums an output line, in whole tiles of [`PIXELS`]. `weights` are for the lines from `first` on.
    pub fn sum(&self, isa: Isa, first: usize, weights: &[f32], channels: usize, sums: &mut [f32]) {
        let sums = &mut sums[..self.width.output.next_multiple_of(PIXELS) * BLOCK];
        with_simd!(isa, simd => self.sum_with(simd, first, weights, channels, sums));
    }

    fn sum_with<S: Simd>(&self, simd: S, first: usize, weights: &[f32], channels: usize, sums: &mut [f32]) {
        macro_rules! with_taps {
            ($kernel:literal, $stride:literal, $dilation:literal) => {
                simd.vectorize(
                    #[inline(always)]
                    || self.sum_as::<S, $kernel, $stride, $dilation>(simd, first, weights, channels, sums),
                )
            };
        }
        if const { !S::HAS_VARIANTS } {
            return with_taps!(0, 0, 0);
        }
        match (self.width.kernel, self.width.stride, self.width.dilation) {
            (3, 1, 1) => with_taps!(3, 1, 1),
            (3, 2, 1) => with_taps!(3, 2, 1),
            (5, 1, 1) => with_taps!(5, 1, 1),
            (5, 1, 2) => with_taps!(5, 1, 2),
            (5, 2, 1) => with_taps!(5, 2, 1),
            (7, 1, 1) => with_taps!(7, 1, 1),
            _ => with_taps!(0, 0, 0),
        }
    }

    /// `KERNEL`, `STRIDE` and `DILATION` are zero when they are known only at run time.
    #[inline(always)]
    fn sum_as<S: Simd, const KERNEL: usize, const STRIDE: usize, const DILATION: usize>(
        &self,
        simd: S,
        first: usize,
        weights: &[f32],
        channels: usize,
        sums: &mut [f32],
    ) {
        let Axis { kernel, stride, dilation, .. } = match KERNEL {
            0 => self.width,
            _ => Axis { kernel: KERNEL, stride: STRIDE, dilation: DILATION, ..Axis::UNIT },
        };
        let (values, len) = (self.values.as_ptr(), self.values.len());
        let (first, step) = (first % self.lines * self.line_len, self.dilation % self.lines * self.line_len);
        for (tile, sums) in sums.chunks_exact_mut(PIXELS * BLOCK).enumerate() {
            // A line is never cut into tasks, and a long signal can have a long kernel.
            if KERNEL == 0 && tile % 1024 == 1023 {
                halt::checkpoint();
            }
            for lane in (0..channels.min(BLOCK).div_ceil(S::LANES)).map(|vector| vector * S::LANES) {
                let (mut totals, mut line) = ([simd.splat(0.0); PIXELS], first);
                for weights in weights.chunks_exact(kernel * BLOCK) {
                    let first_input = values.wrapping_add(line + tile * PIXELS * stride * BLOCK + lane);
                    macro_rules! add_tap {
                        ($tap:expr) => {{
                            let weight = simd.load(&weights[$tap * BLOCK + lane..]);
                            for (pixel, total) in totals.iter_mut().enumerate() {
                                let x = pixel * stride + $tap * dilation;
                                // SAFETY: a line starts at `line`, and `new` made it long enough for whole tiles.
                                *total = unsafe { simd.read(first_input.add(x * BLOCK)) }.mul_add(weight, *total);
                            }
                        }};
                    }
                    // The compiler would unroll the taps too late to see that they share inputs.
                    macro_rules! add_known_taps {
                        ($($tap:literal)*) => {$(if const { $tap < KERNEL } { add_tap!($tap) })*};
                    }
                    const { assert!(KERNEL <= 7) };
                    add_known_taps!(0 1 2 3 4 5 6);
                    if const { KERNEL == 0 } {
                        for tap in 0..kernel {
                            add_tap!(tap);
                        }
                    }
                    line = if line + step < len { line + step } else { line + step - len };
                }
                for (pixel, &total) in totals.iter().enumerate() {
                    simd.store(total, &mut sums[pixel * BLOCK + lane..]);
                }
            }
        }
    }
}
