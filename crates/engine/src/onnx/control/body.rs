//! A subgraph, loaded once however often it runs.

use halfwise_graph::{Attribute, DType, Dim, Tensor, ValueInfo};
use halfwise_kernels::{Cpu, halt};
use smallvec::SmallVec;

use crate::onnx::control::sequence::stack;
use crate::onnx::support::eager::{Inputs, value};
use crate::operator::{Loader, Scope, Subgraph, axis_index};
use crate::{Result, Value, ValueRef};

pub struct Body {
    name: &'static str,
    program: Box<dyn Subgraph>,
    /// Where the outer values that it reads are among the node's inputs.
    captures: Vec<usize>,
    /// The declared rank of each input.
    pub input_ranks: Vec<Option<usize>>,
    /// The type and declared shape of each output, with zero for the lengths that are open.
    pub outputs: Vec<(DType, Option<Vec<usize>>)>,
}

impl Body {
    /// Loads the attribute `name`, which must have this many inputs and outputs.
    pub fn load(node: &mut Loader, name: &'static str, inputs: usize, outputs: usize) -> Result<Self> {
        let Some(Attribute::Graph(graph)) = node.attribute(name) else {
            bail!("the attribute \"{name}\" must be a graph")
        };
        let read = graph.free_names();
        let (names, captures): (Vec<&str>, Vec<usize>) = node
            .captures()
            .into_iter()
            .zip(node.node.inputs.len()..)
            .filter(|(name, _)| read.contains(name))
            .unzip();
        let scope = Scope { types: node.scope.types.subgraph(node.index, name), ..node.scope };
        let program = (scope.load_subgraph)(graph, &names, scope).map_err(|error| error.within(name))?;
        let declared = (program.input_count() - captures.len(), graph.outputs.len());
        ensure!(
            declared == (inputs, outputs),
            "{name} has {} inputs and {} outputs, but needs {inputs} and {outputs}",
            declared.0,
            declared.1
        );
        let output = |info: &ValueInfo| {
            let len = |dim: &Dim| if let Dim::Fixed(len) = *dim { len } else { 0 };
            let dtype = scope.type_of(&info.name)?.dtype().expect("type_of has checked it");
            Ok((dtype, info.shape.as_ref().map(|dims| dims.iter().map(len).collect())))
        };
        let outputs = graph.outputs.iter().map(output).collect::<Result<_>>()?;
        let input_ranks = graph.inputs.iter().map(|input| input.shape.as_ref().map(Vec::len)).collect();
        Ok(Self { name, program, captures, input_ranks, outputs })
    }

    /// Runs on `arguments`, and on what it captures from `node_inputs`.
    pub fn run<'a>(
        &self,
        arguments: impl IntoIterator<Item = ValueRef<'a>>,
        node_inputs: &Inputs<'a>,
    ) -> Result<Vec<Value>> {
        halt::checkpoint();
        let captured = self.captures.iter().map(|&index| value(node_inputs, index));
        let inputs: SmallVec<[ValueRef; 8]> =
            arguments.into_iter().map(Ok).chain(captured).collect::<Result<_>>()?;
        self.program.run(&inputs).map_err(|error| error.within(self.name))
    }

    /// What each iteration gave as `output`, along a new axis. With none, the declared shape counts.
    pub fn stack(&self, cpu: &Cpu, output: usize, tensors: &[Tensor], axis: i64) -> Result<Tensor> {
        if !tensors.is_empty() {
            return stack(cpu, tensors, axis);
        }
        let (dtype, declared) = &self.outputs[output];
        let mut shape = declared.clone().unwrap_or_default();
        shape.insert(if declared.is_some() { axis_index(axis, shape.len() + 1)? } else { 0 }, 0);
        Ok(Tensor::zeros(*dtype, &shape)?)
    }
}
