//! Where a tensor's channels lie, and showing it to a kernel with its channels last.

use halfwise_kernels::strided::View;
use halfwise_kernels::{Cpu, Scratch, Slice, SliceMut};

use crate::{Error, Result};

/// The order of a tensor's axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// The channels are axis 1, before the spatial axes.
    ChannelsFirst,
    /// The channels are the last axis.
    ChannelsLast,
}

impl Layout {
    pub(super) fn channel_axis(self, rank: usize) -> usize {
        if self == Self::ChannelsFirst { 1 } else { rank - 1 }
    }
}

/// The shape of a convolution's data or weight, taken apart.
pub(super) struct Lengths {
    /// The batch, or a weight's outputs.
    pub count: usize,
    pub channels: usize,
    pub spatial: Vec<usize>,
    pub layout: Layout,
}

impl Lengths {
    pub fn of(name: &str, shape: &[usize], layout: Layout) -> Result<Self> {
        if !(2..=4).contains(&shape.len()) {
            return Err(Error::wrong_value(format!("{name} has shape {shape:?}, but must have 2 to 4 axes")));
        }
        let mut spatial = shape[1..].to_vec();
        let channels = spatial.remove(layout.channel_axis(shape.len()) - 1);
        Ok(Self { count: shape[0], channels, spatial, layout })
    }

    pub fn shape(&self) -> Vec<usize> {
        let mut shape = [&[self.count], &self.spatial[..]].concat();
        shape.insert(self.layout.channel_axis(self.spatial.len() + 2), self.channels);
        shape
    }

    /// Gives `kernel` the tensor's `data` with its channels last.
    pub fn read(&self, cpu: &Cpu, data: Slice, kernel: &mut dyn FnMut(Slice)) {
        let Some(pixels) = self.pixels_to_transpose() else { return kernel(data) };
        Scratch::with(data.dtype(), data.len(), |mut copy| {
            View::permuted(&[self.count, self.channels, pixels], &[0, 2, 1]).copy(cpu, data, copy.reborrow());
            kernel(copy.as_slice());
        });
    }

    /// Has `kernel` write the tensor's `data` with its channels last.
    pub fn write(&self, cpu: &Cpu, data: SliceMut, kernel: &mut dyn FnMut(SliceMut)) {
        let Some(pixels) = self.pixels_to_transpose() else { return kernel(data) };
        Scratch::with(data.dtype(), data.len(), |mut copy| {
            kernel(copy.reborrow());
            View::permuted(&[self.count, pixels, self.channels], &[0, 2, 1]).copy(cpu, copy.as_slice(), data);
        });
    }

    fn pixels_to_transpose(&self) -> Option<usize> {
        let differs = self.layout == Layout::ChannelsFirst && self.count > 0 && self.channels > 1;
        differs.then(|| self.spatial.iter().product()).filter(|&pixels| pixels > 1)
    }
}
