//! Loop.

use halfwise_graph::{Bool, Graph, Tensor};

use super::{Body, Budget, Collected};
use crate::onnx::support::eager::{optional_scalar, scalar, value};
use crate::operator::{Loader, Operator};
use crate::{Result, Value, ValueRef};

pub fn repeat(node: &mut Loader) -> Result<Operator> {
    let (carried, outputs) = (node.node.inputs.len().saturating_sub(2), node.node.outputs.len());
    ensure!(carried <= outputs, "{carried} values are carried, but there are only {outputs} outputs");
    let body = Body::load(node, "body", 2 + carried, 1 + outputs)?;
    // Some bodies declare the counter and the condition as vectors of one element.
    let shapes = [0, 1].map(|input| vec![1; body.input_ranks[input].unwrap_or(0)]);
    let (own_inputs, only_counts) =
        (node.node.inputs.len(), node.node.subgraphs().all(|it| never_breaks(it.1)));
    Operator::eager(move |cpu, inputs| {
        let trips = optional_scalar(cpu, &inputs[..own_inputs], 0, "the trip count")?.unwrap_or(i64::MAX);
        let mut goes_on = optional_scalar(cpu, &inputs[..own_inputs], 1, "the condition")?
            .is_none_or(<bool as From<Bool>>::from);
        let budget = Budget::join();
        if goes_on && only_counts {
            budget.check(trips)?;
        }
        let mut state =
            (2..2 + carried).map(|index| Ok(value(inputs, index)?.to_value())).collect::<Result<Vec<_>>>()?;
        let mut collected = Collected::new(outputs - carried);
        let condition = Tensor::new(&shapes[1], &[Bool::from(true)])?;
        let mut iteration = 0i64;
        while goes_on && iteration < trips {
            budget.spend()?;
            let counter = Tensor::new(&shapes[0], &[iteration])?;
            let leading = [counter.view(), condition.view()].map(ValueRef::Tensor);
            let mut results = body.run(leading.into_iter().chain(state.iter().map(Value::view)), inputs)?;
            goes_on = scalar::<Bool>(cpu, results.remove(0).view().tensor()?, "the condition")?.into();
            collected.push(results.drain(carried..))?;
            (state, iteration) = (results, iteration + 1);
        }
        for (index, tensors) in (1 + carried..).zip(collected.into_lists()) {
            state.push(body.stack(cpu, index, &tensors, 0)?.into());
        }
        Ok(state)
    })
}

/// Whether a body gives back the condition that it got, or a constant `true`, as that of a `for` loop does.
fn never_breaks(body: &Graph) -> bool {
    let mut condition = body.outputs[0].name.as_str();
    for node in body.nodes.iter().rev() {
        match node.input(0) {
            _ if node.writes().next() != Some(condition) => {}
            Some(source) if node.is("Identity") => condition = source,
            _ => {
                let constant = node.constant_value().and_then(|constant| constant.to_dense().ok());
                return constant.is_some_and(|constant| constant.data().bytes() == [1]);
            }
        }
    }
    condition == body.inputs[1].name
}
