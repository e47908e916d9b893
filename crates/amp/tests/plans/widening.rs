//! Running a half-precision model in float32.

use halfwise_amp::widen;
use halfwise_graph::DType::{F16, F32};
use halfwise_graph::{DType, Initializer, Model, Node, Tensor, Type, check_types, infer_types};

use crate::net::*;

fn half_model(nodes: Vec<Node>, outputs: &[(&str, DType)]) -> Model {
    let mut graph = body(&[("x", F16), ("flag", DType::Bool)], nodes, outputs);
    graph.initializers.push(Initializer::new("w", Tensor::zeros(F16, &[4]).unwrap()));
    Model::new(graph, 17)
}

#[test]
fn only_the_interface_and_the_stored_weights_stay_half() {
    let nodes = vec![node("y = Mul x w"), node("c = Cast y").with("to", F16), node("z = Neg c")];
    let result = session(&half_model(nodes, &[("y", F16), ("z", F16), ("x", F16)]), F32);
    let lines = listing(&result.graph);
    assert_eq!(
        lines[..4],
        ["x_float32 = Cast x", "w = Cast w_float16", "y_float32 = Mul x_float32 w", "c = Cast y_float32"]
    );
    assert_eq!(lines[4..], ["z_float32 = Neg c", "y = Cast y_float32", "z = Cast z_float32"]);
    assert_eq!(infer_types(&result).unwrap().get("c"), Some(F32.into()));
}

#[test]
fn subgraphs_are_widened_too() {
    let inside = vec![Node::constant("k", Tensor::zeros(F16, &[]).unwrap()), node("r = Add x k")];
    let branch = body(&[], inside, &[("r", F16)]);
    let choice = node("y = If flag").with("then_branch", branch.clone()).with("else_branch", branch);
    let result = session(&half_model(vec![choice], &[("y", F16)]), F32);
    check_types(&result).unwrap();
    assert_eq!(infer_types(&result).unwrap().subgraph(2, "else_branch").get("r"), Some(F32.into()));
}

#[test]
fn a_bit_cast_still_sees_half_precision_bits() {
    let mut model = half_model(
        vec![node("n = Neg x"), node("y = BitCast n").with("to", DType::U16)],
        &[("y", DType::U16)],
    );
    model.opsets.insert(String::new(), 26);
    assert_eq!(listing(&session(&model, F32).graph)[3..], ["n_float16 = Cast n", "y = BitCast n_float16"]);
}

#[test]
fn a_half_precision_sequence_at_the_interface_is_refused() {
    let mut model = half_model(nodes("y = SplitToSequence x"), &[("y", F16)]);
    model.graph.outputs[0].ty = Type::from(F16).elem().map(Type::Sequence);
    let refusal = widen(model).unwrap_err().to_string();
    assert!(refusal.starts_with("\"y\" must stay a sequence of float16"), "{refusal}");
}
