//! From ONNX Runtime's nodes to a model of ours.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::marker::PhantomData;

use halfwise_graph::{Attribute, Bytes, Graph, Initializer, Model, Node, Tensor, Type, ValueInfo, validate};

use crate::ort::sys::{OrtGraph, OrtNode, OrtValueInfo};
use crate::ort::{Code, Failure, Result};

/// A model whose initializers lie in ONNX Runtime's memory, which their type does not show.
pub struct Lent<'a>(Model, PhantomData<&'a OrtGraph>);

impl Lent<'_> {
    pub fn set_metadata(&mut self, metadata: Vec<(String, String)>) {
        self.0.metadata = metadata;
    }

    /// # Safety
    /// No initializer, nor any clone of one, outlives the graph that it came from.
    pub unsafe fn into_model(self) -> Model {
        self.0
    }
}

pub struct Translator {
    opsets: BTreeMap<String, i64>,
}

impl Translator {
    pub fn new(graph: &OrtGraph) -> Result<Self> {
        Ok(Self { opsets: graph.opsets()?.into_iter().collect() })
    }

    /// A model of these nodes alone. Whatever else they read becomes an input, unless it is constant.
    pub fn model<'a>(&self, nodes: &[&'a OrtNode], outputs: &[String]) -> Result<Lent<'a>> {
        let (mut graph, mut written, mut read) = (Graph::default(), HashMap::new(), HashSet::new());
        for info in nodes
            .iter()
            .map(|node| node.outputs())
            .collect::<Result<Vec<_>>>()?
            .concat()
            .into_iter()
            .flatten()
        {
            written.insert(info.name()?, info);
        }
        for node in nodes {
            for info in node.inputs()?.into_iter().flatten().chain(node.captures()?) {
                let name = info.name()?;
                if written.contains_key(&name) || !read.insert(name) {
                    continue;
                }
                match info.is_constant()? {
                    true => graph.initializers.push(initializer(info)?),
                    // ONNX Runtime enforces only the shapes of what is fed. Those that it infers may be wrong.
                    false => graph.inputs.push(boundary_value(info, info.is_fed()?)?),
                }
            }
        }
        for name in outputs {
            let unknown = || Failure::new(Code::Provider, format_args!("no claimed node writes \"{name}\""));
            graph.outputs.push(boundary_value(written.get(name).ok_or_else(unknown)?, false)?);
        }
        graph.nodes = in_file_order(nodes)?;
        let opset = self.opsets.get("").copied().unwrap_or(1);
        let mut model = Model { opsets: self.opsets.clone(), ..Model::new(graph, opset) };
        validate(&mut model)?;
        Ok(Lent(model, PhantomData))
    }
}

/// A value that is left out has an empty name.
pub fn names(values: &[Option<&OrtValueInfo>]) -> Result<Vec<String>> {
    values.iter().map(|value| value.map_or(Ok(String::new()), OrtValueInfo::name)).collect()
}

/// The exporter's order keeps fewer tensors alive than ONNX Runtime's. Validation mends it where nodes were added.
fn in_file_order(nodes: &[&OrtNode]) -> Result<Vec<Node>> {
    let numbered: BTreeMap<_, _> = nodes.iter().map(|it| Ok((it.id()?, node(it)?))).collect::<Result<_>>()?;
    Ok(numbered.into_values().collect())
}

fn node(source: &OrtNode) -> Result<Node> {
    let mut attributes = BTreeMap::new();
    for attribute in source.attributes()? {
        attributes.extend(Some(attribute.name()?).zip(attribute.value()?));
    }
    for (name, body) in source.subgraphs()? {
        attributes.insert(name, Attribute::Graph(Box::new(subgraph(body)?)));
    }
    let (inputs, outputs) = (names(&source.inputs()?)?, names(&source.outputs()?)?);
    Ok(Node {
        name: source.name()?,
        domain: source.domain()?,
        op_type: source.op_type()?,
        inputs,
        outputs,
        attributes,
        ..Node::default()
    })
}

fn subgraph(source: &OrtGraph) -> Result<Graph> {
    Ok(Graph {
        inputs: source.inputs()?.into_iter().map(|it| value(it, false)).collect::<Result<_>>()?,
        // A loop of no iterations takes the shapes of its results from these.
        outputs: source.outputs()?.into_iter().map(|it| value(it, true)).collect::<Result<_>>()?,
        initializers: source.initializers()?.into_iter().map(initializer).collect::<Result<_>>()?,
        nodes: in_file_order(&source.nodes()?)?,
        ..Graph::default()
    })
}

fn value(info: &OrtValueInfo, with_shape: bool) -> Result<ValueInfo> {
    let (elem, dims) = info.tensor_type()?.unzip();
    let shape = dims.filter(|dims| with_shape && !dims.is_empty());
    Ok(ValueInfo { shape, ..ValueInfo::new(info.name()?, elem.map(Type::Tensor)) })
}

/// A value that passes between ONNX Runtime and a kernel.
fn boundary_value(info: &OrtValueInfo, with_shape: bool) -> Result<ValueInfo> {
    match value(info, with_shape)? {
        value if value.ty.and_then(Type::dtype).is_some() => Ok(value),
        value => Err(Failure::new(
            Code::Provider,
            format_args!("\"{}\" is not a tensor of plain numbers", value.name),
        )),
    }
}

fn initializer(info: &OrtValueInfo) -> Result<Initializer> {
    let lent = info.initializer()?.tensor()?;
    // SAFETY: the result ends up in a `Lent`, which has the lifetime that is dropped here.
    let bytes = Bytes::from_static(unsafe { &*std::ptr::from_ref(lent.bytes) });
    let tensor = Tensor::from_bytes(lent.dtype, &lent.shape, bytes).map_err(halfwise_graph::Error::from)?;
    Ok(Initializer::new(info.name()?, tensor))
}
