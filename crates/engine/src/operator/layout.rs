//! The order in which a tensor's axes lie in memory.

/// Shapes are always spoken of in ONNX's order, channels second. A layout says how they are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Layout {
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
    pub fn arrange<T: Copy>(self, per_axis: &[T]) -> Vec<T> {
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

    /// The elements between neighbours along each axis of `shape`.
    pub fn strides(self, shape: &[usize]) -> Vec<usize> {
        let stored = halfwise_kernels::strided::dense_strides(&self.arrange(shape));
        (0..shape.len()).map(|axis| stored[self.position(axis, shape.len())]).collect()
    }
}
