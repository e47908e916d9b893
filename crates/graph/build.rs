//! Generates the protobuf messages. `protox` stands in for `protoc`, which users need not have.

use std::path::PathBuf;
use std::{env, error::Error, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/onnx/onnx.proto");
    let descriptors = PathBuf::from(env::var("OUT_DIR")?).join("onnx.descriptors");
    let mut compiler = protox::Compiler::new(["src/onnx"])?;
    fs::write(&descriptors, compiler.open_file("onnx.proto")?.encode_file_descriptor_set())?;
    buffa_build::Config::new()
        .descriptor_set(descriptors)
        .files(&["onnx.proto"])
        .use_bytes_type()
        .box_type(buffa_build::PointerRepr::Box)
        .generate_views(false)
        .generate_with_setters(false)
        .include_file("messages.rs")
        .compile()
}
