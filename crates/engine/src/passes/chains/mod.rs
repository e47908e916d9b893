//! Elementwise steps as one pass over memory: at the end of the product before them, at the start of the 1×1
//! convolution after them, or else by themselves.

mod group;
mod translate;

use group::Group;
use halfwise_kernels::activation::Activation;
use translate::{Given, translate};

use super::expansion;
use super::flow::{Flow, activation};
use crate::ir::{BufferId, Convolution, Epilogue, Op, Prologue, Step};

/// Starts from the last step of a chain.
pub(super) fn join_product(flow: Flow, last: &Step) -> Option<Step> {
    let group = Group::ending_with(flow, last).filter(|group| group.computing().next().is_some())?;
    group
        .private_inputs()
        .into_iter()
        .rev()
        .find_map(|sums| as_tail(flow, &group, sums).filter(|it| flow.supports(it)))
}

/// The product that writes `sums`, with the group as its tail.
fn as_tail(flow: Flow, group: &Group, sums: BufferId) -> Option<Step> {
    let (product, output) = (flow.writer(sums)?, group.output());
    let epilogue = product.op.epilogue().filter(|it| it.tail.is_none())?;
    // A residual has the output's type.
    epilogue.residual.is_none_or(|residual| flow.dtype(residual) == flow.dtype(output)).then_some(())?;
    // Only a clamp costs nothing on the sums' way into the chain.
    let is_clamp = |it: &Activation| matches!(it, Activation::Relu | Activation::Clip { .. });
    let (clamp, activation) =
        (epilogue.activation.filter(is_clamp), epilogue.activation.filter(|it| !is_clamp(it)));
    let given = Given { buffer: sums, width: product.op.channels()?, is_summed: true, activation };
    let mut op = product.op.clone();
    *op.epilogue_mut()? =
        Epilogue { activation: clamp, tail: Some(translate(flow, group, Some(given))?), ..epilogue.clone() };
    let operations = [&product.operations[..], &group.operations()].concat();
    Some(Step { name: product.name.clone(), operations, op, outputs: vec![Some(output)] })
}

/// Starts from a convolution, and takes in the chain before it if that reads one tensor.
pub(super) fn join_convolution(flow: Flow, step: &Step) -> Option<Step> {
    let Op::Convolution(convolution) = &step.op else { return None };
    let group = Group::ending_with(
        flow,
        flow.feeding_only(convolution.input).filter(|_| convolution.prologue.is_none())?,
    )?;
    // A convolution that runs inside the next one saves more.
    let expanded = flow.readers(step.output()).and_then(|[next]| expansion::absorb_previous(flow, next));
    (group.computing().next().is_some() && !expanded.is_some_and(|it| flow.supports(&it))).then_some(())?;

    let input = group
        .whole_inputs()
        .find(|&id| flow.steps.buffers[id].constant().is_none() && flow.dtype(id).is_vectorised())?;
    let given =
        Given { buffer: input, width: convolution.filter.inputs.into(), is_summed: false, activation: None };
    let chain = translate(flow, &group, Some(given)).filter(|chain| chain.sources.is_empty())?;
    let prologue = Some(Prologue::Chain(chain.formula));
    Some(Step {
        name: group.name(),
        operations: [&group.operations()[..], &step.operations].concat(),
        op: Op::Convolution(Convolution { input, prologue, ..*convolution.clone() }.into()),
        outputs: step.outputs.clone(),
    })
}

/// Starts from the last step of a chain.
pub(super) fn join_each_other(flow: Flow, last: &Step) -> Option<Step> {
    let group = Group::ending_with(flow, last)?;
    // One step's own kernel is faster, and most take over the casts beside them.
    let is_alone = match Vec::from_iter(group.computing())[..] {
        [] => true,
        [step] => {
            group.members().len() == 1 || step.op.takes_any_vector_types() && group.has_only_vector_casts()
        }
        [first, second] if group.members().len() == 2 => [(first, second), (second, first)]
            .iter()
            .any(|(relu, other)| is_half_relu(flow, relu) && matches!(other.op, Op::Arithmetic { .. })),
        _ => false,
    };
    let op = Op::Chain(translate(flow, Some(&group).filter(|_| !is_alone)?, None)?);
    Some(Step { name: group.name(), operations: group.operations(), op, outputs: last.outputs.clone() })
}

/// Whether it is a ReLU that works on bits. That and one arithmetic kernel take less time than a chain of the two.
fn is_half_relu(flow: Flow, step: &Step) -> bool {
    let dtype = flow.dtype(step.output());
    matches!(activation(step), Some((Activation::Relu, input)) if dtype.is_half() && flow.dtype(input) == dtype)
}
