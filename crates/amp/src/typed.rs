//! The float types that a model has as it is.

use std::collections::HashSet;

use halfwise_graph::{DType, Error, Graph, Model, Node, Property, Type, Types, computes, infer_types};

pub struct TypedNode<'a> {
    pub node: &'a Node,
    /// The types of its first input and its first output, where these are floats.
    pub input: Option<DType>,
    pub output: Option<DType>,
}

impl TypedNode<'_> {
    /// The float type that it works in.
    pub fn dtype(&self) -> Option<DType> {
        self.output.or(self.input)
    }

    /// Whether it does more than store or round a value.
    pub fn is_layer(&self) -> bool {
        !self.node.is("Constant") && !self.changes_precision()
    }

    pub fn computes_in_half(&self) -> bool {
        computes(self.node) && self.dtype().is_some_and(DType::is_half)
    }

    pub fn changes_precision(&self) -> bool {
        let is_change = |(from, to): (DType, DType)| from != to && (from.is_half() || to.is_half());
        self.node.has(Property::Casts) && self.input.zip(self.output).is_some_and(is_change)
    }
}

/// Every node, in running order.
pub fn typed_nodes(model: &Model) -> Result<Vec<TypedNode<'_>>, Error> {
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

/// The half types that the model has values of, as it does if it was written in mixed precision.
pub fn half_types(model: &Model) -> Result<HashSet<DType>, Error> {
    fn search(graph: &Graph, types: &Types, found: &mut HashSet<DType>) {
        found.extend(
            graph.definitions().filter_map(|name| types.get(name)?.dtype()).filter(|it| it.is_half()),
        );
        for (index, node) in graph.nodes.iter().enumerate() {
            node.subgraphs().for_each(|(name, body)| search(body, types.subgraph(index, name), found));
        }
    }
    let mut found = HashSet::new();
    search(&model.graph, &infer_types(model)?, &mut found);
    Ok(found)
}

pub(crate) fn is_half(ty: Option<Type>) -> bool {
    ty.and_then(Type::dtype).is_some_and(DType::is_half)
}
