//! Converts a model and writes the result, if it passes.

use std::path::Path;

use halfwise_amp::{TypedNode, half_types, typed_nodes};
use halfwise_graph::{self as graph, onnx};
use halfwise_kernels::Cpu;
use halfwise_report::{DType, Error, ErrorKind, FilesInUse, Report, Result, Status};

use crate::attempt::{Attempt, Conversion};
use crate::prepare::{self, Read};
use crate::progress::Reporter;
use crate::run::Runner;
use crate::samples::StoredSamples;
use crate::settings::tolerance;
use crate::verified::Record;
use crate::{Calibration, ConvertSettings, ProgressHandler, StoredModel};

/// Writes `source` in mixed precision to `target`, unless it misses the tolerance. The caller enforces its limits.
pub fn convert(
    source: &dyn StoredModel,
    target: &Path,
    calibration: Option<Calibration>,
    options: &ConvertSettings,
    progress: Option<ProgressHandler>,
) -> Result<Report> {
    let half = options.to;
    let tolerance = tolerance(options.tolerance, half)?;
    let files = check_request(source, target, half, calibration.as_ref())?;
    let (cpu, mut reporter) = (Cpu::new(options.threads)?, Reporter(progress));
    let before = Read::new(source)?;
    let store = |samples| StoredSamples::new(samples, &before.stored.graph, &cpu, &mut reporter);
    let samples = calibration.map(store).transpose()?;
    let runner = samples.map(|samples| Runner { cpu: cpu.clone(), half: half.inner(), samples });

    let job = Conversion { source, before: &before, options, tolerance, cpu: &cpu, runner: runner.as_ref() };
    let Attempt { mut converted, mut report, failure, .. } = best_attempt(&job, &mut reporter)?;
    report.files = files;
    if let Some(cause) = rejection(&report, failure, &job) {
        return Err(Error::missed_tolerance(format!("{cause}; nothing was written"), report));
    }
    keep_record(&job, &mut converted, &report)?;
    reporter.tell("writing", 0, None)?;
    let written = onnx::save_sparing(&converted, target, source.files())?;
    report.files = report.files.with("the converted model", written);
    Ok(report)
}

/// Refuses what can be refused before the long work. Returns the files that will be read.
fn check_request(
    source: &dyn StoredModel,
    target: &Path,
    half: DType,
    calibration: Option<&Calibration>,
) -> Result<FilesInUse> {
    if !half.inner().is_half() {
        return Err(Error::wrong_value(format!(
            "a model can be converted to float16 or bfloat16, not to {half}"
        )));
    }
    let files = source.files();
    FilesInUse::default().with_model("the source model", &files).check_target(target)?;
    let samples = calibration.map(Calibration::files_in_use).transpose()?.unwrap_or_default();
    samples.check_target(target)?;
    Ok(samples.with_model("the source model", &files))
}

/// A plan only moves float32 nodes. So a source's half-precision nodes are restored to float32 first,
/// unless they have the right type and prove good as they are.
fn best_attempt(job: &Conversion, reporter: &mut Reporter) -> Result<Attempt> {
    let Conversion { source, before: Read { inlined, has_half_values, .. }, options, .. } = job;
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
fn keep_record(job: &Conversion, converted: &mut graph::Model, report: &Report) -> Result<()> {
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
fn rejection(report: &Report, failure: Option<String>, job: &Conversion) -> Option<String> {
    let Conversion { options, before, .. } = job;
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
