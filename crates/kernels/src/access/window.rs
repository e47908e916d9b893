//! The geometry of a sliding window, shared by convolution and pooling.

use std::ops::Range;

/// A window sliding along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Before and after the input.
    pub padding: [usize; 2],
}

impl Axis {
    /// Stands for an axis that the data does not have.
    pub const UNIT: Self = Self { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, padding: [0, 0] };

    /// The input positions from a window's first tap to its last.
    pub fn extent(&self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }

    /// Where `tap` of the window at `output` falls. Padding is outside `0..input`.
    #[inline]
    pub fn position(&self, output: usize, tap: usize) -> isize {
        (output * self.stride + tap * self.dilation) as isize - self.padding[0] as isize
    }

    /// The [position](Self::position), unless it is padding.
    #[inline]
    pub fn source(&self, output: usize, tap: usize) -> Option<usize> {
        usize::try_from(self.position(output, tap)).ok().filter(|&position| position < self.input)
    }

    /// The input positions from the first to the last that the windows at `outputs` span.
    pub(crate) fn reach(&self, outputs: Range<usize>) -> Range<usize> {
        let inside = |position: isize| position.clamp(0, self.input as isize) as usize;
        inside(self.position(outputs.start, 0))..inside(self.position(outputs.end - 1, self.kernel - 1) + 1)
    }

    /// The taps of the window at `output` that fall inside the input.
    #[inline]
    pub fn inner_taps(&self, output: usize) -> Range<usize> {
        let end = self.taps_before(output, self.padding[0] + self.input);
        self.taps_before(output, self.padding[0]).min(end)..end
    }

    /// How many of the windows at `outputs`, from the first on, can be treated as one: those that lie wholly
    /// on the input, or else only the first.
    #[inline]
    pub(crate) fn alike(&self, outputs: Range<usize>) -> usize {
        let room_after = |first: usize| self.input.checked_sub(first + self.extent());
        self.source(outputs.start, 0)
            .and_then(room_after)
            .map_or(1, |room| outputs.len().min(room / self.stride + 1))
    }

    /// How many taps of the window at `output` fall on the input or its padding. Rounding the
    /// output's length up can leave some beyond both.
    #[inline]
    pub fn padded_taps(&self, output: usize) -> usize {
        self.taps_before(output, self.padding[0] + self.input + self.padding[1])
    }

    #[inline]
    fn taps_before(&self, output: usize, padded_position: usize) -> usize {
        let distance = padded_position.saturating_sub(output * self.stride);
        self.kernel.min(if self.dilation == 1 { distance } else { distance.div_ceil(self.dilation) })
    }
}

/// A window over a batch of channels-last volumes. Images have a [unit](Axis::UNIT) depth, and
/// signals a unit height too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub batch: usize,
    /// Depth, height and width.
    pub axes: [Axis; 3],
}

impl Window {
    /// Takes one to three spatial axes.
    pub fn new(batch: usize, spatial: &[Axis]) -> Self {
        let mut axes = [Axis::UNIT; 3];
        axes[3 - spatial.len()..].copy_from_slice(spatial);
        Self { batch, axes }
    }

    pub fn input_pixels(&self) -> usize {
        self.batch * self.axes.iter().map(|axis| axis.input).product::<usize>()
    }

    pub fn output_pixels(&self) -> usize {
        self.batch * self.axes.iter().map(|axis| axis.output).product::<usize>()
    }

    /// Whether each output pixel is made from the input pixel in its place.
    pub fn is_pointwise(&self) -> bool {
        self.axes.iter().all(|axis| (axis.kernel, axis.stride, axis.padding) == (1, 1, [0, 0]))
    }

    pub fn taps(&self) -> usize {
        self.axes.iter().fold(1, |taps, axis| taps.saturating_mul(axis.kernel))
    }

    /// Cuts a range of output pixels where one line of the output ends and the next begins.
    #[inline]
    pub(crate) fn lines(&self, pixels: Range<usize>) -> impl Iterator<Item = Line> {
        let [depth, height, width] = self.axes.map(|axis| axis.output);
        (pixels.start / width..pixels.end.div_ceil(width)).map(move |line| {
            let xs = pixels.start.saturating_sub(line * width)..width.min(pixels.end - line * width);
            let plane = line / height;
            Line {
                first: line * width + xs.start - pixels.start,
                image: plane / depth,
                z: plane % depth,
                y: line % height,
                xs,
            }
        })
    }

    /// The index of the first pixel of an input line.
    #[inline]
    pub(crate) fn line_start(&self, image: usize, z: usize, y: usize) -> usize {
        let [depth, height, width] = &self.axes;
        ((image * depth.input + z) * height.input + y) * width.input
    }
}

/// Neighbouring output pixels.
pub(crate) struct Line {
    /// How many pixels of the range come before these.
    pub first: usize,
    pub image: usize,
    pub z: usize,
    pub y: usize,
    pub xs: Range<usize>,
}
