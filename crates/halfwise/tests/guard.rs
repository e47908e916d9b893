//! The overflow guard.

use std::sync::{Arc, Mutex};

use halfwise::{ErrorKind, Guard, Model, Precision, Session, Tensor, f16, interruptible};
use halfwise_graph::{self as graph, DType, Graph, Initializer, Node, ValueInfo, onnx};

const WIDTH: usize = 128;

/// Products named `layer{index}` that scale by `gains`, and a Sigmoid that would hide an infinity.
fn chain(dtype: DType, gains: &[f32]) -> Model {
    let mut graph = Graph::default();
    graph.inputs.push(ValueInfo::tensor("x", DType::F32, [1, WIDTH]));
    graph.nodes.push(Node::new("Cast", ["x"], ["h0"]).with("to", dtype));
    for (index, &gain) in gains.iter().enumerate() {
        let diagonal: Vec<f32> =
            (0..WIDTH * WIDTH).map(|at| if at % (WIDTH + 1) == 0 { gain } else { 0.0 }).collect();
        let [stored, weight, from, to] =
            [format!("s{index}"), format!("w{index}"), format!("h{index}"), format!("h{}", index + 1)];
        graph
            .initializers
            .push(Initializer::new(&stored, graph::Tensor::new(&[WIDTH, WIDTH], &diagonal).unwrap()));
        graph.nodes.push(Node::new("Cast", [stored], [&weight]).with("to", dtype));
        graph.nodes.push(Node::new("MatMul", [from, weight], [to]).named(format!("layer{index}")));
    }
    graph.nodes.push(Node::new("Sigmoid", [format!("h{}", gains.len())], ["squashed"]));
    graph.nodes.push(Node::new("Cast", ["squashed"], ["y"]).with("to", DType::F32));
    graph.outputs.push(ValueInfo::tensor("y", DType::F32, [1, WIDTH]));
    Model::from_bytes(onnx::to_bytes(&graph::Model::new(graph, 17)).unwrap()).unwrap()
}

/// Multiplies by a million on the way, and by one in all.
const UP_AND_DOWN: [f32; 5] = [1.0, 1024.0, 1024.0, 1.0 / 1024.0, 1.0 / 1024.0];

fn open(model: &Model, guard: Guard) -> (Session, Arc<Mutex<Vec<String>>>) {
    let warnings = Arc::<Mutex<Vec<String>>>::default();
    let heard = Arc::clone(&warnings);
    let builder =
        Session::builder().guard(guard).on_warning(move |warning| heard.lock().unwrap().push(warning.into()));
    (builder.build(model).unwrap(), warnings)
}

fn run(session: &Session, value: f32) -> halfwise::Result<f32> {
    let x = Tensor::new(&[1, WIDTH], &[value; WIDTH])?;
    Ok(session.run(&[("x", x.view().into())])?[0].as_tensor()?.as_slice()?[0])
}

#[track_caller]
fn assert_right(session: &Session, value: f32) {
    let result = run(session, value).unwrap();
    assert!((result - 1.0 / (1.0 + (-value).exp())).abs() < 1e-3, "{value} gave {result}");
}

#[test]
fn a_repair_moves_few_nodes_is_remembered_and_warns_once() {
    let (session, warnings) = open(&chain(DType::F32, &UP_AND_DOWN), Guard::Repair);
    assert_right(&session, 0.01);
    assert!(session.promoted().is_empty() && warnings.lock().unwrap().is_empty());
    assert_right(&session, 0.5);
    assert_eq!(session.promoted(), ["layer2", "layer3"]);
    assert_right(&session, -1e6);
    assert!(session.promoted().contains(&"layer0".to_owned()));
    let warnings = warnings.lock().unwrap();
    assert_eq!(warnings.len(), 1);
    assert!(warnings[0].starts_with("node \"layer2\" (MatMul) overflows: it reaches 5.2e5"), "{warnings:?}");
}

#[test]
fn threads_that_overflow_together_all_get_the_right_result() {
    let (session, warnings) = open(&chain(DType::F32, &UP_AND_DOWN), Guard::Repair);
    std::thread::scope(|scope| (0..6).for_each(|_| _ = scope.spawn(|| assert_right(&session, 0.5))));
    assert_eq!((session.promoted().len(), warnings.lock().unwrap().len()), (2, 1));
}

#[test]
fn a_repair_that_is_interrupted_anywhere_leaves_the_session_usable() {
    let model = chain(DType::F32, &UP_AND_DOWN);
    for patience in (0..).step_by(7) {
        let ((session, _), mut asked) = (open(&model, Guard::Repair), 0..);
        let outcome = interruptible(move || asked.next() == Some(patience), || run(&session, 0.5));
        assert_right(&session, 0.5);
        assert_eq!(session.promoted(), ["layer2", "layer3"]);
        match outcome {
            Err(error) => assert_eq!(error.kind(), ErrorKind::Interrupted),
            Ok(_) => return assert!(patience > 10),
        }
    }
}

#[test]
fn raise_names_the_node_and_leaves_the_session_usable() {
    for dtype in [DType::F32, DType::F16] {
        let (session, _) = open(&chain(dtype, &UP_AND_DOWN), Guard::Raise);
        let error = run(&session, 0.5).unwrap_err();
        assert!(error.kind() == ErrorKind::Overflow && error.to_string().contains("\"layer2\""), "{error}");
        assert_right(&session, 0.01);
    }
}

#[test]
fn a_half_precision_file_is_repaired_in_either_precision() {
    for precision in [Precision::F16, Precision::BF16] {
        let builder = Session::builder().precision(precision).on_warning(|_| {});
        let session = builder.build(&chain(DType::F16, &UP_AND_DOWN)).unwrap();
        [0.5, 0.4, 0.5].into_iter().for_each(|value| assert_right(&session, value));
        // The static rules apply from then on, and by them the last node gains nothing.
        assert_eq!(session.promoted(), ["layer2", "layer3", "squashed"]);
    }
}

#[test]
fn a_result_beyond_the_tolerance_has_its_own_kind_of_error() {
    let builder = Session::builder().guard(Guard::Raise).tolerance(1e-7);
    let error = run(&builder.build(&chain(DType::F32, &[1.1; 4])).unwrap(), 0.3).unwrap_err();
    assert!(error.kind() == ErrorKind::Precision && error.to_string().contains("output \"y\""), "{error}");
}

#[test]
fn infinities_that_were_fed_are_no_overflow() {
    let (session, _) = open(&chain(DType::F32, &UP_AND_DOWN), Guard::Raise);
    assert!(run(&session, f32::INFINITY).unwrap().is_nan());
}

#[test]
fn a_mask_of_infinities_hides_no_overflow_beside_it() {
    let half = |name, shape: &[usize]| ValueInfo::tensor(name, DType::F16, shape);
    let graph = Graph {
        inputs: vec![half("x", &[2, 2]), half("mask", &[2])],
        outputs: vec![half("y", &[2, 2])],
        nodes: vec![Node::new("Add", ["x", "mask"], ["y"])],
        ..Graph::default()
    };
    let model = Model::from_bytes(onnx::to_bytes(&graph::Model::new(graph, 17)).unwrap()).unwrap();
    let (session, _) = open(&model, Guard::Raise);
    let mask = Tensor::new(&[2], &[f16::NEG_INFINITY, f16::MAX]).unwrap();
    let add =
        |value| session.run(&[("x", (&Tensor::new(&[2, 2], &[value; 4])?).into()), ("mask", (&mask).into())]);
    assert!(add(f16::ZERO).is_ok());
    assert_eq!(add(f16::MAX).unwrap_err().kind(), ErrorKind::Overflow);
}

#[test]
fn off_checks_nothing_and_exact_raises_if_asked() {
    let (session, warnings) = open(&chain(DType::F32, &UP_AND_DOWN), Guard::Off);
    assert!(run(&session, 0.5).unwrap().is_nan() && warnings.lock().unwrap().is_empty());
    let exact = Session::builder().precision(Precision::Exact).guard(Guard::Raise);
    let outcome = run(&exact.build(&chain(DType::F16, &UP_AND_DOWN)).unwrap(), 0.5);
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Overflow);
}
