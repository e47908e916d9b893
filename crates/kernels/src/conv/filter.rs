//! The sizes of a convolution, and the operands of one call.

use std::ops::Range;

use crate::access::window::Window;
use crate::{Cpu, Slice};

/// The sizes of a convolution's weights, which are `[outputs, inputs / groups, taps]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Filter {
    pub inputs: usize,
    pub outputs: usize,
    pub groups: usize,
    pub taps: usize,
}

impl Filter {
    /// Weights for each output channel.
    pub fn depth(&self) -> usize {
        self.inputs / self.groups * self.taps
    }

    /// Whether it can be [run after](crate::conv::Convolution::run_after) a [`Prologue`](crate::conv::Prologue).
    pub fn takes_prologue(&self, window: &Window) -> bool {
        window.is_pointwise() && self.groups == 1
    }
}

/// Given a group, a tap and some of the group's outputs, writes their weights: a row for each of the group's
/// inputs, with the given stride.
pub(crate) type ReadTap<'a> = dyn Fn(usize, usize, Range<usize>, &mut [f32], usize) + Sync + 'a;

/// What every algorithm is given to work on.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub cpu: &'a Cpu,
    pub filter: &'a Filter,
    pub window: &'a Window,
    pub input: Slice<'a>,
    /// The input's elements from one pixel to the next. It may be some channels of a wider tensor.
    pub pixel_stride: usize,
}
