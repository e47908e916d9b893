//! Writing a session's types to a file.

use std::collections::HashSet;
use std::path::Path;

use halfwise_convert::{Calibration, ConvertSettings, NamedTensors, convert};
use halfwise_engine::Value;
use halfwise_report::{DType, ErrorKind, Report, Result};

use crate::guard::{Guarded, RunInputs};

impl Guarded {
    /// Converts the model with the types that it has now, and verifies it on the runs that were kept. The caller
    /// enforces the model's limits.
    pub fn save(&self, target: &Path) -> Result<Report> {
        let programs = &self.programs;
        let write = |only_half: HashSet<String>| {
            let runs: Vec<_> = self.samples.all().into_iter().filter_map(tensors).collect();
            let settings = ConvertSettings {
                to: DType::from_inner(programs.compiler.half()),
                tolerance: Some(self.tolerance),
                keep_f32: Vec::new(),
                force_half: Vec::new(),
                half_io: false,
                require_verified: false,
                threads: Some(programs.compiler.cpu.allowed_threads()),
                only_half: Some(only_half),
            };
            convert(
                &*programs.model,
                target,
                (!runs.is_empty()).then_some(Calibration::Checked(runs)),
                &settings,
                None,
            )
        };
        let in_half = programs.taking(&[])?.in_half.iter().cloned().collect();
        match write(in_half) {
            // A conversion never gives up its last product.
            Err(error) if error.kind() == ErrorKind::Tolerance => write(HashSet::new()),
            outcome => outcome,
        }
    }
}

/// A sample holds no sequence.
fn tensors(inputs: RunInputs) -> Option<NamedTensors> {
    let tensor = |(name, value)| if let Value::Tensor(tensor) = value { Some((name, tensor)) } else { None };
    inputs.into_iter().map(tensor).collect()
}
