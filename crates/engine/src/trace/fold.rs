//! Computing a step whose inputs are constant.

use super::Trace;
use crate::ir::{BufferId, Op, Origin, Step};
use crate::{Result, cpu};

impl Trace<'_> {
    /// Makes constants of the outputs of a step whose lengths are all fixed. Says whether it could.
    pub(super) fn fold(&mut self, step: &Step) -> Result<bool> {
        let buffers = &self.steps.buffers;
        if matches!(step.op, Op::Fetch(_) | Op::Show { .. })
            || step.reads().any(|id| buffers[id].constant().is_none())
        {
            return Ok(false);
        }
        let given = |id: BufferId| buffers[id].constant().expect("it is constant").data();
        let Some(outputs) = cpu::fold(self.cpu, step, buffers, self.example.binding(), &given)? else {
            return Ok(false);
        };
        outputs.into_iter().for_each(|(id, tensor)| self.steps.buffers[id].origin = Origin::Constant(tensor));
        Ok(true)
    }
}
