//! Writing a session's types to a file.

use std::collections::HashSet;
use std::path::Path;

use halfwise_engine::Value;

use super::guard::Inputs;
use crate::{ConvertOptions, DType, ErrorKind, Report, Result, Samples, Session, convert};

impl Session {
    /// Writes the model to the ONNX file `target` with the types that it has now, as [`convert`](crate::convert()) would.
    ///
    /// The file is verified on the inputs of a few runs that were checked, so a session that opens it starts
    /// where this one is. If none was checked, the report says that it is unverified. ONNX rounds some values that a
    /// session does not, so the file may keep more nodes in float32, but never fewer.
    pub fn save(&self, target: impl AsRef<Path>) -> Result<Report> {
        let programs = &self.guarded.programs;
        let write = |only_half: HashSet<String>| {
            let samples: Vec<_> = self.guarded.samples.all().into_iter().filter_map(tensors).collect();
            let options = ConvertOptions {
                calibration: (!samples.is_empty()).then(|| Samples::as_fed(samples)),
                to: DType::from_inner(programs.compiler.half()),
                tolerance: Some(self.guarded.tolerance),
                threads: Some(programs.compiler.cpu.allowed_threads()),
                only_half: Some(only_half),
                ..ConvertOptions::default()
            };
            convert(self.model(), &target, options)
        };
        let in_half =
            self.model().within_limits(|| Ok(programs.taking(&[])?.in_half.iter().cloned().collect()))?;
        match write(in_half) {
            // A conversion never gives up its last product.
            Err(error) if error.kind() == ErrorKind::Tolerance => write(HashSet::new()),
            outcome => outcome,
        }
    }
}

/// A sample holds no sequence.
fn tensors(inputs: Inputs) -> Option<Vec<(String, halfwise_graph::Tensor)>> {
    let tensor = |(name, value)| if let Value::Tensor(tensor) = value { Some((name, tensor)) } else { None };
    inputs.into_iter().map(tensor).collect()
}
