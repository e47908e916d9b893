//! The attributes that place a sliding window.

use halfwise_kernels::window::{Axis, Window};

use crate::Result;
use crate::operator::Loader;

/// No real window comes near this, and below it no sum or product of sizes can overflow.
const MAX_SIZE: i64 = 1 << 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AutoPad {
    Explicit,
    Valid,
    /// The output is the input divided by the stride. Odd padding goes after the input, or before.
    SameUpper,
    SameLower,
}

/// An empty list stands for the default on every axis.
#[derive(Clone, Debug)]
pub struct Sliding {
    pub kernel: Vec<usize>,
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    pub pads: Vec<usize>,
    pub auto_pad: AutoPad,
    /// Whether a last window may hang over the end.
    pub ceil_mode: bool,
}

impl Sliding {
    pub fn read(node: &mut Loader) -> Result<Self> {
        use AutoPad::*;
        let auto_pad =
            [("NOTSET", Explicit), ("VALID", Valid), ("SAME_UPPER", SameUpper), ("SAME_LOWER", SameLower)];
        Ok(Self {
            kernel: sizes(node, "kernel_shape", 1)?,
            strides: sizes(node, "strides", 1)?,
            dilations: sizes(node, "dilations", 1)?,
            pads: sizes(node, "pads", 0)?,
            auto_pad: node.choice("auto_pad", &auto_pad)?,
            ceil_mode: false,
        })
    }

    /// The window of size `kernel` over an input of `shape`, which is `[batch, channels, …]`.
    pub fn place(&self, shape: &[usize], kernel: &[usize]) -> Result<Window> {
        let rank = kernel.len();
        ensure!((1..=3).contains(&rank), "the kernel {kernel:?} must have 1 to 3 axes");
        ensure!(
            shape.len() == rank + 2,
            "the input {shape:?} must have {} axes for the kernel {kernel:?}",
            rank + 2
        );
        ensure!(!kernel.contains(&0), "the kernel {kernel:?} is empty");
        for (name, values, wanted) in [
            ("strides", &self.strides, rank),
            ("dilations", &self.dilations, rank),
            ("pads", &self.pads, 2 * rank),
        ] {
            ensure!(
                values.is_empty() || values.len() == wanted,
                "{name} {values:?} must have {wanted} values for the kernel {kernel:?}"
            );
        }
        let axes = (0..rank).map(|index| {
            let at = |values: &[usize], index: usize, default: usize| {
                values.get(index).copied().unwrap_or(default)
            };
            let (stride, dilation) = (at(&self.strides, index, 1), at(&self.dilations, index, 1));
            let padding = [at(&self.pads, index, 0), at(&self.pads, rank + index, 0)];
            let axis =
                Axis { input: shape[2 + index], output: 0, kernel: kernel[index], stride, dilation, padding };
            match self.fit(axis) {
                Some(axis) => Ok(axis),
                None => bail!(
                    "the input {shape:?} is too small for a window that spans {} on axis {}",
                    axis.extent(),
                    index + 2
                ),
            }
        });
        Ok(Window::new(shape[0], &axes.collect::<Result<Vec<_>>>()?))
    }

    fn fit(&self, axis: Axis) -> Option<Axis> {
        let Axis { input, stride, .. } = axis;
        if let AutoPad::SameUpper | AutoPad::SameLower = self.auto_pad {
            let output = input.div_ceil(stride);
            let total = (output.saturating_sub(1) * stride + axis.extent()).saturating_sub(input);
            let before = if self.auto_pad == AutoPad::SameUpper { total / 2 } else { total.div_ceil(2) };
            return Some(Axis { output, padding: [before, total - before], ..axis });
        }
        let padding = if self.auto_pad == AutoPad::Valid { [0, 0] } else { axis.padding };
        let overhang = if self.ceil_mode { stride - 1 } else { 0 };
        let mut output =
            (padding[0] + input + padding[1] + overhang).checked_sub(axis.extent())? / stride + 1;
        // A window that would start after the input is dropped.
        if self.ceil_mode && (output - 1) * stride >= padding[0] + input {
            output -= 1;
        }
        Some(Axis { output, padding, ..axis })
    }
}

/// The shape of what `window` yields from an input of `rank` axes.
pub fn output_shape(window: &Window, channels: usize, rank: usize) -> Vec<usize> {
    [window.batch, channels]
        .into_iter()
        .chain(window.axes[5 - rank..].iter().map(|axis| axis.output))
        .collect()
}

/// A list attribute of sizes that are each at least `least`.
pub fn sizes(node: &mut Loader, name: &str, least: i64) -> Result<Vec<usize>> {
    let values = node.ints(name)?.unwrap_or_default();
    ensure!(
        values.iter().all(|value| (least..=MAX_SIZE).contains(value)),
        "{name} {values:?} must be from {least} to {MAX_SIZE}"
    );
    Ok(values.into_iter().map(|value| value as usize).collect())
}
