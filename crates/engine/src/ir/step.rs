//! Steps and the buffers between them. Reshaping has vanished by now: it only renames a buffer.

use std::sync::Arc;

use halfwise_graph::{DType, Error, Tensor};

use super::BufferId;
use super::carried::Carried;
use super::len::{Len, volume};
use super::op::Op;
use super::part::{Part, Rows};

#[derive(Clone, Debug)]
pub struct Buffer {
    pub dtype: DType,
    /// The shape under which it was written.
    pub shape: Vec<Len>,
    pub origin: Origin,
    pub part: Option<Part>,
}

#[derive(Clone, Debug)]
pub enum Origin {
    /// This input of the stage.
    Input(usize),
    Constant(Tensor),
    Computed,
}

impl Buffer {
    pub fn volume(&self) -> Len {
        volume(&self.shape)
    }

    /// Its rows, if there are gaps between them.
    pub fn rows(&self) -> Option<Rows> {
        self.part.as_ref()?.rows
    }

    pub fn gap(&self) -> usize {
        self.rows().map_or(0, |rows| rows.gap)
    }

    /// The buffer in whose memory the one of this `id` lies.
    pub fn home(buffers: &[Self], id: BufferId) -> BufferId {
        buffers[id].part.as_ref().map_or(id, |part| part.whole)
    }

    pub fn constant(&self) -> Option<&Tensor> {
        if let Origin::Constant(tensor) = &self.origin { Some(tensor) } else { None }
    }
}

/// One call of a kernel.
#[derive(Clone, Debug)]
pub struct Step {
    /// The first of the nodes that it computes, and all their operators.
    pub name: Arc<str>,
    pub operations: Vec<&'static str>,
    pub op: Op,
    /// Absent where the node leaves one out.
    pub outputs: Vec<Option<BufferId>>,
}

impl Step {
    /// The first output, of an op that cannot leave it out.
    pub fn output(&self) -> BufferId {
        self.outputs[0].expect("the first output is required")
    }

    pub fn reads(&self) -> impl Iterator<Item = BufferId> {
        self.op.operands().map(|(_, buffer)| buffer)
    }

    pub fn writes(&self) -> impl Iterator<Item = BufferId> {
        let copy = if let Op::RowNorm { copy, .. } = self.op { copy } else { None };
        self.outputs.iter().copied().chain([copy]).flatten()
    }

    /// Gives each buffer that it reads or writes another number.
    pub(crate) fn renumber(&mut self, mut number: impl FnMut(BufferId) -> BufferId) {
        self.op.operands_mut().for_each(|buffer| *buffer = number(*buffer));
        let copy = if let Op::RowNorm { copy, .. } = &mut self.op { copy.as_mut() } else { None };
        self.outputs.iter_mut().flatten().chain(copy).for_each(|buffer| *buffer = number(*buffer));
    }

    /// Whether it is a copy of what already lies where it should.
    pub(crate) fn is_idle(&self, buffers: &[Buffer]) -> bool {
        let mut homes = self.reads().chain(self.writes()).map(|id| Buffer::home(buffers, id));
        let first = homes.next();
        matches!(self.op, Op::Concat { .. } | Op::Views { .. }) && homes.all(|home| Some(home) == first)
    }

    /// Says that an error is this step's.
    pub fn blame(&self, error: Error) -> Error {
        error.in_node(&self.name, self.operations[0])
    }
}

/// A stage's steps, in running order. Each buffer has one writer at most.
#[derive(Debug, Default)]
pub struct Steps {
    pub steps: Vec<Step>,
    pub buffers: Vec<Buffer>,
    /// The buffers that outlive the stage, each with the shape that it is handed on in.
    pub outputs: Vec<(BufferId, Vec<Len>)>,
    pub carried: Vec<Carried>,
}

impl Steps {
    pub(crate) fn add_buffer(&mut self, dtype: DType, shape: Vec<Len>, origin: Origin) -> BufferId {
        self.buffers.push(Buffer { dtype, shape, origin, part: None });
        self.buffers.len() - 1
    }

    /// For each buffer, whether it follows from constants and shapes alone.
    pub(crate) fn derived(&self) -> Vec<bool> {
        let mut is_derived = Vec::from_iter(self.buffers.iter().map(|it| it.constant().is_some()));
        for step in self.steps.iter().filter(|step| !matches!(step.op, Op::Fetch(_))) {
            let reads_only_derived = step.reads().all(|id| is_derived[id]);
            step.writes().for_each(|id| is_derived[id] = reads_only_derived);
        }
        is_derived
    }

    /// Drops the steps and the buffers that the outputs do not depend on.
    pub(crate) fn prune(&mut self) {
        let mut wanted = vec![false; self.buffers.len()];
        self.outputs.iter().for_each(|&(id, _)| wanted[id] = true);
        self.steps.reverse();
        self.steps.retain(|step| {
            let is_wanted = matches!(step.op, Op::Show { .. }) || step.writes().any(|id| wanted[id]);
            step.reads().chain(step.writes()).for_each(|id| wanted[id] |= is_wanted);
            is_wanted
        });
        self.steps.reverse();

        let count = |kept: &mut usize, &is_wanted: &bool| {
            Some(std::mem::replace(kept, *kept + usize::from(is_wanted)))
        };
        let numbers: Vec<BufferId> = wanted.iter().scan(0, count).collect();
        self.steps.iter_mut().for_each(|step| step.renumber(|id| numbers[id]));
        self.outputs.iter_mut().for_each(|(id, _)| *id = numbers[*id]);
        self.buffers.iter_mut().flat_map(|it| &mut it.part).for_each(|part| part.whole = numbers[part.whole]);
        let mut wanted = wanted.into_iter();
        self.buffers.retain(|_| wanted.next() == Some(true));
    }
}
