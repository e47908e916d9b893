//! Turns every half-precision value of a model into float32.

use std::collections::{HashMap, HashSet};
use std::mem::{replace, take};

use halfwise_graph::{
    DType, ElemType, Error, Graph, Model, Names, Node, Property, Type, Types, ValueInfo, infer_types,
    type_attribute,
};

use crate::rewrite::{cast, keep_name, name_in};
use crate::typed::is_half;

/// Attributes that set the type in which a node computes.
const WORKING_TYPES: [&str; 3] = ["stash_type", "softmax_precision", "precision"];

/// The model with float32 in place of every half-precision value but its inputs and outputs. No
/// weight is converted: a `Cast` follows it instead. Its functions must have been inlined.
pub fn widen(mut model: Model) -> Result<Model, Error> {
    let types = infer_types(&model)?;
    let mut graph = take(&mut model.graph);
    let mut widener = Widener { model: &model, names: Names::of(&graph) };
    widener.widen_inside(&mut graph, &types)?;
    widener.keep_interface(&mut graph, &types)?;
    Ok(Model { graph, ..model })
}

struct Widener<'a> {
    model: &'a Model,
    names: Names,
}

/// The type of a half-precision tensor. A sequence of them cannot be cast.
fn half_tensor(name: &str, types: &Types) -> Result<Option<DType>, Error> {
    match types.get(name).filter(|&ty| is_half(Some(ty))) {
        Some(ty @ Type::Sequence(_)) => Err(Error::new(format!(
            "\"{name}\" must stay a {ty}, so the model cannot run in float32; use another precision"
        ))),
        ty => Ok(ty.and_then(Type::dtype)),
    }
}

fn widen_declared(info: &mut ValueInfo) {
    if is_half(info.ty) {
        info.ty = info.ty.map(|ty| ty.with_dtype(DType::F32));
    }
}

impl Widener<'_> {
    /// Moves what is made in half precision to a new name, and returns the cast that takes its place.
    fn widen_source(&mut self, name: &mut String, half: DType) -> Node {
        let wide = replace(name, name_in(half, name, &mut self.names));
        cast(name, &wide, DType::F32)
    }

    fn widen_inside(&mut self, graph: &mut Graph, types: &Types) -> Result<(), Error> {
        let mut nodes = Vec::new();
        let inputs: HashSet<_> = graph.inputs.iter().map(|input| &input.name).collect();
        for initializer in graph.initializers.iter_mut().filter(|it| !inputs.contains(&it.name)) {
            if let Some(half) = half_tensor(&initializer.name, types)? {
                nodes.push(self.widen_source(&mut initializer.name, half));
            }
        }
        for (index, mut node) in take(&mut graph.nodes).into_iter().enumerate() {
            let is_rigid = node.has(Property::Stores) || node.is("BitCast");
            if is_rigid || self.model.schema(&node).is_none() {
                self.surround(node, types, &mut nodes)?;
                continue;
            }
            for (name, body) in node.subgraphs_mut() {
                self.widen_inside(body, types.subgraph(index, name))?;
                body.inputs.iter_mut().chain(&mut body.outputs).for_each(widen_declared);
            }
            nodes.push(widen_attributes(node));
        }
        graph.nodes = nodes;
        graph.value_info.iter_mut().for_each(widen_declared);
        Ok(())
    }

    /// Appends a node that keeps its types, between the casts that this takes.
    fn surround(&mut self, mut node: Node, types: &Types, nodes: &mut Vec<Node>) -> Result<(), Error> {
        keep_name(&mut node);
        for name in &mut node.inputs {
            if let Some(half) = half_tensor(name, types)? {
                let wide = replace(name, name_in(half, name, &mut self.names));
                nodes.push(cast(&wide, name, half));
            }
        }
        let mut after = Vec::new();
        for name in &mut node.outputs {
            after.extend(half_tensor(name, types)?.map(|half| self.widen_source(name, half)));
        }
        nodes.push(node);
        nodes.extend(after);
        Ok(())
    }

    /// Gives the float32 form of each half-precision input and output a new name, and casts at the ends.
    fn keep_interface(&mut self, graph: &mut Graph, types: &Types) -> Result<(), Error> {
        let (inputs, outputs) = (take(&mut graph.inputs), take(&mut graph.outputs));
        let (mut wide_names, mut first, mut last) = (HashMap::new(), Vec::new(), Vec::new());
        for (index, ValueInfo { name, .. }) in inputs.iter().chain(&outputs).enumerate() {
            let Some(half) = half_tensor(name, types)?.filter(|_| !wide_names.contains_key(name)) else {
                continue;
            };
            let wide = name_in(DType::F32, name, &mut self.names);
            match index < inputs.len() {
                true => first.push(cast(name, &wide, DType::F32)),
                false => last.push(cast(&wide, name, half)),
            }
            wide_names.insert(name.clone(), wide);
        }
        // The only initializers here with such names are the defaults of inputs, which keep them.
        let initializers = take(&mut graph.initializers);
        graph.walk_mut(&mut |graph| rename(graph, &wide_names));
        let nodes = first.into_iter().chain(take(&mut graph.nodes)).chain(last).collect();
        *graph = Graph { inputs, outputs, initializers, nodes, ..take(graph) };
        Ok(())
    }
}

fn widen_attributes(mut node: Node) -> Node {
    for name in WORKING_TYPES.into_iter().chain(type_attribute(&node.op_type)) {
        let elem = node.int(name).and_then(|code| i32::try_from(code).ok()).map(ElemType::from_code);
        if is_half(elem.map(Type::Tensor)) {
            node = node.with(name, DType::F32);
        }
    }
    node
}

fn rename(graph: &mut Graph, new_names: &HashMap<String, String>) {
    graph
        .nodes
        .iter_mut()
        .filter(|node| node.writes().any(|name| new_names.contains_key(name)))
        .for_each(keep_name);
    for name in graph.names_mut() {
        if let Some(new) = new_names.get(name) {
            name.clone_from(new);
        }
    }
}
