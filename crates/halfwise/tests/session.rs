//! Sessions, through the public API.

use std::{fs, io, thread};

use halfwise::{
    Accumulate, DType, Error, ErrorKind, Keys, Model, Precision, Session, Strings, Tensor, Value, ValueRef,
};
use halfwise_graph::{self as graph, Dim, Graph, Initializer, Node, Type, ValueInfo, onnx};
use tempfile::NamedTempFile;

fn float(name: &str, shape: &[Dim]) -> ValueInfo {
    ValueInfo::tensor(name, graph::DType::F32, shape.to_vec())
}

fn to_bytes(graph: Graph) -> Vec<u8> {
    onnx::to_bytes(&graph::Model::new(graph, 17)).unwrap()
}

/// `sum = x + bias` and `positive = relu(sum)`, where the input `bias` defaults to `[1, -1]`.
fn biased() -> Vec<u8> {
    let rows = ["batch".into(), 2.into()];
    to_bytes(Graph {
        inputs: vec![float("bias", &[2.into()]), float("x", &rows)],
        outputs: vec![float("sum", &rows), float("positive", &rows)],
        initializers: vec![Initializer::new("bias", graph::Tensor::vector(&[1f32, -1.0]))],
        nodes: vec![Node::new("Add", ["x", "bias"], ["sum"]), Node::new("Relu", ["sum"], ["positive"])],
        ..Graph::default()
    })
}

fn session() -> Session {
    Session::new(&Model::from_bytes(biased()).unwrap()).unwrap()
}

fn rows(values: &[f32]) -> Tensor {
    Tensor::new(&[values.len() / 2, 2], values).unwrap()
}

#[track_caller]
fn assert_error(error: Error, kind: ErrorKind, words: &str) {
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[test]
fn every_precision_keeps_the_declared_types() {
    let model = Model::from_bytes(biased()).unwrap();
    assert_eq!([model.inputs()[0].name(), model.optional_inputs()[0].name()], ["x", "bias"]);
    assert_eq!(model.outputs()[1].to_string(), "float32 [batch, 2]");
    for precision in ["f16", "bf16", "f32", "exact"] {
        let session =
            Session::builder().precision(precision.parse().unwrap()).threads(2).build(&model).unwrap();
        let outputs = session.run(&[("x", (&rows(&[2.0, 0.5])).into())]).unwrap();
        assert_eq!(outputs, [rows(&[3.0, -0.5]), rows(&[3.0, 0.0])].map(Value::Tensor), "{precision}");
    }
    assert_error("half".parse::<Precision>().unwrap_err(), ErrorKind::Value, "f16, bf16, f32, exact");
}

#[test]
fn outputs_can_be_chosen() {
    let (session, x) = (session(), rows(&[0.0, 0.0]));
    let outputs = session.run_outputs(&["positive", "sum"], &[("x", (&x).into())]).unwrap();
    assert_eq!(outputs, [rows(&[1.0, 0.0]), rows(&[1.0, -1.0])].map(Value::Tensor));
    let error = session.run_outputs(&["y"], &[("x", (&x).into())]).unwrap_err();
    assert_error(error, ErrorKind::Value, r#"no output "y"; its outputs are "sum", "positive""#);
}

#[test]
fn wrong_feeds_name_the_input_and_leave_the_session_usable() {
    let session = session();
    let zeros = |dtype, shape: &[usize]| Tensor::zeros(dtype, shape).unwrap();
    let fails =
        |feeds: &[(&str, ValueRef)], kind, words| assert_error(session.run(feeds).unwrap_err(), kind, words);
    let x = zeros(DType::F32, &[1, 2]);
    fails(&[], ErrorKind::Value, r#"input "x" is missing"#);
    fails(&[("z", (&x).into())], ErrorKind::Value, r#"no input "z"; its inputs are "x""#);
    fails(&[("x", (&x).into()); 2], ErrorKind::Value, r#"input "x" is given twice"#);
    fails(&[("x", (&zeros(DType::F64, &[1, 2])).into())], ErrorKind::Type, "was given float64 [1, 2]");
    fails(&[("x", (&zeros(DType::F32, &[2])).into())], ErrorKind::Value, "takes float32 [batch, 2]");
    fails(&[("x", (&zeros(DType::F32, &[1, 3])).into())], ErrorKind::Value, "was given float32 [1, 3]");
    fails(&[("x", ValueRef::Sequence(&[]))], ErrorKind::Type, "was given a sequence");
    assert_eq!(session.run(&[("x", (&x).into())]).unwrap()[0], Value::Tensor(rows(&[1.0, -1.0])));
}

#[test]
fn the_file_is_needed_again_only_for_a_new_set_of_optional_inputs() {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, biased()).unwrap();
    let model = Model::open(&file).unwrap();
    let [early, late] = [(); 2].map(|()| Session::new(&model).unwrap());
    let (x, bias) = (rows(&[1.0, 2.0]), Tensor::new(&[2], &[10f32, 20.0]).unwrap());
    let feeds = [("x", (&x).into()), ("bias", (&bias).into())];
    assert_eq!(early.run(&feeds).unwrap()[0], Value::Tensor(rows(&[11.0, 22.0])));

    fs::write(&file, "").unwrap();
    assert_eq!(early.run(&feeds).unwrap()[0], Value::Tensor(rows(&[11.0, 22.0])));
    assert_error(late.run(&feeds).unwrap_err(), ErrorKind::Io(io::ErrorKind::Other), "overwritten in place");
    assert_eq!(late.run(&feeds[..1]).unwrap()[0], Value::Tensor(rows(&[2.0, 1.0])));
}

#[test]
fn threads_share_a_session_with_changing_shapes() {
    let session = session();
    let work = |batches: std::ops::Range<usize>| {
        for batch in batches {
            let outputs = session.run(&[("x", (&rows(&[batch as f32; 2].repeat(batch))).into())]).unwrap();
            let expected = [batch as f32 + 1.0, batch as f32 - 1.0].repeat(batch);
            assert_eq!(outputs[0], Value::Tensor(rows(&expected)));
        }
    };
    thread::scope(|scope| (0..4).for_each(|start| drop(scope.spawn(move || work(start..40)))));
}

#[test]
fn sequences_go_in_and_come_out() {
    let list = ValueInfo::new("list", Some(Type::Sequence(graph::ElemType::Plain(graph::DType::F32))));
    let bytes = to_bytes(Graph { inputs: vec![list.clone()], outputs: vec![list], ..Graph::default() });
    let session = Session::new(&Model::from_bytes(bytes).unwrap()).unwrap();
    for tensors in [vec![], vec![rows(&[1.0, 2.0]), rows(&[])]] {
        let value = Value::Sequence(tensors);
        assert_eq!(session.run(&[("list", (&value).into())]).unwrap(), [value]);
    }
    assert_error(session.run(&[("list", (&rows(&[])).into())]).unwrap_err(), ErrorKind::Type, "one tensor");
}

#[test]
fn errors_in_opening_have_their_kinds() {
    assert_error(
        Model::open("absent.onnx").unwrap_err(),
        ErrorKind::Io(io::ErrorKind::NotFound),
        "absent.onnx",
    );
    assert_error(Model::from_bytes(biased()[..30].to_vec()).unwrap_err(), ErrorKind::Model, "cut off");
}

#[test]
fn float16_sums_need_that_precision_and_a_cpu_that_has_them() {
    let in_effect = |precision, accumulate| {
        Session::builder().precision(precision).accumulate(accumulate).hardware().unwrap().accumulate
    };
    let is_native = Session::builder().hardware().unwrap().isa.starts_with("neon-");
    assert_eq!(in_effect(Precision::F16, Accumulate::F16) == Accumulate::F16, is_native);
    assert_eq!(in_effect(Precision::F16, Accumulate::default()), Accumulate::F32);
    for precision in [Precision::BF16, Precision::F32, Precision::Exact] {
        assert_eq!(in_effect(precision, Accumulate::F16), Accumulate::F32);
    }
}

/// Programs rely on these, so losing one would break them.
const _: () = {
    use halfwise::*;

    const fn shared<T: Send + Sync>() {}
    const fn sent<T: Send>() {}
    shared::<(Session, SessionBuilder, Model, Tensor, Value, Error, Report, data::Sample)>();
    sent::<(ConvertOptions, CompareOptions, Samples, ModelBuilder)>();
};

#[test]
fn strings_go_in_and_strings_and_maps_come_out() {
    let ml = |op_type, input, outputs: &[&str]| Node {
        domain: "ai.onnx.ml".into(),
        ..Node::new(op_type, [input], outputs)
    };
    let strings = |strings: [&str; 2]| graph::Attribute::Strings(strings.map(Vec::from).into());
    let nodes = vec![
        ml("OneHotEncoder", "port", &["hot"]).with("cats_strings", strings(["Cork", "Oslo"])),
        ml("LinearClassifier", "hot", &["label", "scores"])
            .with("coefficients", [1.0, 2.0, 4.0, -3.0])
            .with("classlabels_strings", strings(["wet", "dry"])),
        ml("ZipMap", "scores", &["maps"]).with("classlabels_strings", strings(["wet", "dry"])),
    ];
    let inputs = vec![ValueInfo::new("port", Some(Type::Tensor(graph::ElemType::STRING)))];
    let outputs = ["label", "maps"].map(|name| ValueInfo::new(name, None)).into();
    let mut model = graph::Model::new(Graph { inputs, outputs, nodes, ..Graph::default() }, 17);
    model.opsets.insert("ai.onnx.ml".into(), 1);
    let session = Session::new(&Model::from_bytes(onnx::to_bytes(&model).unwrap()).unwrap()).unwrap();
    assert_eq!(session.outputs()[1].to_string(), "sequence of maps from string to float32");

    let ports = Strings::new(&[3], ["Oslo", "Cork", "Lima"]).unwrap();
    let outputs = session.run(&[("port", (&ports).into())]).unwrap();
    assert_eq!(outputs[0].as_strings().unwrap().as_slice(), ["wet", "dry", "wet"]);
    let maps = outputs[1].as_maps().unwrap();
    assert_eq!(*maps.keys(), Keys::Strings(["wet", "dry"].map(String::from).into()));
    assert_eq!(Vec::from_iter(maps.rows()), [[2.0, -3.0], [1.0, 4.0], [0.0, 0.0]]);

    assert_eq!(outputs[0].as_tensor().unwrap_err().to_string(), "the value is strings, not a tensor");
    let error = session.run(&[("port", (&outputs[1]).into())]).unwrap_err();
    assert_eq!(error.to_string(), "input \"port\" takes string, but was given maps");
    assert!(Strings::new(&[2], ["one"]).is_err());
}
