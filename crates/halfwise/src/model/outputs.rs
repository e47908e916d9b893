//! The outputs that a run holds in another form than the caller gets: strings and maps.

use halfwise_graph::{self as graph, Attribute, ElemType, Graph, Type, infer_types};

use crate::{Keys, ValueInfo};

/// The outputs as they are declared. If the model `has_text`, those that hold strings or maps say so in any case.
pub(super) fn describe(model: &graph::Model, has_text: bool) -> Vec<ValueInfo> {
    // A model whose types cannot be inferred fails when a session loads it.
    let types = has_text.then(|| infer_types(model).ok()).flatten().unwrap_or_default();
    let describe = |output: &graph::ValueInfo| {
        let (mut info, inferred) = (ValueInfo::from_inner(output), types.get(&output.name));
        if info.is_strings() || matches!(inferred, Some(Type::Tensor(ElemType::STRING) | Type::Maps(_))) {
            info.ty = inferred.or(info.ty);
        }
        if let Some(Type::Maps(_)) = inferred {
            info.keys = keys(&model.graph, &output.name);
        }
        info
    };
    model.graph.outputs.iter().map(describe).collect()
}

/// Those of the `ZipMap` that makes the value `name`. The engine lets maps pass through nothing but `Identity`.
fn keys<'a>(graph: &'a Graph, mut name: &'a str) -> Option<Keys> {
    let zip_map = graph.nodes.iter().rev().find(|node| {
        let is_maker = node.writes().next() == Some(name);
        name = node.input(0).filter(|_| is_maker).unwrap_or(name);
        is_maker && !node.is("Identity")
    })?;
    zip_map.attributes.values().find_map(|labels| match labels {
        Attribute::Ints(labels) if !labels.is_empty() => Some(Keys::Integers(labels[..].into())),
        Attribute::Strings(labels) if !labels.is_empty() => {
            Some(Keys::Strings(labels.iter().map(|label| String::from_utf8_lossy(label).into()).collect()))
        }
        _ => None,
    })
}
