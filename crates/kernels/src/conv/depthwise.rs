//! Convolution with one filter for each channel.
//!
//! A task takes a block of channels down a band of lines. Each input line is widened once into a
//! ring of padded float32 lines, so the inner loop has neither conversions nor borders.

use std::ops::Range;

use super::{Call, Filter};
use crate::epilogue::{Destination, Epilogue, Region};
use crate::gemm::split::{Cut, Grid};
use crate::gemm::{LEAST_TASK, Matrix};
use crate::simd::{Simd, Vector};
use crate::window::{Axis, Window};
use crate::{AlignedVec, DType, Float, Isa, Scratch, Slice, SliceMut, vectorized, with_float};

/// Channels in a block: one cache line of half values.
const BLOCK: usize = 32;
/// Neighbouring outputs summed together, which share their inputs' loads.
const PIXELS: usize = 7;

pub(super) fn suits(filter: &Filter, window: &Window) -> bool {
    let [depth, height, width] = &window.axes;
    // The ring holds every position that a window spans, so it must not be mostly gaps.
    let compact = |axis: &Axis| axis.stride <= 8 && axis.dilation <= 32;
    let per_channel = filter.groups == filter.inputs && filter.groups == filter.outputs && filter.groups > 1;
    per_channel && depth.kernel == 1 && compact(height) && compact(width)
}

/// `[blocks, taps, BLOCK]`. They are few, so they are kept widened once rounded.
#[derive(Debug)]
pub(super) struct Weights(AlignedVec<f32>);

impl Weights {
    pub fn new(isa: Isa, filter: &Filter, weights: Slice, dtype: DType) -> Self {
        let mut packed = AlignedVec::zeroed(filter.outputs.next_multiple_of(BLOCK) * filter.taps);
        let by_tap = Matrix::row_major(weights, filter.taps).transposed();
        for (block, target) in packed.chunks_exact_mut(filter.taps * BLOCK).enumerate() {
            by_tap.read(
                isa,
                0..filter.taps,
                block * BLOCK..filter.outputs.min((block + 1) * BLOCK),
                target,
                BLOCK,
            );
        }
        with_float!(dtype, T => packed.iter_mut().for_each(|weight| *weight = T::narrow(*weight).widen()));
        Self(packed)
    }

    pub fn run(&self, call: Call, epilogue: Epilogue, output: SliceMut) {
        let Call { cpu, filter, window, .. } = call;
        let [depth, height, width] = &window.axes;
        let (rows, columns) = (Cut::new(height.output, 1, 32), Cut::new(filter.outputs, BLOCK, usize::MAX));
        // Cutting as the pointwise layers around it do leaves each thread's values in its own cache.
        let least = [LEAST_TASK[0].div_ceil(width.output), LEAST_TASK[1]];
        let work = output.len() * (filter.taps + 16);
        let grid =
            Grid { products: window.batch * depth.output, rows, columns }.refined(cpu.threads(), work, least);
        let destination = Destination::new(cpu.isa(), epilogue, output);
        cpu.for_each(grid.tasks(), |index| {
            let (plane, lines, channels) = grid.task(index);
            let mut band = Band::new(call, plane, lines);
            for start in channels.clone().step_by(BLOCK) {
                let weights = &self.0[start * filter.taps..][..BLOCK * filter.taps];
                band.convolve(start..channels.end.min(start + BLOCK), weights, &destination);
            }
        });
    }
}

/// Some output lines of one plane, and the room to compute them.
struct Band<'a> {
    call: Call<'a>,
    plane: usize,
    lines: Range<usize>,
    /// Input line `y` is at `y % extent`, as `[ring_width, BLOCK]`.
    ring: Scratch,
    ring_width: usize,
    sums: Scratch,
}

impl<'a> Band<'a> {
    fn new(call: Call<'a>, plane: usize, lines: Range<usize>) -> Self {
        let [_, height, width] = &call.window.axes;
        let pixels = width.output.next_multiple_of(PIXELS);
        let ring_width = (pixels - 1) * width.stride + width.extent();
        let mut ring = Scratch::new(height.extent().min(height.input) * ring_width * BLOCK);
        let inside = inside(width, ring_width);
        for line in ring.chunks_exact_mut(ring_width * BLOCK) {
            line[..inside.start * BLOCK].fill(0.0);
            line[inside.end * BLOCK..].fill(0.0);
        }
        Self { call, plane, lines, ring, ring_width, sums: Scratch::new(pixels * BLOCK) }
    }

    fn convolve(&mut self, channels: Range<usize>, weights: &[f32], destination: &Destination) {
        let Call { cpu, filter, window, input } = self.call;
        let [depth, height, width] = &window.axes;
        let z = depth.source(self.plane % depth.output, 0);
        let (inside, line_len) = (inside(width, self.ring_width), self.ring_width * BLOCK);
        let mut widened = 0;
        for y in self.lines.clone() {
            let taps = if z.is_some() { height.inner_taps(y) } else { 0..0 };
            if let Some(z) = z {
                let reach = [0, height.kernel - 1].map(|tap| height.position(y, tap));
                let wanted =
                    widened.max(reach[0].max(0) as usize)..height.input.min((reach[1] + 1).max(0) as usize);
                widened = widened.max(wanted.end);
                for line in wanted {
                    let start = window.line_start(self.plane / depth.output, z, line);
                    let target = &mut self.ring[line % height.extent() * line_len + inside.start * BLOCK..];
                    let pixels = start..start + inside.len();
                    Matrix::row_major(input, filter.inputs).read(
                        cpu.isa(),
                        pixels,
                        channels.clone(),
                        target,
                        BLOCK,
                    );
                }
            }
            let first = (height.position(y, taps.start).max(0) as usize % height.extent()) * line_len;
            let weights = &weights[taps.start * width.kernel * BLOCK..taps.end * width.kernel * BLOCK];
            let line = OutputLine {
                ring: &self.ring,
                first,
                step: height.dilation * line_len,
                line_len,
                weights,
                width,
            };
            line.sum(cpu.isa(), channels.len(), &mut self.sums);
            let first_pixel = (self.plane * height.output + y) * width.output;
            let region = Region { rows: first_pixel..first_pixel + width.output, columns: channels.clone() };
            // SAFETY: the grid gives each task lines and channels of its own.
            unsafe { destination.finish(&mut self.sums, BLOCK, &region) };
        }
    }
}

/// The pixels of a ring line that hold input rather than padding.
fn inside(width: &Axis, ring_width: usize) -> Range<usize> {
    ring_width.min(width.padding[0])..ring_width.min(width.padding[0] + width.input)
}

/// What one output line is summed from: a ring line for each line of `weights`.
struct OutputLine<'a> {
    ring: &'a [f32],
    first: usize,
    step: usize,
    line_len: usize,
    weights: &'a [f32],
    width: &'a Axis,
}

impl OutputLine<'_> {
    fn sum(&self, isa: Isa, channels: usize, sums: &mut [f32]) {
        macro_rules! with_taps {
            ($kernel:literal, $stride:literal) => {
                vectorized!(isa, simd => self.sum_as::<_, $kernel, $stride>(simd, channels, sums))
            };
        }
        match (self.width.kernel, self.width.stride, self.width.dilation) {
            (3, 1, 1) => with_taps!(3, 1),
            (3, 2, 1) => with_taps!(3, 2),
            (5, 1, 1) => with_taps!(5, 1),
            (5, 2, 1) => with_taps!(5, 2),
            (7, 1, 1) => with_taps!(7, 1),
            _ => with_taps!(0, 0),
        }
    }

    /// `KERNEL` and `STRIDE` are zero when they are known only at run time.
    #[inline(always)]
    fn sum_as<S: Simd, const KERNEL: usize, const STRIDE: usize>(
        &self,
        simd: S,
        channels: usize,
        sums: &mut [f32],
    ) {
        let Axis { kernel, stride, dilation, .. } = match KERNEL {
            0 => *self.width,
            _ => Axis { kernel: KERNEL, stride: STRIDE, ..Axis::UNIT },
        };
        let span = ((PIXELS - 1) * stride + (kernel - 1) * dilation) * BLOCK + S::LANES;
        for (tile, sums) in sums.chunks_exact_mut(PIXELS * BLOCK).enumerate() {
            for lane in (0..channels.min(BLOCK)).step_by(S::LANES) {
                let mut totals = [simd.splat(0.0); PIXELS];
                let mut line = self.first;
                for weights in self.weights.chunks_exact(kernel * BLOCK) {
                    let inputs =
                        &self.ring[line..][..self.line_len][tile * PIXELS * stride * BLOCK + lane..][..span];
                    for tap in 0..kernel {
                        let weight = simd.load(&weights[tap * BLOCK + lane..]);
                        for (pixel, total) in totals.iter_mut().enumerate() {
                            let input = simd.load(&inputs[(pixel * stride + tap * dilation) * BLOCK..]);
                            *total = input.mul_add(weight, *total);
                        }
                    }
                    line += self.step;
                    if line >= self.ring.len() {
                        line -= self.ring.len();
                    }
                }
                for (pixel, total) in totals.into_iter().enumerate() {
                    simd.store(total, &mut sums[pixel * BLOCK + lane..]);
                }
            }
        }
    }
}
