//! Turning the convolutions that cuDNN is slow at into 1×1 ones, whose pixels are the windows of the original.

use halfwise_kernels::conv::Filter;
use halfwise_kernels::window::{Axis, Window};

use super::kernel::{Kernel, LANES, MAX_INDEX, source};
use super::window::is_whole_image;
use super::{Array, Convolution, Recorder};
use crate::Result;

/// The copy of the windows may be this many times as large as the output.
const MOST_GROWTH: usize = 16;
/// As in `patches.cu`.
const WINDOWS: usize = 8;

impl Convolution<'_> {
    /// The 1×1 convolution over `patches`, which has a row for each window.
    pub(super) fn over<'a>(&'a self, patches: &'a Array) -> Convolution<'a> {
        let unit = |axis: Axis| Axis { input: axis.output, output: axis.output, ..Axis::UNIT };
        let window = Window { axes: self.window.axes.map(unit), ..self.window };
        let filter = Filter { inputs: patches.len() / window.output_pixels(), taps: 1, ..self.filter };
        Convolution { window, filter, input: patches, ..*self }
    }
}

impl Recorder<'_> {
    /// The input and the channels-last weights for [`Convolution::over`], if that is faster.
    pub(super) fn as_patches(&mut self, conv: &Convolution, weights: &Array) -> Result<Option<[Array; 2]>> {
        let Convolution { window, filter, input, .. } = *conv;
        if filter.groups > 1 || filter.taps == 1 {
            return Ok(None);
        }
        // A fully connected layer that is written as a convolution needs no copy.
        if is_whole_image(&window) {
            return Ok(Some([input.clone(), weights.clone()]));
        }
        // Tensor cores want eight channels, and a photo has three.
        let row = filter.depth().next_multiple_of(LANES);
        let fits = row <= MOST_GROWTH * filter.outputs && row * window.output_pixels() <= MAX_INDEX;
        if filter.inputs >= LANES || !input.dtype.is_half() || !fits {
            return Ok(None);
        }
        let whole = |axis: Axis| Axis { input: axis.kernel, kernel: axis.kernel, ..Axis::UNIT };
        let each_filter = Window { batch: filter.outputs, axes: window.axes.map(whole) };
        Ok(Some([self.patches(&window, input, row)?, self.patches(&each_filter, weights, row)?]))
    }

    fn patches(&mut self, window: &Window, input: &Array, row: usize) -> Result<Array> {
        let output = self.scratch(input.dtype, row * window.output_pixels())?;
        let across = window.axes[2].output;
        let threads = window.output_pixels() / across * across.div_ceil(WINDOWS) * (row / LANES);
        Kernel::new(source!("patches.cu"))
            .set_count("CHANNELS", input.len() / window.input_pixels())
            .set_count("TAPS_DOWN", window.axes[1].kernel)
            .set_count("TAPS_ACROSS", window.axes[2].kernel)
            .pointers([input, &output])
            .window(window)
            .counts([threads])
            .record(self, threads)?;
        Ok(output)
    }
}
