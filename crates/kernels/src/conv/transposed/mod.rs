//! Transposed convolution of channels-last data, in one to three dimensions.
//!
//! An output position's phase is its remainder by the stride, and only every stride-th tap reaches
//! one phase. So each phase is an ordinary convolution at stride 1 with its own few taps, and no
//! zero is ever multiplied. Neighbouring phases that read the same inputs are one convolution with
//! that many times the output channels, and its results are then dealt out to their positions.

#[cfg(test)]
mod tests;

use std::ops::Range;

use super::convolution::{Algorithm, Convolution};
use super::filter::Filter;
use crate::access::staging;
use crate::access::window::{Axis, Window};
use crate::product::epilogue::Epilogue;
use crate::runtime::disjoint::Disjoint;
use crate::runtime::halt;
use crate::runtime::split::even_part;
use crate::runtime::split::tasks_wanted;
use crate::{Cpu, DType, Scratch, Slice, SliceMut, with_bits};

/// Weights packed for one kernel size, stride and dilation.
///
/// A transposed convolution is described by the [`Window`] of the convolution that it transposes,
/// whose input is its output.
#[derive(Debug)]
pub struct TransposedConvolution {
    outputs: usize,
    strides: [usize; 3],
    parts: Vec<Part>,
}

/// The convolution that computes a box of phases.
#[derive(Debug)]
struct Part {
    phases: [Phases; 3],
    convolution: Convolution,
}

/// Neighbouring phases of one axis that read the same inputs.
#[derive(Clone, Debug)]
struct Phases {
    range: Range<usize>,
    /// The taps that reach each phase, in the order of the inputs that they read.
    taps: Vec<Vec<usize>>,
    /// How far the inputs that are read lie before the position divided by the stride.
    lags: Vec<usize>,
}

impl TransposedConvolution {
    /// Rounds `weights`, which are `[inputs, outputs / groups, taps]` and need not be aligned, to
    /// `dtype` and packs them. The window's lengths and padding do not matter.
    pub fn new(cpu: &Cpu, filter: Filter, window: &Window, weights: Slice, dtype: DType) -> Self {
        assert_eq!(weights.len(), filter.outputs * filter.depth());
        let mut wide = halt::filled(0.0, weights.len());
        staging::widen(cpu.isa(), weights, &mut wide);
        // A group's channels must stay together, so grouped phases cannot share a convolution.
        let [depth, height, width] = window.axes.map(|axis| Phases::of(&axis, filter.groups == 1));
        let mut parts = Vec::new();
        for (z, y) in depth.iter().flat_map(|z| height.iter().map(move |y| (z, y))) {
            for x in &width {
                parts.push(Part::new(cpu, filter, window, [z, y, x].map(Phases::clone), &wide, dtype));
            }
        }
        Self { outputs: filter.outputs, strides: window.axes.map(|axis| axis.stride), parts }
    }

    /// The depth, height and width of the largest result that [`run`](Self::run) keeps in working memory.
    /// It has whole strides, and what is cropped too.
    pub fn working_size(filter: Filter, window: &Window) -> [usize; 3] {
        window.axes.map(|axis| {
            let len = |phases: &Phases| phases.place(&axis).0.output.saturating_mul(phases.range.len());
            Phases::of(&axis, filter.groups == 1).iter().map(len).max().unwrap_or(0)
        })
    }

    pub fn run(&self, cpu: &Cpu, window: &Window, input: Slice, epilogue: Epilogue, output: SliceMut) {
        assert_eq!(output.len(), window.input_pixels() * self.outputs);
        assert_eq!(window.axes.map(|axis| axis.stride), self.strides);
        let output = Disjoint::new(output);
        for part in &self.parts {
            let placed = part.place(window, self.outputs);
            let len = placed.window.output_pixels() * placed.pixel_len();
            if len == 0 {
                continue;
            }
            let [scale, bias] = [epilogue.scale, epilogue.bias]
                .map(|values| halt::collected(values.iter().copied().cycle().take(placed.pixel_len())));
            let input = if part.is_unreached() { input.range(0..0) } else { input };
            Scratch::with(output.dtype(), if epilogue.residual.is_some() { len } else { 0 }, |mut room| {
                epilogue.residual.inspect(|&residual| placed.collect(cpu, residual, room.reborrow()));
                let residual = epilogue.residual.map(|_| room.as_slice());
                Scratch::with(output.dtype(), len, |mut results| {
                    let epilogue = Epilogue { scale: &scale, bias: &bias, residual, ..epilogue };
                    part.convolution.run(cpu, &placed.window, input, epilogue, results.reborrow());
                    placed.deal(cpu, results.as_slice(), &output);
                });
            });
        }
    }
}

impl Phases {
    fn of(axis: &Axis, may_share: bool) -> Vec<Self> {
        let mut by_phase = vec![Vec::new(); axis.stride];
        (0..axis.kernel).rev().for_each(|tap| by_phase[tap * axis.dilation % axis.stride].push(tap));
        let mut all: Vec<Self> = Vec::new();
        for (phase, taps) in by_phase.into_iter().enumerate() {
            let lags: Vec<usize> = taps.iter().map(|tap| tap * axis.dilation / axis.stride).collect();
            match all.last_mut() {
                Some(last) if last.lags == lags && (may_share || lags.is_empty()) => {
                    last.range.end += 1;
                    last.taps.push(taps);
                }
                _ => all.push(Self { range: phase..phase + 1, taps: vec![taps], lags }),
            }
        }
        all
    }

    /// The convolution along this axis, and the stride-long step of the padded output that it starts at.
    fn place(&self, transposed: &Axis) -> (Axis, usize) {
        let Axis { input: len, output: input, stride, padding: [cropped, _], .. } = *transposed;
        let lag = self.lags.first().copied().unwrap_or(0);
        let first = lag.min(cropped / stride);
        let wanted = (cropped + len).saturating_sub(self.range.start).div_ceil(stride).saturating_sub(first);
        let dilation = self.lags.get(1).map_or(1, |next| lag - next);
        let axis = Axis { input, kernel: self.lags.len().max(1), dilation, ..Axis::UNIT };
        // A convolution runs to the end of its input, even if what it yields there is cropped.
        let (before, overlap) = (lag - first, axis.extent() - 1);
        let padded = (wanted + overlap).max(before + input);
        (Axis { output: padded - overlap, padding: [before, padded - before - input], ..axis }, first)
    }
}

impl Part {
    fn new(
        cpu: &Cpu,
        filter: Filter,
        window: &Window,
        phases: [Phases; 3],
        all: &[f32],
        dtype: DType,
    ) -> Self {
        // For each phase of the box, the indices of its taps in the whole kernel.
        let mut taps = vec![vec![0]];
        for (axis, phases) in window.axes.iter().zip(&phases) {
            let extend = |outer: &[usize], own: &[usize]| {
                outer.iter().flat_map(|outer| own.iter().map(move |tap| outer * axis.kernel + tap)).collect()
            };
            taps = taps.iter().flat_map(|outer| phases.taps.iter().map(|own| extend(outer, own))).collect();
        }
        let (group_inputs, group_outputs) = (filter.inputs / filter.groups, filter.outputs / filter.groups);
        let mut weights = halt::room(taps.len() * taps[0].len() * filter.outputs * group_inputs);
        let reached = taps.iter().filter(|taps| !taps.is_empty());
        for (taps, output) in reached.flat_map(|taps| (0..filter.outputs).map(move |output| (taps, output))) {
            for input in (0..group_inputs).map(|input| output / group_outputs * group_inputs + input) {
                let kernel = &all[(input * group_outputs + output % group_outputs) * filter.taps..];
                weights.extend(taps.iter().map(|&tap| kernel[tap]));
            }
        }
        let axes = [0, 1, 2].map(|axis| phases[axis].place(&window.axes[axis]).0);
        let window = Window { batch: 1, axes };
        let own = Filter { outputs: taps.len() * filter.outputs, taps: window.taps(), ..filter };
        // Phases that no tap reaches convolve no channels, which leaves the epilogue of zero.
        let own = if taps[0].is_empty() { Filter { inputs: 0, groups: 1, ..own } } else { own };
        let algorithm = Algorithm::literal(&own, &window);
        Self { phases, convolution: Convolution::new(cpu, algorithm, own, weights[..].into(), dtype) }
    }

    fn count(&self) -> usize {
        self.phases.iter().map(|phases| phases.range.len()).product()
    }

    fn is_unreached(&self) -> bool {
        self.phases.iter().any(|phases| phases.lags.is_empty())
    }

    fn place<'a>(&'a self, whole: &'a Window, channels: usize) -> Placed<'a> {
        let placed = [0, 1, 2].map(|axis| self.phases[axis].place(&whole.axes[axis]));
        let window = Window { batch: whole.batch, axes: placed.map(|(axis, _)| axis) };
        Placed { part: self, whole, window, first: placed.map(|(_, first)| first), channels }
    }
}

/// A part over one size of input. Each of its pixels holds a box of the whole output's pixels.
struct Placed<'a> {
    part: &'a Part,
    whole: &'a Window,
    window: Window,
    first: [usize; 3],
    channels: usize,
}

impl Placed<'_> {
    fn pixel_len(&self) -> usize {
        self.part.count() * self.channels
    }

    fn tasks(&self, cpu: &Cpu) -> usize {
        tasks_wanted(cpu.threads(), self.window.output_pixels() * self.pixel_len() * 4)
    }

    /// Copies the part's share of something shaped like the whole output.
    fn collect(&self, cpu: &Cpu, whole: Slice, share: SliceMut) {
        let pixel_len = self.pixel_len();
        let piece_len = self.window.output_pixels().div_ceil(self.tasks(cpu)) * pixel_len;
        cpu.for_each_piece(share, piece_len, |start, piece| {
            let pixels = start / pixel_len..(start + piece.len()) / pixel_len;
            with_bits!(whole.dtype(), T => {
                let (whole, piece) = (whole.bits::<T>(), piece.bits::<T>());
                piece.fill(0);
                self.for_each_run(pixels, |own, run| piece[own - start..][..run.len()].copy_from_slice(&whole[run]));
            });
        });
    }

    fn deal(&self, cpu: &Cpu, results: Slice, output: &Disjoint) {
        let tasks = self.tasks(cpu);
        cpu.for_each(tasks, |task| {
            with_bits!(results.dtype(), T => {
                let results = results.bits::<T>();
                self.for_each_run(even_part(self.window.output_pixels(), tasks, task), |own, run| {
                    // SAFETY: the boxes of different pixels do not overlap, and each pixel has one task.
                    let target = unsafe { output.claim::<T>(run) };
                    target.copy_from_slice(&results[own..][..target.len()]);
                });
            });
        });
    }

    /// Calls `visit` with the start of each run in some pixels, and its place in the whole output.
    #[inline(always)]
    fn for_each_run(&self, pixels: Range<usize>, mut visit: impl FnMut(usize, Range<usize>)) {
        let [_, rows, columns] = self.part.phases.each_ref().map(|phases| phases.range.len());
        let (channels, pixel_len) = (self.channels, self.pixel_len());
        for line in self.window.lines(pixels.clone()) {
            let ((skipped_z, zs), (skipped_y, ys)) = (self.span(0, line.z), self.span(1, line.y));
            for (plane, z) in (skipped_z..).zip(zs) {
                for (row, y) in (skipped_y..).zip(ys.clone()) {
                    let start = self.whole.line_start(line.image, z, y);
                    for (pixel, x) in (pixels.start + line.first..).zip(line.xs.clone()) {
                        let (skipped, xs) = self.span(2, x);
                        let own = pixel * pixel_len + ((plane * rows + row) * columns + skipped) * channels;
                        if !xs.is_empty() {
                            visit(own, (start + xs.start) * channels..(start + xs.end) * channels);
                        }
                    }
                }
            }
        }
    }

    /// How many phases at `step` along `axis` are cropped from the front, and the positions of those kept.
    #[inline(always)]
    fn span(&self, axis: usize, step: usize) -> (usize, Range<usize>) {
        let Axis { input: len, stride, padding: [cropped, _], .. } = self.whole.axes[axis];
        let (origin, phases) = ((self.first[axis] + step) * stride, &self.part.phases[axis].range);
        let (start, end) = (origin + phases.start, origin + phases.end);
        (cropped.saturating_sub(start), start.saturating_sub(cropped)..end.saturating_sub(cropped).min(len))
    }
}
