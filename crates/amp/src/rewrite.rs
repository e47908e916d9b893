//! Writes a graph with its casts in place.
//!
//! A value is cast at most once, where it is defined, so a loop never casts what it captures.

use std::collections::HashSet;

use halfwise_graph::{DType, Graph, Names, Node};

use crate::Decision;
use crate::flow::{Flow, Scope, StepId, Value, ValueId};
use crate::ports::Role;

pub fn rewrite(graph: &Graph, flow: &Flow, decisions: &[Decision], half: DType) -> Graph {
    let mut names = Names::of(graph);
    let mut rewriter = Rewriter { flow, decisions, half, forms: Vec::new() };
    rewriter.forms = flow.values.iter().map(|value| rewriter.forms_of(value, &mut names)).collect();
    rewriter.graph(graph, &flow.main)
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

/// The names of a value as it is made and, if it is cast, in the other type.
struct Forms {
    is_half: bool,
    made: String,
    cast: Option<String>,
}

struct Rewriter<'a> {
    flow: &'a Flow<'a>,
    decisions: &'a [Decision],
    half: DType,
    forms: Vec<Forms>,
}

impl Rewriter<'_> {
    fn is_half(&self, step: StepId) -> bool {
        self.decisions[step] == Decision::Half
    }

    fn wants_half(&self, step: StepId, role: Role) -> bool {
        role == Role::Data && self.is_half(step)
    }

    fn other_type(&self, is_half: bool) -> DType {
        if is_half { DType::F32 } else { self.half }
    }

    fn forms_of(&self, value: &Value, names: &mut Names) -> Forms {
        let is_half = value.producer.is_some_and(|step| self.is_half(step));
        if is_half && value.is_output {
            return Forms {
                is_half,
                made: name_in(self.half, value.name, names),
                cast: Some(value.name.into()),
            };
        }
        let is_cast = value.uses.iter().any(|&(step, role)| self.wants_half(step, role) != is_half);
        let cast = is_cast.then(|| name_in(self.other_type(is_half), value.name, names));
        Forms { is_half, made: value.name.into(), cast }
    }

    fn casts(&self, values: &[ValueId]) -> impl Iterator<Item = Node> {
        let forms = values.iter().map(|&id| &self.forms[id]);
        forms
            .filter_map(|forms| Some(cast(&forms.made, forms.cast.as_ref()?, self.other_type(forms.is_half))))
    }

    fn graph(&self, graph: &Graph, scope: &Scope) -> Graph {
        let mut nodes: Vec<_> = self.casts(&scope.given).collect();
        let mut halved = HashSet::new();
        for &id in &scope.steps {
            let outputs = &self.flow.steps[id].outputs;
            nodes.push(self.node(id));
            nodes.extend(self.casts(outputs));
            halved
                .extend(outputs.iter().map(|&id| &self.forms[id]).filter(|it| it.is_half).map(|it| &it.made));
        }
        let mut graph = Graph { nodes, ..graph.clone() };
        for info in graph.value_info.iter_mut().filter(|info| halved.contains(&info.name)) {
            info.ty = Some(self.half.into());
        }
        graph
    }

    fn node(&self, id: StepId) -> Node {
        let step = &self.flow.steps[id];
        let mut node = step.node.clone();
        for ((name, &value), &role) in node.inputs.iter_mut().zip(&step.inputs).zip(&step.ports.roles) {
            let forms = &self.forms[value];
            let is_cast = role != Role::Any && self.wants_half(id, role) != forms.is_half;
            name.clone_from(forms.cast.as_ref().filter(|_| is_cast).unwrap_or(&forms.made));
        }
        let outputs: Vec<_> = step.outputs.iter().map(|&value| self.forms[value].made.clone()).collect();
        if outputs != node.outputs {
            keep_name(&mut node);
            node.outputs = outputs;
        }
        for ((_, body), scope) in node.subgraphs_mut().zip(&step.bodies) {
            *body = self.graph(body, scope);
        }
        if self.is_half(id) {
            if node.is("Cast") {
                node = node.with("to", self.half);
            }
            // The first operand sets the type of the result.
            if step.ports.roles.first() == Some(&Role::Operand) {
                node.inputs.swap(0, 1);
            }
        }
        node
    }
}
