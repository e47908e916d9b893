//! Converts a model and writes the result, if it passes.

use std::path::Path;

use halfwise_amp::half_types;
use halfwise_graph::{self as graph, onnx};
use halfwise_kernels::Cpu;

use super::attempt::{Attempt, Job};
use super::census::{TypedNode, typed_nodes};
use super::options::{Reporter, tolerance};
use super::prepare::{self, Read};
use super::run::Runner;
use super::samples::StoredSamples;
use super::{ConvertOptions, Report, Samples, Status};
use crate::verified::Record;
use crate::{Error, ErrorKind, FilesInUse, Model, Result};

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
    source.within_limits(|| plan_and_write(source, target.as_ref(), options))
}

fn plan_and_write(source: &Model, target: &Path, mut options: ConvertOptions) -> Result<Report> {
    let half = options.to;
    let tolerance = tolerance(options.tolerance, half)?;
    let files = check_request(source, target, &options)?;
    let (cpu, mut reporter) = (Cpu::new(options.threads)?, Reporter(options.progress.take()));
    let before = Read::new(source)?;
    let store = |samples| StoredSamples::new(samples, source, &cpu, &mut reporter);
    let samples = options.calibration.take().map(store).transpose()?;
    let runner = samples.map(|samples| Runner { cpu: cpu.clone(), half: half.inner(), samples });

    let job =
        Job { source, before: &before, options: &options, tolerance, cpu: &cpu, runner: runner.as_ref() };
    let Attempt { mut converted, report, failure, .. } = best_attempt(&job, &mut reporter)?;
    let mut report = Report { files, ..report };
    if let Some(cause) = rejection(&report, failure, &job) {
        let mut error = Error::new(ErrorKind::Tolerance, format!("{cause}; nothing was written"));
        error.report = Some(Box::new(report));
        return Err(error);
    }
    keep_record(&job, &mut converted, &report)?;
    reporter.tell("writing", 0, None)?;
    let written = onnx::save_sparing(&converted, target, source.files())?;
    report.files = report.files.with("the converted model", written);
    Ok(report)
}

/// Refuses what can be refused before the long work. Returns the files that will be read.
fn check_request(source: &Model, target: &Path, options: &ConvertOptions) -> Result<FilesInUse> {
    let half = options.to;
    if !half.inner().is_half() {
        return Err(Error::wrong_value(format!(
            "a model can be converted to float16 or bfloat16, not to {half}"
        )));
    }
    source.check_target(target)?;
    let samples = options.calibration.as_ref().map(Samples::files_in_use).transpose()?.unwrap_or_default();
    samples.check_target(target)?;
    Ok(samples.with_model("the source model", source))
}

/// A plan only moves float32 nodes. So a source's half-precision nodes are restored to float32 first,
/// unless they have the right type and prove good as they are.
fn best_attempt(job: &Job, reporter: &mut Reporter) -> Result<Attempt> {
    let Job { source, before: Read { inlined, has_half_values, .. }, options, .. } = job;
    if !has_half_values {
        return job.attempt(inlined, reporter);
    }
    let anew = |reporter: &mut Reporter| {
        let restored = prepare::restored(inlined, &job.defaults(inlined), job.cpu);
        job.attempt(&restored.map_err(|error| source.blame(error.into()))?, reporter)
    };
    let nodes = typed_nodes(inlined)?;
    let mut types = nodes.iter().flat_map(|it| [it.input, it.output]).flatten();
    let must_move = |it: &TypedNode| {
        it.computes_in_half()
            && options.only_half.as_ref().is_some_and(|only| !only.contains(it.node.display_name()))
    };
    if !options.keep_f32.is_empty()
        || nodes.iter().any(must_move)
        || types.any(|it| it.is_half() && it != options.to.inner())
    {
        return anew(reporter);
    }
    let is_models_fault = |error: &Error| matches!(error.kind(), ErrorKind::Model | ErrorKind::Run);
    match job.attempt(inlined, reporter) {
        Ok(kept) if !kept.has_margin => match anew(reporter) {
            Ok(new) if !new.has_margin && kept.failure.is_none() => Ok(kept),
            Err(error) if is_models_fault(&error) => Ok(kept),
            new => new,
        },
        Err(error) if is_models_fault(&error) => anew(reporter),
        kept => kept,
    }
}

/// Has the file say what a session cannot tell from its types: what it was verified on, or that it is meant
/// to be all float32.
fn keep_record(job: &Job, converted: &mut graph::Model, report: &Report) -> Result<()> {
    let types = half_types(converted)?;
    if job.runner.is_some() || report.before != report.after || half_types(&job.before.inlined)? != types {
        Record::remove_from(converted);
    }
    let is_telling = job.runner.is_some() || job.options.tolerance.is_some() || types.is_empty();
    if is_telling && Record::of(converted).is_none() {
        // A session measures each row, so a quiet one that is wrong must not pass for checked.
        let holds = report.status == Status::Verified
            && report.outputs.iter().all(|it| it.row_error <= job.tolerance);
        let inputs = job.runner.filter(|_| holds).map(|it| it.samples.ranges.clone()).unwrap_or_default();
        Record { tolerance: Some(job.tolerance), inputs }.add_to(converted);
    }
    Ok(())
}

/// Why the result must not be written, if it must not.
fn rejection(report: &Report, failure: Option<String>, job: &Job) -> Option<String> {
    let Job { options, before, .. } = job;
    let Some(failure) = failure else {
        let cause = if report.samples == 0 { "there are no samples" } else { "the report's notes say why" };
        return (options.require_verified && report.status != Status::Verified)
            .then(|| format!("a verified result is required, but it is {}: {cause}", report.status));
    };
    let mut output_types = before.stored.graph.outputs.iter().filter_map(|output| output.ty?.dtype());
    let limit = match (options.force_half.is_empty(), options.half_io) {
        (false, _) => format!("with the nodes that are forced to {}", report.half),
        (true, true) => format!("with {} inputs and outputs", report.half),
        (true, false) if output_types.any(|it| it.is_half()) => {
            "with the source's half-precision outputs".into()
        }
        (true, false) => format!("with even one product in {}", report.half),
    };
    Some(format!("the tolerance cannot be met {limit}: {failure}"))
}
