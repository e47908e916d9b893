//! Converting a model to mixed precision, and comparing one with its float32 original.

mod options;
mod samples;

use std::path::Path;

use halfwise_convert::{CompareSettings, ConvertSettings, StoredModel};
pub use options::{CompareOptions, ConvertOptions};
pub use samples::Samples;

use crate::value::quoted_names;
use crate::{Error, Model, Report, Result};

/// Writes `source` in mixed precision to the ONNX file `target`, which appears whole or not at all.
/// A target that is one of the source's files or a sample, by any path or link, is refused.
///
/// A source that is already in half precision is measured against itself widened to float32.
///
/// If the tolerance cannot be met, nothing is written, and the error is of the kind
/// [`Tolerance`](crate::ErrorKind::Tolerance) and has a [`report`](Error::report).
///
/// ```
/// # std::env::set_current_dir("../..").unwrap();
/// # let folder = tempfile::tempdir().unwrap();
/// # let target = folder.path().join("half.onnx");
/// use halfwise::{ConvertOptions, Model, Samples, Status};
///
/// let mut options = ConvertOptions::default();
/// options.calibration = Some(Samples::files(["examples/digits.npz"], Default::default()));
/// let report = halfwise::convert(&Model::open("examples/digits.onnx")?, target, options)?;
/// assert_eq!(report.status, Status::Verified);
/// assert!(report.kept_f32().any(|layer| layer.name == "energy"));
/// # Ok::<(), halfwise::Error>(())
/// ```
pub fn convert(source: &Model, target: impl AsRef<Path>, options: ConvertOptions) -> Result<Report> {
    let ConvertOptions {
        calibration,
        to,
        tolerance,
        keep_f32,
        force_half,
        half_io,
        require_verified,
        threads,
        progress,
    } = options;
    let settings = ConvertSettings {
        to,
        tolerance,
        keep_f32,
        force_half,
        half_io,
        require_verified,
        threads,
        only_half: None,
    };
    let calibration = calibration.map(|samples| samples.for_model(source));
    source.within_limits(|| {
        halfwise_convert::convert(source, target.as_ref(), calibration, &settings, progress)
    })
}

/// Runs `candidate` with real half-precision rounding beside `reference`, and finds where they part.
/// A reference that is in half precision itself is widened to float32 first.
///
/// A missed tolerance is no error here: it is the report's [`status`](Report::status).
pub fn compare(
    reference: &Model,
    candidate: &Model,
    inputs: Samples,
    options: CompareOptions,
) -> Result<Report> {
    check_interface(reference, candidate).map_err(|error| candidate.blame(error))?;
    let CompareOptions { tolerance, threads, progress } = options;
    let (inputs, settings) = (inputs.for_model(reference), CompareSettings { tolerance, threads });
    reference.within_limits(|| halfwise_convert::compare(reference, candidate, inputs, &settings, progress))
}

fn check_interface(reference: &Model, candidate: &Model) -> Result<()> {
    let has_output = |name| candidate.outputs().iter().any(|output| output.name() == name);
    if let Some(output) = reference.outputs().iter().find(|output| !has_output(output.name())) {
        let (name, its_own) = (output.name(), quoted_names(candidate.outputs()));
        return Err(Error::wrong_value(format!(
            "the candidate lacks the reference's output {name:?}; its outputs are {its_own}"
        )));
    }
    if let Some(input) = candidate.inputs().iter().find(|input| reference.input(input.name()).is_none()) {
        let (name, its_own) = (input.name(), quoted_names(reference.inputs()));
        return Err(Error::wrong_value(format!(
            "the reference lacks the candidate's input {name:?}; its inputs are {its_own}"
        )));
    }
    Ok(())
}
