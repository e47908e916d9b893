//! Finds the node at which a half-precision model parts from its float32 original.

use std::collections::HashMap;

use halfwise_graph::{DType, Error, Graph, Model, Node};

use crate::calibrate::vanishing;
use crate::contents::HalfRange;
use crate::flow::{Flow, Step, Value, ValueId};
use crate::measure::{AS_IF_INFINITE, Errors, Range, Ranges};
use crate::rewrite::CAST_PREFIX;
use crate::typed::is_half;
use crate::{Reason, Request, Target};

/// An overflow can hide for this many steps: the reciprocal of an infinite norm is zero, which is
/// close to the tiny number that it should be.
const LONGEST_GAP: u8 = 2;

/// For each value of a candidate, the name of the reference's value that it stands for.
pub type Counterparts = HashMap<String, String>;

/// Converters keep the name of a value or that of its node, and put casts between.
pub fn counterparts(reference: &Graph, candidate: &Graph) -> Counterparts {
    let (mut found, mut nodes) = (Counterparts::new(), HashMap::new());
    reference.walk(&mut |graph| {
        found.extend(graph.definitions().map(|name| (name.to_owned(), name.to_owned())));
        for node in &graph.nodes {
            let key = (node.display_name(), &*node.op_type);
            nodes.entry(key).and_modify(|ambiguous| *ambiguous = None).or_insert(Some(node));
        }
    });
    candidate.walk(&mut |graph| {
        for node in &graph.nodes {
            let originals = match nodes.get(&(node.display_name(), &*node.op_type)) {
                Some(Some(original)) => original.outputs.clone(),
                _ if node.is("Cast") || node.is("Identity") => {
                    node.input(0).and_then(|name| found.get(name)).cloned().into_iter().collect()
                }
                _ => Vec::new(),
            };
            for (name, original) in node.outputs.iter().zip(originals) {
                found.entry(name.clone()).or_insert(original);
            }
        }
    });
    found
}

/// What goes wrong at a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Overflows,
    Vanishes,
    Drifts,
}

pub struct Culprit<'a> {
    pub node: &'a Node,
    pub fault: Fault,
    /// Words that follow the node's name.
    pub description: String,
}

/// What running both models showed.
pub struct Diagnosis<'a> {
    pub half: DType,
    pub counterparts: &'a Counterparts,
    pub reference: &'a Ranges,
    pub candidate: &'a Ranges,
    pub errors: &'a Errors,
    /// The candidate's outputs that are too far off.
    pub failed: &'a [String],
    /// The error from which a value counts as wrong.
    pub threshold: f64,
}

impl Diagnosis<'_> {
    /// The first node of a chain of wrong values that ends in a failed output. An error
    /// that later nodes undo is thus passed over. If no output failed, the first node that overflows.
    pub fn culprit<'m>(&self, candidate: &'m Model) -> Result<Option<Culprit<'m>>, Error> {
        let flow = Flow::outline(candidate, &Request::new(self.half, Target::File))?;
        let is_suspect = self.suspects(&flow);
        let wrong = flow.values.iter().enumerate().filter(|&(id, value)| match self.failed {
            [] => self.overflow_time(value.name).is_some(),
            _ => is_suspect[id] && self.is_wrong(value.name),
        });
        let makers: HashMap<_, _> =
            flow.nodes().flat_map(|step| step.outputs.iter().map(move |&id| (id, step))).collect();
        let mut wrong: Vec<_> =
            wrong.filter_map(|(id, value)| Some((id, value.name, *makers.get(&id)?))).collect();
        // The user knows the source's nodes, but not the casts that a plan put between them.
        wrong.sort_by_key(|(_, _, step)| step.node.name.starts_with(CAST_PREFIX));
        // In a loop, the first to overflow need not be the first in the graph.
        let earliest =
            wrong.iter().filter_map(|it| Some((self.overflow_time(it.1)?, it))).min_by_key(|it| it.0);
        let first = wrong.first().map(|first| match earliest {
            Some((_, earliest)) if self.overflow_time(first.1).is_some() => earliest,
            _ => first,
        });
        Ok(first.map(|&(id, _, step)| self.describe(&flow, step, id)))
    }

    /// Which values are in such a chain.
    fn suspects(&self, flow: &Flow) -> Vec<bool> {
        let start =
            |value: &Value| if self.failed.iter().any(|name| name == value.name) { 0 } else { u8::MAX };
        // For each value, how many steps lie between it and a chain.
        let mut gaps: Vec<_> = flow.values.iter().map(start).collect();
        for step in flow.steps.iter().rev() {
            let gap = step.outputs.iter().map(|&id| gaps[id]).min().unwrap_or(u8::MAX);
            for &id in step.inputs.iter().filter(|&&id| !flow.values[id].name.is_empty()) {
                let name = flow.values[id].name;
                let joins = match gap {
                    0 => self.is_wrong(name) || !self.errors.contains_key(name),
                    _ => gap <= LONGEST_GAP && self.overflow_time(name).is_some(),
                };
                gaps[id] = gaps[id].min(if joins { 0 } else { gap.saturating_add(1) });
            }
        }
        gaps.into_iter().map(|gap| gap == 0).collect()
    }

    fn is_wrong(&self, name: &str) -> bool {
        let threshold = if self.candidate.contains_key(name) { self.threshold } else { 0.0 };
        self.errors.get(name).is_some_and(|&error| error > threshold)
            || self.overflow_time(name).is_some()
            || self.failed.iter().any(|failed| failed == name)
    }

    fn original(&self, name: &str) -> Option<&Range> {
        self.reference.get(self.counterparts.get(name)?)
    }

    /// When the value first held an infinity or a NaN, if it holds more of them than it should.
    fn overflow_time(&self, name: &str) -> Option<u64> {
        let (range, original) = (self.candidate.get(name)?, self.original(name)?.magnitude);
        let is_meant =
            original.largest >= AS_IF_INFINITE && self.errors.get(name).is_none_or(|it| it.is_finite());
        range.first_not_finite.filter(|_| range.magnitude.not_finite > original.not_finite && !is_meant)
    }

    fn describe<'m>(&self, flow: &Flow, step: &Step<'m>, id: ValueId) -> Culprit<'m> {
        let (value, half) = (&flow.values[id], self.half);
        let (original, error) =
            (self.original(value.name), self.errors.get(value.name).copied().unwrap_or(0.0));
        let vanishes = original
            .filter(|it| is_half(value.ty) && it.loss > error / 2.0)
            .and_then(|it| vanishing(it, half, false));
        let (fault, description) = match (self.overflow_time(value.name), vanishes) {
            (Some(_), _) => {
                let largest = original.map_or(0.0, |range| range.magnitude.largest);
                let description = match is_half(value.ty) && largest > HalfRange::of(half).largest {
                    true => Reason::Reaches { largest, half, is_input: false }.to_string(),
                    false => "yields infinities or NaN where float32 does not".to_owned(),
                };
                (Fault::Overflows, description)
            }
            (None, Some(reason)) => (Fault::Vanishes, reason.to_string()),
            _ if !self.candidate.contains_key(value.name) => {
                (Fault::Drifts, "yields other integers or truth values than float32 does".to_owned())
            }
            _ if original.is_some_and(|it| {
                it.magnitude.not_finite > self.candidate[value.name].magnitude.not_finite
            }) =>
            {
                (Fault::Drifts, "yields finite values where float32 has infinities or NaN".to_owned())
            }
            _ if self.candidate[value.name].magnitude.largest == 0.0 => {
                (Fault::Vanishes, "yields only zeros where float32 does not".to_owned())
            }
            _ => (Fault::Drifts, format!("has an error of {error:.1e}, and is the first to be so far off")),
        };
        Culprit { node: step.node, fault, description }
    }
}
