//! Outputs that are strided views of an input, in whichever layout it has.

use halfwise_graph::element_count;
use halfwise_kernels::strided::View;

use crate::Result;
use crate::operator::{Fact, Layout, Planned};

/// A length, and the input elements between neighbours.
pub type Stride = (usize, isize);

/// Where an output's elements are in the input's memory.
#[derive(Clone, Debug)]
pub struct Selection {
    pub offset: usize,
    /// For each axis of the output, the nested loops that it is made of, outermost first.
    pub axes: Vec<Vec<Stride>>,
}

impl Selection {
    /// The whole of `input`, with one loop for each axis.
    pub fn all(input: &Fact) -> Self {
        let axes = input.shape.iter().zip(input.layout.strides(&input.shape));
        Self { offset: 0, axes: axes.map(|(&len, stride)| vec![(len, stride as isize)]).collect() }
    }

    /// The stride of an axis that is still one loop.
    pub fn stride(&self, axis: usize) -> isize {
        self.axes[axis][0].1
    }

    /// Keeps `len` elements of `axis`, `step` apart from `start` on.
    pub fn narrow(mut self, axis: usize, start: usize, len: usize, step: isize) -> Self {
        let stride = self.stride(axis);
        self.offset += start * stride as usize;
        self.axes[axis] = vec![(len, if len > 1 { stride * step } else { stride })];
        self
    }

    pub fn shape(&self) -> Result<Vec<usize>> {
        let lens = |loops: &[Stride]| loops.iter().map(|&(len, _)| len).collect::<Vec<_>>();
        let all = lens(&self.axes.concat());
        ensure!(element_count(&all).is_some(), "an output with the factors {all:?} does not fit in memory");
        Ok(self.axes.iter().map(|loops| lens(loops).iter().product()).collect())
    }

    /// The view that writes the output in `layout`. Its [`shape`](Self::shape) must be valid.
    pub fn view(&self, layout: Layout) -> View {
        let stored = layout.order(self.axes.len());
        View::new(self.offset, stored.into_iter().flat_map(|axis| self.axes[axis].iter().copied()))
    }

    /// Renames the first input's memory if some layout allows that, and else copies into `layout`.
    pub fn plan(&self, input: &Fact, layout: Layout) -> Result<Planned> {
        let shape = self.shape()?;
        let is_whole = element_count(&shape) == Some(input.len());
        let mut candidates = [layout, Layout::Plain, Layout::ChannelsLast].into_iter();
        let layout = candidates.find(|&layout| is_whole && self.view(layout).is_dense()).unwrap_or(layout);
        let planned = Planned::view(&shape, self.view(layout), input.len());
        Ok(Planned { layout, ..planned.in_layout(input.layout, [0]) })
    }
}
