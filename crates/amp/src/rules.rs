//! The static rules: which vertices are unsafe in half precision, whatever the inputs.
//!
//! A forward pass follows values that may leave the range until something brings them back. A
//! backward pass follows the need for more bits up to the product or norm that made the value.
//!
//! A session's rules are stricter than a file's, since it has had no samples to measure: see
//! [`Rules::is_strict`].

use halfwise_graph::{Class, DType, Property, computes};

use crate::flat::{Demand, FlatGraph, ValueId, Vertex, VertexId};
use crate::half_range::HalfRange;
use crate::{Reason, Request, Target};

/// For each vertex, why it must stay in float32, if it must. `fits` marks the values that were
/// measured to fit in half precision, which a product may then take even if they are counts or exponentials.
pub fn pins(flat: &FlatGraph, request: &Request, fits: &[bool]) -> Vec<Option<Reason>> {
    let mut rules = Rules {
        flat,
        request,
        fits,
        limits: HalfRange::of(request.half),
        hazards: vec![None; flat.values.len()],
        needs: vec![None; flat.values.len()],
        pins: vec![None; flat.vertices.len()],
    };
    flat.vertices.iter().enumerate().for_each(|(id, vertex)| rules.follow_range(id, vertex));
    flat.vertices.iter().enumerate().rev().for_each(|(id, vertex)| rules.follow_need(id, vertex));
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
    flat: &'a FlatGraph<'a>,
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

    fn pin(&mut self, vertex: VertexId, reason: Option<Reason>) {
        self.pins[vertex] = self.pins[vertex].or(reason);
    }

    fn pin_producer(&mut self, value: ValueId, reason: Reason) {
        if let Some(producer) = self.flat.values[value].producer {
            self.pin(producer, Some(reason));
        }
    }

    fn follow_range(&mut self, id: VertexId, vertex: &Vertex) {
        let raised = own_hazard(vertex);
        let (met, stored) = (self.met_hazard(vertex), self.constant_hazard(vertex));
        self.pin(id, self.is_barred(vertex).then_some(Reason::Requested));
        self.pin(id, vertex.ports.obstacle.filter(|&obstacle| obstacle != Reason::NoGain));
        self.pin(id, raised.or(stored).or(met).map(Hazard::reason));
        self.pin(id, self.handles_counts(vertex).then_some(Reason::ShapeArithmetic));
        self.pin(id, self.rounds_statistics(vertex).then_some(Reason::Parameters));
        self.pin(id, self.handles_raw_input(vertex).then_some(Reason::RawInput));
        self.pin(id, self.hands_on_residual(vertex).then_some(Reason::ResidualStream));
        self.pin_centring(id, vertex);
        self.pin_extreme_variance(id, vertex);

        let passed = [self.passed_on(vertex, met), self.spread(vertex, stored)];
        let hazard = raised.or(passed.into_iter().flatten().max_by_key(|hazard| hazard.is_huge()));
        // A subgraph's results reach the node's outputs one by one, by links.
        for &output in vertex.outputs.iter().filter(|_| vertex.bodies.is_empty()) {
            let eased = hazard.map(Hazard::reason).filter(|&it| it == Reason::ExpOrLog && self.fits[output]);
            self.hazards[output] = eased.map(Hazard::Unscaled).or(hazard).or(self.hazards[output]);
        }
    }

    fn is_barred(&self, vertex: &Vertex) -> bool {
        let (name, is_folded) =
            (vertex.node.display_name(), vertex.outputs.iter().all(|&id| self.flat.values[id].is_constant));
        let is_left_out = self.request.only_half.as_ref().is_some_and(|only| !only.contains(name));
        self.request.keep_f32.contains(name) || is_left_out && computes(vertex.node) && !is_folded
    }

    /// The worst hazard among the operands that is a reason to pin this vertex.
    fn met_hazard(&self, vertex: &Vertex) -> Option<Hazard> {
        let hazards = vertex.operands().filter_map(|id| self.hazards[id]);
        hazards
            .filter(|hazard| hazard.is_huge() || vertex.class != Class::Product)
            .max_by_key(|it| it.is_huge())
    }

    /// What is left of an operand's hazard in the result.
    fn passed_on(&self, vertex: &Vertex, met: Option<Hazard>) -> Option<Hazard> {
        let hazard =
            met.filter(|_| !vertex.class.tames() && !matches!(vertex.class, Class::Product | Class::Log))?;
        let is_activation = |id: ValueId| self.flat.values[id].is_activation();
        let scales = |statistic: ValueId, other: ValueId| {
            let is_statistic = |id: ValueId| matches!(self.hazards[id], Some(Hazard::Unscaled(_)));
            is_statistic(statistic) && is_activation(other) && !is_statistic(other)
        };
        match (vertex.node.op_type.as_str(), &vertex.inputs[..]) {
            ("Div", &[top, bottom]) if self.hazards[bottom].is_some() => {
                (!is_activation(top)).then_some(Hazard::Unscaled(hazard.reason()))
            }
            ("Mul", &[a, b]) if scales(a, b) || scales(b, a) => None,
            _ => Some(hazard),
        }
    }

    /// The hazard of a stored constant that the vertex computes with.
    fn constant_hazard(&self, vertex: &Vertex) -> Option<Hazard> {
        let (half, node) = (self.request.half, vertex.node);
        let contents = |id: ValueId| self.flat.values[id].contents;
        let operands = || vertex.operands().filter_map(contents);
        let bias = vertex.inputs.get(2).filter(|_| vertex.class == Class::Product);
        let summed = operands().chain(bias.and_then(|&id| contents(id)));
        if let Some(largest) = summed.map(|it| it.largest).find(|&it| self.limits.is_huge(it)) {
            return Some(Hazard::Huge(Reason::HugeConstant { largest, half }));
        }
        let is_tiny = |&magnitude: &f32| self.limits.is_tiny(magnitude);
        // A tiny scalar that is added or used as a bound is an epsilon, but a tiny bias is harmless.
        let typical = match node.op_type.as_str() {
            "Add" | "Sub" | "Clip" => {
                let scalars = vertex.inputs.iter().filter_map(|&id| contents(id)).filter(|it| it.len == 1);
                scalars.map(|it| it.typical).chain(node.float("min")).find(is_tiny)
            }
            "Conv" | "ConvTranspose" | "Gemm" | "FusedConv" | "FusedGemm" => {
                vertex.operands().take(2).filter_map(contents).map(|it| it.typical).find(is_tiny)
            }
            _ => operands().map(|it| it.typical).find(is_tiny),
        };
        typical.map(|typical| Hazard::Unscaled(Reason::TinyConstant { typical, half }))
    }

    /// What a constant's hazard makes of the result.
    fn spread(&self, vertex: &Vertex, stored: Option<Hazard>) -> Option<Hazard> {
        let is_judged_at_its_use = vertex.outputs.iter().all(|&id| self.flat.values[id].contents.is_some());
        match (vertex.node.op_type.as_str(), stored?) {
            _ if is_judged_at_its_use || vertex.class.tames() => None,
            ("Clip" | "Min" | "Max", Hazard::Huge(_)) => None,
            ("Div", Hazard::Huge(reason)) => Some(Hazard::Unscaled(reason)),
            (_, hazard) => Some(hazard),
        }
    }

    fn handles_counts(&self, vertex: &Vertex) -> bool {
        let is_layer = vertex.class == Class::Product
            && vertex.operands().any(|id| self.flat.values[id].contents.is_some());
        vertex
            .inputs_as(&[Demand::Data])
            .chain(vertex.outputs.iter().copied())
            .any(|id| self.flat.values[id].is_count && !(is_layer && self.fits[id]))
    }

    fn handles_raw_input(&self, vertex: &Vertex) -> bool {
        self.is_strict()
            && vertex.class != Class::Product
            && vertex.operands().any(|id| self.flat.values[id].is_raw)
    }

    /// A skip norm's last output is the sum before the norm, which nothing ever brings back into range.
    fn hands_on_residual(&self, vertex: &Vertex) -> bool {
        let has_sum = vertex.node.outputs.get(3).is_some_and(|name| !name.is_empty());
        self.is_strict() && vertex.node.op_type.starts_with("Skip") && has_sum
    }

    fn rounds_statistics(&self, vertex: &Vertex) -> bool {
        self.request.target == Target::File
            && vertex.node.is("BatchNormalization")
            && vertex.ports.demands.iter().skip(1).any(|&demand| demand == Demand::Data)
    }

    /// `x - mean(x)`, the start of a written-out norm.
    fn pin_centring(&mut self, id: VertexId, vertex: &Vertex) {
        let &[data, mean] = &vertex.inputs[..] else { return };
        let producer = self.flat.values[mean].producer.map(|id| &self.flat.vertices[id]);
        let is_mean = |vertex: &Vertex| vertex.node.has(Property::Averages);
        if vertex.node.is("Sub") && producer.is_some_and(|it| is_mean(it) && it.inputs.first() == Some(&data))
        {
            self.pin(id, Some(Reason::Centring));
            self.pin_producer(mean, Reason::Centring);
            if self.is_fused_with_its_cast(vertex) {
                self.pin_producer(data, Reason::FeedsNorm);
            }
        }
    }

    /// ONNX Runtime makes one node of a whole layer norm and the cast before it. From opset 17 that node's
    /// data and scale must have one type, and so it refuses the file.
    fn is_fused_with_its_cast(&self, centring: &Vertex) -> bool {
        let reader = |vertex: &Vertex, op_type: &&str| {
            let uses = &self.flat.values[*vertex.outputs.first()?].uses;
            uses.iter().map(|&(id, _)| &self.flat.vertices[id]).find(|it| it.node.is(op_type))
        };
        !self.is_strict()
            && self.flat.opset >= 17
            && ["Div", "Mul", "Add"].iter().try_fold(centring, reader).is_some()
    }

    /// A batch norm's running variance tells how large its input is.
    fn pin_extreme_variance(&mut self, id: VertexId, vertex: &Vertex) {
        let &[data, _, _, _, variance] = &vertex.inputs[..] else { return };
        let Some(contents) =
            self.flat.values[variance].contents.filter(|_| vertex.node.is("BatchNormalization"))
        else {
            return;
        };
        let epsilon = vertex.node.float("epsilon").unwrap_or(1e-5);
        let deviation = (contents.largest + epsilon).sqrt();
        if self.limits.is_huge(deviation) || self.limits.is_tiny(deviation) {
            self.pin(id, Some(Reason::ExtremeVariance(contents.largest)));
            self.pin_producer(data, Reason::ExtremeVariance(contents.largest));
        }
    }

    fn follow_need(&mut self, id: VertexId, vertex: &Vertex) {
        // A batch norm only scales and shifts what the product before it made.
        let is_source = matches!(vertex.class, Class::Product | Class::Norm)
            && !(self.is_strict() && vertex.node.is("BatchNormalization"));
        let inherited = vertex.outputs.iter().find_map(|&id| self.needs[id]);
        let inherited = inherited.filter(|_| !is_source || self.is_strict());
        let own = own_need(vertex).or(self.may_cancel(vertex).then_some(Reason::Cancelling));
        self.pin(id, own.or(inherited).or(vertex.ports.obstacle));

        // Going on through a residual sum would take the whole network with it.
        let is_residual =
            vertex.node.is("Add") && vertex.inputs.iter().all(|&id| self.flat.values[id].is_activation());
        let need = own.or(inherited.filter(|_| !is_residual && !is_source));
        for (&input, demand) in vertex.inputs.iter().zip(&vertex.ports.demands) {
            let need = match demand {
                Demand::Parameter => Some(Reason::Position),
                Demand::Any if self.flat.values[input].ty != Some(DType::F32.into()) => None,
                Demand::Any => own,
                Demand::Data | Demand::Operand => need,
            };
            self.needs[input] = self.needs[input].or(need);
        }
    }

    /// A difference of two activations, other than that of a value and its own mean or maximum.
    fn may_cancel(&self, vertex: &Vertex) -> bool {
        let (values, &[left, right]) = (&self.flat.values, &vertex.inputs[..]) else { return false };
        let producer = values[right].producer.map(|id| &self.flat.vertices[id]);
        self.is_strict()
            && vertex.node.is("Sub")
            && [left, right].iter().all(|&id| values[id].is_activation())
            && !producer
                .is_some_and(|it| it.inputs.first() == Some(&left) && it.node.op_type.starts_with("Reduce"))
    }
}

fn own_hazard(vertex: &Vertex) -> Option<Hazard> {
    match vertex.class {
        Class::Power => Some(Hazard::Unscaled(Reason::Power)),
        Class::Sum => Some(Hazard::Unscaled(Reason::LongSum)),
        Class::Exp => Some(Hazard::Huge(Reason::ExpOrLog)),
        _ => None,
    }
}

fn own_need(vertex: &Vertex) -> Option<Reason> {
    match vertex.class {
        Class::Threshold => Some(Reason::Threshold),
        Class::Log => Some(Reason::ExpOrLog),
        Class::Periodic | Class::Sampler => Some(Reason::Position),
        _ => None,
    }
}
