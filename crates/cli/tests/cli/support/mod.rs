//! A scratch folder to run the command in, and small files to give it.

pub mod hub;
pub mod proxy;
pub mod server;
pub mod timm;

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Output};

use halfwise::{Element, Tensor, data};
use halfwise_graph::{DType, Dim, Graph, Model, Node, ValueInfo, onnx};
use serde_json::Value as Json;
use tempfile::TempDir;

pub const CAT: &[u8] = include_bytes!("../../../../../examples/cat.jpg");

pub struct Sandbox {
    folder: TempDir,
    pub env: Vec<(&'static str, String)>,
}

impl Sandbox {
    pub fn new() -> Self {
        let sandbox =
            Self { folder: TempDir::new().unwrap(), env: vec![("HF_ENDPOINT", server::closed_port())] };
        sandbox.write("cat.jpg", CAT);
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn write_npz<T: Element>(&self, file: &str, name: &str, shape: &[usize], values: &[T]) {
        data::write_npz(self.path(file), [(name, Tensor::new(shape, values).unwrap().view())]).unwrap();
    }

    /// Reads a float32 array with a reader other than halfwise's.
    pub fn read_npz(&self, file: &str, name: &str) -> (Vec<u64>, Vec<f32>) {
        let mut archive = zip::ZipArchive::new(File::open(self.path(file)).unwrap()).unwrap();
        let array = npyz::NpyFile::new(archive.by_name(&format!("{name}.npy")).unwrap()).unwrap();
        (array.shape().to_vec(), array.into_vec().unwrap())
    }

    /// Saves a model that takes `x` through each operator in turn to `y`.
    pub fn write_chain(&self, file: &str, shape: &[Dim], operators: &[&str]) {
        onnx::save(&chain(shape, operators), self.path(file)).unwrap();
    }

    /// `args` are separated by spaces.
    pub fn command(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_halfwise"));
        for (name, _) in std::env::vars_os() {
            let upper = name.to_string_lossy().to_uppercase();
            if ["HF_", "HUGGING", "TRANSFORMERS_", "XDG_"].iter().any(|it| upper.starts_with(it))
                || upper.ends_with("_PROXY")
            {
                command.env_remove(name);
            }
        }
        command.args(args.split_whitespace()).current_dir(&self.folder);
        command.env("HF_HOME", self.path("cache")).envs(self.env.clone());
        command
    }

    pub fn succeeds(&self, args: &str) -> String {
        let output = self.command(args).output().unwrap();
        assert!(output.status.success(), "{args}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn json(&self, args: &str) -> Json {
        serde_json::from_str(&self.succeeds(&format!("{args} --json"))).unwrap()
    }

    #[track_caller]
    pub fn fails(&self, args: &str, words: &[&str]) {
        assert_failure(&self.command(args).output().unwrap(), words);
    }
}

/// A failure is status 2 and one line, which must hold each of `words`.
#[track_caller]
pub fn assert_failure(output: &Output, words: &[&str]) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), message.lines().count()), (Some(2), 1), "{message}");
    assert!(words.iter().all(|word| message.contains(word)), "{message} lacks one of {words:?}");
}

pub fn chain(shape: &[Dim], operators: &[&str]) -> Model {
    let name = |index: usize| match index {
        0 => "x".to_owned(),
        _ if index == operators.len() => "y".to_owned(),
        _ => format!("t{index}"),
    };
    let nodes =
        operators.iter().enumerate().map(|(index, &op)| Node::new(op, [name(index)], [name(index + 1)]));
    let graph = Graph {
        inputs: vec![ValueInfo::tensor("x", DType::F32, shape.to_vec())],
        outputs: vec![ValueInfo::new("y", Some(DType::F32.into()))],
        nodes: nodes.collect(),
        ..Graph::default()
    };
    Model::new(graph, 17)
}

/// A free batch axis, then `rest`.
pub fn batched(rest: &[usize]) -> Vec<Dim> {
    ["batch".into()].into_iter().chain(rest.iter().map(Dim::from)).collect()
}

pub fn relative_error(actual: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(actual.len(), expected.len());
    let distance: f32 = actual.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    (distance / expected.iter().map(|value| value * value).sum::<f32>()).sqrt()
}
