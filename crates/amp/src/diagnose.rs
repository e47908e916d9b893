//! Finds the node at which a half-precision model parts from its float32 original.

use std::collections::HashMap;

use halfwise_graph::{DType, Error, Graph, Model, Node};

use crate::calibrate::vanishing;
use crate::flat::{FlatGraph, FlatValue, ValueId, Vertex};
use crate::half_range::HalfRange;
use crate::measure::{AS_IF_INFINITE, Errors, Ranges, ValueRange};
use crate::rewrite::CAST_PREFIX;
use crate::typed::is_half;
use crate::{Reason, Request, Target};

/// An overflow can hide for this many vertices: the reciprocal of an infinite norm is zero, which is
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
pub enum Symptom {
    Overflows,
    Vanishes,
    Drifts,
}

pub struct Suspect<'a> {
    pub node: &'a Node,
    pub fault: Symptom,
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
    pub fn culprit<'m>(&self, candidate: &'m Model) -> Result<Option<Suspect<'m>>, Error> {
        let flat = FlatGraph::outline(candidate, &Request::new(self.half, Target::File))?;
        let is_suspect = self.suspects(&flat);
        let wrong = flat.values.iter().enumerate().filter(|&(id, value)| match self.failed {
            [] => self.overflow_time(value.name).is_some(),
            _ => is_suspect[id] && self.is_wrong(value.name),
        });
        let makers: HashMap<_, _> =
            flat.nodes().flat_map(|vertex| vertex.outputs.iter().map(move |&id| (id, vertex))).collect();
        let wrong = wrong.filter_map(|(id, value)| Some((id, value.name, *makers.get(&id)?)));
        // The user knows the source's nodes, but not the casts that a plan put between them.
        let (casts, mut wrong): (Vec<_>, Vec<_>) =
            wrong.partition(|(_, _, vertex)| vertex.node.name.starts_with(CAST_PREFIX));
        wrong.extend(casts);
        // In a loop, the first to overflow need not be the first in the graph.
        let earliest =
            wrong.iter().filter_map(|it| Some((self.overflow_time(it.1)?, it))).min_by_key(|it| it.0);
        let first = wrong.first().map(|first| match earliest {
            Some((_, earliest)) if self.overflow_time(first.1).is_some() => earliest,
            _ => first,
        });
        Ok(first.map(|&(id, _, vertex)| self.describe(&flat, vertex, id)))
    }

    /// Which values are in such a chain.
    fn suspects(&self, flat: &FlatGraph) -> Vec<bool> {
        let start =
            |value: &FlatValue| if self.failed.iter().any(|name| name == value.name) { 0 } else { u8::MAX };
        // For each value, how many vertices lie between it and a chain.
        let mut gaps: Vec<_> = flat.values.iter().map(start).collect();
        for vertex in flat.vertices.iter().rev() {
            let gap = vertex.outputs.iter().map(|&id| gaps[id]).min().unwrap_or(u8::MAX);
            for &id in vertex.inputs.iter().filter(|&&id| !flat.values[id].name.is_empty()) {
                let name = flat.values[id].name;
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

    fn original(&self, name: &str) -> Option<&ValueRange> {
        self.reference.get(self.counterparts.get(name)?)
    }

    /// When the value first held an infinity or a NaN, if it holds more of them than it should.
    fn overflow_time(&self, name: &str) -> Option<u64> {
        let (range, original) = (self.candidate.get(name)?, self.original(name)?.magnitude);
        let is_meant =
            original.largest >= AS_IF_INFINITE && self.errors.get(name).is_none_or(|it| it.is_finite());
        range.first_not_finite.filter(|_| range.magnitude.not_finite > original.not_finite && !is_meant)
    }

    fn describe<'m>(&self, flat: &FlatGraph, vertex: &Vertex<'m>, id: ValueId) -> Suspect<'m> {
        let (value, half) = (&flat.values[id], self.half);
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
                (Symptom::Overflows, description)
            }
            (None, Some(reason)) => (Symptom::Vanishes, reason.to_string()),
            _ if !self.candidate.contains_key(value.name) => {
                (Symptom::Drifts, "yields other integers or truth values than float32 does".to_owned())
            }
            _ if original.is_some_and(|it| {
                it.magnitude.not_finite > self.candidate[value.name].magnitude.not_finite
            }) =>
            {
                (Symptom::Drifts, "yields finite values where float32 has infinities or NaN".to_owned())
            }
            _ if self.candidate[value.name].magnitude.largest == 0.0 => {
                (Symptom::Vanishes, "yields only zeros where float32 does not".to_owned())
            }
            _ => (Symptom::Drifts, format!("has an error of {error:.1e}, and is the first to be so far off")),
        };
        Suspect { node: vertex.node, fault, description }
    }
}
