//! Finds the roundings that cause an output's error, and the cheapest steps to move to be rid of them.
//!
//! Roundings are independent, so their squared errors add up. Blame for the squared error of an
//! output flows backwards through the graph. A step hands it to its inputs in proportion to their
//! measured errors. At each value, the part that the value's own rounding explains stays, and the
//! rest flows on. Whatever amplifies an error therefore passes the blame to where it was made.

use std::collections::{BTreeMap, HashMap};

use halfwise_graph::{DType, Property};

use crate::calibrate::{range_of, vanishing};
use crate::contents::HalfRange;
use crate::flow::{Flow, Step, StepId, ValueId};
use crate::measure::{Errors, Ranges};
use crate::placement::gains;
use crate::ports::Role;
use crate::{Decision, Reason};

/// Lets some blame reach a value whose sketch shows no error, for when nothing else is left to try.
const TRACE_OF_ERROR: f64 = 1e-40;
/// What it costs to move a product, and to move all the weights. Any other step costs 1.
const PRODUCT_COST: f64 = 8.0;
const WEIGHTS_COST: f64 = 200.0;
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

/// The rounding of one value on its way into one step.
struct Rounding {
    /// The half-precision steps on either side, which all must move to undo it.
    steps: Vec<StepId>,
    value: ValueId,
    blame: f64,
}

pub struct Repair<'a> {
    pub flow: &'a Flow<'a>,
    pub decisions: &'a [Decision],
    /// For each step, whether the user wants it in half precision come what may.
    pub is_forced: &'a [bool],
    pub half: DType,
    pub evidence: &'a Evidence<'a>,
}

impl Repair<'_> {
    /// The steps to move to float32. There are none if nothing is left that could help, short of
    /// giving up the last product.
    pub fn moves(&self) -> HashMap<StepId, Reason> {
        let mut roundings = self.roundings();
        let total: f64 = roundings.iter().map(|it| it.blame).sum();
        roundings.iter_mut().for_each(|it| it.blame /= total);
        roundings.retain(|it| it.blame > 0.0 && !it.steps.iter().any(|&step| self.is_forced[step]));
        let costs = self.costs();
        let worth = |it: &Rounding| it.blame / it.steps.iter().map(|&step| costs[step]).sum::<f64>();
        roundings.sort_by(|a, b| worth(b).total_cmp(&worth(a)));
        let mut around = vec![Vec::new(); costs.len()];
        roundings.iter().for_each(|it| it.steps.iter().for_each(|&step| around[step].push(it)));

        let mut choice = Choice { around, steps: BTreeMap::new(), removed: 0.0 };
        self.choose(&mut choice, &roundings, &costs);
        choice.trim(self.evidence.excess);
        let reason =
            |(&step, &value): (&StepId, &ValueId)| (step, self.reason(step, value, choice.blame(step)));
        choice.steps.iter().map(reason).collect()
    }

    /// Undoes `roundings` in their order until enough of the error is gone.
    fn choose(&self, choice: &mut Choice, roundings: &[Rounding], costs: &[f64]) {
        let is_product = |step: &StepId| self.is_half(*step) && gains(self.flow, &self.flow.steps[*step]);
        let mut products = (0..costs.len()).filter(is_product).count();
        // Blame is an estimate, so a round stakes at most half of what is left before measuring again.
        let (budget, mut spent) = (costs.iter().sum::<f64>() / 2.0, 0.0);
        for rounding in roundings {
            let steps: Vec<_> =
                rounding.steps.iter().copied().filter(|it| !choice.steps.contains_key(it)).collect();
            let lost = steps.iter().filter(|step| is_product(step)).count();
            if lost > 0 && lost == products {
                continue;
            }
            // An error that reaches both sides of a difference cancels, yet is blamed. So what is
            // cheap and promising is tried before anything far dearer.
            let cost: f64 = steps.iter().map(|&step| costs[step]).sum();
            if lost > 0 && cost > spent && choice.removed >= PROMISING {
                break;
            }
            (products, spent) = (products - lost, spent + cost);
            for step in steps {
                choice.steps.insert(step, rounding.value);
                choice.removed += choice.owed_to(step);
            }
            if choice.removed >= self.evidence.excess || spent >= budget {
                break;
            }
        }
    }

    fn is_half(&self, step: StepId) -> bool {
        self.decisions[step] == Decision::Half
    }

    fn costs(&self) -> Vec<f64> {
        let weights = |step: &Step| {
            step.operands().filter_map(|id| self.flow.values[id].contents).map(|it| it.len).sum::<usize>()
                as f64
        };
        let all_weights = self.flow.steps.iter().map(weights).sum::<f64>().max(1.0);
        let cost = |(id, step): (StepId, &Step)| match (self.is_half(id), gains(self.flow, step)) {
            (false, _) => 0.0,
            (true, false) => 1.0,
            (true, true) => PRODUCT_COST + WEIGHTS_COST * weights(step) / all_weights,
        };
        self.flow.steps.iter().enumerate().map(cost).collect()
    }

    fn reason(&self, step: StepId, value: ValueId, share: f64) -> Reason {
        let value = &self.flow.values[value];
        let range = range_of(value, self.evidence.ranges);
        range
            .and_then(|it| vanishing(it, self.half, value.producer != Some(step)))
            .unwrap_or(Reason::Drift(share))
    }

    fn roundings(&self) -> Vec<Rounding> {
        let mut ledger = Ledger { blame: vec![0.0; self.flow.values.len()], roundings: Vec::new() };
        for (id, value) in self.flow.values.iter().enumerate() {
            if self.evidence.failed.iter().any(|name| name == value.name) {
                self.charge(&mut ledger, id, None, 1.0);
            }
        }
        for (id, step) in self.flow.steps.iter().enumerate().rev() {
            let blame: f64 = step.outputs.iter().map(|&output| ledger.blame[output]).sum();
            let reader = |role: &Role| (*role == Role::Data && self.is_half(id)).then_some(id);
            let inputs = || step.inputs.iter().copied().zip(step.ports.roles.iter().map(reader));
            let weights: Vec<_> = inputs().map(|(input, reader)| self.weight(step, input, reader)).collect();
            let total: f64 = weights.iter().sum();
            for ((input, reader), weight) in inputs().zip(weights).filter(|(_, weight)| blame * weight > 0.0)
            {
                self.charge(&mut ledger, input, reader, blame * (weight / total));
            }
        }
        ledger.roundings
    }

    /// Divides blame between the rounding of a value for a half-precision `reader` and what came before.
    fn charge(&self, ledger: &mut Ledger, value: ValueId, reader: Option<StepId>, blame: f64) {
        let steps: Vec<_> = self.half_producer(value).into_iter().chain(reader).collect();
        let own = match steps.is_empty() {
            true => 0.0,
            false => (self.squared_loss(value) / self.squared_error(value, reader)).min(1.0),
        };
        ledger.blame[value] += blame * (1.0 - own);
        if own > 0.0 {
            ledger.roundings.push(Rounding { steps, value, blame: blame * own });
        }
    }

    fn half_producer(&self, value: ValueId) -> Option<StepId> {
        self.flow.values[value].producer.filter(|&step| self.is_half(step))
    }

    fn squared_loss(&self, value: ValueId) -> f64 {
        let measured = range_of(&self.flow.values[value], self.evidence.ranges).map(|range| range.loss);
        measured.unwrap_or(HalfRange::of(self.half).rounding).min(1.0).powi(2) + TRACE_OF_ERROR
    }

    /// The squared relative error of a value as it arrives at a step.
    fn squared_error(&self, id: ValueId, reader: Option<StepId>) -> f64 {
        let value = &self.flow.values[id];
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

    /// How much an input's error counts in the step's result.
    fn weight(&self, step: &Step, input: ValueId, reader: Option<StepId>) -> f64 {
        let error = self.squared_error(input, reader);
        let size = |id: ValueId| {
            let value = &self.flow.values[id];
            let measured = range_of(value, self.evidence.ranges).map(|range| range.magnitude.typical());
            measured.or(value.contents.map(|it| it.typical)).map(f64::from).filter(|it| it.is_normal())
        };
        match step.node {
            // Links carry the blame for its values. Only a condition that differs is left.
            _ if !step.bodies.is_empty() => {
                let name = self.flow.values[input].name;
                self.evidence
                    .errors
                    .get(name)
                    .filter(|_| !self.evidence.ranges.contains_key(name))
                    .map_or(0.0, |it| *it)
            }
            // In a sum, absolute errors count.
            node if node.has(Property::Adds) => {
                let sizes = size(input).zip(step.outputs.first().and_then(|&id| size(id)));
                let is_exact = error <= 2.0 * TRACE_OF_ERROR;
                sizes
                    .filter(|_| !is_exact)
                    .map_or(error, |(own, result)| error * (own / result).max(1e-12).powi(2))
            }
            _ => error,
        }
    }
}

struct Ledger {
    /// For each value, the blame that its producer has yet to hand on.
    blame: Vec<f64>,
    roundings: Vec<Rounding>,
}

/// The steps chosen so far.
struct Choice<'a> {
    /// For each step, the roundings that it takes part in.
    around: Vec<Vec<&'a Rounding>>,
    /// Each with the value for whose sake it moves.
    steps: BTreeMap<StepId, ValueId>,
    /// The blame of the roundings that they undo.
    removed: f64,
}

impl Choice<'_> {
    fn blame(&self, step: StepId) -> f64 {
        self.around[step].iter().map(|it| it.blame).sum()
    }

    /// The blame that would come back without this step.
    fn owed_to(&self, step: StepId) -> f64 {
        let is_undone =
            |rounding: &&&Rounding| rounding.steps.iter().all(|step| self.steps.contains_key(step));
        self.around[step].iter().filter(is_undone).map(|it| it.blame).sum()
    }

    /// Takes back the cheap early choices that a later one has made needless.
    fn trim(&mut self, needed: f64) {
        let mut steps: Vec<_> = self.steps.keys().copied().collect();
        steps.sort_by(|&a, &b| self.blame(a).total_cmp(&self.blame(b)));
        for step in steps {
            if self.removed - self.owed_to(step) >= needed {
                self.removed -= self.owed_to(step);
                self.steps.remove(&step);
            }
        }
    }
}
