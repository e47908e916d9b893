//! What a report can say of models without running them.

use halfwise_graph::{
    self as graph, Constant, Graph, Model, Node, Property, Type, Types, computes, infer_types,
};

use super::prepare::Read;
use super::{OutputCheck, Report, Size, Status};
use crate::{DType, FilesInUse, Result};

impl Report {
    /// A report without measurements or layers. The result comes as stored and with its functions inlined.
    pub(super) fn unverified(
        half: DType,
        tolerance: f64,
        before: &Read,
        stored: &Model,
        inlined: &Model,
    ) -> Result<Self> {
        let unmeasured = |output: &graph::ValueInfo| OutputCheck {
            name: output.name.clone(),
            error: None,
            failure: None,
            row_error: 0.0,
        };
        Ok(Self {
            status: Status::Unverified,
            half,
            tolerance,
            samples: 0,
            reference: None,
            before: size(&before.stored, &before.inlined),
            after: size(stored, inlined),
            casts: typed_nodes(inlined)?.iter().filter(|it| it.changes_precision()).count(),
            outputs: before.stored.graph.outputs.iter().map(unmeasured).collect(),
            layers: Vec::new(),
            culprit: None,
            notes: Vec::new(),
            files: FilesInUse::default(),
            sides: ["result", "source"],
        })
    }
}

fn size(stored: &Model, inlined: &Model) -> Size {
    let bytes = |constant: &Constant| {
        let tensor = match constant {
            Constant::Dense(tensor) => tensor,
            Constant::Sparse(sparse) => &sparse.values,
            Constant::Opaque { .. } => return 0,
        };
        if tensor.dtype().is_float() { tensor.data().bytes().len() as u64 } else { 0 }
    };
    let mut size = Size::default();
    for graph in stored.functions.iter().map(|function| &function.body).chain([&stored.graph]) {
        graph.walk(&mut |graph| {
            size.weight_bytes += graph.initializers.iter().map(|it| bytes(&it.value)).sum::<u64>();
            size.weight_bytes +=
                graph.nodes.iter().filter_map(Node::constant_value).map(|it| bytes(&it)).sum::<u64>();
        });
    }
    inlined.graph.walk(&mut |graph| size.nodes += graph.nodes.len());
    size
}

pub struct TypedNode<'a> {
    pub node: &'a Node,
    /// The types of its first input and its first output, where these are floats.
    pub input: Option<graph::DType>,
    pub output: Option<graph::DType>,
}

impl TypedNode<'_> {
    /// The float type that it works in.
    pub fn dtype(&self) -> Option<DType> {
        self.output.or(self.input).map(DType::from_inner)
    }

    /// Whether it does more than store or round a value.
    pub fn is_layer(&self) -> bool {
        !self.node.is("Constant") && !self.changes_precision()
    }

    pub fn computes_in_half(&self) -> bool {
        computes(self.node) && self.output.or(self.input).is_some_and(graph::DType::is_half)
    }

    pub fn changes_precision(&self) -> bool {
        let is_change =
            |(from, to): (graph::DType, graph::DType)| from != to && (from.is_half() || to.is_half());
        self.node.has(Property::Casts) && self.input.zip(self.output).is_some_and(is_change)
    }
}

/// Every node, in running order.
pub fn typed_nodes(model: &Model) -> Result<Vec<TypedNode<'_>>> {
    fn collect<'a>(graph: &'a Graph, types: &Types, found: &mut Vec<TypedNode<'a>>) {
        let float = |name: Option<&str>| types.get(name?).and_then(Type::dtype).filter(|it| it.is_float());
        for (index, node) in graph.nodes.iter().enumerate() {
            node.subgraphs().for_each(|(name, body)| collect(body, types.subgraph(index, name), found));
            found.push(TypedNode { node, input: float(node.input(0)), output: float(node.writes().next()) });
        }
    }
    let mut found = Vec::new();
    collect(&model.graph, &infer_types(model)?, &mut found);
    Ok(found)
}
