//! Validation, inlining and type inference on small graphs.

use halfwise_graph::DType::{BF16, Bool, F16, F32, I32, I64, U8};
use halfwise_graph::*;

fn graph(inputs: &[(&str, DType)], nodes: impl Into<Vec<Node>>, outputs: &[&str]) -> Graph {
    Graph {
        inputs: inputs.iter().map(|&(name, dtype)| ValueInfo::new(name, Some(dtype.into()))).collect(),
        outputs: outputs.iter().map(|&name| ValueInfo::new(name, None)).collect(),
        nodes: nodes.into(),
        ..Graph::default()
    }
}

fn op(op_type: &str, inputs: &str, outputs: &str) -> Node {
    Node::new(op_type, inputs.split_whitespace(), outputs.split_whitespace())
}

fn branches(output: &str, body: Graph) -> Node {
    op("If", "flag", output).with("then_branch", body.clone()).with("else_branch", body)
}

fn model(nodes: impl Into<Vec<Node>>, opset: i64) -> Model {
    Model::new(graph(&[("x", F16), ("wide", F32), ("flag", Bool), ("n", I64)], nodes, &[]), opset)
}

fn listing(graph: &Graph) -> Vec<String> {
    let line =
        |node: &Node| format!("{} = {}({})", node.outputs.join(","), node.op_type, node.inputs.join(","));
    graph.nodes.iter().map(line).collect()
}

#[test]
fn labels_stay_on_one_line() {
    assert_eq!(
        op("Conv", "x", "y").named("/a\n\x1b[0m").label().to_string(),
        r#"node "/a\n\u{1b}[0m" (Conv)"#
    );
    assert_eq!(Node::new("GRU", ["x"], ["", "h"]).label().to_string(), r#"node "h" (GRU)"#);
}

#[test]
fn captures_come_from_every_depth() {
    let inner = graph(&[], [op("Add", "a own", "sum")], &["sum", "b"]);
    let outer = graph(&[("own", F32)], [branches("r", inner), op("Mul", "r a", "s")], &["s"]);
    assert_eq!(branches("y", outer).captures(), ["flag", "a", "b"]);
}

#[test]
fn nodes_are_sorted_by_what_they_read_and_capture() {
    let nodes = [
        branches("c", graph(&[], [], &["b"])),
        op("Neg", "a", "b"),
        op("Abs", "x", "a"),
        op("Exp", "x", "d"),
    ];
    let mut model = model(nodes, 17);
    validate(&mut model).unwrap();
    assert_eq!(listing(&model.graph), ["a = Abs(x)", "b = Neg(a)", "c = If(flag)", "d = Exp(x)"]);
}

#[test]
fn broken_graphs_are_refused() {
    let refusal = |nodes: &[Node]| validate(&mut model(nodes, 17)).unwrap_err().to_string();
    assert_eq!(refusal(&[op("Neg", "q", "a")]), r#"node "a" (Neg): its input "q" is defined nowhere"#);
    assert_eq!(refusal(&[op("Neg", "n", "x")]), r#"node "x" (Neg): the value "x" is defined twice"#);
    assert_eq!(
        refusal(&[branches("y", graph(&[], [], &["q"]))]),
        r#"node "y" (If): the output "q" is defined nowhere"#
    );
    assert!(refusal(&[op("Neg", "a", "a")]).ends_with("in a cycle"));
    assert!(
        refusal(&[op("Abs", "a", "c"), op("Neg", "b", "a"), op("Neg", "a", "b")]).starts_with(r#"node "a""#)
    );
}

fn function(name: &str, inputs: &[&str], nodes: impl Into<Vec<Node>>, outputs: &[&str]) -> Function {
    let inputs = inputs.iter().map(|&name| ValueInfo::new(name, None)).collect();
    let body = Graph { inputs, ..graph(&[], nodes, outputs) };
    Function { name: name.into(), body, opsets: [(String::new(), 17)].into(), ..Function::default() }
}

fn inlined(nodes: impl Into<Vec<Node>>, functions: impl Into<Vec<Function>>) -> Result<Model, Error> {
    let mut model = Model { functions: functions.into(), ..model(nodes, 17) };
    inline_functions(&mut model)?;
    validate(&mut model).map(|()| model)
}

#[test]
fn inlining_keeps_names_apart() {
    let clip = function("F", &["a", "low"], [op("Neg", "a", "x"), op("Clip", "x low", "y")], &["y", "a"]);
    let model = inlined([op("F", "x", "f/x").named("f"), op("F", "f/x x", "z same")], [clip]).unwrap();
    let expected =
        ["f/x_1 = Neg(x)", "f/x = Clip(f/x_1,)", "z/x = Neg(f/x)", "z = Clip(z/x,x)", "same = Identity(f/x)"];
    assert_eq!(listing(&model.graph), expected);
}

#[test]
fn attributes_reach_nested_calls_and_subgraphs() {
    let reference = |name: &str| Attribute::Reference(name.into());
    let elu = graph(
        &[],
        [op("Elu", "a", "e").with("alpha", reference("slope")).with("none", reference("none"))],
        &["e"],
    );
    let mut inner = function("Inner", &["a", "flag"], [branches("y", elu)], &["y"]);
    inner.defaults.insert("slope".into(), 2.0.into());
    let outer =
        function("Outer", &["a", "b"], [op("Inner", "a b", "y").with("slope", reference("k"))], &["y"]);
    let model =
        inlined([op("Outer", "x flag", "p").with("k", 3.0), op("Outer", "p flag", "q")], [inner, outer])
            .unwrap();
    for (node, (input, alpha)) in model.graph.nodes.iter().zip([("x", 3.0), ("p", 2.0)]) {
        let elu = &node.subgraphs().next().unwrap().1.nodes[0];
        assert_eq!((elu.inputs[0].as_str(), elu.attributes.len()), (input, 1));
        assert!(matches!(elu.attributes["alpha"], Attribute::Float(value) if value == alpha));
    }
}

#[test]
fn expansion_is_bounded() {
    let endless = function("F", &["a"], [op("F", "a", "y")], &["y"]);
    assert!(inlined([op("F", "x", "y")], [endless]).unwrap_err().to_string().contains("calls itself"));
    let doubling = (0..40).map(|level| {
        let callee = format!("F{}", level + 1);
        let call = |inputs, output| op(&callee, inputs, output).with("ballast", vec![0i64; 4096]);
        function(&format!("F{level}"), &["a"], [call("a", "b"), call("b", "y")], &["y"])
    });
    let refusal = inlined([op("F0", "x", "y")], doubling.collect::<Vec<_>>()).unwrap_err();
    assert!(refusal.to_string().ends_with("over the limit function_bytes=268435456"));
}

#[test]
fn a_function_cannot_change_an_operators_meaning() {
    let old = |op_type| Function {
        opsets: [(String::new(), 16)].into(),
        ..function("F", &["a"], [op(op_type, "a", "y")], &["y"])
    };
    assert!(inlined([op("F", "x", "y")], [old("Softmax")]).is_ok());
    let older = Function { opsets: [(String::new(), 11)].into(), ..old("Softmax") };
    assert!(inlined([op("F", "x", "y")], [older]).unwrap_err().to_string().contains("Softmax of opset 11"));
}

#[test]
fn schemas_follow_the_opset() {
    let conv = |opset| schema("", "Conv", opset).unwrap();
    assert_eq!((conv(21).since_version, conv(21).input_arity()), (11, 2..=3));
    assert_eq!([21, 22].map(|opset| conv(opset).variables[0].contains(BF16.into())), [false, true]);
    assert_eq!(schema("", "Concat", 13).unwrap().input_arity(), 1..=usize::MAX);
    assert!(schema("", "Gelu", 19).is_none() && schema("com.microsoft", "Gelu", 1).is_some());
}

#[test]
fn each_operator_gives_its_type() {
    let cases = [
        (op("Conv", "x wide wide", "y"), F16),
        (op("Where", "flag wide x", "y"), F32),
        (op("Less", "x x", "y"), Bool),
        (op("TopK", "x n", "values y"), I64),
        (op("Cast", "x", "y").with("to", BF16), BF16),
        (op("CastLike", "x n", "y"), I64),
        (op("Constant", "", "y").with("value_ints", [1]), I64),
        (op("ConstantOfShape", "n", "y"), F32),
        (op("ConstantOfShape", "n", "y").with("value", Tensor::vector(&[1i32])), I32),
        (op("EyeLike", "x", "y"), F16),
        (op("RandomNormal", "", "y"), F32),
        (op("RandomUniformLike", "x", "y").with("dtype", F32), F32),
        (op("QuantizeLinear", "x x", "y"), U8),
        (op("DequantizeLinear", "n x", "y"), F16),
        (op("LayerNormalization", "x wide", "normed y"), F32),
        (op("RMSNormalization", "x wide", "y"), F32),
    ];
    for (node, dtype) in cases {
        let label = node.label().to_string();
        assert_eq!(infer_types(&model([node], 23)).unwrap().get("y"), Some(dtype.into()), "{label}");
    }
}

#[test]
fn types_flow_through_sequences_and_subgraphs() {
    let untyped = |names: &[&str], body| Graph { inputs: graph(&[], [], names).outputs, ..body };
    let each = untyped(&["item"], graph(&[], [op("IsNaN", "item", "is")], &["is"]));
    let step =
        untyped(&["i", "go", "n"], graph(&[], [branches("r", graph(&[], [], &["n"]))], &["go", "r", "i"]));
    let nodes = [
        op("SplitToSequence", "x", "rows"),
        op("SequenceMap", "rows", "flags").with("body", each),
        op("SequenceAt", "flags n", "first"),
        op("Loop", "n flag x", "last steps").with("body", step),
    ];
    let types = infer_types(&model(nodes, 17)).unwrap();
    let shown = ["rows", "flags", "first", "last", "steps"].map(|name| types.get(name).unwrap().to_string());
    assert_eq!(shown, ["sequence of float16", "sequence of bool", "bool", "float16", "int64"]);
    let innermost = types.subgraph(3, "body").subgraph(0, "then_branch");
    assert_eq!(
        [innermost.get("wide"), innermost.get("n"), types.get("r")],
        [Some(F32.into()), Some(F16.into()), None]
    );
}

#[test]
fn declarations_count_only_where_nothing_is_inferred() {
    let mut model = model(
        [op("Mystery", "x", "a b"), op("Relu", "a", "c"), op("Relu", "b", "d"), op("Relu", "x", "e")],
        17,
    );
    model.graph.value_info = ["a", "e"].map(|name| ValueInfo::new(name, Some(F32.into()))).into();
    let types = infer_types(&model).unwrap();
    assert_eq!(["c", "d", "e"].map(|name| types.get(name)), [Some(F32.into()), None, Some(F16.into())]);
    assert_eq!(check_types(&model).unwrap_err().to_string(), r#""e" is float16 where float32 is expected"#);
}

#[test]
fn the_strict_check_names_the_node() {
    let check = |node, opset| check_types(&model([node], opset)).map_err(|error| error.to_string());
    assert_eq!(check(op("BatchNormalization", "x wide wide wide wide", "y"), 15), Ok(()));
    let mixed = check(op("BatchNormalization", "x wide wide wide wide", "y"), 9).unwrap_err();
    assert_eq!(
        mixed,
        r#"node "y" (BatchNormalization): "wide" is float32 and "x" is float16, but they must match"#
    );
    assert!(
        check(op("CumSum", "x n", "y"), 11)
            .unwrap_err()
            .ends_with("version 11 of the operator does not take")
    );
    assert!(check(op("Relu", "", "y"), 17).unwrap_err().ends_with("takes at least 1"));
    let unequal = branches("y", graph(&[], [], &["x"])).with("then_branch", graph(&[], [], &["wide"]));
    assert!(check(unequal, 17).unwrap_err().ends_with("is float32 where float16 is expected"));
    assert!(check(op("Cast", "x", "y").with("to", -1), 17).unwrap_err().ends_with("is -1, which is no type"));
}
