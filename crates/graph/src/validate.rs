//! Checks that each value is defined once, and puts nodes in an order that can be run.

use std::collections::{HashMap, HashSet};
use std::mem::take;

use crate::{Error, Graph, Model, Node, limits};

/// Refuses undefined values, values defined twice, cycles and what is over the [`limits`], and sorts
/// nodes that are out of order.
pub fn validate(model: &mut Model) -> Result<(), Error> {
    for function in &mut model.functions {
        let outcome = validate_outermost(&mut function.body);
        outcome.map_err(|error| error.within(format!("function \"{}\"", function.name)))?;
    }
    validate_outermost(&mut model.graph)
}

fn validate_outermost(graph: &mut Graph) -> Result<(), Error> {
    check_names(graph, &[])?;
    sort(graph)
}

fn check_names(graph: &Graph, outer: &[&HashSet<&str>]) -> Result<(), Error> {
    check_limits(graph, outer.len())?;
    let defined = defined_once(graph)?;
    let scopes = [outer, &[&defined]].concat();
    let is_undefined = |name: &str| !scopes.iter().any(|scope| scope.contains(name));
    for node in &graph.nodes {
        if let Some(name) = node.inputs.iter().find(|name| !name.is_empty() && is_undefined(name)) {
            return Err(node.blame(Error::new(format!("its input \"{name}\" is defined nowhere"))));
        }
        for (_, subgraph) in node.subgraphs() {
            check_names(subgraph, &scopes).map_err(|error| node.blame(error))?;
        }
    }
    match graph.outputs.iter().find(|output| is_undefined(&output.name)) {
        Some(output) => Err(Error::new(format!("the output \"{}\" is defined nowhere", output.name))),
        None => Ok(()),
    }
}

fn check_limits(graph: &Graph, depth: usize) -> Result<(), Error> {
    if depth > limits::current().nesting {
        return Err(limits::too_deep());
    }
    graph.inputs.iter().chain(&graph.outputs).chain(&graph.value_info).try_for_each(|info| {
        let checked = limits::check_rank(info.shape.as_ref().map_or(0, Vec::len));
        checked.map_err(|error| Error::from(error).within(format!("\"{}\"", info.name)))
    })
}

fn defined_once(graph: &Graph) -> Result<HashSet<&str>, Error> {
    let twice = |name: &str| Error::new(format!("the value \"{name}\" is defined twice"));
    let (mut defined, mut stored) = (HashSet::new(), HashSet::new());
    if let Some(input) = graph.inputs.iter().find(|input| !defined.insert(input.name.as_str())) {
        return Err(twice(&input.name));
    }
    if let Some(initializer) = graph.initializers.iter().find(|it| !stored.insert(it.name.as_str())) {
        return Err(twice(&initializer.name));
    }
    // An initializer may share its name with an input, whose default it then is.
    defined.extend(stored);
    for node in &graph.nodes {
        if let Some(name) = node.writes().find(|name| !defined.insert(name)) {
            return Err(node.blame(twice(name)));
        }
    }
    Ok(defined)
}

fn sort(graph: &mut Graph) -> Result<(), Error> {
    let order = running_order(&graph.nodes)?;
    if !order.is_sorted() {
        let mut unsorted = take(&mut graph.nodes);
        graph.nodes = order.into_iter().map(|index| take(&mut unsorted[index])).collect();
    }
    graph.nodes.iter_mut().flat_map(Node::subgraphs_mut).try_for_each(|(_, subgraph)| sort(subgraph))
}

/// A depth-first search from each node in turn, so that an order that works is kept.
fn running_order(nodes: &[Node]) -> Result<Vec<usize>, Error> {
    #[derive(Clone, Copy)]
    enum State {
        Unseen,
        Waiting,
        Placed,
    }
    let producers: HashMap<&str, usize> = nodes
        .iter()
        .enumerate()
        .flat_map(|(index, node)| node.writes().map(move |name| (name, index)))
        .collect();
    let mut states = vec![State::Unseen; nodes.len()];
    let mut order = Vec::with_capacity(nodes.len());
    let mut stack: Vec<(usize, bool)> = (0..nodes.len()).rev().map(|index| (index, false)).collect();
    while let Some((index, inputs_are_placed)) = stack.pop() {
        match states[index] {
            State::Placed => {}
            State::Waiting if inputs_are_placed => {
                states[index] = State::Placed;
                order.push(index);
            }
            State::Waiting => {
                return Err(nodes[index].blame(Error::new("it depends on its own output, in a cycle")));
            }
            State::Unseen => {
                states[index] = State::Waiting;
                stack.push((index, true));
                stack.extend(nodes[index].reads().filter_map(|name| Some((*producers.get(name)?, false))));
            }
        }
    }
    Ok(order)
}
