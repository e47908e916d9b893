//! Makes a flat graph of a model, and describes each value on the way.

use std::collections::HashSet;

use halfwise_graph::{
    Attribute, Class, Constant, DType, Error, Graph, Model, Node, Property, Tensor, Type, Types, ValueInfo,
    infer_types, schema,
};
use halfwise_kernels::Cpu;

use super::contents::Contents;
use super::graph::{FlatGraph, FlatScope, Vertex};
use super::ports::Ports;
use super::value::{Demand, FlatValue, ValueId, VertexId};
use crate::{Reason, Request, Target};

/// Stands for every input or output that is left out.
const ABSENT: ValueId = 0;

impl<'a> FlatGraph<'a> {
    pub fn new(model: &'a Model, request: &Request) -> Result<Self, Error> {
        Self::build(model, request, true)
    }

    /// Like [`new`](Self::new), without reading the weights.
    pub fn outline(model: &'a Model, request: &Request) -> Result<Self, Error> {
        Self::build(model, request, false)
    }

    fn build(model: &'a Model, request: &Request, reads_weights: bool) -> Result<Self, Error> {
        let cpu = request.cpu.clone().map_or_else(|| Cpu::new(Some(1)), Ok);
        let cpu = cpu.map_err(|error| Error::new(error.to_string()))?;
        let flat = FlatGraph {
            cpu,
            target: request.target,
            spares_activations: request.spares_activations,
            opset: model.opsets.get("").copied().unwrap_or_default(),
            vertices: Vec::new(),
            values: vec![FlatValue::default()],
            main: FlatScope::default(),
        };
        // Old opsets have no cast to bfloat16, and the oldest name types in another way.
        let cast = model.opsets.get("").and_then(|&opset| schema("", "Cast", opset));
        let can_cast = request.target == Target::Session
            || cast.is_some_and(|it| it.since_version > 1 && it.variables[0].contains(request.half.into()));
        let mut builder = Flattener { model, request, reads_weights, can_cast, flat, scopes: Vec::new() };
        let (main, _) = builder.add_graph(&model.graph, &infer_types(model)?, None);
        Ok(FlatGraph { main, ..builder.flat })
    }
}

struct Flattener<'a, 'r> {
    model: &'a Model,
    request: &'r Request,
    reads_weights: bool,
    can_cast: bool,
    flat: FlatGraph<'a>,
    scopes: Vec<FlatScope<'a>>,
}

impl<'a> Flattener<'a, '_> {
    /// Returns the graph's scope and outputs. `caller` is the node that holds it, with its inputs.
    fn add_graph(
        &mut self,
        graph: &'a Graph,
        types: &Types,
        caller: Option<(&'a Node, &[ValueId])>,
    ) -> (FlatScope<'a>, Vec<ValueId>) {
        self.scopes.push(FlatScope::default());
        let mut given: Vec<_> = graph.inputs.iter().map(|input| self.define(&input.name, types)).collect();
        match caller {
            Some((node, arguments)) => self.link(node, arguments, &given),
            None => given.iter().for_each(|&id| {
                let value = &mut self.flat.values[id];
                value.is_raw = value.ty != Some(DType::Bool.into());
            }),
        }
        for initializer in &graph.initializers {
            let id = self.define(&initializer.name, types);
            let is_constant = caller.is_some() || !self.request.defaults.contains(&initializer.name);
            let contents = self.scan(&initializer.value);
            let value = &mut self.flat.values[id];
            (value.is_constant, value.is_raw, value.contents) = (is_constant, false, contents);
            value.stored_shape = initializer.value.shape().map(<[usize]>::to_vec);
            value.stored =
                contents.filter(|_| is_constant && value.is_float32()).map(|_| initializer.value.clone());
            given.push(id);
        }
        given.sort_unstable();
        given.dedup();
        let vertices =
            graph.nodes.iter().enumerate().map(|(index, node)| self.add_node(node, index, types)).collect();
        let outputs: Vec<_> = graph.outputs.iter().map(|ValueInfo { name, .. }| self.find(name)).collect();
        if caller.is_none() && self.request.half_io && self.can_cast {
            self.halve_interface(&given, &outputs);
        }
        outputs.iter().for_each(|&id| self.flat.values[id].is_output = true);
        (FlatScope { given, vertices, ..self.scopes.pop().unwrap_or_default() }, outputs)
    }

    /// Passes over initializers, and over what a subgraph gives out as it is.
    fn halve_interface(&mut self, given: &[ValueId], outputs: &[ValueId]) {
        let leaving: HashSet<_> = outputs.iter().collect();
        for &id in given.iter().chain(outputs) {
            let (value, is_given) = (&mut self.flat.values[id], given.binary_search(&id).is_ok());
            if value.is_float32() && !value.is_output && !(is_given && value.contents.is_some()) {
                (value.arrives_half, value.leaves_half) = (is_given, leaving.contains(&id));
            }
        }
    }

    fn scan(&self, constant: &Constant) -> Option<Contents> {
        self.reads_weights.then(|| Contents::of(constant, &self.flat.cpu))?
    }

    fn define(&mut self, name: &'a str, types: &Types) -> ValueId {
        let Some(scope) = self.scopes.last_mut().filter(|_| !name.is_empty()) else { return ABSENT };
        *scope.names.entry(name).or_insert_with(|| {
            self.flat.values.push(FlatValue { name, ty: types.get(name), ..FlatValue::default() });
            self.flat.values.len() - 1
        })
    }

    fn find(&self, name: &str) -> ValueId {
        self.scopes.iter().rev().find_map(|scope| scope.names.get(name)).copied().unwrap_or(ABSENT)
    }

    fn add_node(&mut self, node: &'a Node, index: usize, types: &Types) -> VertexId {
        let inputs: Vec<_> = node.inputs.iter().map(|name| self.find(name)).collect();
        let add_body =
            |(name, body)| self.add_graph(body, types.subgraph(index, name), Some((node, &inputs)));
        let (bodies, results): (Vec<_>, Vec<_>) = node.subgraphs().map(add_body).unzip();
        let outputs: Vec<_> = node.outputs.iter().map(|name| self.define(name, types)).collect();
        results.iter().for_each(|results| self.link(node, results, &outputs));

        let values: Vec<_> = inputs.iter().map(|&id| &self.flat.values[id]).collect();
        let output_types: Vec<_> = outputs.iter().map(|&id| self.flat.values[id].ty).collect();
        let ports =
            Ports::new(node, self.model.schema(node), &values, &output_types, self.request, self.can_cast);
        let class = self.classify(node, &values, &output_types);
        let vertex = Vertex { node, class, inputs, outputs, ports, bodies, is_link: false };
        self.describe_outputs(&vertex);
        self.push(vertex)
    }

    /// Lets the rules see across a subgraph's edge. In If, Loop and Scan, the lists line up at their ends.
    fn link(&mut self, node: &'a Node, sources: &[ValueId], targets: &[ValueId]) {
        for (&source, &target) in sources.iter().rev().zip(targets.iter().rev()) {
            let ports =
                Ports::fixed(&[&self.flat.values[source]], &[self.flat.values[target].ty], Reason::Container);
            let (inputs, outputs) = (vec![source], vec![target]);
            self.flat.values[target].is_raw |= target != ABSENT && self.flat.values[source].is_raw;
            self.push(Vertex {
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

    fn push(&mut self, vertex: Vertex<'a>) -> VertexId {
        let id = self.flat.vertices.len();
        for (&input, &demand) in vertex.inputs.iter().zip(&vertex.ports.demands) {
            let value = &mut self.flat.values[input];
            match demand {
                Demand::Any => value.is_read_as_it_is |= vertex.node.has(Property::Casts),
                _ => value.uses.push((id, demand)),
            }
        }
        for (&output, _) in vertex
            .outputs
            .iter()
            .zip(&vertex.ports.follows)
            .filter(|(id, follows)| **follows && **id != ABSENT)
        {
            self.flat.values[output].producer = Some(id);
        }
        self.flat.vertices.push(vertex);
        id
    }

    fn classify(&self, node: &Node, inputs: &[&FlatValue], outputs: &[Option<Type>]) -> Class {
        let is_float = |ty: &Option<Type>| ty.and_then(Type::dtype).is_some_and(DType::is_float);
        let has_vector = || inputs.iter().take(2).any(|value| value.contents.is_some_and(|it| it.is_vector));
        match node.op_type.as_str() {
            _ if self.model.schema(node).is_none() => Class::Arithmetic,
            _ if node.has(Property::Casts) && !outputs.iter().all(is_float) => Class::Threshold,
            // A product with a stored vector, as of positions and frequencies, is no layer of a network.
            "MatMul" | "FusedMatMul" | "Einsum" if has_vector() => Class::Arithmetic,
            _ => Class::of(node),
        }
    }

    fn describe_outputs(&mut self, vertex: &Vertex) {
        let values = &self.flat.values;
        let is_constant = vertex.bodies.is_empty()
            && vertex.inputs.iter().all(|&id| id == ABSENT || values[id].is_constant);
        let (is_count, contents) = (self.yields_counts(vertex), self.contents(vertex));
        let is_raw = self.yields_raw_values(vertex);
        let largest = vertex.inputs.iter().map(|&id| &values[id]).max_by_key(|value| value.stored_len());
        let own = vertex.node.constant_value();
        let stored_shape = own.as_ref().and_then(Constant::shape).map(<[usize]>::to_vec);
        let stored_shape = stored_shape.or_else(|| largest.filter(|_| is_constant)?.stored_shape.clone());
        for &id in vertex.outputs.iter().filter(|&&id| id != ABSENT) {
            let value = &mut self.flat.values[id];
            (value.is_constant, value.is_count, value.contents) = (is_constant, is_count, contents);
            value.is_raw |= is_raw;
            value.stored_shape.clone_from(&stored_shape);
            value.stored = contents.filter(|_| value.is_float32()).and_then(|_| own.clone());
        }
    }

    fn yields_raw_values(&self, vertex: &Vertex) -> bool {
        let values = &self.flat.values;
        if vertex.node.has(Property::Casts) {
            return vertex.inputs.first().is_some_and(|&id| values[id].is_raw);
        }
        // Arithmetic in float64 or on integers has no operands that could change type.
        let own_type = vertex.outputs.first().and_then(|&id| values[id].ty);
        let sources = || vertex.inputs.iter().map(|&id| &values[id]).filter(|value| value.ty == own_type);
        !(vertex.class.tames() || vertex.class == Class::Product)
            && vertex.bodies.is_empty()
            && sources().any(|value| value.is_raw)
            && sources().all(|value| value.is_raw || !value.is_activation())
    }

    fn yields_counts(&self, vertex: &Vertex) -> bool {
        let values = &self.flat.values;
        // Every 8-bit integer is exact in either half type.
        let source = vertex.inputs.first().and_then(|&id| values[id].ty?.dtype());
        let is_wide_integer = source.is_some_and(|dtype| !dtype.is_float() && dtype.size() > 1);
        match vertex.node.op_type.as_str() {
            "Range" => true,
            _ if vertex.node.has(Property::Casts) && is_wide_integer => true,
            _ if vertex.class.tames() || vertex.class == Class::Product => false,
            _ => {
                vertex.operands().any(|id| values[id].is_count)
                    && !vertex.operands().any(|id| values[id].is_activation())
            }
        }
    }

    fn contents(&self, vertex: &Vertex) -> Option<Contents> {
        let node = vertex.node;
        let constant = match node.attributes.get("value") {
            Some(Attribute::Tensor(value)) if node.is("ConstantOfShape") => value.clone(),
            None if node.is("ConstantOfShape") => Tensor::scalar(0f32).into(),
            _ if vertex.class == Class::Move
                && (node.has(Property::Casts) || vertex.operands().count() == 1) =>
            {
                return self.flat.values[*vertex.inputs.first()?].contents;
            }
            _ => node.constant_value()?,
        };
        self.scan(&constant)
    }
}
