//! The lists that a flat graph consists of.

use std::collections::HashMap;

use halfwise_graph::{Class, Node};
use halfwise_kernels::Cpu;

use super::ports::Ports;
use super::value::{Demand, FlatValue, ValueId, VertexId};
use crate::Target;

/// A node, or a link between a node and its subgraph.
pub struct Vertex<'a> {
    pub node: &'a Node,
    pub class: Class,
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
    pub ports: Ports,
    pub bodies: Vec<FlatScope<'a>>,
    /// Whether it is no node, but the passing of one value into or out of `node`'s subgraph.
    pub(super) is_link: bool,
}

impl Vertex<'_> {
    pub fn inputs_as(&self, demands: &[Demand]) -> impl Iterator<Item = ValueId> {
        self.inputs
            .iter()
            .zip(&self.ports.demands)
            .filter(|(_, demand)| demands.contains(demand))
            .map(|(&id, _)| id)
    }

    /// The inputs whose elements flow into the result.
    pub fn operands(&self) -> impl Iterator<Item = ValueId> {
        self.inputs_as(&[Demand::Data, Demand::Operand])
    }

    /// Whether it is a node with float32 arithmetic to decide on.
    pub fn computes(&self) -> bool {
        let reads_floats = self.ports.demands.iter().any(|&demand| demand != Demand::Any);
        !self.is_link && (reads_floats || self.ports.follows.contains(&true))
    }
}

/// Where one graph lies in the flat graph.
#[derive(Default)]
pub struct FlatScope<'a> {
    /// The values of its inputs and initializers.
    pub given: Vec<ValueId>,
    /// The vertex of each of its nodes.
    pub vertices: Vec<VertexId>,
    pub(super) names: HashMap<&'a str, ValueId>,
}

/// The vertices are in running order.
pub struct FlatGraph<'a> {
    pub cpu: Cpu,
    pub target: Target,
    /// As [requested](crate::Request::spares_activations).
    pub spares_activations: bool,
    /// That of the standard domain.
    pub opset: i64,
    pub vertices: Vec<Vertex<'a>>,
    pub values: Vec<FlatValue<'a>>,
    pub main: FlatScope<'a>,
}

impl<'a> FlatGraph<'a> {
    /// The vertices that are nodes.
    pub fn nodes(&self) -> impl Iterator<Item = &Vertex<'a>> {
        self.vertices.iter().filter(|vertex| !vertex.is_link)
    }
}
