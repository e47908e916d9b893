//! Streams, through the public API.

use halfwise::{ErrorKind, Model, Session, Stream, Tensor, interruptible};
use halfwise_graph::{self as graph, DType, Dim, Graph, Node, ValueInfo, onnx};

/// Appends each `x` to two rows, and gives their sums.
fn stream() -> Stream {
    let rows = |name, tokens: &str| ValueInfo::tensor(name, DType::F32, [Dim::from(2), tokens.into()]);
    let graph = Graph {
        inputs: vec![rows("x", "new"), rows("past_rows", "past")],
        outputs: vec![rows("present_rows", "all"), ValueInfo::new("sums", None)],
        nodes: vec![
            Node::new("Concat", ["past_rows", "x"], ["present_rows"]).with("axis", 1),
            Node::new("ReduceSum", ["present_rows"], ["sums"]).with("axes", [1]),
        ],
        ..Graph::default()
    };
    let model = Model::from_bytes(onnx::to_bytes(&graph::Model::new(graph, 12)).unwrap()).unwrap();
    Session::new(&model).unwrap().stream().unwrap()
}

fn sums(stream: &mut Stream, x: &[f32]) -> halfwise::Result<Vec<f32>> {
    let outputs = stream.run(&[("x", (&Tensor::new(&[2, x.len() / 2], x)?).into())])?;
    Ok(outputs[0].as_tensor()?.as_slice()?.to_vec())
}

#[test]
fn a_stream_outlives_its_session_and_moves_to_another_thread() {
    let mut stream = stream();
    assert_eq!(Vec::from_iter(stream.state()), [("present_rows", "past_rows")]);
    assert_eq!(sums(&mut stream, &[1.0, 2.0, 10.0, 20.0]).unwrap(), [3.0, 30.0]);
    let elsewhere = std::thread::spawn(move || {
        let x = Tensor::new(&[2, 1], &[3f32, 30.0]).unwrap();
        let state = stream.run_outputs(&["present_rows"], &[("x", (&x).into())]).unwrap();
        assert_eq!(
            state[0].as_tensor().unwrap().as_slice::<f32>().unwrap(),
            [1.0, 2.0, 3.0, 10.0, 20.0, 30.0]
        );
        stream.reset();
        assert_eq!(sums(&mut stream, &[5.0, 50.0]).unwrap(), [5.0, 50.0]);
    });
    elsewhere.join().unwrap();
}

#[test]
fn a_run_that_is_stopped_at_any_point_changes_nothing() {
    let (mut stream, mut stops) = (stream(), 0);
    // The long ones make the cache move.
    for (tokens, total) in [(3, 3.0), (1, 4.0), (500, 504.0), (1, 505.0)] {
        let finished = (0..).find_map(|mut asks_left: i32| {
            let should_stop = move || {
                asks_left -= 1;
                asks_left < 0
            };
            let outcome = interruptible(should_stop, || sums(&mut stream, &vec![1.0; 2 * tokens]));
            stops += usize::from(outcome.is_err());
            outcome.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::Interrupted)).ok()
        });
        assert_eq!(finished.unwrap(), [total; 2]);
    }
    assert!(stops >= 4);
}
