//! Writes a graph with its casts in place.
//!
//! A value is cast at most once, where it is defined, so a loop never casts what it captures.

use std::collections::{HashMap, HashSet};
use std::mem::take;

use halfwise_graph::{Constant, DType, Error, Graph, Names, Node, ROUNDS_ROWS};

use crate::flat::{Demand, FlatGraph, FlatScope, FlatValue, ValueId, Vertex, VertexId};
use crate::narrow::{holding, narrowed};
use crate::{Decision, Request, Target};

/// Starts the name of each cast in a file.
pub const CAST_PREFIX: &str = "halfwise/";
/// A constant that is needed in both types is stored twice up to this many elements, and cast beyond.
const LARGEST_COPY: usize = 1024;

pub fn rewrite(
    graph: &Graph,
    flat: &FlatGraph,
    decisions: &[Decision],
    request: &Request,
) -> Result<Graph, Error> {
    let mut names = Names::of(graph);
    let is_file = request.target == Target::File;
    let node_names = flat.vertices.iter().map(|vertex| &*vertex.node.name).filter(|_| is_file).collect();
    let mut rewriter =
        Rewriter { flat, decisions, half: request.half, is_file, node_names, forms: Vec::new() };
    rewriter.forms =
        flat.values.iter().map(|value| rewriter.forms_of(value, &mut names)).collect::<Result<_, _>>()?;
    let mut graph = graph.clone();
    rewriter.graph(&mut graph, &flat.main);
    Ok(graph)
}

pub fn cast(source: &str, target: &str, to: DType) -> Node {
    Node::new("Cast", [source], [target]).with("to", to)
}

/// A free name for the value `name` in another type.
pub fn name_in(dtype: DType, name: &str, names: &mut Names) -> String {
    names.fresh(&format!("{name}_{dtype}"))
}

/// Keeps the name by which messages know a node while its outputs are renamed.
pub fn keep_name(node: &mut Node) {
    node.name = node.display_name().to_owned();
}

/// A value as it is made and, if that is needed, in the other type.
struct Forms {
    is_half: bool,
    made: String,
    /// What is stored in place of the float32 constant.
    narrowed: Option<Constant>,
    /// The node that yields the other type.
    other: Option<Node>,
}

impl Forms {
    fn name(&self, in_half: bool) -> Option<&String> {
        if in_half == self.is_half { Some(&self.made) } else { self.other.as_ref()?.outputs.first() }
    }
}

struct Rewriter<'a> {
    flat: &'a FlatGraph<'a>,
    decisions: &'a [Decision],
    half: DType,
    is_file: bool,
    /// Those that a nameless node may not take, since other runtimes refuse two nodes of one name.
    node_names: HashSet<&'a str>,
    forms: Vec<Forms>,
}

impl Rewriter<'_> {
    fn is_half(&self, vertex: VertexId) -> bool {
        self.decisions[vertex] == Decision::Half
    }

    fn wants_half(&self, vertex: VertexId, demand: Demand) -> bool {
        demand == Demand::Data && self.is_half(vertex)
    }

    fn dtype(&self, is_half: bool) -> DType {
        if is_half { self.half } else { DType::F32 }
    }

    fn forms_of(&self, value: &FlatValue, names: &mut Names) -> Result<Forms, Error> {
        let is_wanted =
            |in_half| value.uses.iter().any(|&(vertex, demand)| self.wants_half(vertex, demand) == in_half);
        let is_half = value.arrives_half || value.producer.is_some_and(|vertex| self.is_half(vertex));
        let mut forms = Forms { is_half, made: value.name.into(), narrowed: None, other: None };
        let stored = value.stored.as_ref().filter(|_| self.is_file && is_wanted(true));
        let narrow = |stored| narrowed(&self.flat.cpu, stored, self.half);
        if value.is_output && is_half != value.leaves_half {
            forms.made = name_in(self.dtype(is_half), value.name, names);
            forms.other = Some(self.cast(&forms.made, value.name, !is_half, names));
        } else if let Some(stored) =
            stored.filter(|_| !(is_wanted(false) || value.is_output || value.is_read_as_it_is))
        {
            (forms.is_half, forms.narrowed) = (true, Some(narrow(stored)?));
        } else if is_wanted(!is_half) {
            let name = name_in(self.dtype(!is_half), value.name, names);
            forms.other =
                Some(match stored.filter(|_| value.contents.is_some_and(|it| it.len <= LARGEST_COPY)) {
                    Some(stored) => holding(Node::new("Constant", [""; 0], [name]), narrow(stored)?),
                    None => self.cast(value.name, &name, !is_half, names),
                });
        }
        Ok(forms)
    }

    fn cast(&self, source: &str, target: &str, to_half: bool, names: &mut Names) -> Node {
        let node = cast(source, target, self.dtype(to_half));
        if self.is_file { node.named(names.fresh(&format!("{CAST_PREFIX}{target}"))) } else { node }
    }

    fn others(&self, values: &[ValueId]) -> impl Iterator<Item = Node> {
        values.iter().filter_map(|&id| self.forms[id].other.clone())
    }

    fn graph(&self, graph: &mut Graph, scope: &FlatScope) {
        let mut nodes: Vec<_> = self.others(&scope.given).collect();
        let mut defined = scope.given.clone();
        for (node, &id) in take(&mut graph.nodes).into_iter().zip(&scope.vertices) {
            let outputs = &self.flat.vertices[id].outputs;
            nodes.push(self.node(node, id));
            nodes.extend(self.others(outputs));
            defined.extend(outputs);
        }
        graph.nodes = nodes;
        let forms = || defined.iter().map(|&id| &self.forms[id]);
        let narrowed: HashMap<_, _> =
            forms().filter_map(|it| Some((&it.made, it.narrowed.as_ref()?))).collect();
        for initializer in &mut graph.initializers {
            initializer.value =
                narrowed.get(&initializer.name).copied().unwrap_or(&initializer.value).clone();
        }
        let halved: HashSet<_> = forms().filter_map(|it| it.name(true)).collect();
        let declared = graph.inputs.iter_mut().chain(&mut graph.outputs).chain(&mut graph.value_info);
        declared.filter(|info| halved.contains(&info.name)).for_each(|info| info.ty = Some(self.half.into()));
        // What is declared of another graph's value may no longer be true.
        let own: HashSet<_> = defined.iter().map(|&id| self.flat.values[id].name).collect();
        graph.value_info.retain(|info| own.contains(&*info.name) || info.ty != Some(DType::F32.into()));
    }

    fn node(&self, mut node: Node, id: VertexId) -> Node {
        let vertex = &self.flat.vertices[id];
        for ((name, &value), &demand) in node.inputs.iter_mut().zip(&vertex.inputs).zip(&vertex.ports.demands)
        {
            let forms = &self.forms[value];
            let wanted = forms.name(self.wants_half(id, demand)).filter(|_| demand != Demand::Any);
            name.clone_from(wanted.unwrap_or(&forms.made));
        }
        let outputs: Vec<_> = vertex.outputs.iter().map(|&value| self.forms[value].made.clone()).collect();
        if outputs != node.outputs {
            if !self.node_names.contains(node.display_name()) {
                keep_name(&mut node);
            }
            node.outputs = outputs;
        }
        for ((_, body), scope) in node.subgraphs_mut().zip(&vertex.bodies) {
            self.graph(body, scope);
        }
        if self.is_half(id) && vertex.ports.demands.first() == Some(&Demand::Operand) {
            match node.op_type.as_str() {
                // The first operand sets the type of the result.
                "Add" | "Mul" => node.inputs.swap(0, 1),
                "MatMulNBits" => node = node.with(ROUNDS_ROWS, 1),
                _ => {}
            }
        }
        match vertex.outputs.first().and_then(|&value| self.forms[value].narrowed.clone()) {
            Some(value) => holding(node, value),
            None if node.is("Cast") => self.existing_cast(node, id, vertex),
            None => node,
        }
    }

    /// A cast of the model's own follows its result's type. In a file, it goes if that leaves it nothing to do.
    fn existing_cast(&self, node: Node, id: VertexId, vertex: &Vertex) -> Node {
        let (&[input], &[output]) = (&vertex.inputs[..], &vertex.outputs[..]) else { return node };
        let is_half = |value: ValueId| self.flat.values[value].ty == Some(self.half.into());
        let takes_half = match vertex.ports.demands[0] {
            Demand::Any => self.forms[input].is_half || is_half(input) && self.is_half(id),
            demand => self.wants_half(id, demand),
        };
        match (self.is_file && takes_half && (self.is_half(id) || is_half(output)), self.is_half(id)) {
            (true, _) => Node { op_type: "Identity".into(), attributes: Default::default(), ..node },
            (false, true) => node.with("to", self.half),
            (false, false) => node,
        }
    }
}
