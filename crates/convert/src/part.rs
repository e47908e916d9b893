//! The part of a model that can be run here.

use std::collections::{HashMap, HashSet};

use halfwise_engine::unsupported;
use halfwise_graph::{Attribute, DType, ElemType, Graph, Model, Node, Property, ValueInfo};

/// The nodes that the engine has no operator for, or for something inside, by index and with the cause.
pub fn without_operator(model: &Model) -> Vec<(usize, String)> {
    let cause = |node: &Node| {
        let missing = unsupported(&Model::new(Graph { nodes: vec![node.clone()], ..Graph::default() }, 1));
        (!missing.is_empty())
            .then(|| format!("{}: there is no operator {}", node.label(), missing.join(", ")))
    };
    model.graph.nodes.iter().enumerate().filter_map(|(index, node)| Some((index, cause(node)?))).collect()
}

/// The values to check if the nodes at `refused` cannot be run: the outputs that do not depend on
/// them, and then whatever is computed from the inputs for the nodes that do.
pub fn checkable_values(graph: &Graph, refused: &HashSet<usize>) -> Vec<String> {
    let (mut unknown, mut computed, mut frontier) = (HashSet::new(), HashSet::new(), Vec::new());
    let inputs: HashSet<_> = graph.inputs.iter().map(|input| &*input.name).collect();
    let stored: HashSet<_> = graph.initializers.iter().map(|it| &*it.name).collect();
    let live = live_nodes(graph, graph.outputs.iter().map(|output| &*output.name));
    // A widened model rounds what it gives to an unknown operator. The value to check is the one before that.
    let unrounded: HashMap<_, _> = graph.nodes.iter().filter_map(rounding).collect();
    for (index, node) in graph.nodes.iter().enumerate().filter(|(index, _)| live[*index]) {
        if refused.contains(&index) || node.reads().any(|name| unknown.contains(name)) {
            unknown.extend(node.writes());
            let reads = node.reads().map(|name| unrounded.get(name).copied().unwrap_or(name));
            frontier.extend(reads.filter(|name| computed.contains(name)));
        } else if node
            .reads()
            .any(|name| computed.contains(name) || inputs.contains(name) && !stored.contains(name))
        {
            computed.extend(node.writes());
        }
    }
    let outputs = graph.outputs.iter().map(|output| &*output.name).filter(|name| !unknown.contains(name));
    let mut seen = HashSet::new();
    outputs.chain(frontier).filter(|name| seen.insert(*name)).map(str::to_owned).collect()
}

/// The output and the input of a cast to half precision.
fn rounding(node: &Node) -> Option<(&str, &str)> {
    let casts_to = |half| node.is("Cast") && node.int("to") == Some(ElemType::Plain(half).code().into());
    node.writes().next().zip(node.input(0)).filter(|_| casts_to(DType::F16) || casts_to(DType::BF16))
}

fn live_nodes<'a>(graph: &'a Graph, outputs: impl Iterator<Item = &'a str>) -> Vec<bool> {
    let mut needed: HashSet<_> = outputs.collect();
    let mut live = vec![false; graph.nodes.len()];
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        live[index] = node.writes().any(|name| needed.contains(name));
        needed.extend(node.reads().filter(|_| live[index]));
    }
    live
}

/// The model cut down to what yields `outputs`. Its random numbers are the same in every copy.
pub fn yielding(model: &Model, outputs: &[String]) -> Model {
    let mut part = model.clone();
    let mut live = live_nodes(&model.graph, outputs.iter().map(String::as_str)).into_iter();
    part.graph.nodes.retain(|_| live.next() == Some(true));
    part.graph.outputs = outputs.iter().map(|name| ValueInfo::new(name, None)).collect();
    part.graph.value_info.extend(model.graph.outputs.iter().cloned());
    let mut count = 0u16;
    part.graph.walk_mut(&mut |graph| {
        for node in &mut graph.nodes {
            let seed = match node.op_type.as_str() {
                "Dropout" if node.input(2).is_some() => Attribute::Int(count.into()),
                _ if node.has(Property::Draws) => Attribute::Float(count.into()),
                _ => continue,
            };
            node.attributes.entry("seed".into()).or_insert(seed);
            count = count.wrapping_add(1);
        }
    });
    part
}
