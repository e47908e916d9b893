//! Tracing a rare operator, which knows nothing of symbols.
//!
//! It is asked for its routine whenever lengths are bound, and the lengths that it answers with are symbols.

use std::sync::Arc;

use super::{Outputs, Tracer};
use crate::Result;
use crate::cpu::{Body, RoutineFn};
use crate::ir::{Layout, Len, Op};
use crate::plan::{Described, Measure};

impl Tracer<'_, '_> {
    /// Adds the node as one [opaque](Op::Opaque) step.
    pub fn opaque(&mut self, routine: &Arc<RoutineFn>) -> Result<Outputs> {
        let inputs: Vec<_> =
            (0..self.inputs.len()).map(|index| self.describe(index)).collect::<Result<_>>()?;
        let may_vary = self.inputs.iter().flatten().any(|input| !input.has_fixed_shape())
            || self.node.settings.iter().any(|&index| self.constant(index).is_none());
        let (number, routine, shapes) =
            self.trace.example.measure(Measure { routine: routine.clone(), inputs }, may_vary)?;
        let mut shapes = Vec::from_iter(
            shapes.into_iter().take(self.node.dtypes.len()).map(|shape| self.recognised(shape)),
        );
        if let Body::Product(..) = routine.body {
            // Its weights decide its channels.
            shapes[0][1] = self.symbols.fix(&shapes[0][1]).into();
        }
        let layout_of =
            |index| routine.input_layouts.iter().find(|it| it.0 == index).map_or(Layout::Plain, |it| it.1);
        if routine.is_alias() {
            return self.alias(&shapes[0], layout_of(0));
        }
        let rank = shapes.first().map_or(0, Vec::len);
        let count = self.inputs.len();
        let buffer = |index| {
            self.optional(index).map(|it| self.broadcast_buffer(it, layout_of(index), rank)).transpose()
        };
        let op = Op::Opaque {
            inputs: (0..count).map(buffer).collect::<Result<_>>()?,
            routine: number,
            epilogue: routine.epilogue(),
            takes_any_vector_types: routine.takes_any_vector_types,
            only_copies: self.node.only_copies,
            is_described: routine.describe.is_some(),
        };
        self.step(op, &shapes, routine.layout)
    }

    fn describe(&mut self, index: usize) -> Result<Option<Described>> {
        let Some(input) = self.optional(index) else { return Ok(None) };
        let (dtype, shape) = (input.dtype, input.shape.clone());
        if !self.node.settings.contains(&index) {
            return Ok(Some(Described { dtype, shape, layout: input.layout, contents: None }));
        }
        let buffer = self.buffer(index, Layout::Plain)?;
        Ok(Some(Described { dtype, shape, layout: Layout::Plain, contents: Some(self.trace.adopt(buffer)?) }))
    }

    /// An output's shape, in terms of the lengths that the node was given wherever it has those.
    fn recognised(&self, shape: Vec<Len>) -> Vec<Len> {
        let first = self.optional(0).map(|input| &input.shape).filter(|first| first.len() == shape.len());
        let given = self.inputs.iter().flatten().flat_map(|input| {
            let elements = self.trace.elements.get(&input.buffer).into_iter().flatten();
            input.shape.iter().filter(|len| len.fixed().is_none()).chain(elements)
        });
        let recognise = |(axis, len): (usize, Len)| match self.symbols.length(&len) {
            len if len.fixed().is_some() => len,
            len => {
                self.symbols.recognise(len, first.map(|first| &first[axis]).into_iter().chain(given.clone()))
            }
        };
        shape.into_iter().enumerate().map(recognise).collect()
    }
}
