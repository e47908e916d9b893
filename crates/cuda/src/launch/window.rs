//! Pooling, our own convolution, and transposed convolution.

use halfwise_kernels::DType;
use halfwise_kernels::conv::Filter;
use halfwise_kernels::gemm::Sizes;
use halfwise_kernels::pooling::Pooling;
use halfwise_kernels::strided::Matrices;
use halfwise_kernels::window::{Axis, Window};

use super::kernel::{Kernel, source, width};
use super::{Array, Convolution, Epilogue, Factor, Recorder, Terms};
use crate::Result;
use crate::nvidia::nvrtc::Source;

impl Kernel {
    pub(super) fn window(self, window: &Window) -> Self {
        window.axes.iter().fold(self, |kernel, axis| {
            let Axis { input, output, kernel: taps, stride, dilation, padding: [before, after] } = *axis;
            kernel.counts([input, output, taps, stride, dilation, before, after])
        })
    }
}

pub(super) fn is_whole_image(window: &Window) -> bool {
    window.axes.iter().all(|axis| (axis.kernel, axis.output, axis.padding) == (axis.input, 1, [0, 0]))
}

impl Recorder<'_> {
    pub fn pool(&mut self, pooling: Pooling, window: &Window, input: &Array, output: &Array) -> Result<()> {
        let channels = output.len() / window.output_pixels();
        if is_whole_image(window) {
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
        self.ending_in(source!("convolve.cu"), epilogue, output)?
            .set("IS_DEPTHWISE", conv.is_depthwise())
            .set_count("WIDTH", width)
            .set_type("INPUT", input.dtype)
            .set_type("WEIGHTS", weights.dtype)
            .pointers([input, weights])
            .window(&window)
            .counts([output.len(), filter.inputs, filter.outputs, filter.groups])
            .record(self, output.len() / width)
    }

    /// Multiplies each input pixel by every tap, and then adds up the products where they overlap. The window
    /// slides over the output, and the weights are `[inputs, taps, outputs of a group]`.
    pub fn convolve_transposed(&mut self, conv: &Convolution, weights: &Array) -> Result<()> {
        let Convolution { window, filter: Filter { inputs, outputs, groups, taps }, input, epilogue, output } =
            *conv;
        let (pixels, depth, members) = (input.len() / inputs, inputs / groups, outputs / groups);
        let sizes = Sizes { products: groups, rows: pixels, depth, columns: taps * members };
        let left = Matrices::new(0, &[(groups, depth)], [inputs, 1]);
        let right = Matrices::new(0, &[(groups, depth * sizes.columns)], [sizes.columns, 1]);
        let products = self.scratch(DType::F32, pixels * taps * outputs)?;
        let (scale, bias) = (&vec![1.0; sizes.columns], &vec![0.0; sizes.columns]);
        let plain = Epilogue { scale, bias, residual: None, activation: None };
        self.product(sizes, [Factor(input, &left), Factor(weights, &right)], plain, &products)?;
        self.ending_in(source!("overlap.cu"), epilogue, output)?
            .set_count("WIDTH", width(members))
            .pointers([&products])
            .window(&window)
            .counts([output.len(), outputs, members, pixels, taps])
            .record(self, output.len() / width(members))
    }

    /// A kernel whose first argument is an `Epilogue`.
    fn ending_in(&mut self, source: Source, epilogue: Epilogue, output: &Array) -> Result<Kernel> {
        let [scale, bias] = self.coefficients(epilogue)?;
        Ok(Kernel::new(source)
            .set_type("OUTPUT", output.dtype)
            .pointers([Some(&scale), Some(&bias), epilogue.residual, Some(output)])
            .address(self.alarms)
            .activation(epilogue.activation))
    }
}
