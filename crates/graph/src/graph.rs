//! The one graph type. Values are named, as in ONNX, and nodes are in an order that can be run.
//!
//! A graph holds nodes, whose attributes hold graphs, so the three types are defined together.

use std::collections::{BTreeMap, HashSet};

use crate::{Constant, Extra, Initializer, ValueInfo};

#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub name: String,
    pub inputs: Vec<ValueInfo>,
    pub outputs: Vec<ValueInfo>,
    pub initializers: Vec<Initializer>,
    pub nodes: Vec<Node>,
    /// What the file declares about values that are neither inputs nor outputs.
    pub value_info: Vec<ValueInfo>,
    pub extra: Extra,
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub domain: String,
    pub op_type: String,
    /// Tells apart functions that share a domain and a name.
    pub overload: String,
    /// An empty name is an optional input left out. The same goes for outputs.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: BTreeMap<String, Attribute>,
    pub extra: Extra,
}

#[derive(Clone, Debug)]
pub enum Attribute {
    Int(i64),
    Float(f32),
    String(Vec<u8>),
    Tensor(Constant),
    Graph(Box<Graph>),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Strings(Vec<Vec<u8>>),
    /// Inside a function: the value of the call's attribute of this name.
    Reference(String),
    /// One that is carried but not read: a type, or a list of tensors, graphs or types.
    Opaque(Extra),
}

impl Graph {
    /// The names that this graph defines: inputs, initializers, then node outputs.
    pub fn definitions(&self) -> impl Iterator<Item = &str> {
        let inputs = self.inputs.iter().map(|input| input.name.as_str());
        let initializers = self.initializers.iter().map(|initializer| initializer.name.as_str());
        inputs.chain(initializers).chain(self.nodes.iter().flat_map(Node::writes))
    }

    /// Every mention of a value in this graph, outside its subgraphs, for renaming.
    pub fn names_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let declared = self.inputs.iter_mut().chain(&mut self.outputs).chain(&mut self.value_info);
        let stored = self.initializers.iter_mut().map(|initializer| &mut initializer.name);
        let used = self.nodes.iter_mut().flat_map(|node| node.inputs.iter_mut().chain(&mut node.outputs));
        declared.map(|info| &mut info.name).chain(stored).chain(used)
    }

    /// The names that this graph reads from the scopes around it, in order, with repeats.
    pub fn free_names(&self) -> Vec<&str> {
        let defined: HashSet<&str> = self.definitions().collect();
        let outputs = self.outputs.iter().map(|output| output.name.as_str());
        let read = self.nodes.iter().flat_map(Node::reads).chain(outputs);
        read.filter(|name| !name.is_empty() && !defined.contains(name)).collect()
    }

    /// Calls `visit` on this graph and then on every graph nested in it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Graph)) {
        visit(self);
        self.nodes.iter().flat_map(Node::subgraphs).for_each(|(_, graph)| graph.walk(visit));
    }

    /// Like [`walk`](Self::walk), for changing them.
    pub fn walk_mut(&mut self, visit: &mut impl FnMut(&mut Graph)) {
        visit(self);
        self.nodes.iter_mut().flat_map(Node::subgraphs_mut).for_each(|(_, graph)| graph.walk_mut(visit));
    }
}
