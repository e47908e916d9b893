//! Adding and removing borders.

use halfwise_graph::Tensor;
use halfwise_kernels::resample::Taps;
use halfwise_kernels::strided::dense_strides;
use halfwise_kernels::{Cpu, Slice, SliceMut, with_bits};

use super::call::Call;
use super::movement::{copy_run, for_each_band, scalar_bits};
use crate::Result;
use crate::ir::{BufferId, Description};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Constant,
    Reflect,
    Edge,
    Wrap,
}

pub(super) fn with_zeros(input: BufferId, shape: &[usize], borders: &[[usize; 2]]) -> Result<Call> {
    let padding = Padding::with_zeros(shape, borders)?;
    Ok(Call::new([input], move |io| padding.run(io.cpu, io.input(0), [0f32][..].into(), io.output(0))))
}

/// The borders of a row-major array.
#[derive(Clone)]
pub struct Padding {
    axes: Vec<Axis>,
    mode: Mode,
}

impl Padding {
    /// A negative border crops.
    pub fn new(shape: &[usize], borders: &[[i64; 2]], mode: Mode) -> Result<Self> {
        let axes = shape.iter().zip(dense_strides(shape)).zip(borders);
        let axes = axes.map(|((&len, stride), &borders)| Axis::new(len, stride, borders, mode));
        Ok(Self { axes: axes.collect::<Result<_>>()?, mode })
    }

    pub fn with_zeros(shape: &[usize], borders: &[[usize; 2]]) -> Result<Self> {
        Self::new(shape, &Vec::from_iter(borders.iter().map(|pair| pair.map(|it| it as i64))), Mode::Constant)
    }

    /// Without a `value`, the constant is the node's third input.
    pub fn describe(&self, value: Option<f32>) -> Description {
        let taps = |axis: &Axis| {
            let (mut taps, alone) = (Taps::default(), Axis { stride: 1, ..*axis });
            (0..axis.output).for_each(|index| taps.push(alone.source(index, self.mode).map(|it| (it, 1.0))));
            taps
        };
        let axes = self.axes.iter().map(|axis| (axis.input, (!axis.is_untouched()).then(|| taps(axis))));
        Description::Resampling { axes: axes.collect(), fill: value.map(Tensor::scalar) }
    }

    pub fn output_shape(&self) -> Vec<usize> {
        self.axes.iter().map(|axis| axis.output).collect()
    }

    pub fn changes_nothing(&self) -> bool {
        self.axes.iter().all(Axis::is_untouched)
    }

    /// It must change something. `value` is one element, of any type.
    pub fn run(&self, cpu: &Cpu, input: Slice, value: Slice, output: SliceMut) {
        // What follows the last axis that changes is moved as one run, which is that axis's stride.
        let count = self.axes.iter().rposition(|axis| !axis.is_untouched()).expect("an axis changes");
        let (outer, last, mode) = (&self.axes[..count], &self.axes[count], self.mode);
        let row_len = last.output * last.stride;
        for_each_band(cpu, output, row_len, |first, band| {
            with_bits!(input.dtype(), T => {
                let value: T = scalar_bits(cpu, value, input.dtype());
                for (index, row) in (first..).zip(band.bits::<T>().chunks_exact_mut(row_len)) {
                    match origin(outer, index, mode).filter(|_| last.kept > 0) {
                        Some(origin) => pad_row(&input.bits::<T>()[origin..], last, mode, value, row),
                        None => row.fill(value),
                    }
                }
            });
        });
    }
}

/// One axis, which is cropped first and then padded.
#[derive(Clone, Copy)]
struct Axis {
    /// The input elements between neighbours, and the number of neighbours.
    stride: usize,
    input: usize,
    cropped: usize,
    kept: usize,
    before: usize,
    output: usize,
}

impl Axis {
    fn new(input: usize, stride: usize, borders: [i64; 2], mode: Mode) -> Result<Self> {
        let [cropped, cropped_after] = borders.map(|border| border.min(0).unsigned_abs() as usize);
        let kept = input.saturating_sub(cropped).saturating_sub(cropped_after);
        let output = input as i128 + i128::from(borders[0]) + i128::from(borders[1]);
        let Ok(output) = usize::try_from(output) else {
            bail!("an axis of {input} cannot be padded by {borders:?}")
        };
        ensure!(
            kept > 0 || output == 0 || mode == Mode::Constant,
            "padding an axis of {input} by {borders:?} leaves nothing to repeat"
        );
        let before = (borders[0].max(0) as usize).min(output);
        Ok(Self { stride, input, cropped: cropped.min(input), kept, before, output })
    }

    fn is_untouched(&self) -> bool {
        self.kept == self.input && self.output == self.input
    }

    /// The offset in the input of the output's `index`, unless that holds the constant.
    fn source(&self, index: usize, mode: Mode) -> Option<usize> {
        let (index, kept) = (index as isize - self.before as isize, self.kept as isize);
        let source = match mode {
            _ if (0..kept).contains(&index) => index,
            Mode::Constant => return None,
            Mode::Edge => index.clamp(0, kept - 1),
            Mode::Wrap => index.rem_euclid(kept),
            Mode::Reflect => kept - 1 - (index.rem_euclid((2 * kept - 2).max(1)) - (kept - 1)).abs(),
        };
        Some((self.cropped + source as usize) * self.stride)
    }
}

/// Where the output's `row` starts in the input, unless it holds only the constant.
fn origin(outer: &[Axis], mut row: usize, mode: Mode) -> Option<usize> {
    outer.iter().rev().try_fold(0, |origin, axis| {
        let index = row % axis.output;
        row /= axis.output;
        Some(origin + axis.source(index, mode)?)
    })
}

fn pad_row<T: Copy>(input: &[T], axis: &Axis, mode: Mode, value: T, row: &mut [T]) {
    let &Axis { stride: run, cropped, kept, before, output, .. } = axis;
    row[before * run..][..kept * run].copy_from_slice(&input[cropped * run..][..kept * run]);
    for index in (0..before).chain(before + kept..output) {
        let target = &mut row[index * run..][..run];
        match axis.source(index, mode) {
            Some(source) => copy_run(&input[source..][..run], target),
            None => target.fill(value),
        }
    }
}
