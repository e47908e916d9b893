//! Transposed convolution of channels-last data, in one to three dimensions.
//!
//! An output position's phase is its remainder by the stride, and only every stride-th tap reaches
//! one phase. So each phase is an ordinary convolution at stride 1 with its own few taps, and no
//! zero is ever multiplied. Neighbouring phases that read the same inputs are one convolution with
//! that many times the output channels, and its results are then dealt out to their positions: if they
//! are many, a band at a time, while that is in cache.

mod placed;
#[cfg(test)]
mod tests;

use std::ops::Range;

use placed::Placed;

use super::convolution::{Algorithm, Convolution};
use super::filter::{Filter, ReadTap};
use crate::access::staging;
use crate::access::window::{Axis, Window};
use crate::product::epilogue::Epilogue;
use crate::runtime::disjoint::Disjoint;
use crate::runtime::halt;
use crate::{Cpu, DType, Slice, SliceMut};

/// The lanes of the widest vectors that have no masks.
const LEAST_VECTOR: usize = 8;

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
    /// The channels of every phase, and then any that only fill a vector.
    pixel_len: usize,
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
        let [inputs, outputs] = [filter.inputs, filter.outputs].map(|all| all / filter.groups);
        let read: &ReadTap = &|group, tap, columns, target, stride| {
            for (input, row) in (group * inputs..(group + 1) * inputs).zip(target.chunks_mut(stride)) {
                for (weight, output) in row.iter_mut().zip(columns.clone()) {
                    *weight = wide[(input * outputs + output) * filter.taps + tap];
                }
            }
        };
        Self::from_taps(cpu, filter, window, read, dtype)
    }

    /// Like [`new`](Self::new), for weights that lie in any other order.
    pub(crate) fn from_taps(
        cpu: &Cpu,
        filter: Filter,
        window: &Window,
        read: &ReadTap,
        dtype: DType,
    ) -> Self {
        // A group's channels must stay together, so grouped phases cannot share a convolution.
        let [depth, height, width] = window.axes.map(|axis| Phases::of(&axis, filter.groups == 1));
        let mut parts = Vec::new();
        for (z, y) in depth.iter().flat_map(|z| height.iter().map(move |y| (z, y))) {
            for x in &width {
                parts.push(Part::new(cpu, filter, window, [z, y, x].map(Phases::clone), read, dtype));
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
        assert_eq!(output.len(), epilogue.output_len(window.input_pixels()));
        assert_eq!(window.axes.map(|axis| axis.stride), self.strides);
        let output = Disjoint::new(output);
        for part in &self.parts {
            let placed = Placed::new(part, window, self.outputs);
            if placed.window.output_pixels() * part.pixel_len == 0 {
                continue;
            }
            let [scale, bias] = [epilogue.scale, epilogue.bias]
                .map(|values| halt::collected(values.iter().copied().cycle().take(part.pixel_len)));
            let epilogue = Epilogue { scale: &scale, bias: &bias, ..epilogue };
            let input = if part.is_unreached() { input.range(0..0) } else { input };
            let Some(bands) = placed.bands() else {
                placed.run(cpu, input, epilogue, &output);
                continue;
            };
            let (alone, channels) = (cpu.alone(), input.len() / placed.window.input_pixels());
            cpu.for_each(window.batch * bands.cut.parts, |index| {
                let (band, pixels) = placed.band(bands, index);
                band.run(
                    &alone,
                    input.range(pixels.start * channels..pixels.end * channels),
                    epilogue,
                    &output,
                );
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
        read: &ReadTap,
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
        let axes = [0, 1, 2].map(|axis| phases[axis].place(&window.axes[axis]).0);
        let window = Window { batch: 1, axes };
        let own = Filter { outputs: taps.len() * filter.outputs, taps: window.taps(), ..filter };
        // Phases that no tap reaches convolve no channels, which leaves the epilogue of zero.
        let own = if taps[0].is_empty() { Filter { inputs: 0, groups: 1, ..own } } else { own };
        // Partial vectors are slow to store, which tells when a pixel has only a few channels.
        let outputs = if own.groups == 1 { own.outputs.next_multiple_of(LEAST_VECTOR) } else { own.outputs };
        let own = Filter { outputs, ..own };
        let per_phase = filter.outputs / filter.groups;
        let read_phases: &ReadTap = &|group, tap, columns, target, stride| {
            for phase in columns.start / per_phase..columns.end.div_ceil(per_phase) {
                let first = phase * per_phase;
                let own = columns.start.max(first) - first..(columns.end - first).min(per_phase);
                let target = &mut target[first + own.start - columns.start..];
                match taps.get(phase) {
                    Some(taps) => read(group, taps[tap], own, target, stride),
                    None => target.chunks_mut(stride).for_each(|row| row[..own.len()].fill(0.0)),
                }
            }
        };
        let algorithm = Algorithm::literal(&own, &window);
        Self {
            phases,
            pixel_len: outputs,
            convolution: Convolution::from_taps(cpu, algorithm, own, read_phases, dtype),
        }
    }

    fn is_unreached(&self) -> bool {
        self.phases.iter().any(|phases| phases.lags.is_empty())
    }
}
