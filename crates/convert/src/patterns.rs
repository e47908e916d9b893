//! Which nodes the user means by a glob.

use std::collections::HashSet;

use glob::Pattern;
use halfwise_graph::{Graph, Node};

/// The nodes of `inlined` whose names or operators match, with all that is inside a matching loop,
/// branch or one of the `calls` of functions. A pattern that matches nothing gets a note.
pub fn matching(
    patterns: &[String],
    calls: &[Node],
    inlined: &Graph,
    notes: &mut Vec<String>,
) -> HashSet<String> {
    let mut names = HashSet::new();
    for text in patterns {
        // Names may hold brackets, and whoever copies one from a report means just that node.
        let glob = Pattern::new(text).ok();
        let is_match = |name: &str| name == text || glob.as_ref().is_some_and(|glob| glob.matches(name));
        let matches = |node: &Node| is_match(node.display_name()) || is_match(&node.op_type);
        let called = Called::by(calls.iter().filter(|call| matches(call)));
        let mut found = Vec::new();
        inlined.walk(&mut |graph| {
            for node in graph.nodes.iter().filter(|node| matches(node) || called.includes(node)) {
                found.push(node);
                node.subgraphs().for_each(|(_, body)| body.walk(&mut |body| found.extend(&body.nodes)));
            }
        });
        if found.is_empty() {
            notes.push(format!("The pattern \"{text}\" matches no node."));
        }
        names.extend(found.into_iter().map(|node| node.display_name().to_owned()));
    }
    names
}

/// The nodes that some calls became. They are named after a call, or else write its results.
struct Called<'a> {
    names: HashSet<&'a str>,
    results: HashSet<&'a str>,
}

impl<'a> Called<'a> {
    fn by(calls: impl Iterator<Item = &'a Node> + Clone) -> Self {
        Self {
            names: calls.clone().map(Node::display_name).collect(),
            results: calls.flat_map(Node::writes).collect(),
        }
    }

    fn includes(&self, node: &Node) -> bool {
        let name = node.display_name();
        name.match_indices('/').any(|(end, _)| self.names.contains(&name[..end]))
            || node.writes().any(|result| self.results.contains(result))
    }
}
