//! The static rules: which steps are unsafe in half precision, whatever the inputs.
//!
//! A forward pass follows values that may leave the range until something brings them back. A
//! backward pass follows the need for more bits up to the product or norm that made the value.
//!
//! A session's rules are stricter than a file's, since it has had no samples to measure: see
//! [`Rules::is_strict`].

use halfwise_graph::{Class, DType, Property, computes};

use crate::contents::HalfRange;
use crate::flow::{Flow, Step, StepId, ValueId};
use crate::ports::Role;
use crate::{Reason, Request, Target};

/// For each step, why it must stay in float32, if it must. `fits` marks the values that were
/// measured to fit in half precision, which a product may then take even if they are counts or exponentials.
pub fn pins(flow: &Flow, request: &Request, fits: &[bool]) -> Vec<Option<Reason>> {
    let mut rules = Rules {
        flow,
        request,
        fits,
        limits: HalfRange::of(request.half),
        hazards: vec![None; flow.values.len()],
        needs: vec![None; flow.values.len()],
        pins: vec![None; flow.steps.len()],
    };
    flow.steps.iter().enumerate().for_each(|(id, step)| rules.follow_range(id, step));
    flow.steps.iter().enumerate().rev().for_each(|(id, step)| rules.follow_need(id, step));
    rules.pins
}

/// Why a value may not fit in half precision.
#[derive(Clone, Copy)]
enum Hazard {
    /// It is expected to be out of range, like an attention mask, so even a product must take it in float32.
    Huge(Reason),
    /// It is a statistic of any size, like a variance, until it is applied to an activation.
    Unscaled(Reason),
}

impl Hazard {
    fn reason(self) -> Reason {
        let (Self::Huge(reason) | Self::Unscaled(reason)) = self;
        reason
    }

    fn is_huge(self) -> bool {
        matches!(self, Self::Huge(_))
    }
}

struct Rules<'a> {
    flow: &'a Flow<'a>,
    request: &'a Request,
    fits: &'a [bool],
    limits: HalfRange,
    hazards: Vec<Option<Hazard>>,
    /// For each value, why it needs more bits than half precision has.
    needs: Vec<Option<Reason>>,
    pins: Vec<Option<Reason>>,
}

impl Rules<'_> {
    /// Whether raw inputs stay unrounded, and the source of a value that needs its bits stays in float32 too.
    fn is_strict(&self) -> bool {
        self.request.target == Target::Session
    }

    fn pin(&mut self, step: StepId, reason: Option<Reason>) {
        self.pins[step] = self.pins[step].or(reason);
    }

    fn pin_producer(&mut self, value: ValueId, reason: Reason) {
        if let Some(producer) = self.flow.values[value].producer {
            self.pin(producer, Some(reason));
        }
    }

    fn follow_range(&mut self, id: StepId, step: &Step) {
        let raised = own_hazard(step);
        let (met, stored) = (self.met_hazard(step), self.constant_hazard(step));
        self.pin(id, self.is_barred(step).then_some(Reason::Requested));
        self.pin(id, step.ports.obstacle.filter(|&obstacle| obstacle != Reason::NoGain));
        self.pin(id, raised.or(stored).or(met).map(Hazard::reason));
        self.pin(id, self.handles_counts(step).then_some(Reason::ShapeArithmetic));
        self.pin(id, self.rounds_statistics(step).then_some(Reason::Parameters));
        self.pin(id, self.handles_raw_input(step).then_some(Reason::RawInput));
        self.pin_centring(id, step);
        self.pin_extreme_variance(id, step);

        let passed = [self.passed_on(step, met), self.spread(step, stored)];
        let hazard = raised.or(passed.into_iter().flatten().max_by_key(|hazard| hazard.is_huge()));
        // A subgraph's results reach the node's outputs one by one, by links.
        for &output in step.outputs.iter().filter(|_| step.bodies.is_empty()) {
            let eased = hazard.map(Hazard::reason).filter(|&it| it == Reason::ExpOrLog && self.fits[output]);
            self.hazards[output] = eased.map(Hazard::Unscaled).or(hazard).or(self.hazards[output]);
        }
    }

    fn is_barred(&self, step: &Step) -> bool {
        let (name, is_folded) =
            (step.node.display_name(), step.outputs.iter().all(|&id| self.flow.values[id].is_constant));
        let is_left_out = self.request.only_half.as_ref().is_some_and(|only| !only.contains(name));
        self.request.keep_f32.contains(name) || is_left_out && computes(step.node) && !is_folded
    }

    /// The worst hazard among the operands that is a reason to pin this step.
    fn met_hazard(&self, step: &Step) -> Option<Hazard> {
        let hazards = step.operands().filter_map(|id| self.hazards[id]);
        hazards
            .filter(|hazard| hazard.is_huge() || step.class != Class::Product)
            .max_by_key(|it| it.is_huge())
    }

    /// What is left of an operand's hazard in the result.
    fn passed_on(&self, step: &Step, met: Option<Hazard>) -> Option<Hazard> {
        let hazard =
            met.filter(|_| !step.class.tames() && !matches!(step.class, Class::Product | Class::Log))?;
        let is_activation = |id: ValueId| self.flow.values[id].is_activation();
        let scales = |statistic: ValueId, other: ValueId| {
            let is_statistic = |id: ValueId| matches!(self.hazards[id], Some(Hazard::Unscaled(_)));
            is_statistic(statistic) && is_activation(other) && !is_statistic(other)
        };
        match (step.node.op_type.as_str(), &step.inputs[..]) {
            ("Div", &[top, bottom]) if self.hazards[bottom].is_some() => {
                (!is_activation(top)).then_some(Hazard::Unscaled(hazard.reason()))
            }
            ("Mul", &[a, b]) if scales(a, b) || scales(b, a) => None,
            _ => Some(hazard),
        }
    }

    /// The hazard of a stored constant that the step computes with.
    fn constant_hazard(&self, step: &Step) -> Option<Hazard> {
        let (half, node) = (self.request.half, step.node);
        let contents = |id: ValueId| self.flow.values[id].contents;
        let operands = || step.operands().filter_map(contents);
        let bias = step.inputs.get(2).filter(|_| step.class == Class::Product);
        let summed = operands().chain(bias.and_then(|&id| contents(id)));
        if let Some(largest) = summed.map(|it| it.largest).find(|&it| self.limits.is_huge(it)) {
            return Some(Hazard::Huge(Reason::HugeConstant { largest, half }));
        }
        let is_tiny = |&magnitude: &f32| self.limits.is_tiny(magnitude);
        // A tiny scalar that is added or used as a bound is an epsilon, but a tiny bias is harmless.
        let typical = match node.op_type.as_str() {
            "Add" | "Sub" | "Clip" => {
                let scalars = step.inputs.iter().filter_map(|&id| contents(id)).filter(|it| it.len == 1);
                scalars.map(|it| it.typical).chain(node.float("min")).find(is_tiny)
            }
            "Conv" | "ConvTranspose" | "Gemm" => {
                step.operands().take(2).filter_map(contents).map(|it| it.typical).find(is_tiny)
            }
            _ => operands().map(|it| it.typical).find(is_tiny),
        };
        typical.map(|typical| Hazard::Unscaled(Reason::TinyConstant { typical, half }))
    }

    /// What a constant's hazard makes of the result.
    fn spread(&self, step: &Step, stored: Option<Hazard>) -> Option<Hazard> {
        let is_judged_at_its_use = step.outputs.iter().all(|&id| self.flow.values[id].contents.is_some());
        match (step.node.op_type.as_str(), stored?) {
            _ if is_judged_at_its_use || step.class.tames() => None,
            ("Clip" | "Min" | "Max", Hazard::Huge(_)) => None,
            ("Div", Hazard::Huge(reason)) => Some(Hazard::Unscaled(reason)),
            (_, hazard) => Some(hazard),
        }
    }

    fn handles_counts(&self, step: &Step) -> bool {
        let is_layer =
            step.class == Class::Product && step.operands().any(|id| self.flow.values[id].contents.is_some());
        step.inputs_as(&[Role::Data])
            .chain(step.outputs.iter().copied())
            .any(|id| self.flow.values[id].is_count && !(is_layer && self.fits[id]))
    }

    fn handles_raw_input(&self, step: &Step) -> bool {
        self.is_strict()
            && step.class != Class::Product
            && step.operands().any(|id| self.flow.values[id].is_raw)
    }

    fn rounds_statistics(&self, step: &Step) -> bool {
        self.request.target == Target::File
            && step.node.is("BatchNormalization")
            && step.ports.roles.iter().skip(1).any(|&role| role == Role::Data)
    }

    /// `x - mean(x)`, the start of a written-out norm.
    fn pin_centring(&mut self, id: StepId, step: &Step) {
        let &[data, mean] = &step.inputs[..] else { return };
        let producer = self.flow.values[mean].producer.map(|id| &self.flow.steps[id]);
        let is_mean = |step: &Step| step.node.has(Property::Averages);
        if step.node.is("Sub") && producer.is_some_and(|it| is_mean(it) && it.inputs.first() == Some(&data)) {
            self.pin(id, Some(Reason::Centring));
            self.pin_producer(mean, Reason::Centring);
        }
    }

    /// A batch norm's running variance tells how large its input is.
    fn pin_extreme_variance(&mut self, id: StepId, step: &Step) {
        let &[data, _, _, _, variance] = &step.inputs[..] else { return };
        let Some(contents) =
            self.flow.values[variance].contents.filter(|_| step.node.is("BatchNormalization"))
        else {
            return;
        };
        let epsilon = step.node.float("epsilon").unwrap_or(1e-5);
        let deviation = (contents.largest + epsilon).sqrt();
        if self.limits.is_huge(deviation) || self.limits.is_tiny(deviation) {
            self.pin(id, Some(Reason::ExtremeVariance(contents.largest)));
            self.pin_producer(data, Reason::ExtremeVariance(contents.largest));
        }
    }

    fn follow_need(&mut self, id: StepId, step: &Step) {
        // A batch norm only scales and shifts what the product before it made.
        let is_source = matches!(step.class, Class::Product | Class::Norm)
            && !(self.is_strict() && step.node.is("BatchNormalization"));
        let inherited = step.outputs.iter().find_map(|&id| self.needs[id]);
        let inherited = inherited.filter(|_| !is_source || self.is_strict());
        let own = own_need(step).or(self.may_cancel(step).then_some(Reason::Cancelling));
        self.pin(id, own.or(inherited).or(step.ports.obstacle));

        // Going on through a residual sum would take the whole network with it.
        let is_residual =
            step.node.is("Add") && step.inputs.iter().all(|&id| self.flow.values[id].is_activation());
        let need = own.or(inherited.filter(|_| !is_residual && !is_source));
        for (&input, role) in step.inputs.iter().zip(&step.ports.roles) {
            let need = match role {
                Role::Parameter => Some(Reason::Position),
                Role::Any if self.flow.values[input].ty != Some(DType::F32.into()) => None,
                Role::Any => own,
                Role::Data | Role::Operand => need,
            };
            self.needs[input] = self.needs[input].or(need);
        }
    }

    /// A difference of two activations, other than that of a value and its own mean or maximum.
    fn may_cancel(&self, step: &Step) -> bool {
        let (values, &[left, right]) = (&self.flow.values, &step.inputs[..]) else { return false };
        let producer = values[right].producer.map(|id| &self.flow.steps[id]);
        self.is_strict()
            && step.node.is("Sub")
            && [left, right].iter().all(|&id| values[id].is_activation())
            && !producer
                .is_some_and(|it| it.inputs.first() == Some(&left) && it.node.op_type.starts_with("Reduce"))
    }
}

fn own_hazard(step: &Step) -> Option<Hazard> {
    match step.class {
        Class::Power => Some(Hazard::Unscaled(Reason::Power)),
        Class::Sum => Some(Hazard::Unscaled(Reason::LongSum)),
        Class::Exp => Some(Hazard::Huge(Reason::ExpOrLog)),
        _ => None,
    }
}

fn own_need(step: &Step) -> Option<Reason> {
    match step.class {
        Class::Threshold => Some(Reason::Threshold),
        Class::Log => Some(Reason::ExpOrLog),
        Class::Periodic | Class::Sampler => Some(Reason::Position),
        _ => None,
    }
}
