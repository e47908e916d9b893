//! Finding the nodes that only pick rows of their weights, before those are packed or copied.

use std::collections::{HashMap, HashSet};

use halfwise_graph::{Attribute, Graph, Node, Property};

/// The indices of each `MatMul` whose left operand comes from an `Equal` or a `OneHot`, and of those nodes.
/// It may turn out to be a [lookup](crate::ir::Op::Lookup).
pub(super) fn lookup_nodes(graph: &Graph) -> HashSet<usize> {
    let is_source = |node: &Node| node.is("Equal") || node.is("OneHot");
    let (mut found, mut sources) = (HashSet::new(), HashMap::<&str, usize>::new());
    for (index, node) in graph.nodes.iter().enumerate() {
        let before = node.input(0).and_then(|name| sources.get(name)).copied();
        let source = match before {
            _ if is_source(node) => Some(index),
            Some(source) if node.is("MatMul") => {
                found.extend([source, index]);
                None
            }
            Some(source) if node.has(Property::KeepsOrder) && node.has(Property::KeepsValues) => Some(source),
            _ => None,
        };
        sources.extend(node.writes().next().zip(source));
    }
    found
}

/// The results of each `Transpose` of a matrix from which nodes only gather rows. That is how an embedding shares
/// the weights of a decoder's last layer.
pub(super) fn transposed_tables(graph: &Graph) -> HashSet<&str> {
    let swaps_axes = |node: &&Node| match node.attributes.get("perm") {
        Some(Attribute::Ints(order)) => order[..] == [1, 0],
        other => other.is_none(),
    };
    let transposes = graph.nodes.iter().filter(|node| node.is("Transpose")).filter(swaps_axes);
    let mut tables: HashSet<&str> = transposes.flat_map(Node::writes).collect();
    let other_reads = graph.nodes.iter().flat_map(|node| {
        let picks_rows = node.is("Gather") && node.int("axis").unwrap_or(0) == 0;
        node.reads().skip(picks_rows.into())
    });
    other_reads
        .chain(graph.outputs.iter().map(|output| &*output.name))
        .for_each(|name| _ = tables.remove(name));
    tables
}
