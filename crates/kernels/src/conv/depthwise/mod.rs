//! Convolution with one filter for each channel.
//!
//! A task takes a block of channels down a band of lines. Each input line enters a ring of padded
//! float32 lines once, so the inner loop has neither conversions nor borders. The lines are widened
//! from memory, or computed on the spot by the 1×1 convolution before this one.

mod ring;
mod source;

use std::ops::Range;

use ring::{BLOCK, PIXELS, Ring};
pub use source::Expansion;
use source::{CHUNK_PIXELS, LineSource};

use super::filter::{Call, Filter};
use crate::access::window::{Axis, Window};
use crate::product::epilogue::{Destination, Epilogue, Region};
use crate::product::gemm::{LEAST_TASK, Matrix};
use crate::runtime::split::even_parts;
use crate::runtime::split::{Cut, TaskGrid};
use crate::{AlignedVec, DType, Float, Isa, Scratch, Slice, SliceMut, with_float};

/// The most output lines in a band.
const BAND_LINES: usize = 32;
/// The input lines that a band should have for each that its neighbour expands too.
const LINES_PER_SHARED: usize = 16;

pub(super) fn suits(filter: &Filter, window: &Window) -> bool {
    let [depth, height, width] = &window.axes;
    // The ring holds every position that a window spans, so it must not be mostly gaps.
    let compact = |axis: &Axis| axis.stride <= 8 && axis.dilation <= 32;
    let per_channel = filter.groups == filter.inputs && filter.groups == filter.outputs && filter.groups > 1;
    per_channel && depth.kernel == 1 && compact(height) && compact(width)
}

/// `[blocks, taps, BLOCK]`. They are few, so they are kept widened once rounded.
#[derive(Debug)]
pub(super) struct Depthwise(AlignedVec<f32>);

impl Depthwise {
    pub fn new(isa: Isa, filter: &Filter, weights: Slice, dtype: DType) -> Self {
        let mut packed = AlignedVec::zeroed(filter.outputs.next_multiple_of(BLOCK) * filter.taps);
        let by_tap = Matrix::row_major(weights, filter.taps).transposed();
        for (block, target) in packed.chunks_exact_mut(filter.taps * BLOCK).enumerate() {
            let channels = block * BLOCK..filter.outputs.min((block + 1) * BLOCK);
            by_tap.read(isa, 0..filter.taps, channels, target, BLOCK);
        }
        with_float!(dtype, T => packed.iter_mut().for_each(|weight| *weight = T::narrow(*weight).widen()));
        Self(packed)
    }

    /// With an `expansion`, the call's input is what that is applied to.
    pub fn run(&self, call: Call, expansion: Option<Expansion>, epilogue: Epilogue, output: SliceMut) {
        let grid = grid(call, expansion);
        let destination = Destination::new(call.cpu.isa(), epilogue, output);
        call.cpu.for_each(grid.tasks(), |index| {
            let (plane, lines, channels) = grid.task(index);
            let mut band = Band::new(call, expansion, plane, lines);
            for start in channels.clone().step_by(BLOCK) {
                let weights = &self.0[start * call.filter.taps..][..BLOCK * call.filter.taps];
                band.convolve(start..channels.end.min(start + BLOCK), weights, &destination);
            }
        });
    }
}

fn grid(Call { cpu, filter, window, .. }: Call, expansion: Option<Expansion>) -> TaskGrid {
    let [depth, height, width] = &window.axes;
    let mut work = window.output_pixels() * filter.outputs * (filter.taps + 16);
    // Cutting as the pointwise layers around it do leaves each thread's values in its own cache.
    let mut least = [LEAST_TASK[0].div_ceil(width.output), LEAST_TASK[1]];
    if let Some(expansion) = expansion {
        work += window.input_pixels() * filter.inputs * expansion.weights.depth();
        let shared = height.extent().saturating_sub(height.stride);
        least[0] = least[0].max((LINES_PER_SHARED * shared).div_ceil(height.stride));
    }
    let (rows, columns) =
        (Cut::new(height.output, 1, BAND_LINES), Cut::new(filter.outputs, BLOCK, usize::MAX));
    TaskGrid { products: window.batch * depth.output, rows, columns }.refined(cpu.threads(), work, least)
}

/// Some output lines of one plane, and the room to compute them.
struct Band<'a> {
    call: Call<'a>,
    plane: usize,
    lines: Range<usize>,
    /// None if the whole plane is padding.
    source: Option<LineSource<'a>>,
    ring: Ring,
    sums: Scratch,
}

impl<'a> Band<'a> {
    fn new(call: Call<'a>, expansion: Option<Expansion<'a>>, plane: usize, lines: Range<usize>) -> Self {
        let [depth, height, width] = &call.window.axes;
        let source = depth.source(plane % depth.output, 0).map(|z| {
            let first_pixel = call.window.line_start(plane / depth.output, z, 0);
            LineSource::new(call, expansion, first_pixel, height.reach(lines.clone()))
        });
        let sums = Scratch::new((CHUNK_PIXELS.max(width.output) + PIXELS) * BLOCK);
        Self { call, plane, lines, source, ring: Ring::new(height, width), sums }
    }

    fn convolve(&mut self, channels: Range<usize>, weights: &[f32], destination: &Destination) {
        let (isa, [_, height, width]) = (self.call.cpu.isa(), &self.call.window.axes);
        let line_weights = width.kernel * BLOCK;
        let mut entered = 0;
        self.source.iter_mut().for_each(|source| source.start(channels.clone()));
        for chunk in even_parts(self.lines.len(), (CHUNK_PIXELS / width.output).max(1)) {
            let chunk = self.lines.start + chunk.start..self.lines.start + chunk.end;
            let first_pixel = (self.plane * height.output + chunk.start) * width.output;
            let region = Region {
                rows: first_pixel..first_pixel + chunk.len() * width.output,
                columns: channels.clone(),
            };
            for (index, y) in chunk.enumerate() {
                let mut taps = 0..0;
                if let Some(source) = &mut self.source {
                    let reach = height.reach(y..y + 1);
                    for line in entered.max(reach.start)..reach.end {
                        source.write(line, self.ring.entry(line));
                    }
                    (entered, taps) = (entered.max(reach.end), height.inner_taps(y));
                }
                let weights = &weights[taps.start * line_weights..taps.end * line_weights];
                let first = height.position(y, taps.start).max(0) as usize;
                self.ring.sum(
                    isa,
                    first,
                    weights,
                    channels.len(),
                    &mut self.sums[index * width.output * BLOCK..],
                );
            }
            // SAFETY: the grid gives each task lines and channels of its own.
            unsafe { destination.finish(&mut self.sums, BLOCK, &region) };
        }
    }
}
