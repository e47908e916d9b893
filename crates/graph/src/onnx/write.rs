//! From a [`Model`] to messages, which share its weights.

use std::collections::BTreeMap;

use super::proto::{
    AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto,
    StringStringEntryProto, TensorProto, kind,
};
use super::tensor::{StoredTensor, store};
use super::value_info;
use crate::{Attribute, Function, Graph, Model, Node, ValueInfo};

pub fn model(model: &Model) -> ModelProto {
    ModelProto {
        ir_version: Some(model.ir_version),
        graph: graph(&model.graph).into(),
        opset_import: opsets(&model.opsets),
        metadata_props: model
            .metadata
            .iter()
            .map(|(key, value)| StringStringEntryProto::new(key, value))
            .collect(),
        functions: model.functions.iter().map(function).collect(),
        ..model.extra.rest()
    }
}

fn unless_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

fn opsets(opsets: &BTreeMap<String, i64>) -> Vec<OperatorSetIdProto> {
    let import = |(domain, &version): (&String, &i64)| OperatorSetIdProto {
        domain: Some(domain.clone()),
        version: Some(version),
        ..OperatorSetIdProto::default()
    };
    opsets.iter().map(import).collect()
}

fn function(function: &Function) -> FunctionProto {
    let names = |values: &[ValueInfo]| values.iter().map(|value| value.name.clone()).collect();
    let rest: FunctionProto = function.extra.rest();
    FunctionProto {
        name: Some(function.name.clone()),
        domain: Some(function.domain.clone()),
        overload: unless_empty(&function.overload),
        input: names(&function.body.inputs),
        output: names(&function.body.outputs),
        node: function.body.nodes.iter().map(node).collect(),
        value_info: function.body.value_info.iter().map(value_info::write).collect(),
        opset_import: opsets(&function.opsets),
        attribute_proto: attributes(&function.defaults, &rest.attribute_proto),
        ..rest
    }
}

fn graph(graph: &Graph) -> GraphProto {
    let mut proto = GraphProto {
        // ONNX's checker insists on a name.
        name: unless_empty(&graph.name).or_else(|| Some("graph".into())),
        node: graph.nodes.iter().map(node).collect(),
        input: graph.inputs.iter().map(value_info::write).collect(),
        output: graph.outputs.iter().map(value_info::write).collect(),
        value_info: graph.value_info.iter().map(value_info::write).collect(),
        ..graph.extra.rest()
    };
    for initializer in &graph.initializers {
        let name = Some(initializer.name.clone());
        match store(&initializer.value, initializer.extra.rest(), initializer.extra.rest()) {
            StoredTensor::Dense(dense) => proto.initializer.push(TensorProto { name, ..*dense }),
            StoredTensor::Sparse(mut sparse) => {
                sparse.values.get_or_insert_default().name = name;
                proto.sparse_initializer.push(sparse);
            }
        }
    }
    proto
}

fn node(node: &Node) -> NodeProto {
    let rest: NodeProto = node.extra.rest();
    NodeProto {
        name: unless_empty(&node.name),
        domain: unless_empty(&node.domain),
        op_type: Some(node.op_type.clone()),
        overload: unless_empty(&node.overload),
        input: node.inputs.clone(),
        output: node.outputs.clone(),
        attribute: attributes(&node.attributes, &rest.attribute),
        ..rest
    }
}

/// `rests` is sorted by name.
fn attributes(values: &BTreeMap<String, Attribute>, rests: &[AttributeProto]) -> Vec<AttributeProto> {
    let write = |(name, value): (&String, _)| {
        let found = rests.binary_search_by_key(&Some(name), |rest| rest.name.as_ref());
        let rest = found.map(|index| rests[index].clone()).unwrap_or_default();
        AttributeProto { name: Some(name.clone()), ..attribute(value, rest) }
    };
    values.iter().map(write).collect()
}

fn attribute(value: &Attribute, mut rest: AttributeProto) -> AttributeProto {
    let (kind, proto) = match value {
        Attribute::Int(value) => (kind::INT, AttributeProto { i: Some(*value), ..rest }),
        Attribute::Float(value) => (kind::FLOAT, AttributeProto { f: Some(*value), ..rest }),
        Attribute::String(text) => (kind::STRING, AttributeProto { s: Some(text.clone().into()), ..rest }),
        Attribute::Graph(body) => (kind::GRAPH, AttributeProto { g: graph(body).into(), ..rest }),
        Attribute::Ints(values) => (kind::INTS, AttributeProto { ints: values.clone(), ..rest }),
        Attribute::Floats(values) => (kind::FLOATS, AttributeProto { floats: values.clone(), ..rest }),
        Attribute::Strings(texts) => (
            kind::STRINGS,
            AttributeProto { strings: texts.iter().cloned().map(Into::into).collect(), ..rest },
        ),
        Attribute::Tensor(constant) => {
            let (dense, sparse) = (rest.t.take(), rest.sparse_tensor.take());
            match store(constant, dense.unwrap_or_default(), sparse.unwrap_or_default()) {
                StoredTensor::Dense(dense) => (kind::TENSOR, AttributeProto { t: (*dense).into(), ..rest }),
                StoredTensor::Sparse(sparse) => {
                    (kind::SPARSE_TENSOR, AttributeProto { sparse_tensor: sparse.into(), ..rest })
                }
            }
        }
        Attribute::Reference(name) => return AttributeProto { ref_attr_name: Some(name.clone()), ..rest },
        Attribute::Opaque(stored) => return stored.rest(),
    };
    AttributeProto { r#type: Some(kind), ..proto }
}
