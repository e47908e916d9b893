//! Builds small graphs from lines of text, and reads back what was made of them.

use halfwise_amp::{Decision, PrecisionPlan, Reason, Request, Target, widen};
use halfwise_graph::DType::{Bool, F16, F32, I64};
use halfwise_graph::*;

/// A node written as `outputs = Op inputs`, where `_` is an input left out.
pub fn node(text: &str) -> Node {
    let (outputs, call) = text.split_once('=').unwrap();
    let mut words = call.split_whitespace().map(|word| if word == "_" { "" } else { word });
    Node::new(words.next().unwrap(), words, outputs.split_whitespace())
}

/// Nodes separated by semicolons.
pub fn nodes(text: &str) -> Vec<Node> {
    text.split(';').map(node).collect()
}

pub fn filled(shape: &[usize], value: f32) -> Tensor {
    Tensor::new(shape, &vec![value; shape.iter().product()]).unwrap()
}

pub fn body(inputs: &[(&str, DType)], nodes: Vec<Node>, outputs: &[(&str, DType)]) -> Graph {
    let infos = |list: &[(&str, DType)]| {
        list.iter().map(|&(name, it)| ValueInfo::new(name, Some(it.into()))).collect()
    };
    Graph { inputs: infos(inputs), outputs: infos(outputs), nodes, ..Graph::default() }
}

/// A model with the inputs `x`, `ids` and `flag`, the output `y`, and those stock weights that it reads.
pub fn net(nodes: Vec<Node>) -> Model {
    let stock = [
        ("w", filled(&[256, 256], 0.5)),
        ("narrow", filled(&[256, 4], 0.5)),
        ("filter", filled(&[32, 32, 3, 3], 0.5)),
        ("faint", filled(&[256, 256], 1e-7)),
        ("table", filled(&[1024, 64], 0.5)),
        ("b", filled(&[4], 0.5)),
        ("faint_b", filled(&[4], 1e-9)),
        ("two", Tensor::scalar(2f32)),
        ("eps", Tensor::scalar(1e-12f32)),
        ("lowest", Tensor::scalar(f32::MIN)),
    ];
    let mut graph = body(&[("x", F32), ("ids", I64), ("flag", Bool)], nodes, &[("y", F32)]);
    let read =
        stock.into_iter().filter(|(name, _)| graph.nodes.iter().flat_map(Node::reads).any(|it| it == *name));
    graph.initializers = read.map(|(name, tensor)| Initializer::new(name, tensor)).collect();
    Model::new(graph, 17)
}

/// The nodes that a rule pins, by name.
pub fn pinned(model: &Model, request: &Request) -> Vec<(String, Reason)> {
    let plan = PrecisionPlan::new(model, request).unwrap();
    let pin = |(node, decision): (&Node, _)| match decision {
        Decision::Half | Decision::Float32(Reason::NoGain) => None,
        Decision::Float32(reason) => Some((node.display_name().to_owned(), reason)),
    };
    plan.decisions().filter_map(pin).collect()
}

/// The names of the nodes that a float16 session runs in half precision.
pub fn halved(model: &Model) -> String {
    let plan = PrecisionPlan::new(model, &Request::new(F16, Target::Session)).unwrap();
    let halved = plan.decisions().filter(|(_, decision)| *decision == Decision::Half);
    halved.map(|(node, _)| node.display_name()).collect::<Vec<_>>().join(" ")
}

/// What a session runs in `dtype`, once it is known to be well formed and to keep its interface.
pub fn session(model: &Model, dtype: DType) -> Model {
    let narrow = || PrecisionPlan::new(model, &Request::new(dtype, Target::Session))?.apply();
    let mut result = if dtype.is_half() { narrow() } else { widen(model.clone()) }.unwrap();
    let order = listing(&result.graph);
    validate(&mut result).unwrap();
    assert_eq!(listing(&result.graph), order);
    let types = infer_types(&result).unwrap();
    for info in model.graph.inputs.iter().chain(&model.graph.outputs) {
        assert_eq!(types.get(&info.name), info.ty, "{}", info.name);
    }
    result
}

pub fn listing(graph: &Graph) -> Vec<String> {
    let line =
        |node: &Node| format!("{} = {} {}", node.outputs.join(" "), node.op_type, node.inputs.join(" "));
    graph.nodes.iter().map(line).collect()
}
