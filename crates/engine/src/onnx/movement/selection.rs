//! Outputs that are strided views of an input, in whichever layout it has.

use halfwise_graph::element_count;

use crate::Result;
use crate::ir::{Len, View, examples, volume};
use crate::operator::{Layout, Outputs, Traced, Tracer};

/// Where an output's elements are in the input's memory.
#[derive(Clone, Debug)]
pub struct Selection {
    pub offset: Len,
    /// For each axis of the output, the nested loops that it is made of, outermost first. Each has a length,
    /// and the input elements between neighbours.
    pub axes: Vec<Vec<(Len, Len)>>,
}

impl Selection {
    /// The whole of `input`, with one loop for each axis.
    pub fn all(input: &Traced) -> Self {
        let axes = input.shape.iter().cloned().zip(input.layout.varying_strides(&input.shape));
        Self { offset: Len::ZERO, axes: axes.map(|axis| vec![axis]).collect() }
    }

    /// The stride of an axis that is still one loop.
    pub fn stride(&self, axis: usize) -> Len {
        self.axes[axis][0].1.clone()
    }

    /// Keeps `len` elements of `axis`, `step` apart from `start` on.
    pub fn narrow(mut self, axis: usize, start: &Len, len: Len, step: i64) -> Self {
        let stride = self.stride(axis);
        self.offset = self.offset + start * &stride;
        let step = if len == 0 || len == 1 { 1 } else { step };
        self.axes[axis] = vec![(len, stride * step)];
        self
    }

    pub fn shape(&self) -> Result<Vec<Len>> {
        let all = Vec::from_iter(self.axes.iter().flatten().map(|(len, _)| len.clone()));
        ensure!(
            element_count(&examples(&all)).is_some(),
            "an output with the factors {all:?} does not fit in memory"
        );
        Ok(self.axes.iter().map(|loops| volume(loops.iter().map(|(len, _)| len))).collect())
    }

    /// The view that writes the output in `layout`.
    pub fn view(&self, layout: Layout) -> View {
        let stored = layout.order(self.axes.len());
        View::new(self.offset.clone(), stored.into_iter().flat_map(|axis| self.axes[axis].iter().cloned()))
    }

    /// Renames the first input's memory if some layout allows that, and else copies into `layout`.
    pub fn trace(&self, tracer: &mut Tracer, layout: Layout) -> Result<Outputs> {
        let shape = self.shape()?;
        let renames = |&layout: &Layout| {
            self.view(layout).is_dense() && tracer.symbols.equal(&volume(&shape), &tracer.input(0).volume())
        };
        let layout =
            [layout, Layout::Plain, Layout::ChannelsLast].into_iter().find(renames).unwrap_or(layout);
        tracer.view(self.view(layout), &shape, layout)
    }
}
