//! Whether a model's scores are probabilities already.

use halfwise_graph::{Graph, Property};

/// Whether the first output comes from a Softmax or a Sigmoid, through nodes that keep its values.
pub(super) fn yields_probabilities(graph: &Graph) -> bool {
    let mut value = graph.outputs.first().map(|output| output.name.as_str());
    for node in graph.nodes.iter().rev() {
        if node.writes().next() == value {
            if !node.has(Property::KeepsValues) {
                return node.is("Softmax") || node.is("Sigmoid");
            }
            value = node.input(0);
        }
    }
    false
}
