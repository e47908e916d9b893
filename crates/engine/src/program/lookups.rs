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
    let transposes = graph.nodes.iter().filter(|node| swaps_two_axes(node));
    let mut tables: HashSet<&str> = transposes.flat_map(Node::writes).collect();
    let other_reads = graph.nodes.iter().flat_map(|node| node.reads().skip(picks_rows(node).into()));
    other_reads
        .chain(graph.outputs.iter().map(|output| &*output.name))
        .for_each(|name| _ = tables.remove(name));
    tables
}

/// Whether it is a `Transpose`, and would swap the axes of a matrix.
pub(super) fn swaps_two_axes(node: &Node) -> bool {
    node.is("Transpose")
        && node
            .attributes
            .get("perm")
            .is_none_or(|it| matches!(it, Attribute::Ints(order) if order[..] == [1, 0]))
}

pub(super) fn picks_rows(node: &Node) -> bool {
    node.is("Gather") && node.int("axis").unwrap_or(0) == 0
}
