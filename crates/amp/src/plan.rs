//! A precision for each node.

use halfwise_graph::{Error, Model, Node};

use crate::calibrate::Findings;
use crate::flat::{FlatGraph, Vertex};
use crate::measure::Ranges;
use crate::repair::{Evidence, Repair, costs};
use crate::{Decision, Reason, Request, Target, placement, rewrite, rules};

/// A decision for each node of a model, subgraphs included.
pub struct PrecisionPlan<'a> {
    model: &'a Model,
    request: Request,
    flat: FlatGraph<'a>,
    findings: Findings,
    is_forced: Vec<bool>,
    decisions: Vec<Decision>,
}

impl<'a> PrecisionPlan<'a> {
    /// Plans by the static rules, in time linear in the nodes and weights.
    pub fn new(model: &'a Model, request: &Request) -> Result<Self, Error> {
        let flat = FlatGraph::new(model, request)?;
        let is_forced = |vertex: &Vertex| {
            let name = vertex.node.display_name();
            request.force_half.contains(name)
                && !request.keep_f32.contains(name)
                && vertex.ports.obstacle.is_none()
        };
        let (findings, is_forced) = (Findings::none(&flat), flat.vertices.iter().map(is_forced).collect());
        let mut plan =
            Self { model, request: request.clone(), flat, findings, is_forced, decisions: Vec::new() };
        plan.decide();
        Ok(plan)
    }

    /// Plans again, knowing the ranges of the float32 model's values.
    pub fn calibrate(&mut self, ranges: &Ranges, tolerance: f64) {
        self.findings = Findings::of(&self.flat, ranges, self.request.half, tolerance);
        // A session has seen too few inputs to relax a rule.
        if self.request.target == Target::Session {
            self.findings.fits.fill(false);
        }
        self.decide();
    }

    /// Moves to float32 the nodes that cause the most error at the least cost. Returns whether any
    /// were left to move.
    pub fn repair(&mut self, evidence: &Evidence) -> bool {
        let Self { flat, decisions, is_forced, .. } = &*self;
        let moves = Repair { flat, decisions, is_forced, half: self.request.half, evidence }.moves();
        moves.iter().for_each(|(&vertex, &reason)| self.findings.pins[vertex] = Some(reason));
        self.decide();
        !moves.is_empty()
    }

    /// What half precision gains in this plan. The unit serves only to compare plans of one model.
    pub fn gain(&self) -> f64 {
        costs(&self.flat, &self.decisions).iter().sum()
    }

    /// Moves to float32 a node that fails in half precision. Returns whether it was free to move.
    pub fn exclude(&mut self, name: &str) -> bool {
        let is_free = |&id: &usize| self.decisions[id] == Decision::Half && !self.is_forced[id];
        let named =
            (0..self.flat.vertices.len()).filter(|&id| self.flat.vertices[id].node.display_name() == name);
        let vertices: Vec<_> = named.filter(is_free).collect();
        vertices
            .iter()
            .for_each(|&vertex| self.findings.pins[vertex] = Some(Reason::Fails(self.request.half)));
        self.decide();
        !vertices.is_empty()
    }

    fn decide(&mut self) {
        let settled = self.request.target == Target::File && was_converted(self.model);
        let mut pins = rules::pins(&self.flat, &self.request, &self.findings.fits);
        for (id, pin) in pins.iter_mut().enumerate() {
            *pin = match *pin {
                _ if self.is_forced[id] => None,
                Some(Reason::Requested) => *pin,
                _ => self.findings.pins[id].or(*pin).or(settled.then_some(Reason::Settled)),
            };
        }
        self.decisions = placement::decide(&self.flat, &pins, &self.is_forced);
    }

    /// The nodes that compute with float32 values, in running order.
    pub fn decisions(&self) -> impl Iterator<Item = (&'a Node, Decision)> {
        let vertices = self.flat.vertices.iter().zip(&self.decisions);
        vertices.filter(|(vertex, _)| vertex.computes()).map(|(vertex, &decision)| (vertex.node, decision))
    }

    /// How many nodes go to half precision although none of their values has a range.
    pub fn unmeasured(&self, ranges: &Ranges) -> usize {
        let is_unmeasured = |&id: &usize| {
            let value = &self.flat.values[id];
            value.producer.is_some() && !value.is_constant && !ranges.contains_key(value.name)
        };
        let vertices = self.flat.vertices.iter().zip(&self.decisions);
        vertices
            .filter(|(vertex, decision)| {
                **decision == Decision::Half && vertex.outputs.iter().all(is_unmeasured)
            })
            .count()
    }

    /// The model with its casts in place. It shares the weights that it leaves alone with the original.
    pub fn apply(&self) -> Result<Model, Error> {
        let graph = rewrite::rewrite(&self.model.graph, &self.flat, &self.decisions, &self.request)?;
        Ok(Model { graph, ..self.model.clone() })
    }
}

/// Whether the model came from a plan for a file. What that left in float32, it left for a reason.
pub fn was_converted(model: &Model) -> bool {
    let is_ours = |node: &Node| node.is("Cast") && node.name.starts_with(rewrite::CAST_PREFIX);
    let mut found = false;
    model.graph.walk(&mut |graph| found |= graph.nodes.iter().any(is_ours));
    found
}
