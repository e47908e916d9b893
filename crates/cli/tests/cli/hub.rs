//! Downloads.

use std::fs;
use std::path::Path;

use halfwise_graph::{Initializer, Node, Tensor, onnx};
use serde_json::json;

use crate::support::server::{self, Server};
use crate::support::timm::Tiny;
use crate::support::{Sandbox, batched, chain};

/// A hub with the repository `a/net`, where `weights` turns the weights into a response.
fn hub(sandbox: &mut Sandbox, classes: usize, weights: impl Fn(&[u8]) -> Vec<u8> + Send + 'static) -> Server {
    let tiny = Tiny::resnet18(classes);
    let names: serde_json::Map<_, _> =
        (0..1000).map(|it| (it.to_string(), json!(format!("class {it}")))).collect();
    let labels = json!({ "id2label": names }).to_string();
    let server = Server::start(move |path| match path {
        "/a/net/resolve/main/config.json" => server::redirect("/moved/config.json"),
        "/moved/config.json" => server::file(tiny.config.to_string().as_bytes()),
        "/a/net/resolve/main/model.safetensors" => weights(&tiny.safetensors()),
        "/microsoft/resnet-50/resolve/main/config.json" => server::file(labels.as_bytes()),
        _ => server::not_found(),
    });
    sandbox.env.push(("HF_ENDPOINT", format!("{}/", server.url)));
    server
}

fn files_in(folder: &Path) -> Vec<String> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn files_and_labels_are_downloaded_once() {
    let mut sandbox = Sandbox::new();
    let server = hub(&mut sandbox, 1000, server::file);
    Tiny::resnet18(1000).write(&sandbox, "local");
    let best = sandbox.json("run local cat.jpg")[0]["top"][0].take();
    assert_eq!((&best["label"], server.requests().len()), (&json!(best["index"].to_string()), 0));

    let result = sandbox.json("run hf:a/net cat.jpg");
    assert_eq!(result[0]["top"][0]["label"], format!("class {}", best["index"]));
    assert_eq!(sandbox.json("run hf:a/net cat.jpg"), result);
    assert_eq!(sandbox.json("run local cat.jpg"), result);
    sandbox.env.push(("HF_HUB_OFFLINE", "1".into()));
    assert_eq!(sandbox.json("run hf:a/net cat.jpg"), result);
    sandbox.fails("run hf:a/other cat.jpg", &["hf:a/other/config.json", "HF_HUB_OFFLINE"]);
    assert_eq!(server.requests().len(), 4);
}

#[test]
fn the_token_goes_only_to_the_hub() {
    let mut sandbox = Sandbox::new();
    let storage = Server::start(|path| match path {
        "/first" => server::redirect("/second"),
        _ => server::file(&Tiny::resnet18(4).safetensors()),
    });
    let location = format!("{}/first", storage.url);
    let server = hub(&mut sandbox, 4, move |_| server::redirect(&location));
    sandbox.env.push(("HF_TOKEN", "made-up".into()));
    sandbox.succeeds("info hf:a/net");
    let has_token =
        |server: &Server| server.requests().iter().map(|it| it.contains("made-up")).collect::<Vec<_>>();
    assert_eq!((has_token(&server), has_token(&storage)), (vec![true; 3], vec![false; 2]));
}

#[test]
fn a_broken_download_leaves_nothing_and_is_tried_again() {
    let mut sandbox = Sandbox::new();
    let mut refuses = |answer: fn(&[u8]) -> Vec<u8>, cause| {
        hub(&mut sandbox, 4, answer);
        sandbox.fails("info hf:a/net", &["hf:a/net/model.safetensors", cause]);
        assert_eq!(files_in(&sandbox.path("cache/halfwise/a/net")), ["config.json"]);
    };
    refuses(|weights| server::file(weights)[..5000].to_vec(), "the connection broke");
    refuses(|weights| server::response("200 OK", "Server: no length", &weights[..5000]), "cut off");
    refuses(|_| server::file(b"<html>Please log in</html>"), "not a safetensors file");
    refuses(|_| server::not_found(), "404");
    refuses(|_| server::redirect("model.safetensors"), "redirects more than");
    hub(&mut sandbox, 4, server::file);
    sandbox.succeeds("info hf:a/net");
}

#[test]
fn an_onnx_file_comes_with_its_external_data() {
    let mut sandbox = Sandbox::new();
    let mut model = chain(&batched(&[1024]), &[]);
    model.graph.initializers.push(Initializer::new("w", Tensor::vector(&[2f32; 1024])));
    model.graph.nodes.push(Node::new("Mul", ["x", "w"], ["y"]));
    model.external_data = true;
    let served = sandbox.path("served");
    fs::create_dir(&served).unwrap();
    onnx::save(&model, served.join("model.onnx")).unwrap();
    let server = Server::start(move |path| {
        server::file(&fs::read(served.join(path.strip_prefix("/a/b/resolve/main/onnx/").unwrap())).unwrap())
    });
    sandbox.env.push(("HF_ENDPOINT", server.url.clone()));
    sandbox.write_npz("x.npz", "x", &[1, 1024], &[3f32; 1024]);
    sandbox.succeeds("run hf:a/b/onnx/model.onnx x.npz -o y.npz");
    assert_eq!((sandbox.read_npz("y.npz", "y").1, server.requests().len()), (vec![6.0; 1024], 2));
    for file in ["model.onnx", "model.onnx.data"] {
        let command = format!("convert hf:a/b/onnx/model.onnx -o cache/halfwise/a/b/onnx/{file}");
        sandbox.fails(&command, &["it is part of the source model"]);
    }
}

#[test]
fn no_network_and_wrong_names_get_one_line() {
    let sandbox = Sandbox::new();
    sandbox.fails("run hf:a/net cat.jpg", &["hf:a/net/config.json", "cannot reach http://127.0.0.1"]);
    sandbox.fails("info hf:resnet50", &["hf:OWNER/REPO"]);
    sandbox.fails("info hf:a/b/../../../c.onnx", &["not a path inside a repository"]);
    assert!(!sandbox.path("cache").exists());
}
