//! A precision for each node.

use std::collections::HashSet;

use halfwise_graph::{DType, Error, Model, Node};
use halfwise_kernels::Cpu;

use crate::calibrate::Findings;
use crate::flow::{Flow, Step};
use crate::measure::Ranges;
use crate::repair::{Evidence, Repair};
use crate::{Reason, placement, rewrite, rules};

/// Who will run the rewritten graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// Our engine, where a half-precision node may take float32 parameters at any opset. Weights stay
    /// as they are, and casts follow them.
    Session,
    /// Any runtime, so every node keeps to its schema. Weights are stored in half precision.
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
    /// If given, so must every other node that [computes](halfwise_graph::computes) at run time.
    pub only_half: Option<HashSet<String>>,
    /// Other nodes that go to half precision wherever their schemas allow.
    pub force_half: HashSet<String>,
    /// Initializers that are only the defaults of inputs, and so keep their types.
    pub defaults: HashSet<String>,
    /// Whether float32 inputs and outputs become half precision.
    pub half_io: bool,
    /// What scans and converts the weights. The default is the calling thread.
    pub cpu: Option<Cpu>,
}

impl Request {
    pub fn new(half: DType, target: Target) -> Self {
        let [keep_f32, force_half, defaults] = Default::default();
        Self { half, target, keep_f32, only_half: None, force_half, defaults, half_io: false, cpu: None }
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
    request: Request,
    flow: Flow<'a>,
    findings: Findings,
    is_forced: Vec<bool>,
    decisions: Vec<Decision>,
}

impl<'a> Plan<'a> {
    /// Plans by the static rules, in time linear in the nodes and weights.
    pub fn new(model: &'a Model, request: &Request) -> Result<Self, Error> {
        let flow = Flow::new(model, request)?;
        let is_forced = |step: &Step| {
            let name = step.node.display_name();
            request.force_half.contains(name)
                && !request.keep_f32.contains(name)
                && step.ports.obstacle.is_none()
        };
        let (findings, is_forced) = (Findings::none(&flow), flow.steps.iter().map(is_forced).collect());
        let mut plan =
            Self { model, request: request.clone(), flow, findings, is_forced, decisions: Vec::new() };
        plan.decide();
        Ok(plan)
    }

    /// Plans again, knowing the ranges of the float32 model's values.
    pub fn calibrate(&mut self, ranges: &Ranges, tolerance: f64) {
        self.findings = Findings::of(&self.flow, ranges, self.request.half, tolerance);
        // A session has seen too few inputs to relax a rule.
        if self.request.target == Target::Session {
            self.findings.fits.fill(false);
        }
        self.decide();
    }

    /// Moves to float32 the nodes that cause the most error at the least cost. Returns whether any
    /// were left to move.
    pub fn repair(&mut self, evidence: &Evidence) -> bool {
        let Self { flow, decisions, is_forced, .. } = &*self;
        let moves = Repair { flow, decisions, is_forced, half: self.request.half, evidence }.moves();
        moves.iter().for_each(|(&step, &reason)| self.findings.pins[step] = Some(reason));
        self.decide();
        !moves.is_empty()
    }

    /// Moves to float32 a node that fails in half precision. Returns whether it was free to move.
    pub fn exclude(&mut self, name: &str) -> bool {
        let is_free = |&id: &usize| self.decisions[id] == Decision::Half && !self.is_forced[id];
        let named = (0..self.flow.steps.len()).filter(|&id| self.flow.steps[id].node.display_name() == name);
        let steps: Vec<_> = named.filter(is_free).collect();
        steps.iter().for_each(|&step| self.findings.pins[step] = Some(Reason::Fails(self.request.half)));
        self.decide();
        !steps.is_empty()
    }

    fn decide(&mut self) {
        let settled = self.request.target == Target::File && was_converted(self.model);
        let mut pins = rules::pins(&self.flow, &self.request, &self.findings.fits);
        for (id, pin) in pins.iter_mut().enumerate() {
            *pin = match *pin {
                _ if self.is_forced[id] => None,
                Some(Reason::Requested) => *pin,
                _ => self.findings.pins[id].or(*pin).or(settled.then_some(Reason::Settled)),
            };
        }
        self.decisions = placement::decide(&self.flow, &pins, &self.is_forced);
    }

    /// The nodes that compute with float32 values, in running order.
    pub fn decisions(&self) -> impl Iterator<Item = (&'a Node, Decision)> {
        let steps = self.flow.steps.iter().zip(&self.decisions);
        steps.filter(|(step, _)| step.computes()).map(|(step, &decision)| (step.node, decision))
    }

    /// How many nodes go to half precision although none of their values has a range.
    pub fn unmeasured(&self, ranges: &Ranges) -> usize {
        let is_unmeasured = |&id: &usize| {
            let value = &self.flow.values[id];
            value.producer.is_some() && !value.is_constant && !ranges.contains_key(value.name)
        };
        let steps = self.flow.steps.iter().zip(&self.decisions);
        steps
            .filter(|(step, decision)| **decision == Decision::Half && step.outputs.iter().all(is_unmeasured))
            .count()
    }

    /// The model with its casts in place. It shares the weights that it leaves alone with the original.
    pub fn apply(&self) -> Result<Model, Error> {
        let graph = rewrite::rewrite(&self.model.graph, &self.flow, &self.decisions, &self.request)?;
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
