//! A precision for each node.

use std::collections::HashSet;

use halfwise_graph::{DType, Error, Model, Node};

use crate::flow::Flow;
use crate::{Reason, placement, rewrite, rules};

/// Who will run the rewritten graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// Our engine, where a half-precision node may take float32 parameters at any opset.
    Session,
    /// Any runtime, so every node keeps to its schema.
    File,
}

/// What to plan for. Nodes are named by [`Node::display_name`].
#[derive(Clone, Debug)]
pub struct Request {
    /// Float16 or bfloat16.
    pub half: DType,
    pub target: Target,
    /// Nodes that must stay in float32.
    pub keep_f32: HashSet<String>,
    /// Nodes seen to overflow. They stay in float32, and so does whatever carries their results on.
    pub overflowed: HashSet<String>,
}

impl Request {
    pub fn new(half: DType, target: Target) -> Self {
        Self { half, target, keep_f32: HashSet::new(), overflowed: HashSet::new() }
    }
}

/// What becomes of a node that computes in float32.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    Half,
    Float32(Reason),
}

/// A decision for each node of a model, subgraphs included.
pub struct Plan<'a> {
    model: &'a Model,
    half: DType,
    flow: Flow<'a>,
    decisions: Vec<Decision>,
}

impl<'a> Plan<'a> {
    /// Plans by the static rules, in time linear in the nodes and weights.
    pub fn new(model: &'a Model, request: &Request) -> Result<Self, Error> {
        let flow = Flow::new(model, request)?;
        let decisions = placement::decide(&flow, &rules::pins(&flow, request));
        Ok(Self { model, half: request.half, flow, decisions })
    }

    /// The nodes that compute with float32 values, in running order.
    pub fn decisions(&self) -> impl Iterator<Item = (&'a Node, Decision)> {
        let steps = self.flow.steps.iter().zip(&self.decisions);
        steps.filter(|(step, _)| step.computes()).map(|(step, &decision)| (step.node, decision))
    }

    /// The model with its casts in place. It shares the weights of the original.
    pub fn apply(&self) -> Model {
        let graph = rewrite::rewrite(&self.model.graph, &self.flow, &self.decisions, self.half);
        Model { graph, ..self.model.clone() }
    }
}
