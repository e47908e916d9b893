//! The attributes that place a sliding window.

use std::fmt::Debug;

use halfwise_graph::element_count;
use halfwise_kernels::window::{Axis, Window};

use crate::Result;
use crate::ir::{self, Len, Lengths, Slide, Symbols, fixed};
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

    /// The axes of a window of size `kernel`, with their lengths left at zero.
    pub fn axes(&self, kernel: &[usize]) -> Result<Vec<Axis>> {
        let rank = kernel.len();
        ensure!((1..=3).contains(&rank), "the kernel {kernel:?} must have 1 to 3 axes");
        ensure!(!kernel.contains(&0), "the kernel {kernel:?} is empty");
        ensure!(element_count(kernel).is_some(), "the kernel {kernel:?} is too large");
        let strides = per_axis("strides", &self.strides, rank, 1)?;
        let dilations = per_axis("dilations", &self.dilations, rank, 1)?;
        let pads = per_axis("pads", &self.pads, 2 * rank, 0)?;
        let axis = |index: usize| Axis {
            input: 0,
            output: 0,
            kernel: kernel[index],
            stride: strides[index],
            dilation: dilations[index],
            padding: [pads[index], pads[rank + index]],
        };
        Ok((0..rank).map(axis).collect())
    }

    /// The window of size `kernel` over an input of `shape`, which is `[batch, channels, …]`.
    pub fn place(&self, shape: &[usize], kernel: &[usize]) -> Result<Window> {
        Ok(self.slide(&Symbols::default(), &fixed(shape), kernel)?.bind(&Lengths::default()))
    }

    /// Like [`place`](Self::place), for a shape that may vary.
    pub fn slide(&self, symbols: &Symbols, shape: &[Len], kernel: &[usize]) -> Result<ir::Window> {
        let fit = |(index, (axis, input)): (usize, (&Axis, &Len))| match self.fit(symbols, axis, input) {
            Some(slide) => Ok(slide),
            None => bail!(
                "the input {shape:?} is too small for a window that spans {} on axis {}",
                axis.extent(),
                index + 2
            ),
        };
        let axes = self
            .axes(kernel)?
            .iter()
            .zip(spatial(shape, kernel)?)
            .enumerate()
            .map(fit)
            .collect::<Result<_>>()?;
        Ok(ir::Window { batch: shape[0].clone(), axes })
    }

    fn fit(&self, symbols: &Symbols, axis: &Axis, input: &Len) -> Option<Slide> {
        let (Axis { stride, dilation, .. }, extent) = (*axis, axis.extent());
        let slide = |output: Len, padding| Slide {
            input: input.clone(),
            output,
            kernel: axis.kernel.into(),
            stride,
            dilation,
            padding,
        };
        let windows = |span: Len| symbols.length(&symbols.quotient(&(span + stride), &stride.into()));
        if let AutoPad::SameUpper | AutoPad::SameLower = self.auto_pad {
            let output = windows(input - 1);
            let total = if extent == 1 {
                Len::ZERO
            } else {
                symbols.max(&((&output - 1) * stride + extent - input), &Len::ZERO)
            };
            // With 2 added, no case is made of a total below 2, and odd and even inputs share their steps.
            let before = symbols
                .quotient(&(&total + if self.auto_pad == AutoPad::SameUpper { 2 } else { 3 }), &2.into())
                - 1;
            return Some(slide(output, [before.clone(), total - before]));
        }
        let padding = if self.auto_pad == AutoPad::Valid { [0, 0] } else { axis.padding };
        let overhang = if self.ceil_mode { stride - 1 } else { 0 };
        let span = input + (padding[0] + padding[1] + overhang) - extent;
        let output = (!symbols.less(&span, &Len::ZERO)).then(|| windows(span))?;
        // A window that would start after the input is dropped.
        let drops_last = self.ceil_mode && !symbols.less(&((&output - 1) * stride), &(input + padding[0]));
        Some(slide(symbols.length(&(output - i32::from(drops_last))), padding.map(Len::from)))
    }
}

/// A list attribute with `len` values, or `default` that often if it is empty.
pub fn per_axis(name: &str, values: &[usize], len: usize, default: usize) -> Result<Vec<usize>> {
    ensure!(values.is_empty() || values.len() == len, "{name} {values:?} must have {len} values");
    Ok(if values.is_empty() { vec![default; len] } else { values.to_vec() })
}

/// The lengths of the axes of an input that `kernel` slides along.
pub fn spatial<'a, T: Debug>(shape: &'a [T], kernel: &[usize]) -> Result<&'a [T]> {
    let rank = kernel.len() + 2;
    ensure!(shape.len() == rank, "the input {shape:?} must have {rank} axes for the kernel {kernel:?}");
    Ok(&shape[2..])
}

/// The image that an output pixel is in, and its position along each axis.
pub fn locate(window: &Window, pixel: usize) -> (usize, [usize; 3]) {
    let [depth, height, width] = window.axes.map(|axis| axis.output);
    let (line, plane) = (pixel / width, pixel / width / height);
    (plane / depth, [plane % depth, line % height, pixel % width])
}

/// Calls `visit` with each tap of an output pixel that is not on padding, and the input pixel under it.
pub fn for_each_source(window: &Window, pixel: usize, mut visit: impl FnMut(usize, usize)) {
    let ((image, [z, y, x]), [depth, height, width]) = (locate(window, pixel), &window.axes);
    for tap_z in depth.inner_taps(z) {
        let plane = image * depth.input + depth.position(z, tap_z) as usize;
        for tap_y in height.inner_taps(y) {
            let line = plane * height.input + height.position(y, tap_y) as usize;
            for tap_x in width.inner_taps(x) {
                let tap = (tap_z * height.kernel + tap_y) * width.kernel + tap_x;
                visit(tap, line * width.input + width.position(x, tap_x) as usize);
            }
        }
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
    checked_sizes(name, &node.ints(name)?.unwrap_or_default(), least)
}

/// An attribute that is one size of at least `least`.
pub fn size(node: &mut Loader, name: &str, least: i64) -> Result<Option<usize>> {
    let Some(value) = node.int(name)? else { return Ok(None) };
    ensure!((least..=MAX_SIZE).contains(&value), "{name} is {value}, but must be from {least} to {MAX_SIZE}");
    Ok(Some(value as usize))
}

pub fn checked_sizes(name: &str, values: &[i64], least: i64) -> Result<Vec<usize>> {
    ensure!(
        values.iter().all(|value| (least..=MAX_SIZE).contains(value)),
        "{name} {values:?} must be from {least} to {MAX_SIZE}"
    );
    Ok(values.iter().map(|&value| value as usize).collect())
}
