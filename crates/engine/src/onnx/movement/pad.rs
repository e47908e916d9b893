//! Adding and removing borders.

use halfwise_kernels::{Slice, with_bits};

use super::lengths;
use crate::Result;
use crate::cpu::movement::copy_run;
use crate::cpu::movement::for_each_band;
use crate::cpu::movement::scalar_bits;
use crate::operator::{Fact, Loader, Operator, Routine, distinct_axes};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Constant,
    Reflect,
    Edge,
    Wrap,
}

pub fn pad(node: &mut Loader) -> Result<Operator> {
    use Mode::*;
    let mode =
        node.choice("mode", &[("constant", Constant), ("reflect", Reflect), ("edge", Edge), ("wrap", Wrap)])?;
    let value = node.float("value")?.unwrap_or(0.0);
    let (pads, axes) = (node.setting_or_attribute(1, "pads")?, node.setting(3)?);
    Operator::opaque(move |site| {
        let (input, pads) = (site.input(0), site.values::<i64>(&pads).unwrap_or_default());
        let rank = input.shape.len();
        let axes = distinct_axes(&site.per_axis(&axes)?.unwrap_or_else(|| (0..rank as i64).collect()), rank)?;
        ensure!(
            pads.len() == 2 * axes.len(),
            "the pads {pads:?} must be two for each of {} axes",
            axes.len()
        );
        let values = site.optional(2).map_or(0, Fact::len);
        ensure!(values <= 1, "constant_value must be one value, but has {values}");
        let mut borders = vec![[0; 2]; rank];
        for (index, &axis) in axes.iter().enumerate() {
            borders[axis] = [pads[index], pads[axes.len() + index]];
        }
        routine(input, &borders, mode, value)
    })
}

pub fn center_crop_pad(node: &mut Loader) -> Result<Operator> {
    let (axes, wanted) = (node.ints("axes")?, node.setting(1)?);
    Operator::opaque(move |site| {
        let (input, rank) = (site.input(0), site.shape(0).len());
        let wanted = lengths(&site.per_axis(&wanted)?.unwrap_or_default(), "the shape")?;
        let axes = distinct_axes(&axes.clone().unwrap_or_else(|| (0..rank as i64).collect()), rank)?;
        ensure!(wanted.len() == axes.len(), "the shape {wanted:?} does not fit the axes {axes:?}");
        let mut borders = vec![[0; 2]; rank];
        for (axis, len) in axes.into_iter().zip(wanted) {
            let growth = len as i64 - input.shape[axis] as i64;
            borders[axis] = [growth / 2, growth - growth / 2];
        }
        routine(input, &borders, Mode::Constant, 0.0)
    })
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

/// The constant is the third input or, without that, `value`.
fn routine(input: &Fact, borders: &[[i64; 2]], mode: Mode, value: f32) -> Result<Routine> {
    let axes = input.shape.iter().zip(input.layout.strides(&input.shape)).zip(borders);
    let axes = axes.map(|((&len, stride), &borders)| Axis::new(len, stride, borders, mode));
    let axes = axes.collect::<Result<Vec<_>>>()?;
    let shape: Vec<usize> = axes.iter().map(|axis| axis.output).collect();
    let mut outer = input.layout.arrange(&axes);
    // What follows the last axis that changes is moved as one run, which is that axis's stride.
    outer.truncate(outer.iter().rposition(|axis| !axis.is_untouched()).map_or(0, |last| last + 1));
    let Some(last) = outer.pop() else { return Ok(Routine::alias(&shape).in_layout(input.layout, [0])) };
    let routine = Routine::new([shape], move |io| {
        let (cpu, input, row_len) = (io.cpu, io.input(0), last.output * last.stride);
        let fallback = [value];
        let value =
            io.optional_input(2).filter(|value| !value.is_empty()).unwrap_or(Slice::from(&fallback[..]));
        for_each_band(cpu, io.output(0), row_len, |first, band| {
            with_bits!(input.dtype(), T => {
                let value: T = scalar_bits(cpu, value, input.dtype());
                for (index, row) in (first..).zip(band.bits::<T>().chunks_exact_mut(row_len)) {
                    match origin(&outer, index, mode).filter(|_| last.kept > 0) {
                        Some(origin) => pad_row(&input.bits::<T>()[origin..], &last, mode, value, row),
                        None => row.fill(value),
                    }
                }
            });
        });
        Ok(())
    });
    Ok(routine.in_layout(input.layout, [0]))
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
