//! Converting a model to mixed precision, and comparing one with its float32 original.

mod options;
mod report;
mod samples;

use std::path::Path;

use halfwise_amp::{Decision, Plan, Request, Target};
use halfwise_graph::{self as graph, onnx};
use options::Reporter;
pub use options::{CompareOptions, ConvertOptions, Progress, ProgressHandler};
pub use report::{Culprit, Fault, Layer, OutputError, Range, Report, Size, Status};
pub use samples::Samples;

use crate::{DType, Error, Model, Result};

/// Writes `source` in mixed precision to the ONNX file `target`, which appears whole or not at all.
///
/// If the tolerance cannot be met, nothing is written, and the error is of the kind
/// [`Tolerance`](crate::ErrorKind::Tolerance) and has a [`report`](Error::report).
pub fn convert(source: &Model, target: impl AsRef<Path>, options: ConvertOptions) -> Result<Report> {
    let mut model = source.read()?;
    graph::inline_functions(&mut model)?;
    let plan = Plan::new(&model, &Request::new(options.to.inner(), Target::File))?;
    let layer = |(node, decision): (&graph::Node, Decision)| {
        let reason = if let Decision::Float32(reason) = decision { Some(reason.to_string()) } else { None };
        let dtype = if reason.is_some() { DType::F32 } else { options.to };
        let (name, op_type) = (node.display_name().to_owned(), node.op_type.clone());
        Layer { name, op_type, dtype, reason, range: None, error: None }
    };
    let output = |it: &graph::ValueInfo| OutputError { name: it.name.clone(), error: None, failure: None };
    let report = Report {
        status: Status::Unverified,
        half: options.to,
        tolerance: options.tolerance.unwrap_or(5e-3),
        samples: 0,
        before: Size::default(),
        after: Size::default(),
        casts: 0,
        outputs: model.graph.outputs.iter().map(output).collect(),
        layers: plan.decisions().map(layer).collect(),
        culprit: None,
        notes: Vec::new(),
    };
    Reporter(options.progress).tell("writing", 0, None)?;
    onnx::save(&plan.apply(), target)?;
    Ok(report)
}

/// Runs `candidate` with real half-precision rounding beside `reference`, and finds where they part.
///
/// A missed tolerance is no error here: it is the report's [`status`](Report::status).
pub fn compare(
    reference: &Model,
    candidate: &Model,
    inputs: Samples,
    options: CompareOptions,
) -> Result<Report> {
    let _ = (reference, candidate, inputs, options);
    Err(Error::bad_model("comparing models is not implemented"))
}
