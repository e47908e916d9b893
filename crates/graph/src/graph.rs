//! The one graph type. Values are named, as in ONNX, and nodes are in an order that can be run.

use std::collections::BTreeMap;

use crate::{Dim, ElemType, Tensor, Type};

#[derive(Clone, Debug, Default)]
pub struct Model {
    pub graph: Graph,
    /// The version of each operator domain. The standard domain is `""`.
    pub opsets: BTreeMap<String, i64>,
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub name: String,
    pub inputs: Vec<ValueInfo>,
    pub outputs: Vec<ValueInfo>,
    pub initializers: Vec<Initializer>,
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug, Default)]
pub struct ValueInfo {
    pub name: String,
    pub ty: Option<Type>,
    pub shape: Option<Vec<Dim>>,
}

#[derive(Clone, Debug)]
pub struct Initializer {
    pub name: String,
    pub value: Constant,
}

/// A tensor stored in a file.
#[derive(Clone, Debug)]
pub enum Constant {
    Dense(Tensor),
    /// One that is carried but not computed with.
    Opaque {
        elem: ElemType,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub domain: String,
    pub op_type: String,
    /// An empty name is an optional input left out. The same goes for outputs.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: BTreeMap<String, Attribute>,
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
}
