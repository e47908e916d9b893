//! Computing a step whose inputs are constant.

use halfwise_graph::Tensor;

use super::Trace;
use crate::Result;
use crate::cpu::{self, overflow::Ran};
use crate::ir::{BufferId, Op, Origin, Step, examples};

impl Trace<'_> {
    /// Makes constants of the outputs of a step whose lengths are all fixed. Says whether it could.
    pub(super) fn fold(&mut self, step: &Step) -> Result<bool> {
        let buffers = &self.steps.buffers;
        if matches!(step.op, Op::Fetch(_) | Op::Show { .. })
            || step.reads().any(|id| buffers[id].constant().is_none())
        {
            return Ok(false);
        }
        let (cpu, binding) = (self.cpu, self.example.binding());
        let given = |id: BufferId| buffers[id].constant().expect("it is constant").data();
        let room = |id: BufferId| Ok(Tensor::zeros(buffers[id].dtype, &examples(&buffers[id].shape))?);
        let outputs = cpu::prepare(step, buffers, binding)?.evaluate(cpu, given, room)?;
        let read =
            |id| outputs.iter().find(|output| output.0 == id).map_or_else(|| given(id), |it| it.1.data());
        // An overflow is left to happen at run time, where a hook can see it.
        if (Ran { cpu, step, buffers, binding, read }).has_overflowed() {
            return Ok(false);
        }
        outputs.into_iter().for_each(|(id, tensor)| self.steps.buffers[id].origin = Origin::Constant(tensor));
        Ok(true)
    }
}
