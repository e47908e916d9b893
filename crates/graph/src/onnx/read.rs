//! From messages to a [`Model`].

use std::collections::BTreeMap;
use std::mem::take;

use super::proto::{
    AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, kind,
};
use super::tensor::{take_dense, take_sparse};
use super::value_info;
use crate::{Attribute, Constant, Error, Extra, Function, Graph, Initializer, Model, Node, ValueInfo};

pub fn model(mut proto: ModelProto) -> Result<Model, Error> {
    let ir_version = proto.ir_version.take().unwrap_or_default();
    let mut opsets = opsets(take(&mut proto.opset_import));
    if opsets.is_empty() {
        // The imports follow the graph in a file, and have been required since IR 3.
        if ir_version >= 3 {
            return Err(Error::new("the model imports no operator set; the file may be cut off"));
        }
        opsets.insert(String::new(), 1);
    }
    if let Some((domain, version)) = opsets.iter().find(|(_, version)| **version < 0) {
        return Err(Error::new(format!("the model imports version {version} of the domain \"{domain}\"")));
    }
    let metadata = take(&mut proto.metadata_props).into_iter();
    Ok(Model {
        graph: graph(proto.graph.take().unwrap_or_default())?,
        opsets,
        functions: each(&mut proto.functions, function)?,
        ir_version,
        metadata: metadata.map(|mut entry| (text(&mut entry.key), text(&mut entry.value))).collect(),
        external_data: false,
        extra: Extra::keep(proto),
    })
}

fn each<P, T>(protos: &mut Vec<P>, read: impl Fn(P) -> Result<T, Error>) -> Result<Vec<T>, Error> {
    take(protos).into_iter().map(read).collect()
}

fn text(field: &mut Option<String>) -> String {
    field.take().unwrap_or_default()
}

fn domain(field: &mut Option<String>) -> String {
    field.take().filter(|domain| domain != "ai.onnx").unwrap_or_default()
}

/// Where a domain is imported twice, the format says that the higher version counts.
fn opsets(mut imports: Vec<OperatorSetIdProto>) -> BTreeMap<String, i64> {
    imports.sort_by_key(|import| import.version);
    let entry =
        |mut import: OperatorSetIdProto| (domain(&mut import.domain), import.version.unwrap_or_default());
    imports.into_iter().map(entry).collect()
}

fn function(mut proto: FunctionProto) -> Result<Function, Error> {
    let untyped = |names: Vec<String>| names.into_iter().map(|name| ValueInfo::new(name, None)).collect();
    let body = Graph {
        inputs: untyped(take(&mut proto.input)),
        outputs: untyped(take(&mut proto.output)),
        nodes: each(&mut proto.node, node)?,
        value_info: take(&mut proto.value_info).into_iter().map(value_info::read).collect(),
        ..Graph::default()
    };
    Ok(Function {
        domain: domain(&mut proto.domain),
        name: text(&mut proto.name),
        overload: text(&mut proto.overload),
        body,
        defaults: attributes(&mut proto.attribute_proto)?,
        opsets: opsets(take(&mut proto.opset_import)),
        extra: Extra::keep(proto),
    })
}

fn graph(mut proto: GraphProto) -> Result<Graph, Error> {
    let mut initializers = each(&mut proto.initializer, |mut proto| {
        initializer(text(&mut proto.name), take_dense(&mut proto), Extra::keep(proto))
    })?;
    initializers.extend(each(&mut proto.sparse_initializer, |mut proto| {
        let name = text(&mut proto.values.get_or_insert_default().name);
        initializer(name, take_sparse(&mut proto), Extra::keep(proto))
    })?);
    let infos = |protos: &mut Vec<_>| take(protos).into_iter().map(value_info::read).collect();
    Ok(Graph {
        name: text(&mut proto.name),
        inputs: infos(&mut proto.input),
        outputs: infos(&mut proto.output),
        initializers,
        nodes: each(&mut proto.node, node)?,
        value_info: infos(&mut proto.value_info),
        extra: Extra::keep(proto),
    })
}

fn initializer(name: String, value: Result<Constant, Error>, extra: Extra) -> Result<Initializer, Error> {
    let value = value.map_err(|error| error.within(format!("tensor \"{name}\"")))?;
    Ok(Initializer { name, value, extra })
}

fn node(mut proto: NodeProto) -> Result<Node, Error> {
    let node = Node {
        name: text(&mut proto.name),
        domain: domain(&mut proto.domain),
        op_type: text(&mut proto.op_type),
        overload: text(&mut proto.overload),
        inputs: take(&mut proto.input),
        outputs: take(&mut proto.output),
        ..Node::default()
    };
    let attributes = attributes(&mut proto.attribute).map_err(|error| node.blame(error))?;
    Ok(Node { attributes, extra: Extra::keep(proto), ..node })
}

/// Leaves in `protos` the attributes that say more than their value.
fn attributes(protos: &mut Vec<AttributeProto>) -> Result<BTreeMap<String, Attribute>, Error> {
    let mut attributes = BTreeMap::new();
    for mut proto in take(protos) {
        let name = text(&mut proto.name);
        let value = attribute(&mut proto).map_err(|error| error.within(format!("attribute \"{name}\"")))?;
        if proto != AttributeProto::default() {
            protos.push(AttributeProto { name: Some(name.clone()), ..proto });
        }
        if attributes.insert(name.clone(), value).is_some() {
            return Err(Error::new(format!("the attribute \"{name}\" is given twice")));
        }
    }
    protos.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(attributes)
}

fn attribute(proto: &mut AttributeProto) -> Result<Attribute, Error> {
    if let Some(name) = proto.ref_attr_name.take().filter(|name| !name.is_empty()) {
        return Ok(Attribute::Reference(name));
    }
    let value = match proto.r#type.filter(|&kind| kind != 0).or_else(|| evident_kind(proto)) {
        Some(kind::FLOAT) => Attribute::Float(proto.f.take().unwrap_or_default()),
        Some(kind::INT) => Attribute::Int(proto.i.take().unwrap_or_default()),
        Some(kind::STRING) => Attribute::String(proto.s.take().unwrap_or_default().into()),
        Some(kind::TENSOR) => Attribute::Tensor(take_dense(proto.t.get_or_insert_default())?),
        Some(kind::SPARSE_TENSOR) => {
            Attribute::Tensor(take_sparse(proto.sparse_tensor.get_or_insert_default())?)
        }
        Some(kind::GRAPH) => graph(proto.g.take().unwrap_or_default())?.into(),
        Some(kind::FLOATS) => Attribute::Floats(take(&mut proto.floats)),
        Some(kind::INTS) => Attribute::Ints(take(&mut proto.ints)),
        Some(kind::STRINGS) => {
            Attribute::Strings(take(&mut proto.strings).into_iter().map(Vec::from).collect())
        }
        _ => Attribute::Opaque(Extra::keep(take(proto))),
    };
    proto.r#type = None;
    Ok(value)
}

/// The oldest files do not say which field holds an attribute.
fn evident_kind(proto: &AttributeProto) -> Option<i32> {
    let fields = [
        (proto.f.is_some(), kind::FLOAT),
        (proto.i.is_some(), kind::INT),
        (proto.s.is_some(), kind::STRING),
        (proto.t.is_set(), kind::TENSOR),
        (proto.g.is_set(), kind::GRAPH),
        (!proto.floats.is_empty(), kind::FLOATS),
        (!proto.ints.is_empty(), kind::INTS),
        (!proto.strings.is_empty(), kind::STRINGS),
    ];
    fields.into_iter().find_map(|(is_set, kind)| is_set.then_some(kind))
}
