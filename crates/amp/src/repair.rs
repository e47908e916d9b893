//! Finds the roundings that cause an output's error, and the cheapest vertices to move to be rid of them.
//!
//! Roundings are independent, so their squared errors add up. Blame for the squared error of an
//! output flows backwards through the graph. A vertex hands it to its inputs in proportion to their
//! measured errors. At each value, the part that the value's own rounding explains stays, and the
//! rest flows on. Whatever amplifies an error therefore passes the blame to where it was made.

use std::collections::{BTreeMap, HashMap};

use halfwise_graph::{DType, Property};

use crate::calibrate::{range_of, vanishing};
use crate::flat::{Demand, FlatGraph, ValueId, Vertex, VertexId};
use crate::half_range::HalfRange;
use crate::measure::{Errors, Ranges};
use crate::placement::gains;
use crate::{Decision, Reason, Target};

/// Lets some blame reach a value whose sketch shows no error, for when nothing else is left to try.
const TRACE_OF_ERROR: f64 = 1e-40;
/// What it costs to move a product, and to move all the weights. Any other vertex costs 1.
const PRODUCT_COST: f64 = 8.0;
const WEIGHTS_COST: f64 = 200.0;
/// A file is also converted to be small, so there a large table is among the last things to move.
const FILE_WEIGHTS_COST: f64 = 1000.0;
/// The share of the blame that is worth a round of its own.
const PROMISING: f64 = 0.25;

/// What a run of the candidate showed.
pub struct Evidence<'a> {
    /// From the float32 model.
    pub ranges: &'a Ranges,
    pub errors: &'a Errors,
    /// The values that are too far off.
    pub failed: &'a [String],
    /// The share of their squared error that has to go.
    pub excess: f64,
}

/// The rounding of one value on its way into one vertex.
struct RoundedInput {
    /// The half-precision vertices on either side, which all must move to undo it.
    vertices: Vec<VertexId>,
    value: ValueId,
    blame: f64,
}

pub struct Repair<'a> {
    pub flat: &'a FlatGraph<'a>,
    pub decisions: &'a [Decision],
    /// For each vertex, whether the user wants it in half precision come what may.
    pub is_forced: &'a [bool],
    pub half: DType,
    pub evidence: &'a Evidence<'a>,
}

impl Repair<'_> {
    /// The vertices to move to float32. There are none if nothing is left that could help, short of
    /// giving up the last product.
    pub fn moves(&self) -> HashMap<VertexId, Reason> {
        let mut roundings = self.roundings();
        let total: f64 = roundings.iter().map(|it| it.blame).sum();
        roundings.iter_mut().for_each(|it| it.blame /= total);
        roundings.retain(|it| it.blame > 0.0 && !it.vertices.iter().any(|&vertex| self.is_forced[vertex]));
        let costs = costs(self.flat, self.decisions);
        let worth =
            |it: &RoundedInput| it.blame / it.vertices.iter().map(|&vertex| costs[vertex]).sum::<f64>();
        roundings.sort_by(|a, b| worth(b).total_cmp(&worth(a)));
        let mut around = vec![Vec::new(); costs.len()];
        roundings.iter().for_each(|it| it.vertices.iter().for_each(|&vertex| around[vertex].push(it)));

        let mut choice = Selection { around, vertices: BTreeMap::new(), removed: 0.0 };
        self.choose(&mut choice, &roundings, &costs);
        choice.trim(self.evidence.excess);
        let reason = |(&vertex, &value): (&VertexId, &ValueId)| {
            (vertex, self.reason(vertex, value, choice.blame(vertex)))
        };
        choice.vertices.iter().map(reason).collect()
    }

    /// Undoes `roundings` in their order until enough of the error is gone.
    fn choose(&self, choice: &mut Selection, roundings: &[RoundedInput], costs: &[f64]) {
        let is_product =
            |vertex: &VertexId| self.is_half(*vertex) && gains(self.flat, &self.flat.vertices[*vertex]);
        let mut products = (0..costs.len()).filter(is_product).count();
        // Blame is an estimate, so a round stakes at most half of what is left before measuring again.
        let (budget, mut spent) = (costs.iter().sum::<f64>() / 2.0, 0.0);
        for rounding in roundings {
            let vertices: Vec<_> =
                rounding.vertices.iter().copied().filter(|it| !choice.vertices.contains_key(it)).collect();
            let lost = vertices.iter().filter(|vertex| is_product(vertex)).count();
            if lost > 0 && lost == products {
                continue;
            }
            // An error that reaches both sides of a difference cancels, yet is blamed. So what is
            // cheap and promising is tried before anything far dearer.
            let cost: f64 = vertices.iter().map(|&vertex| costs[vertex]).sum();
            if lost > 0 && cost > spent && choice.removed >= PROMISING {
                break;
            }
            (products, spent) = (products - lost, spent + cost);
            for vertex in vertices {
                choice.vertices.insert(vertex, rounding.value);
                choice.removed += choice.owed_to(vertex);
            }
            if choice.removed >= self.evidence.excess || spent >= budget {
                break;
            }
        }
    }

    fn is_half(&self, vertex: VertexId) -> bool {
        self.decisions[vertex] == Decision::Half
    }

    fn reason(&self, vertex: VertexId, value: ValueId, share: f64) -> Reason {
        let value = &self.flat.values[value];
        let range = range_of(value, self.evidence.ranges);
        range
            .and_then(|it| vanishing(it, self.half, value.producer != Some(vertex)))
            .unwrap_or(Reason::Drift(share))
    }

    fn roundings(&self) -> Vec<RoundedInput> {
        let mut ledger = Ledger { blame: vec![0.0; self.flat.values.len()], roundings: Vec::new() };
        for (id, value) in self.flat.values.iter().enumerate() {
            if self.evidence.failed.iter().any(|name| name == value.name) {
                self.charge(&mut ledger, id, None, 1.0);
            }
        }
        for (id, vertex) in self.flat.vertices.iter().enumerate().rev() {
            let blame: f64 = vertex.outputs.iter().map(|&output| ledger.blame[output]).sum();
            let reader = |demand: &Demand| (*demand == Demand::Data && self.is_half(id)).then_some(id);
            let inputs = || vertex.inputs.iter().copied().zip(vertex.ports.demands.iter().map(reader));
            let weights: Vec<_> =
                inputs().map(|(input, reader)| self.weight(vertex, input, reader)).collect();
            let total: f64 = weights.iter().sum();
            for ((input, reader), weight) in inputs().zip(weights).filter(|(_, weight)| blame * weight > 0.0)
            {
                self.charge(&mut ledger, input, reader, blame * (weight / total));
            }
        }
        ledger.roundings
    }

    /// Divides blame between the rounding of a value for a half-precision `reader` and what came before.
    fn charge(&self, ledger: &mut Ledger, value: ValueId, reader: Option<VertexId>, blame: f64) {
        let vertices: Vec<_> = self.half_producer(value).into_iter().chain(reader).collect();
        let own = match vertices.is_empty() {
            true => 0.0,
            false => (self.squared_loss(value) / self.squared_error(value, reader)).min(1.0),
        };
        ledger.blame[value] += blame * (1.0 - own);
        if own > 0.0 {
            ledger.roundings.push(RoundedInput { vertices, value, blame: blame * own });
        }
    }

    fn half_producer(&self, value: ValueId) -> Option<VertexId> {
        self.flat.values[value].producer.filter(|&vertex| self.is_half(vertex))
    }

    fn squared_loss(&self, value: ValueId) -> f64 {
        let measured = range_of(&self.flat.values[value], self.evidence.ranges).map(|range| range.loss);
        measured.unwrap_or(HalfRange::of(self.half).rounding).min(1.0).powi(2) + TRACE_OF_ERROR
    }

    /// The squared relative error of a value as it arrives at a vertex.
    fn squared_error(&self, id: ValueId, reader: Option<VertexId>) -> f64 {
        let value = &self.flat.values[id];
        let made = match self.evidence.errors.get(value.name) {
            Some(error) if self.evidence.ranges.contains_key(value.name) => error.min(1.0).powi(2),
            Some(share) => *share,
            // A sequence is not measured, but carries the errors of its tensors.
            None if value.is_activation() && !value.name.is_empty() => self.squared_loss(id),
            None if self.half_producer(id).is_some() => self.squared_loss(id),
            None => 0.0,
        };
        let is_cast = reader.is_some() && self.half_producer(id).is_none();
        made + if is_cast { self.squared_loss(id) } else { TRACE_OF_ERROR }
    }

    /// How much an input's error counts in the vertex's result.
    fn weight(&self, vertex: &Vertex, input: ValueId, reader: Option<VertexId>) -> f64 {
        let error = self.squared_error(input, reader);
        let size = |id: ValueId| {
            let value = &self.flat.values[id];
            let measured = range_of(value, self.evidence.ranges).map(|range| range.magnitude.typical());
            measured.or(value.contents.map(|it| it.typical)).map(f64::from).filter(|it| it.is_normal())
        };
        match vertex.node {
            // Links carry the blame for its values. Only a condition that differs is left.
            _ if !vertex.bodies.is_empty() => {
                let name = self.flat.values[input].name;
                self.evidence
                    .errors
                    .get(name)
                    .filter(|_| !self.evidence.ranges.contains_key(name))
                    .map_or(0.0, |it| *it)
            }
            // In a sum, absolute errors count.
            node if node.has(Property::Adds) => {
                let sizes = size(input).zip(vertex.outputs.first().and_then(|&id| size(id)));
                let is_exact = error <= 2.0 * TRACE_OF_ERROR;
                sizes
                    .filter(|_| !is_exact)
                    .map_or(error, |(own, result)| error * (own / result).max(1e-12).powi(2))
            }
            _ => error,
        }
    }
}

/// What it would cost to move each vertex to float32.
pub fn costs(flat: &FlatGraph, decisions: &[Decision]) -> Vec<f64> {
    let weights = |vertex: &Vertex| {
        // Rows that were gathered from a table have its contents too, but are not weights.
        let constants = vertex.operands().map(|id| &flat.values[id]).filter(|it| it.is_constant);
        constants.filter_map(|it| it.contents).map(|it| it.len).sum::<usize>() as f64
    };
    let all_weights = flat.vertices.iter().map(weights).sum::<f64>().max(1.0);
    let weights_cost = if flat.target == Target::File { FILE_WEIGHTS_COST } else { WEIGHTS_COST };
    let cost =
        |(vertex, decision): (&Vertex, &Decision)| match (*decision == Decision::Half, gains(flat, vertex)) {
            (false, _) => 0.0,
            (true, false) => 1.0,
            (true, true) => PRODUCT_COST + weights_cost * weights(vertex) / all_weights,
        };
    flat.vertices.iter().zip(decisions).map(cost).collect()
}

struct Ledger {
    /// For each value, the blame that its producer has yet to hand on.
    blame: Vec<f64>,
    roundings: Vec<RoundedInput>,
}

/// The vertices chosen so far.
struct Selection<'a> {
    /// For each vertex, the roundings that it takes part in.
    around: Vec<Vec<&'a RoundedInput>>,
    /// Each with the value for whose sake it moves.
    vertices: BTreeMap<VertexId, ValueId>,
    /// The blame of the roundings that they undo.
    removed: f64,
}

impl Selection<'_> {
    fn blame(&self, vertex: VertexId) -> f64 {
        self.around[vertex].iter().map(|it| it.blame).sum()
    }

    /// The blame that would come back without this vertex.
    fn owed_to(&self, vertex: VertexId) -> f64 {
        let is_undone = |rounding: &&&RoundedInput| {
            rounding.vertices.iter().all(|vertex| self.vertices.contains_key(vertex))
        };
        self.around[vertex].iter().filter(is_undone).map(|it| it.blame).sum()
    }

    /// Takes back the cheap early choices that a later one has made needless.
    fn trim(&mut self, needed: f64) {
        let mut vertices: Vec<_> = self.vertices.keys().copied().collect();
        vertices.sort_by(|&a, &b| self.blame(a).total_cmp(&self.blame(b)));
        for vertex in vertices {
            if self.removed - self.owed_to(vertex) >= needed {
                self.removed -= self.owed_to(vertex);
                self.vertices.remove(&vertex);
            }
        }
    }
}
