//! Holds a model to the operator schemas, as a file for other runtimes must be.

use std::ops::RangeInclusive;

use crate::{Error, Graph, Model, Node, Param, Schema, Type, Types, infer_types};

/// Names the first node whose values break its schema, or the first value whose declared type is
/// not the one it gets. Unknown operators and unknown types pass.
pub fn check_types(model: &Model) -> Result<(), Error> {
    check_graph(model, &model.graph, &infer_types(model)?)
}

fn check_graph(model: &Model, graph: &Graph, types: &Types) -> Result<(), Error> {
    for (index, node) in graph.nodes.iter().enumerate() {
        check_node(model, node, index, types).map_err(|error| node.blame(error))?;
    }
    let declared = graph.inputs.iter().chain(&graph.outputs).chain(&graph.value_info);
    let stored = graph.initializers.iter().map(|it| (&it.name, Some(Type::Tensor(it.value.elem()))));
    declared
        .map(|info| (&info.name, info.ty))
        .chain(stored)
        .try_for_each(|(name, ty)| agree(name, types.get(name), ty))
}

fn agree(name: &str, actual: Option<Type>, expected: Option<Type>) -> Result<(), Error> {
    match actual.zip(expected) {
        Some((actual, expected))
            if actual != expected && actual != Type::Other && expected != Type::Other =>
        {
            Err(Error::new(format!("\"{name}\" is {actual} where {expected} is expected")))
        }
        _ => Ok(()),
    }
}

fn check_node(model: &Model, node: &Node, index: usize, types: &Types) -> Result<(), Error> {
    if let Some(schema) = model.schema(node) {
        schema.check_arity(node)?;
        check_signature(node, schema, types)?;
    }
    for (attribute, graph) in node.subgraphs() {
        let inner = types.subgraph(index, attribute);
        check_graph(model, graph, inner)?;
        // Both branches give the same types, and a loop gives back the types that it was given.
        let (results, partners) = match node.op_type.as_str() {
            "If" => (graph.outputs.get(..), node.outputs.get(..)),
            "Loop" => (graph.outputs.get(1..), node.inputs.get(2..)),
            _ => continue,
        };
        for (result, partner) in results.into_iter().flatten().zip(partners.into_iter().flatten()) {
            agree(&result.name, inner.get(&result.name), types.get(partner))?;
        }
    }
    Ok(())
}

impl Schema {
    /// Fails unless the node names every input and output that is required, and none too many.
    pub fn check_arity(&self, node: &Node) -> Result<(), Error> {
        check_names("input", &node.inputs, self.input_arity(), |index| self.input(index))?;
        check_names("output", &node.outputs, self.output_arity(), |index| self.output(index))
    }
}

fn check_names(
    what: &str,
    names: &[String],
    allowed: RangeInclusive<usize>,
    param: impl Fn(usize) -> Option<Param>,
) -> Result<(), Error> {
    let count = names.len();
    if !allowed.contains(&count) {
        let (bound, limit) =
            if count < *allowed.start() { ("at least", allowed.start()) } else { ("at most", allowed.end()) };
        return Err(Error::new(format!("it has {count} {what}s, but the operator takes {bound} {limit}")));
    }
    let is_required = |index| param(index).is_some_and(|param| !param.is_optional && !param.is_mixed);
    match (0..count).find(|&index| names[index].is_empty() && is_required(index)) {
        Some(index) => Err(Error::new(format!("{what} {index} is required, but is left out"))),
        None => Ok(()),
    }
}

fn check_signature(node: &Node, schema: &Schema, types: &Types) -> Result<(), Error> {
    let inputs = node.inputs.iter().enumerate().map(|(index, name)| (name, schema.input(index)));
    let outputs = node.outputs.iter().enumerate().map(|(index, name)| (name, schema.output(index)));
    let mut bound = vec![None; schema.variables.len()];
    for (name, param) in inputs.chain(outputs) {
        let Some((ty, Param { variable, is_mixed, .. })) = types.get(name).zip(param) else { continue };
        if !schema.variables[variable].contains(ty) {
            let version = schema.since_version;
            return Err(Error::new(format!(
                "\"{name}\" is {ty}, which version {version} of the operator does not take"
            )));
        }
        let (first, first_type) = *bound[variable].get_or_insert((name, ty));
        if !is_mixed && ty != first_type {
            return Err(Error::new(format!(
                "\"{name}\" is {ty} and \"{first}\" is {first_type}, but they must match"
            )));
        }
    }
    Ok(())
}
