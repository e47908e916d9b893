//! Operators that run subgraphs, and the sequences that those work on.

pub mod body;
mod budget;
pub mod repeat;
pub mod scan;
pub mod sequence;

use body::Body;
use budget::Budget;
use halfwise_graph::{Bool, Tensor, limits};

use crate::onnx::support::eager::{scalar, sequence, tensor, value};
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
        let (mut collected, budget) = (Collected::new(outputs), Budget::join());
        for index in 0..len {
            budget.spend()?;
            let items = arguments.iter().map(|&argument| match argument {
                ValueRef::Sequence(sequence) => ValueRef::Tensor(sequence.tensors[index].view()),
                tensor => tensor,
            });
            collected.push(body.run(items, inputs)?)?;
        }
        let sequences = collected.into_lists().zip(&body.outputs);
        Ok(sequences.map(|(tensors, &(dtype, _))| Value::Sequence(Sequence { dtype, tensors })).collect())
    })
}

/// For each of some outputs, what every iteration gave.
struct Collected {
    /// Each with its bytes.
    lists: Vec<(Vec<Tensor>, usize)>,
}

impl Collected {
    fn new(outputs: usize) -> Self {
        Self { lists: vec![(Vec::new(), 0); outputs] }
    }

    /// Adds each of one iteration's `results` to its list.
    fn push(&mut self, results: impl IntoIterator<Item = Value>) -> Result<()> {
        for ((list, bytes), result) in self.lists.iter_mut().zip(results) {
            let tensor = result.into_tensor()?;
            *bytes += tensor.data().bytes().len();
            list.push(tensor);
            limits::check_sequence(list.len(), *bytes)?;
        }
        Ok(())
    }

    fn into_lists(self) -> impl Iterator<Item = Vec<Tensor>> {
        self.lists.into_iter().map(|(list, _)| list)
    }
}
