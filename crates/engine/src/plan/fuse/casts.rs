//! Leaving casts to the kernels beside them, which widen what they read and round what they write.
//!
//! A rounding that the graph asks for is kept: it may move into the step before it, and no further.

use halfwise_kernels::DType;

use super::Links;
use crate::operator::{Kernel, Role};
use crate::plan::step::{BufferId, Step, Steps};

/// Has steps read half values rather than their float32 copies.
pub(super) fn skip_widening(steps: &mut Steps) {
    let mut sources: Vec<BufferId> = (0..steps.buffers.len()).collect();
    for step in steps.steps.iter_mut().flatten() {
        match step.role() {
            Role::Cast if steps.buffers[step.output()].dtype == DType::F32 => {
                sources[step.output()] = step.input()
            }
            role if role.takes_any_vector_types() => {
                step.inputs.iter_mut().flatten().for_each(|id| *id = sources[*id])
            }
            _ => {}
        }
    }
}

/// Has steps write the type that their output is cast to: instead of their own, or else beside it.
pub(super) fn absorb(steps: &mut Steps) {
    let links = Links::new(steps);
    for place in 0..steps.steps.len() {
        let Some(mut step) = steps.steps[place].take_if(|step| writes_any_type(step)) else { continue };
        let readers = step.outputs[0].map_or(&[][..], |id| &links.readers[id]);
        let slot = match readers {
            [_] => Some(0),
            _ => matches!(step.role(), Role::AnyTypesWithCopy).then_some(Role::COPY),
        };
        let take_cast =
            |&reader: &usize| steps.steps.get_mut(reader)?.take_if(|step| matches!(step.role(), Role::Cast));
        if let Some(slot) = slot
            && let Some(cast) = readers.iter().find_map(take_cast)
        {
            step.outputs.resize(step.outputs.len().max(slot + 1), None);
            step.outputs[slot] = Some(cast.output());
            step.operations.extend(cast.operations);
        }
        steps.steps[place] = Some(step);
    }
}

fn writes_any_type(step: &Step) -> bool {
    match &step.kernel {
        // A residual has the output's type.
        Kernel::Product(product) => product.residual.is_none(),
        kernel => kernel.role().takes_any_vector_types(),
    }
}
