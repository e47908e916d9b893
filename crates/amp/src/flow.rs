//! A model as one list of steps and values, with every name resolved and subgraphs laid inline.

use std::collections::{HashMap, HashSet};

use halfwise_graph::{
    Attribute, Class, Constant, DType, Error, Graph, Model, Node, Property, Tensor, Type, Types, ValueInfo,
    infer_types, schema,
};
use halfwise_kernels::Cpu;

use crate::contents::Contents;
use crate::ports::{Ports, Role};
use crate::{Reason, Request, Target};

pub type StepId = usize;
pub type ValueId = usize;

/// Stands for every input or output that is left out.
const ABSENT: ValueId = 0;

#[derive(Default)]
pub struct Value<'a> {
    pub name: &'a str,
    pub ty: Option<Type>,
    /// The step whose type it has. A value with none keeps its type.
    pub producer: Option<StepId>,
    /// The steps that care for its type.
    pub uses: Vec<(StepId, Role)>,
    /// Whether a graph or subgraph gives it out, under its name and in its type.
    pub is_output: bool,
    /// Whether it is the same in every run, so that casting it costs nothing.
    pub is_constant: bool,
    /// Whether it is a size, a position or a count, or made from these and constants alone.
    pub is_count: bool,
    /// Whether it follows from the model's inputs without a product or a norm, and so is in the user's units.
    pub is_raw: bool,
    /// The shape of the largest stored constant that it is made from, if it is constant.
    pub stored_shape: Option<Vec<usize>>,
    /// The stored constant that its elements come from.
    pub contents: Option<Contents>,
    /// The float32 constant that it is, if that may be stored in another type.
    pub stored: Option<Constant>,
    /// Whether a step reads its elements in whatever type they have, as a cast to integers does.
    pub is_read_as_it_is: bool,
    /// Whether it is a float32 input, or output, of the model that is to become half precision.
    pub arrives_half: bool,
    pub leaves_half: bool,
}

impl Value<'_> {
    /// Whether it is an activation rather than something known beforehand or counted.
    pub fn is_activation(&self) -> bool {
        !self.is_constant && !self.is_count && self.contents.is_none()
    }

    pub fn stored_len(&self) -> Option<usize> {
        self.stored_shape
            .as_ref()
            .map(|shape| shape.iter().fold(1, |len, &axis| usize::saturating_mul(len, axis)))
    }

    fn is_float32(&self) -> bool {
        self.ty == Some(DType::F32.into())
    }
}

pub struct Step<'a> {
    pub node: &'a Node,
    pub class: Class,
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
    pub ports: Ports,
    pub bodies: Vec<Scope<'a>>,
    /// Whether it is no node, but the passing of one value into or out of `node`'s subgraph.
    is_link: bool,
}

impl Step<'_> {
    pub fn inputs_as(&self, roles: &[Role]) -> impl Iterator<Item = ValueId> {
        self.inputs.iter().zip(&self.ports.roles).filter(|(_, role)| roles.contains(role)).map(|(&id, _)| id)
    }

    /// The inputs whose elements flow into the result.
    pub fn operands(&self) -> impl Iterator<Item = ValueId> {
        self.inputs_as(&[Role::Data, Role::Operand])
    }

    /// Whether it is a node with float32 arithmetic to decide on.
    pub fn computes(&self) -> bool {
        let reads_floats = self.ports.roles.iter().any(|&role| role != Role::Any);
        !self.is_link && (reads_floats || self.ports.follows.contains(&true))
    }
}

/// Where one graph lies in the flow.
#[derive(Default)]
pub struct Scope<'a> {
    /// The values of its inputs and initializers.
    pub given: Vec<ValueId>,
    /// The step of each of its nodes.
    pub steps: Vec<StepId>,
    names: HashMap<&'a str, ValueId>,
}

/// The steps are in running order.
pub struct Flow<'a> {
    pub cpu: Cpu,
    pub target: Target,
    pub steps: Vec<Step<'a>>,
    pub values: Vec<Value<'a>>,
    pub main: Scope<'a>,
}

impl<'a> Flow<'a> {
    pub fn new(model: &'a Model, request: &Request) -> Result<Self, Error> {
        Self::build(model, request, true)
    }

    /// Like [`new`](Self::new), without reading the weights.
    pub fn outline(model: &'a Model, request: &Request) -> Result<Self, Error> {
        Self::build(model, request, false)
    }

    /// The steps that are nodes.
    pub fn nodes(&self) -> impl Iterator<Item = &Step<'a>> {
        self.steps.iter().filter(|step| !step.is_link)
    }

    fn build(model: &'a Model, request: &Request, reads_weights: bool) -> Result<Self, Error> {
        let cpu = request.cpu.clone().map_or_else(|| Cpu::new(Some(1)), Ok);
        let cpu = cpu.map_err(|error| Error::new(error.to_string()))?;
        let flow = Flow {
            cpu,
            target: request.target,
            steps: Vec::new(),
            values: vec![Value::default()],
            main: Scope::default(),
        };
        // Old opsets have no cast to bfloat16, and the oldest name types in another way.
        let cast = model.opsets.get("").and_then(|&opset| schema("", "Cast", opset));
        let can_cast = request.target == Target::Session
            || cast.is_some_and(|it| it.since_version > 1 && it.variables[0].contains(request.half.into()));
        let mut builder = Builder { model, request, reads_weights, can_cast, flow, scopes: Vec::new() };
        let (main, _) = builder.add_graph(&model.graph, &infer_types(model)?, None);
        Ok(Flow { main, ..builder.flow })
    }
}

struct Builder<'a, 'r> {
    model: &'a Model,
    request: &'r Request,
    reads_weights: bool,
    can_cast: bool,
    flow: Flow<'a>,
    scopes: Vec<Scope<'a>>,
}

impl<'a> Builder<'a, '_> {
    /// Returns the graph's scope and outputs. `caller` is the node that holds it, with its inputs.
    fn add_graph(
        &mut self,
        graph: &'a Graph,
        types: &Types,
        caller: Option<(&'a Node, &[ValueId])>,
    ) -> (Scope<'a>, Vec<ValueId>) {
        self.scopes.push(Scope::default());
        let mut given: Vec<_> = graph.inputs.iter().map(|input| self.define(&input.name, types)).collect();
        match caller {
            Some((node, arguments)) => self.link(node, arguments, &given),
            None => given.iter().for_each(|&id| {
                let value = &mut self.flow.values[id];
                value.is_raw = value.ty != Some(DType::Bool.into());
            }),
        }
        for initializer in &graph.initializers {
            let id = self.define(&initializer.name, types);
            let is_constant = caller.is_some() || !self.request.defaults.contains(&initializer.name);
            let contents = self.scan(&initializer.value);
            let value = &mut self.flow.values[id];
            (value.is_constant, value.is_raw, value.contents) = (is_constant, false, contents);
            value.stored_shape = initializer.value.shape().map(<[usize]>::to_vec);
            value.stored =
                contents.filter(|_| is_constant && value.is_float32()).map(|_| initializer.value.clone());
            given.push(id);
        }
        given.sort_unstable();
        given.dedup();
        let steps =
            graph.nodes.iter().enumerate().map(|(index, node)| self.add_node(node, index, types)).collect();
        let outputs: Vec<_> = graph.outputs.iter().map(|ValueInfo { name, .. }| self.find(name)).collect();
        if caller.is_none() && self.request.half_io && self.can_cast {
            self.halve_interface(&given, &outputs);
        }
        outputs.iter().for_each(|&id| self.flow.values[id].is_output = true);
        (Scope { given, steps, ..self.scopes.pop().unwrap_or_default() }, outputs)
    }

    /// Passes over initializers, and over what a subgraph gives out as it is.
    fn halve_interface(&mut self, given: &[ValueId], outputs: &[ValueId]) {
        let leaving: HashSet<_> = outputs.iter().collect();
        for &id in given.iter().chain(outputs) {
            let (value, is_given) = (&mut self.flow.values[id], given.binary_search(&id).is_ok());
            if value.is_float32() && !value.is_output && !(is_given && value.contents.is_some()) {
                (value.arrives_half, value.leaves_half) = (is_given, leaving.contains(&id));
            }
        }
    }

    fn scan(&self, constant: &Constant) -> Option<Contents> {
        self.reads_weights.then(|| Contents::of(constant, &self.flow.cpu))?
    }

    fn define(&mut self, name: &'a str, types: &Types) -> ValueId {
        let Some(scope) = self.scopes.last_mut().filter(|_| !name.is_empty()) else { return ABSENT };
        *scope.names.entry(name).or_insert_with(|| {
            self.flow.values.push(Value { name, ty: types.get(name), ..Value::default() });
            self.flow.values.len() - 1
        })
    }

    fn find(&self, name: &str) -> ValueId {
        self.scopes.iter().rev().find_map(|scope| scope.names.get(name)).copied().unwrap_or(ABSENT)
    }

    fn add_node(&mut self, node: &'a Node, index: usize, types: &Types) -> StepId {
        let inputs: Vec<_> = node.inputs.iter().map(|name| self.find(name)).collect();
        let add_body =
            |(name, body)| self.add_graph(body, types.subgraph(index, name), Some((node, &inputs)));
        let (bodies, results): (Vec<_>, Vec<_>) = node.subgraphs().map(add_body).unzip();
        let outputs: Vec<_> = node.outputs.iter().map(|name| self.define(name, types)).collect();
        results.iter().for_each(|results| self.link(node, results, &outputs));

        let values: Vec<_> = inputs.iter().map(|&id| &self.flow.values[id]).collect();
        let output_types: Vec<_> = outputs.iter().map(|&id| self.flow.values[id].ty).collect();
        let ports =
            Ports::new(node, self.model.schema(node), &values, &output_types, self.request, self.can_cast);
        let class = self.classify(node, &values, &output_types);
        let step = Step { node, class, inputs, outputs, ports, bodies, is_link: false };
        self.describe_outputs(&step);
        self.push(step)
    }

    /// Lets the rules see across a subgraph's edge. In If, Loop and Scan, the lists line up at their ends.
    fn link(&mut self, node: &'a Node, sources: &[ValueId], targets: &[ValueId]) {
        for (&source, &target) in sources.iter().rev().zip(targets.iter().rev()) {
            let ports =
                Ports::fixed(&[&self.flow.values[source]], &[self.flow.values[target].ty], Reason::Container);
            let (inputs, outputs) = (vec![source], vec![target]);
            self.flow.values[target].is_raw |= target != ABSENT && self.flow.values[source].is_raw;
            self.push(Step {
                node,
                class: Class::Arithmetic,
                inputs,
                outputs,
                ports,
                bodies: Vec::new(),
                is_link: true,
            });
        }
    }

    fn push(&mut self, step: Step<'a>) -> StepId {
        let id = self.flow.steps.len();
        for (&input, &role) in step.inputs.iter().zip(&step.ports.roles) {
            let value = &mut self.flow.values[input];
            match role {
                Role::Any => value.is_read_as_it_is |= step.node.has(Property::Casts),
                _ => value.uses.push((id, role)),
            }
        }
        for (&output, _) in
            step.outputs.iter().zip(&step.ports.follows).filter(|(id, follows)| **follows && **id != ABSENT)
        {
            self.flow.values[output].producer = Some(id);
        }
        self.flow.steps.push(step);
        id
    }

    fn classify(&self, node: &Node, inputs: &[&Value], outputs: &[Option<Type>]) -> Class {
        let is_float = |ty: &Option<Type>| ty.and_then(Type::dtype).is_some_and(DType::is_float);
        let has_vector = || inputs.iter().take(2).any(|value| value.contents.is_some_and(|it| it.is_vector));
        match node.op_type.as_str() {
            _ if self.model.schema(node).is_none() => Class::Arithmetic,
            _ if node.has(Property::Casts) && !outputs.iter().all(is_float) => Class::Threshold,
            // A product with a stored vector, as of positions and frequencies, is no layer of a network.
            "MatMul" | "Einsum" if has_vector() => Class::Arithmetic,
            _ => Class::of(node),
        }
    }

    fn describe_outputs(&mut self, step: &Step) {
        let values = &self.flow.values;
        let is_constant =
            step.bodies.is_empty() && step.inputs.iter().all(|&id| id == ABSENT || values[id].is_constant);
        let (is_count, contents) = (self.yields_counts(step), self.contents(step));
        let is_raw = self.yields_raw_values(step);
        let largest = step.inputs.iter().map(|&id| &values[id]).max_by_key(|value| value.stored_len());
        let own = step.node.constant_value();
        let stored_shape = own.as_ref().and_then(Constant::shape).map(<[usize]>::to_vec);
        let stored_shape = stored_shape.or_else(|| largest.filter(|_| is_constant)?.stored_shape.clone());
        for &id in step.outputs.iter().filter(|&&id| id != ABSENT) {
            let value = &mut self.flow.values[id];
            (value.is_constant, value.is_count, value.contents) = (is_constant, is_count, contents);
            value.is_raw |= is_raw;
            value.stored_shape.clone_from(&stored_shape);
            value.stored = contents.filter(|_| value.is_float32()).and_then(|_| own.clone());
        }
    }

    fn yields_raw_values(&self, step: &Step) -> bool {
        let values = &self.flow.values;
        if step.node.has(Property::Casts) {
            return step.inputs.first().is_some_and(|&id| values[id].is_raw);
        }
        // Arithmetic in float64 or on integers has no operands that could change type.
        let own_type = step.outputs.first().and_then(|&id| values[id].ty);
        let sources = || step.inputs.iter().map(|&id| &values[id]).filter(|value| value.ty == own_type);
        !(step.class.tames() || step.class == Class::Product)
            && step.bodies.is_empty()
            && sources().any(|value| value.is_raw)
            && sources().all(|value| value.is_raw || !value.is_activation())
    }

    fn yields_counts(&self, step: &Step) -> bool {
        let values = &self.flow.values;
        // Every 8-bit integer is exact in either half type.
        let source = step.inputs.first().and_then(|&id| values[id].ty?.dtype());
        let is_wide_integer = source.is_some_and(|dtype| !dtype.is_float() && dtype.size() > 1);
        match step.node.op_type.as_str() {
            "Range" => true,
            _ if step.node.has(Property::Casts) && is_wide_integer => true,
            _ if step.class.tames() || step.class == Class::Product => false,
            _ => {
                step.operands().any(|id| values[id].is_count)
                    && !step.operands().any(|id| values[id].is_activation())
            }
        }
    }

    fn contents(&self, step: &Step) -> Option<Contents> {
        let node = step.node;
        let constant = match node.attributes.get("value") {
            Some(Attribute::Tensor(value)) if node.is("ConstantOfShape") => value.clone(),
            None if node.is("ConstantOfShape") => Tensor::scalar(0f32).into(),
            _ if step.class == Class::Move && (node.has(Property::Casts) || step.operands().count() == 1) => {
                return self.flow.values[*step.inputs.first()?].contents;
            }
            _ => node.constant_value()?,
        };
        self.scan(&constant)
    }
}
