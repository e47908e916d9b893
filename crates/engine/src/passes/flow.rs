//! Following values from step to step, for those who look for patterns.

use halfwise_kernels::activation::Activation;
use halfwise_kernels::{Cpu, DType};

use super::links::Links;
use super::operands::{Binary, Side};
use crate::backend::Backend;
use crate::cpu::numeric::read;
use crate::ir::{BufferId, Len, Op, Step, Steps, Symbols, volume};

/// What a pass may ask.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub cpu: &'a Cpu,
    pub symbols: &'a Symbols,
    pub backend: &'a dyn Backend,
}

#[derive(Clone, Copy)]
pub(super) struct Flow<'a> {
    pub context: Context<'a>,
    pub steps: &'a Steps,
    pub links: &'a Links,
}

impl<'a> Flow<'a> {
    pub fn supports(self, step: &Step) -> bool {
        self.context.backend.supports(step, &self.steps.buffers)
    }

    pub fn equal(self, left: &Len, right: &Len) -> bool {
        self.context.symbols.equal(left, right)
    }

    pub fn len(self, id: BufferId) -> Len {
        self.steps.buffers[id].volume()
    }

    pub fn equally_long(self, first: BufferId, second: BufferId) -> bool {
        self.equal(&self.len(first), &self.len(second))
    }

    pub fn dtype(self, id: BufferId) -> DType {
        self.steps.buffers[id].dtype
    }

    /// The value of a buffer that is one constant number.
    pub fn scalar(self, id: BufferId) -> Option<f64> {
        let tensor = self.steps.buffers[id].constant().filter(|tensor| tensor.len() == 1)?;
        Some(read(self.context.cpu, tensor.data())[0])
    }

    pub fn writer(self, id: BufferId) -> Option<&'a Step> {
        Some(&self.steps.steps[self.links.writers[id]?])
    }

    /// The steps that read a buffer, in order, if there are exactly `N` reads and all are by steps.
    pub fn readers<const N: usize>(self, id: BufferId) -> Option<[&'a Step; N]> {
        let places: [usize; N] = self.links.readers[id][..].try_into().ok()?;
        (!places.contains(&Links::OUTSIDE)).then(|| places.map(|place| &self.steps.steps[place]))
    }

    /// The step that writes `id`, if only one step reads that.
    pub fn feeding_only(self, id: BufferId) -> Option<&'a Step> {
        self.readers::<1>(id).and(self.writer(id))
    }

    /// The input of a step that casts from one vector type to another.
    pub fn cast_input(self, step: &Step) -> Option<BufferId> {
        let Op::Cast { input } = step.op else { return None };
        (self.dtype(input).is_vectorised() && self.dtype(step.output()).is_vectorised()).then_some(input)
    }

    /// The buffer that `id` is an exact copy of, in a narrower type, or else `id`.
    pub fn unwidened(self, id: BufferId) -> BufferId {
        if self.dtype(id) == DType::F32 { self.uncast(id) } else { id }
    }

    /// The buffer that `id` is a cast of, or else `id`.
    fn uncast(self, id: BufferId) -> BufferId {
        self.writer(id).and_then(|step| self.cast_input(step)).unwrap_or(id)
    }

    /// The cast of `id`, if nothing else reads it, or else `id`.
    pub fn recast(self, id: BufferId) -> BufferId {
        self.readers(id).filter(|[step]| self.cast_input(step).is_some()).map_or(id, |[step]| step.output())
    }

    /// The step that computes `id`, before a cast if there is one.
    pub fn previous(self, id: BufferId) -> Option<&'a Step> {
        self.writer(self.uncast(id))
    }

    /// The only step that reads `id`, after a cast if there is one.
    pub fn next(self, id: BufferId) -> Option<&'a Step> {
        self.readers(self.recast(id)).map(|[step]| step)
    }

    /// The [next](Self::next) step, if it is arithmetic.
    pub fn next_binary(self, id: BufferId) -> Option<Binary<'a>> {
        Binary::of(self.next(id)?, self.recast(id))
    }

    /// Whether an operand is one row of `len`, repeated through an output of `total` elements.
    pub fn is_per_column(self, side: Side, len: &Len, total: &Len) -> bool {
        self.follows(side, len, total, [0, 1])
    }

    /// Whether an operand has one element for each row of `len`, in an output of `total` elements.
    pub fn is_per_row(self, side: Side, len: &Len, total: &Len) -> bool {
        self.follows(side, len, total, [1, 0])
    }

    /// Whether an operand has these strides from row to row and within a row.
    fn follows(self, side: Side, len: &Len, total: &Len, [between, within]: [i64; 2]) -> bool {
        let view = side.view();
        let rows = match view.axes() {
            [rows @ .., (own, stride)] if *len != 1 => {
                (*stride == within && self.equal(own, len)).then_some(rows)
            }
            all => (*len == 1).then_some(all),
        };
        *len != 0
            && rows.is_some_and(|rows| rows.len() <= 1 && rows.iter().all(|(_, stride)| *stride == between))
            && self.equal(&volume(side.target), total)
    }
}

/// The function and the input of a step that is an activation.
pub(super) fn activation(step: &Step) -> Option<(Activation, BufferId)> {
    if let Op::Activation { function, input } = step.op { Some((function, input)) } else { None }
}

/// A step called `operation`, named after the `landmark` from which its pattern was found.
pub(super) fn fused(landmark: &Step, operation: &'static str, op: Op, output: BufferId) -> Step {
    Step { name: landmark.name.clone(), operations: vec![operation], op, outputs: vec![Some(output)] }
}
