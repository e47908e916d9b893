//! Pooling, and our own convolution.

use halfwise_kernels::pooling::Pooling;
use halfwise_kernels::window::{Axis, Window};

use super::kernel::{Kernel, source, width};
use super::{Array, Convolution, Recorder, Terms};
use crate::Result;

impl Kernel {
    fn window(self, window: &Window) -> Self {
        window.axes.iter().fold(self, |kernel, axis| {
            let Axis { input, output, kernel: taps, stride, dilation, padding: [before, after] } = *axis;
            kernel.counts([input, output, taps, stride, dilation, before, after])
        })
    }
}

impl Recorder<'_> {
    pub fn pool(&mut self, pooling: Pooling, window: &Window, input: &Array, output: &Array) -> Result<()> {
        let channels = output.len() / window.output_pixels();
        let is_whole = |axis: &Axis| (axis.kernel, axis.output, axis.padding) == (axis.input, 1, [0, 0]);
        if window.axes.iter().all(is_whole) {
            let (terms, divisor) =
                if pooling == Pooling::Max { (Terms::Greatest, 1) } else { (Terms::Values, window.taps()) };
            return self.reduce(terms, input, [window.taps(), channels], (false, divisor as f32), output);
        }
        Kernel::new(source!("pool.cu"))
            .set("IS_MAXIMUM", pooling == Pooling::Max)
            .set("COUNTS_PADDING", pooling == Pooling::Average { count_padding: true })
            .set_count("WIDTH", width(channels))
            .set_type("TYPE", output.dtype)
            .pointers([input, output])
            .window(window)
            .counts([output.len(), channels])
            .record(self, output.len() / width(channels))
    }

    /// The weights are as [`Convolution::outputs_last`] arranges them.
    pub fn convolve_directly(&mut self, conv: &Convolution, weights: &Array) -> Result<()> {
        let Convolution { window, filter, input, epilogue, output } = *conv;
        let width = width(if conv.is_depthwise() { filter.outputs } else { filter.outputs / filter.groups });
        let [scale, bias] = self.coefficients(epilogue)?;
        Kernel::new(source!("convolve.cu"))
            .set("IS_DEPTHWISE", conv.is_depthwise())
            .set_count("WIDTH", width)
            .set_type("INPUT", input.dtype)
            .set_type("WEIGHTS", weights.dtype)
            .set_type("OUTPUT", output.dtype)
            .pointers([
                Some(input),
                Some(weights),
                Some(&scale),
                Some(&bias),
                epilogue.residual,
                Some(output),
            ])
            .address(self.alarms)
            .window(&window)
            .activation(epilogue.activation)
            .counts([output.len(), filter.inputs, filter.outputs, filter.groups])
            .record(self, output.len() / width)
    }
}
