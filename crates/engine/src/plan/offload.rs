//! A plan as a [back end](crate::backend) sees it.

use std::any::Any;
use std::time::Duration;

use halfwise_graph::Tensor;
use halfwise_kernels::Cpu;

use super::{Buffer, BufferId, Place, Plan, Step, StepProfile, watch};
use crate::Result;
use crate::backend::{Epilogue, Work};
use crate::operator::{Io, Kernel, Role};
use crate::program::Instruction;

impl Plan {
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub fn buffers(&self) -> &[Buffer] {
        &self.buffers
    }

    /// For each buffer.
    pub fn places(&self) -> &[Place] {
        &self.slots.places
    }

    /// The bytes of each [slot](Place::Slot).
    pub fn slot_sizes(&self) -> &[usize] {
        &self.slots.sizes
    }

    /// Each output's buffer and shape.
    pub fn outputs(&self) -> &[(BufferId, Vec<usize>)] {
        &self.outputs
    }

    /// What the back end made of this plan, if that is an `E`.
    pub fn executable<E: Any>(&self) -> Option<&E> {
        (self.executable.as_deref()? as &dyn Any).downcast_ref()
    }

    /// Runs one step on the CPU, under the watch if one is on. Takes what it [reads](Step::reads), and
    /// returns what it [writes](Step::writes).
    pub fn run_step(&self, cpu: &Cpu, step: &Step, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let zeros = |id: BufferId| Tensor::zeros(self.buffers[id].dtype, &self.buffers[id].shape);
        let mut outputs = step.writes().map(zeros).collect::<std::result::Result<Vec<_>, _>>()?;
        let (mut given, mut room) = (inputs.iter(), outputs.iter_mut());
        let outcome = step.kernel.run(&mut Io {
            cpu,
            inputs: step.inputs.iter().map(|id| id.and_then(|_| given.next()).map(Tensor::data)).collect(),
            outputs: step
                .outputs
                .iter()
                .map(|id| id.and_then(|_| room.next()).map(Tensor::data_mut))
                .collect(),
        });
        outcome.map_err(|error| step.blame(error))?;
        watch::inspect(cpu, step, |id| step.find(id, inputs, &outputs));
        Ok(outputs)
    }

    /// The entry in a profile for a step that ran on the CPU.
    pub fn profile(&self, step: &Step, duration: Duration) -> StepProfile {
        let shape = step.writes().next().map_or(&[][..], |id| &self.buffers[id].shape);
        StepProfile::new(&step.name, &step.operations.join("+"), shape, duration, step.flops)
    }
}

impl Step {
    /// What it computes, unless only its CPU kernel knows.
    pub fn work(&self) -> Option<Work> {
        if let Some(work) = self.kernel.work() {
            return Some(work.clone());
        }
        Some(match self.role() {
            Role::Views(views) => Work::Views(views.clone()),
            Role::Activation(activation) => Work::Activation(*activation),
            Role::Arithmetic(op, views) => Work::Arithmetic(*op, views.clone()),
            Role::Select(views) => Work::Select(views.clone()),
            _ => return None,
        })
    }

    pub fn epilogue(&self) -> Option<Epilogue<'_>> {
        let Kernel::Product(product) = &self.kernel else { return None };
        Some(Epilogue {
            scale: &product.scale,
            bias: &product.bias,
            residual: product.residual.and_then(|index| self.inputs[index]),
            activation: product.activation,
        })
    }

    /// Says that an error is this step's.
    pub fn blame(&self, error: crate::Error) -> crate::Error {
        Instruction::blame_node(&self.name, self.operations[0], error)
    }
}
