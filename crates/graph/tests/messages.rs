//! Generates the protobuf messages. They are kept in the source, since their generator takes long to compile.

use std::error::Error;
use std::{env, fs};

const MESSAGES: &str = "src/onnx/messages.rs";

/// `protox` stands in for `protoc`, which developers need not have.
fn generate() -> Result<String, Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let descriptors = folder.path().join("onnx.descriptors");
    let mut compiler = protox::Compiler::new(["src/onnx"])?;
    fs::write(&descriptors, compiler.open_file("onnx.proto")?.encode_file_descriptor_set())?;
    buffa_build::Config::new()
        .descriptor_set(descriptors)
        .files(&["onnx.proto"])
        .use_bytes_type()
        .box_type(buffa_build::PointerRepr::Box)
        .generate_views(false)
        .generate_with_setters(false)
        .out_dir(folder.path())
        .compile()?;
    Ok(fs::read_to_string(folder.path().join("onnx.rs"))?)
}

#[test]
fn the_messages_follow_the_schema() -> Result<(), Box<dyn Error>> {
    let generated = generate()?;
    if env::var_os("REGENERATE").is_some() {
        fs::write(MESSAGES, &generated)?;
    }
    assert!(
        fs::read_to_string(MESSAGES)?.lines().eq(generated.lines()),
        "{MESSAGES} is stale: run `REGENERATE=1 cargo test -p halfwise-graph --test messages`"
    );
    Ok(())
}
