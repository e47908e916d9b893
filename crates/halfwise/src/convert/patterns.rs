//! Which nodes the user means by a glob.

use std::collections::HashSet;

use glob::Pattern;
use halfwise_graph::{Graph, Model, Node};

/// The nodes of `inlined` whose names or operators match, with all that is inside a matching loop,
/// branch or call of a function in `source`. A pattern that matches nothing gets a note.
pub fn matching(
    patterns: &[String],
    source: &Model,
    inlined: &Graph,
    notes: &mut Vec<String>,
) -> HashSet<String> {
    let mut names = HashSet::new();
    for text in patterns {
        // Names may hold brackets, and whoever copies one from a report means just that node.
        let glob = Pattern::new(text).ok();
        let is_match = |name: &str| name == text || glob.as_ref().is_some_and(|glob| glob.matches(name));
        let matches = |node: &Node| is_match(node.display_name()) || is_match(&node.op_type);
        let is_call = |node: &Node| {
            source.functions.iter().any(|it| it.name == node.op_type && it.domain == node.domain)
        };
        let mut calls = Vec::new();
        source.graph.walk(&mut |graph| {
            calls.extend(graph.nodes.iter().filter(|node| is_call(node) && matches(node)))
        });

        let mut found = Vec::new();
        inlined.walk(&mut |graph| {
            for node in graph
                .nodes
                .iter()
                .filter(|node| matches(node) || calls.iter().any(|call| comes_from(node, call)))
            {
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

fn comes_from(node: &Node, call: &Node) -> bool {
    node.display_name().strip_prefix(call.display_name()).is_some_and(|rest| rest.starts_with('/'))
        || node.writes().any(|name| call.writes().any(|result| result == name))
}
