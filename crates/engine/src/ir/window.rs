//! The sliding window of a convolution or a pooling.

use halfwise_kernels::window;

use super::len::{Len, Lengths};

/// A window over a batch of channels-last signals, images or volumes.
#[derive(Clone, Debug)]
pub struct Window {
    pub batch: Len,
    /// One to three.
    pub axes: Vec<Slide>,
}

/// A window sliding along one axis.
#[derive(Clone, Debug)]
pub struct Slide {
    pub input: Len,
    pub output: Len,
    pub kernel: Len,
    pub stride: usize,
    pub dilation: usize,
    /// Before and after the input.
    pub padding: [Len; 2],
}

impl Window {
    /// Whether each output pixel is made from the input pixel in its place.
    pub fn is_pointwise(&self) -> bool {
        self.axes.iter().all(|it| it.kernel == 1 && it.stride == 1 && it.padding == [Len::ZERO; 2])
    }

    pub fn output_shape(&self, channels: Len) -> Vec<Len> {
        [self.batch.clone(), channels]
            .into_iter()
            .chain(self.axes.iter().map(|it| it.output.clone()))
            .collect()
    }

    pub fn bind(&self, lengths: &Lengths) -> window::Window {
        window::Window::new(
            self.batch.bind(lengths),
            &Vec::from_iter(self.axes.iter().map(|it| it.bind(lengths))),
        )
    }
}

impl Slide {
    pub fn bind(&self, lengths: &Lengths) -> window::Axis {
        let [input, output, kernel] = [&self.input, &self.output, &self.kernel].map(|it| it.bind(lengths));
        let padding = self.padding.each_ref().map(|it| it.bind(lengths));
        window::Axis { input, output, kernel, stride: self.stride, dilation: self.dilation, padding }
    }
}
