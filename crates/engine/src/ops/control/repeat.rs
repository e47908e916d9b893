//! Loop.

use std::cell::Cell;

use halfwise_graph::{Bool, Graph, Tensor, limits};

use super::{Body, Collected};
use crate::operator::{Loader, Operator};
use crate::ops::eager::{optional_scalar, scalar, value};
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

thread_local! {
    /// The iterations so far of the outermost loop that is running and of those inside it.
    static SPENT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// The iterations that nested loops share, since a limit for each alone would multiply.
struct Budget {
    is_outermost: bool,
}

impl Budget {
    fn join() -> Self {
        Self { is_outermost: SPENT.replace(SPENT.get().or(Some(0))).is_none() }
    }

    /// Fails if there are not this many left.
    fn check(&self, iterations: i64) -> Result<()> {
        let (spent, limit) = (SPENT.get().unwrap_or(0), limits::current().loop_iterations);
        match spent as i128 + i128::from(iterations) {
            total if total <= limit as i128 => Ok(()),
            total => Err(limits::exceeded(
                format!("it takes {total} iterations or more"),
                "loop_iterations",
                limit,
            )),
        }
    }

    fn spend(&self) -> Result<()> {
        self.check(1).map(|()| SPENT.set(SPENT.get().map(|spent| spent + 1)))
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        if self.is_outermost {
            SPENT.set(None);
        }
    }
}
