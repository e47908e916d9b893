//! Operators that run subgraphs.

pub mod body;
pub mod scan;

use body::Body;
use halfwise_graph::{Bool, Tensor};

use super::eager::{optional_scalar, scalar, sequence, tensor, value};
use crate::operator::{Loader, Operator};
use crate::{Result, Sequence, Value, ValueRef};

pub fn branch(node: &mut Loader) -> Result<Operator> {
    let outputs = node.node.outputs.len();
    let branches =
        [Body::load(node, "else_branch", 0, outputs)?, Body::load(node, "then_branch", 0, outputs)?];
    Operator::eager(move |cpu, inputs| {
        let condition = bool::from(scalar::<Bool>(cpu, tensor(inputs, 0)?, "the condition")?);
        branches[usize::from(condition)].run([], inputs)
    })
}

pub fn repeat(node: &mut Loader) -> Result<Operator> {
    let (carried, outputs) = (node.node.inputs.len().saturating_sub(2), node.node.outputs.len());
    ensure!(carried <= outputs, "{carried} values are carried, but there are only {outputs} outputs");
    let body = Body::load(node, "body", 2 + carried, 1 + outputs)?;
    // Some bodies declare the counter and the condition as vectors of one element.
    let shapes = [0, 1].map(|input| vec![1; body.input_ranks[input].unwrap_or(0)]);
    let own_inputs = node.node.inputs.len();
    Operator::eager(move |cpu, inputs| {
        let limit = optional_scalar(cpu, &inputs[..own_inputs], 0, "the trip count")?.unwrap_or(i64::MAX);
        let mut goes_on = optional_scalar(cpu, &inputs[..own_inputs], 1, "the condition")?
            .is_none_or(<bool as From<Bool>>::from);
        let mut state =
            (2..2 + carried).map(|index| Ok(value(inputs, index)?.to_value())).collect::<Result<Vec<_>>>()?;
        let mut collected = vec![Vec::new(); outputs - carried];
        let condition = Tensor::new(&shapes[1], &[Bool::from(true)])?;
        let mut iteration = 0i64;
        while goes_on && iteration < limit {
            let counter = Tensor::new(&shapes[0], &[iteration])?;
            let leading = [counter.view(), condition.view()].map(ValueRef::Tensor);
            let mut results = body.run(leading.into_iter().chain(state.iter().map(Value::view)), inputs)?;
            goes_on = scalar::<Bool>(cpu, results.remove(0).view().tensor()?, "the condition")?.into();
            collect(&mut collected, results.drain(carried..))?;
            (state, iteration) = (results, iteration + 1);
        }
        for (index, tensors) in (1 + carried..).zip(collected) {
            state.push(body.stack(cpu, index, &tensors, 0)?.into());
        }
        Ok(state)
    })
}

pub fn sequence_map(node: &mut Loader) -> Result<Operator> {
    let (arguments, outputs) = (node.node.inputs.len(), node.node.outputs.len());
    let body = Body::load(node, "body", arguments, outputs)?;
    Operator::eager(move |_, inputs| {
        let len = sequence(inputs, 0)?.tensors.len();
        let arguments = (0..arguments).map(|index| value(inputs, index)).collect::<Result<Vec<_>>>()?;
        for argument in &arguments {
            if let ValueRef::Sequence(Sequence { tensors, .. }) = argument {
                ensure!(
                    tensors.len() == len,
                    "sequences of {len} and {} tensors cannot be paired",
                    tensors.len()
                );
            }
        }
        let mut collected = vec![Vec::new(); outputs];
        for index in 0..len {
            let items = arguments.iter().map(|&argument| match argument {
                ValueRef::Sequence(sequence) => ValueRef::Tensor(sequence.tensors[index].view()),
                tensor => tensor,
            });
            collect(&mut collected, body.run(items, inputs)?)?;
        }
        let sequences = collected.into_iter().zip(&body.outputs);
        Ok(sequences.map(|(tensors, &(dtype, _))| Value::Sequence(Sequence { dtype, tensors })).collect())
    })
}

/// Adds each of one iteration's `results` to its list.
fn collect(lists: &mut [Vec<Tensor>], results: impl IntoIterator<Item = Value>) -> Result<()> {
    for (list, result) in lists.iter_mut().zip(results) {
        list.push(result.into_tensor()?);
    }
    Ok(())
}
