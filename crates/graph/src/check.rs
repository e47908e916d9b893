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
        check_node(model, node, index, types).map_err(|error| error.within(node.label()))?;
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
        check_arity("inputs", node.inputs.len(), schema.input_arity())?;
        check_arity("outputs", node.outputs.len(), schema.output_arity())?;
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

fn check_arity(what: &str, count: usize, allowed: RangeInclusive<usize>) -> Result<(), Error> {
    let (bound, limit) = match count {
        _ if count < *allowed.start() => ("at least", allowed.start()),
        _ if count > *allowed.end() => ("at most", allowed.end()),
        _ => return Ok(()),
    };
    Err(Error::new(format!("it has {count} {what}, but the operator takes {bound} {limit}")))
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
