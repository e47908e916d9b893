//! What only the Rust interface of a conversion offers. The Python tests judge the results.

use std::fs;
use std::ops::ControlFlow;

use halfwise::{ConvertOptions, ErrorKind, Model, ProgressHandler, Samples, Status, Tensor, convert};
use halfwise_graph::{self as graph, DType, Graph, Initializer, Node, ValueInfo, onnx};

fn product() -> Model {
    let graph = Graph {
        inputs: vec![ValueInfo::tensor("x", DType::F32, [1usize, 2])],
        outputs: vec![ValueInfo::tensor("y", DType::F32, [1usize, 2])],
        initializers: vec![Initializer::new(
            "w",
            graph::Tensor::new(&[2, 2], &[0.1f32, 0.2, 0.3, 0.4]).unwrap(),
        )],
        nodes: vec![Node::new("MatMul", ["x", "w"], ["y"])],
        ..Graph::default()
    };
    Model::from_bytes(onnx::to_bytes(&graph::Model::new(graph, 17)).unwrap()).unwrap()
}

fn calibrated<'a>() -> ConvertOptions<'a> {
    let sample = |value: f32| vec![("x".to_owned(), Tensor::new(&[1, 2], &[value, 1.0]).unwrap())];
    let mut options = ConvertOptions::default();
    options.calibration = Some(Samples::arrays([0.3, 0.7].map(sample)));
    options
}

#[test]
fn progress_may_stop_the_work_at_every_stage() {
    let folder = tempfile::tempdir().unwrap();
    let target = folder.path().join("half.onnx");
    for last in [
        "reading samples",
        "planning",
        "measuring float32",
        "verifying",
        "verifying with fused steps",
        "writing",
    ] {
        let mut options = calibrated();
        options.progress = Some(ProgressHandler::new(|progress| match progress.stage == last {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        }));
        let error = convert(&product(), &target, options).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Interrupted);
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
    assert_eq!(convert(&product(), &target, calibrated()).unwrap().status, Status::Verified);
}

#[test]
fn neither_the_result_nor_the_page_replaces_the_source() {
    let folder = tempfile::tempdir().unwrap();
    let [source, link, target] = ["source", "link", "target"].map(|name| folder.path().join(name));
    convert(&product(), &source, ConvertOptions::default()).unwrap();
    fs::hard_link(&source, &link).unwrap();
    let (model, bytes) = (Model::open(&source).unwrap(), fs::read(&source).unwrap());
    let report = convert(&model, target, calibrated()).unwrap();
    for error in [convert(&model, &link, calibrated()).unwrap_err(), report.save_html(&link).unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::Value);
        assert!(error.to_string().contains("it is the source model"), "{error}");
    }
    assert_eq!(fs::read(&link).unwrap(), bytes);
}

#[test]
fn a_missed_tolerance_is_an_error_with_a_report() {
    let (folder, mut options) = (tempfile::tempdir().unwrap(), calibrated());
    options.tolerance = Some(1e-7);
    let error = convert(&product(), folder.path().join("half.onnx"), options).unwrap_err();
    let report = error.report().unwrap();
    assert_eq!(
        (error.kind(), report.status, report.samples),
        (ErrorKind::Tolerance, Status::ToleranceMissed, 2)
    );
    assert_eq!(report.culprit.as_ref().unwrap().name, "y");
}
