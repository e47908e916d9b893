//! Wrong models, wrong arguments and lost output.

use std::fs;

use halfwise_graph::onnx;

use crate::support::timm::Tiny;
use crate::support::{Sandbox, assert_failure, batched, chain};

#[test]
fn missing_and_cut_off_models_are_named() {
    let sandbox = Sandbox::new();
    sandbox.fails("run absent.onnx cat.jpg", &["absent.onnx"]);
    sandbox.fails("run cat.jpg cat.jpg", &["cat.jpg", "not an ONNX model"]);
    sandbox.write_chain("m.onnx", &batched(&[3]), &["Relu", "Relu"]);
    sandbox.write("cut.onnx", &fs::read(sandbox.path("m.onnx")).unwrap()[..40]);
    sandbox.fails("info cut.onnx", &["cut.onnx", "cut off"]);

    let tiny = Tiny::resnet18(4);
    tiny.write(&sandbox, "net");
    sandbox.fails("info net/model.safetensors", &["name the folder"]);
    sandbox.write("net/model.safetensors", &tiny.safetensors()[..20_000]);
    sandbox.fails("info net", &["model.safetensors", "cut off"]);
    sandbox.write("net/model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
    sandbox.fails("info net", &["model.safetensors", "Git LFS pointer"]);
    sandbox.write("net/config.json", "{\"architecture\": \"resnet18\",}");
    sandbox.fails("info net", &["config.json", "not JSON", "line 1"]);
    fs::remove_file(sandbox.path("net/config.json")).unwrap();
    sandbox.fails("info net", &["config.json"]);
}

#[test]
fn all_unsupported_operators_are_listed_at_once() {
    let sandbox = Sandbox::new();
    let mut model = chain(&batched(&[3]), &["Fold", "Relu", "Twist\u{1b}"]);
    model.opsets.insert("custom".into(), 1);
    for index in [0, 2] {
        model.graph.nodes[index].domain = "custom".into();
    }
    onnx::save(&model, sandbox.path("m.onnx")).unwrap();
    sandbox.fails("bench m.onnx", &["m.onnx", "Fold", r"Twist\u{1b}"]);
    assert_eq!(sandbox.json("info m.onnx")["unsupported"].as_array().unwrap().len(), 2);
}

#[test]
fn wrong_arguments_get_one_line() {
    let mut sandbox = Sandbox::new();
    sandbox.write_chain("m.onnx", &[1.into(), 3.into()], &["Relu"]);
    sandbox.write_npz("x.npz", "x", &[1, 3], &[0f32; 3]);
    fs::create_dir(sandbox.path("empty")).unwrap();
    let cases = [
        ("", "run"),
        ("run", "<MODEL>"),
        ("run m.onnx", "input \"x\" takes float32 [1, 3]"),
        ("run m.onnx absent.npy", "absent.npy"),
        ("run m.onnx empty", "holds no image"),
        ("run m.onnx cat.jpg", "not an image"),
        ("run m.onnx x.npz --precision f8", "f16, bf16, f32, exact"),
        ("run m.onnx x.npz --top 0", "--top"),
        ("run m.onnx x.npz -o x.npz", "it is an input"),
        ("run m.onnx x.npz -o absent/y.npz", "folder does not exist"),
        ("bench m.onnx --batch 2", "the batch cannot be 2"),
        ("info --threads 0", "thread count"),
    ];
    for (args, cause) in cases {
        sandbox.fails(args, &[cause]);
    }
    assert!(sandbox.succeeds("--help").contains("bench"));
    sandbox.env.push(("HALFWISE_ISA", "abacus".into()));
    sandbox.fails("info", &["HALFWISE_ISA", "abacus"]);
}

#[test]
fn a_closed_pipe_is_no_panic() {
    for args in ["info", "info --json", "--help"] {
        let (_, writer) = std::io::pipe().unwrap();
        assert_failure(&Sandbox::new().command(args).stdout(writer).output().unwrap(), &["standard output"]);
    }
}
