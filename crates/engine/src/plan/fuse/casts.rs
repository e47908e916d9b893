//! Leaving casts to the kernels beside them, which widen what they read and round what they write.
//!
//! A rounding that the graph asks for is kept: it may move into the step before it, and no further.

use halfwise_kernels::DType;

use super::Links;
use crate::operator::{Kernel, Role};
use crate::plan::step::{BufferId, Steps};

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

/// Has steps write the type that their output is only ever cast to.
pub(super) fn absorb(steps: &mut Steps) {
    let links = Links::new(steps);
    for place in 0..steps.steps.len() {
        let writes_any_type = steps.steps[place].as_ref().is_some_and(|step| match &step.kernel {
            // A residual has the output's type.
            Kernel::Product(product) => product.residual.is_none(),
            kernel => kernel.role().takes_any_vector_types(),
        });
        let Some(mut step) = steps.steps[place].take_if(|_| writes_any_type) else { continue };
        if let Some([reader]) = step.outputs[0].and_then(|id| links.readers(id))
            && let Some(cast) = steps.steps[reader].take_if(|reader| matches!(reader.role(), Role::Cast))
        {
            step.outputs[0] = Some(cast.output());
            step.operations.extend(cast.operations);
        }
        steps.steps[place] = Some(step);
    }
}
