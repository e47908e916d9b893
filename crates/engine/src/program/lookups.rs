//! Finding the products that may turn out to [pick rows](crate::ir::Op::Lookup), before their weights are packed.

use std::collections::{HashMap, HashSet};

use halfwise_graph::{Graph, Node, Property};

/// The indices of each `MatMul` whose left operand comes from an `Equal` or a `OneHot`, and of those nodes.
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
