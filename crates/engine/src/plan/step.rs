//! Kernels and the buffers between them. Reshaping has vanished by now: it only renames a buffer.

use std::sync::Arc;

use halfwise_graph::{DType, Tensor};
use halfwise_kernels::Slice;

use crate::operator::{Kernel, Role};

pub type BufferId = usize;

#[derive(Clone, Debug)]
pub struct Buffer {
    pub dtype: DType,
    /// The shape under which it was written.
    pub shape: Vec<usize>,
    pub(super) origin: Origin,
}

#[derive(Clone, Debug)]
pub(super) enum Origin {
    /// This input of the stage.
    Input(usize),
    Known(Tensor),
    Computed,
}

impl Buffer {
    #[expect(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.len() * self.dtype.size()
    }
}

pub struct Step {
    /// The first of the nodes that it computes, and all their operators.
    pub name: Arc<str>,
    pub operations: Vec<&'static str>,
    pub(super) kernel: Kernel,
    pub inputs: Vec<Option<BufferId>>,
    pub outputs: Vec<Option<BufferId>>,
    pub flops: u64,
}

impl Step {
    pub(super) fn role(&self) -> &Role {
        self.kernel.role()
    }

    /// The first input, of a step that has a role.
    pub fn input(&self) -> BufferId {
        self.inputs[0].expect("the first input is required")
    }

    /// The first output, of a step that has a role.
    pub fn output(&self) -> BufferId {
        self.outputs[0].expect("the first output is required")
    }

    pub fn reads(&self) -> impl Iterator<Item = BufferId> {
        self.inputs.iter().flatten().copied()
    }

    pub fn writes(&self) -> impl Iterator<Item = BufferId> {
        self.outputs.iter().flatten().copied()
    }

    /// The elements of one of its buffers, given what it read and what it wrote.
    pub(super) fn find<'a>(&self, id: BufferId, read: &'a [Tensor], written: &'a [Tensor]) -> Slice<'a> {
        let mut tensors = self.reads().zip(read).chain(self.writes().zip(written));
        tensors.find(|&(other, _)| other == id).expect("the buffer is the step's").1.data()
    }
}

/// A stage's steps, in order. Removing one leaves a gap, so that indices stay valid.
#[derive(Default)]
pub(super) struct Steps {
    pub steps: Vec<Option<Step>>,
    pub buffers: Vec<Buffer>,
    /// The buffers that outlive the stage.
    pub outputs: Vec<BufferId>,
}

impl Steps {
    /// Drops the steps and the constants that the outputs do not depend on.
    pub fn prune(&mut self) {
        let mut wanted = vec![false; self.buffers.len()];
        self.outputs.iter().for_each(|&id| wanted[id] = true);
        for step in self.steps.iter_mut().rev() {
            step.take_if(|step| !step.outputs.is_empty() && !step.writes().any(|id| wanted[id]));
            step.iter().flat_map(Step::reads).for_each(|id| wanted[id] = true);
        }
        for (buffer, _) in self.buffers.iter_mut().zip(wanted).filter(|(_, wanted)| !wanted) {
            buffer.origin = Origin::Computed;
        }
    }
}
