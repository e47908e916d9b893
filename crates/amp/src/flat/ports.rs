//! Which of a node's values change type when the node goes to half precision.

use halfwise_graph::{Class, DType, ElemType, Node, Param, Property, Schema, Type, type_attribute};

use super::value::{Demand, FlatValue};
use crate::{Reason, Request, Target};

pub struct Ports {
    pub demands: Vec<Demand>,
    /// For each output, whether it has the type of its node.
    pub follows: Vec<bool>,
    /// Why the node cannot go to half precision at all.
    pub obstacle: Option<Reason>,
}

const FLOAT32: Option<Type> = Some(Type::Tensor(ElemType::Plain(DType::F32)));

impl Ports {
    pub fn new(
        node: &Node,
        schema: Option<&Schema>,
        inputs: &[&FlatValue],
        outputs: &[Option<Type>],
        request: &Request,
        can_cast: bool,
    ) -> Self {
        let types = || inputs.iter().map(|value| value.ty).chain(outputs.iter().copied());
        let is_container = |ty| !matches!(ty, None | Some(Type::Tensor(_)));
        let Some(schema) = schema else { return Self::fixed(inputs, outputs, Reason::UnknownOperator) };
        if types().any(is_container) || node.subgraphs().next().is_some() {
            return Self::fixed(inputs, outputs, Reason::Container);
        }
        // The engine has bfloat16 wherever the schema has float16.
        let wanted = if request.target == Target::Session { DType::F16 } else { request.half };
        let takes_half = |&variable: &usize| can_cast && schema.variables[variable].contains(wanted.into());
        let takes_any = ignores_input_type(node) && takes_half(&0);
        let variables = data_variables(node, schema, inputs, outputs);
        let is_data = |param: Option<Param>| param.is_some_and(|it| variables.contains(&it.variable));
        let demand = |(index, value): (usize, &&FlatValue)| match value.ty {
            // A value of unknown type that shares a type variable with float32 data is float32.
            FLOAT32 | None if node.input(index).is_some() && is_data(schema.input(index)) => Demand::Data,
            FLOAT32 if !takes_any => Demand::Parameter,
            _ => Demand::Any,
        };
        let follows = |(index, &ty)| matches!(ty, FLOAT32 | None) && is_data(schema.output(index));
        let mut ports = Self {
            demands: inputs.iter().enumerate().map(demand).collect(),
            follows: outputs.iter().enumerate().map(follows).collect(),
            obstacle: (!variables.iter().all(takes_half)).then_some(Reason::NoHalfForm(request.half)),
        };
        if variables.is_empty() || node.is("BatchNormalization") && node.writes().count() > 1 {
            ports.obstacle = Some(Reason::NoGain);
        }
        // Runtimes expand it to a body with a float32 constant in it, whatever its schema allows.
        if request.target == Target::File && node.is("MeanVarianceNormalization") {
            ports.obstacle = Some(Reason::NoHalfForm(request.half));
        }
        if request.target == Target::Session {
            ports.spare_from_rounding(node, schema, inputs);
        }
        if request.spares_activations && ports.obstacle.is_none() {
            ports.spare_activations(node, inputs);
        }
        ports
    }

    pub fn fixed(inputs: &[&FlatValue], outputs: &[Option<Type>], obstacle: Reason) -> Self {
        let demand = |value: &&FlatValue| if value.ty == FLOAT32 { Demand::Data } else { Demand::Any };
        let follows = outputs.iter().map(|&ty| ty == FLOAT32).collect();
        Self { demands: inputs.iter().map(demand).collect(), follows, obstacle: Some(obstacle) }
    }

    /// Has a matrix product by constant weights take and give float32.
    fn spare_activations(&mut self, node: &Node, inputs: &[&FlatValue]) {
        let is_layer =
            matches!(&*node.op_type, "MatMul" | "FusedMatMul" | "Gemm" | "FusedGemm" | "MatMulNBits")
                && matches!(inputs, [rows, weights, ..] if !rows.is_constant && weights.is_constant);
        if is_layer && self.demands[0] == Demand::Data {
            let others = self.demands.iter_mut().enumerate().filter(|(index, _)| *index != 1);
            others.filter(|(_, it)| **it == Demand::Data).for_each(|(_, demand)| *demand = Demand::Operand);
            self.follows.fill(false);
        }
    }

    /// Leaves in float32 what our engine can take that way.
    fn spare_from_rounding(&mut self, node: &Node, schema: &Schema, inputs: &[&FlatValue]) {
        let is_scaling = node.is("Mul") || node.is("Div");
        let is_operand = |value: &FlatValue| {
            value.is_count && is_scaling
                || value.contents.map_or(value.is_constant, |it| value.is_constant && it.is_vector)
        };
        match (node.op_type.as_str(), inputs, &mut self.demands[..]) {
            ("Add" | "Sub" | "Mul" | "Div" | "Pow", [_, second], [Demand::Data, demand @ Demand::Data])
                if is_operand(second) =>
            {
                *demand = Demand::Operand;
            }
            ("Add" | "Mul", [first, _], [demand @ Demand::Data, Demand::Data]) if is_operand(first) => {
                *demand = Demand::Operand
            }
            // A mask is made of the lowest float, which half precision would turn into an infinity.
            ("Attention" | "MultiHeadAttention", _, demands) => {
                let mask = demands.get_mut(if node.domain.is_empty() { 3 } else { 5 });
                mask.into_iter()
                    .filter(|demand| **demand == Demand::Data)
                    .for_each(|demand| *demand = Demand::Parameter);
            }
            // It reads its cache, its angles and its bias as they come, and hands the cache on in that type.
            ("GroupQueryAttention", _, demands) => {
                let spared = demands.iter_mut().skip(3).filter(|demand| **demand == Demand::Data);
                spared.for_each(|demand| *demand = Demand::Parameter);
                self.follows.iter_mut().skip(1).for_each(|follows| *follows &= node.input(3).is_none());
            }
            (_, _, demands) => {
                let parameters = demands.iter_mut().zip(inputs).skip(first_parameter(node, schema));
                parameters
                    .filter(|(_, value)| value.is_constant)
                    .for_each(|(demand, _)| *demand = Demand::Parameter);
            }
        }
    }
}

/// The type variables that go to half precision with the node.
fn data_variables(
    node: &Node,
    schema: &Schema,
    inputs: &[&FlatValue],
    outputs: &[Option<Type>],
) -> Vec<usize> {
    let floats = (0..inputs.len()).filter(|&index| inputs[index].ty == FLOAT32);
    let mut variables = floats.filter_map(|index| Some(schema.input(index)?.variable));
    let result = schema.output(0).filter(|_| outputs.first() == Some(&FLOAT32)).map(|param| param.variable);
    match node.op_type.as_str() {
        _ if node.has(Property::Casts) && result.is_some() => variables.chain(result).collect(),
        // These let data have several types, but runtimes do not.
        "MatMulNBits" => variables.collect(),
        _ if has_type_of_scale(node, schema) => variables.collect(),
        "Attention" if node.domain.is_empty() && result.is_some() => {
            schema.inputs[..3].iter().map(|param| param.variable).collect()
        }
        "GroupQueryAttention" if result.is_some() && outputs.get(1) == Some(&FLOAT32) => {
            schema.outputs[..2].iter().map(|param| param.variable).collect()
        }
        // What these make is cast afterwards, where that is needed.
        "DequantizeLinear" | "EyeLike" | "RandomNormalLike" | "RandomUniformLike" => Vec::new(),
        "GatherBlockQuantized" => Vec::new(),
        _ if ignores_input_type(node) => Vec::new(),
        // Other float32 inputs are parameters of data that is not float32.
        _ if outputs.first().is_none_or(|&ty| ty != FLOAT32) => {
            let is_the_data = |&variable: &usize| schema.inputs[0].variable == variable;
            variables.next().filter(is_the_data).into_iter().collect()
        }
        _ => variables.next().filter(|&variable| Some(variable) == result).into_iter().collect(),
    }
}

fn ignores_input_type(node: &Node) -> bool {
    match node.op_type.as_str() {
        "Cast" => true,
        "EyeLike" | "RandomNormalLike" | "RandomUniformLike" => {
            type_attribute(&node.op_type).is_some_and(|name| node.attributes.contains_key(name))
        }
        _ => node.has(Property::Measures),
    }
}

/// Whether it is a norm whose result has the type of its scale, which may differ from that of its data.
fn has_type_of_scale(node: &Node, schema: &Schema) -> bool {
    Class::of(node) == Class::Norm && schema.outputs[0].variable != schema.inputs[0].variable
}

/// The inputs from this index on are parameters, whatever type variable they have.
fn first_parameter(node: &Node, schema: &Schema) -> usize {
    match node.op_type.as_str() {
        "Conv" | "ConvTranspose" | "Gemm" | "FusedConv" | "FusedGemm" | "MatMulNBits" => 2,
        "EmbedLayerNormalization" => 5,
        "SkipLayerNormalization" | "SkipSimplifiedLayerNormalization" => 2,
        _ if has_type_of_scale(node, schema) => 2,
        "Clip" | "RotaryEmbedding" => 1,
        _ if Class::of(node) == Class::Norm => 1,
        _ => usize::MAX,
    }
}
