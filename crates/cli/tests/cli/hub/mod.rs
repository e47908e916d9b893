//! Downloads.

mod access;
mod cache;
mod faults;
mod revisions;

use std::fs;

use halfwise_graph::{Initializer, Node, Tensor, onnx};
use serde_json::json;

use crate::support::hub::Files;
use crate::support::server::Request;
use crate::support::{Sandbox, batched, chain};

/// The folder of `a/net` in the sandbox's cache.
const NET: &str = "cache/hub/models--a--net";

/// How many classes the model has, which tells its commit.
fn classes(sandbox: &Sandbox, model: &str) -> u64 {
    sandbox.json(&format!("info {model}"))["outputs"][0]["shape"][1].as_u64().unwrap()
}

fn gets_weights(request: &Request) -> bool {
    request.is_get() && request.path().ends_with("model.safetensors")
}

fn names_in(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(sandbox.path(folder)).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

fn imagenet_labels() -> Files {
    let names: serde_json::Map<_, _> =
        (0..1000).map(|it| (it.to_string(), json!(format!("class {it}")))).collect();
    vec![("config.json".into(), json!({ "id2label": names }).to_string().into())]
}

/// `onnx/model.onnx`, which multiplies by `factor`, and its external data.
fn scaling(factor: f32) -> Files {
    let mut model = chain(&batched(&[1024]), &[]);
    model.graph.initializers.push(Initializer::new("w", Tensor::vector(&[factor; 1024])));
    model.graph.nodes.push(Node::new("Mul", ["x", "w"], ["y"]));
    model.external_data = true;
    let scratch = Sandbox::new();
    fs::create_dir(scratch.path("onnx")).unwrap();
    onnx::save(&model, scratch.path("onnx/model.onnx")).unwrap();
    let paths = names_in(&scratch, "onnx").into_iter().map(|name| format!("onnx/{name}"));
    paths.map(|path| (path.clone(), fs::read(scratch.path(&path)).unwrap())).collect()
}

/// What a [`scaling`] model multiplies by.
fn factor(sandbox: &Sandbox, model: &str) -> f32 {
    sandbox.write_npz("x.npz", "x", &[1, 1024], &[1f32; 1024]);
    sandbox.succeeds(&format!("run {model} x.npz -o y.npz"));
    sandbox.read_npz("y.npz", "y").1[1023]
}
