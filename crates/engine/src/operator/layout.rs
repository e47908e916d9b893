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
        let mut order: Vec<usize> = (0..rank).collect();
        if self == Self::ChannelsLast && rank > 2 {
            order[1..].rotate_left(1);
        }
        order
    }

    /// One value for each axis, such as a shape, rearranged into the order of memory.
    pub fn arrange<T: Copy>(self, per_axis: &[T]) -> Vec<T> {
        self.order(per_axis.len()).into_iter().map(|axis| per_axis[axis]).collect()
    }

    /// Where `axis` of a tensor of `rank` lies in the order of memory.
    pub fn position(self, axis: usize, rank: usize) -> usize {
        self.order(rank).into_iter().position(|stored| stored == axis).expect("the axis is below the rank")
    }

    /// The elements between neighbours along each axis of `shape`.
    pub fn strides(self, shape: &[usize]) -> Vec<usize> {
        let stored = halfwise_kernels::strided::dense_strides(&self.arrange(shape));
        (0..shape.len()).map(|axis| stored[self.position(axis, shape.len())]).collect()
    }
}
