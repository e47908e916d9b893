//! What a model holds, found without preparing it to run.

use std::collections::BTreeMap;

use halfwise_convert::StoredModel;
use halfwise_graph::{self as graph, Attribute, Constant};

use crate::{DType, Model, Result};

/// What a model holds besides its inputs and outputs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// The number of nodes, with functions expanded and subgraphs counted.
    pub nodes: usize,
    /// The bytes of initializers and constants of each type.
    pub weight_bytes: BTreeMap<DType, usize>,
    /// Everything that keeps halfwise from running the model.
    pub unsupported: Vec<String>,
}

impl Model {
    /// Reads the model again to count its nodes and weights.
    pub fn summary(&self) -> Result<Summary> {
        let model = self.within_limits(|| self.inlined(self.read()?))?;
        let unsupported = halfwise_engine::unsupported(&model);
        let mut summary = Summary { nodes: 0, weight_bytes: BTreeMap::new(), unsupported };
        model.graph.walk(&mut |graph| {
            summary.nodes += graph.nodes.len();
            for tensor in weights(graph) {
                let dtype = DType::from_inner(tensor.dtype());
                *summary.weight_bytes.entry(dtype).or_default() += tensor.data().bytes().len();
            }
        });
        Ok(summary)
    }
}

fn weights(graph: &graph::Graph) -> impl Iterator<Item = &graph::Tensor> {
    let attributes = graph.nodes.iter().flat_map(|node| node.attributes.values());
    let in_nodes = attributes.filter_map(|it| if let Attribute::Tensor(it) = it { Some(it) } else { None });
    graph.initializers.iter().map(|it| &it.value).chain(in_nodes).filter_map(|constant| match constant {
        Constant::Dense(tensor) => Some(tensor),
        Constant::Sparse(sparse) => Some(&sparse.values),
        Constant::Opaque { .. } => None,
    })
}
