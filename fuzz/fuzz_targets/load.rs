//! Any bytes are a model or are refused. A model's types can be inferred, and it can be written again.

#![no_main]

use halfwise_fuzz::{briefly, open, parse};
use halfwise_graph::{check_types, onnx};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    briefly(|| open(bytes.to_vec())?.summary());
    if let Some(model) = parse(bytes) {
        _ = check_types(&model);
        let written = onnx::to_bytes(&model).expect("the model is small");
        assert!(parse(&written).is_some(), "what was written cannot be read");
    }
});
