//! The order in which a tensor's axes lie in memory.

use halfwise_kernels::strided;

use super::len::Len;
use super::view::dense_strides;

/// Shapes are always spoken of in ONNX's order, channels second. A layout says how they are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Layout {
    #[default]
    Plain,
    /// The second axis is stored innermost.
    ChannelsLast,
}

impl Layout {
    /// The axes of a tensor of `rank`, from outermost in memory to innermost.
    pub fn order(self, rank: usize) -> Vec<usize> {
        self.arrange(&(0..rank).collect::<Vec<_>>())
    }

    /// One value for each axis, such as a shape, rearranged into the order of memory.
    pub fn arrange<T: Clone>(self, per_axis: &[T]) -> Vec<T> {
        let mut arranged = per_axis.to_vec();
        if let (Self::ChannelsLast, [_, after_batch @ ..]) = (self, &mut arranged[..]) {
            after_batch.rotate_left(after_batch.len().min(1));
        }
        arranged
    }

    /// Where `axis` of a tensor of `rank` lies in the order of memory.
    pub fn position(self, axis: usize, rank: usize) -> usize {
        match (self, axis) {
            (Self::Plain, _) | (_, 0) => axis,
            (Self::ChannelsLast, 1) => rank - 1,
            (Self::ChannelsLast, _) => axis - 1,
        }
    }

    /// One value for each axis in the order of memory, put back into the order of a shape.
    pub fn restore<T: Clone>(self, stored: &[T]) -> Vec<T> {
        (0..stored.len()).map(|axis| stored[self.position(axis, stored.len())].clone()).collect()
    }

    /// The elements between neighbours along each axis of `shape`.
    pub fn strides(self, shape: &[usize]) -> Vec<usize> {
        self.restore(&strided::dense_strides(&self.arrange(shape)))
    }

    /// Like [`strides`](Self::strides), for a shape that may vary.
    pub fn varying_strides(self, shape: &[Len]) -> Vec<Len> {
        self.restore(&dense_strides(&self.arrange(shape)))
    }
}
