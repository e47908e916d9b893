//! Plans a conversion, repairs it until it is within the tolerance, and writes it.

use std::collections::HashSet;
use std::path::Path;

use halfwise_amp::{Decision, Evidence, Plan, Request, Target, was_converted};
use halfwise_graph::{self as graph, onnx};
use halfwise_kernels::Cpu;

use super::measured::Measured;
use super::options::{Reporter, tolerance};
use super::patterns::matching;
use super::prepare::Read;
use super::reference::{Reference, Trial};
use super::run::{Failure, Mode, Pass, Runner};
use super::samples::StoredSamples;
use super::{ConvertOptions, Layer, Report, Samples, prepare};
use crate::{DType, Error, ErrorKind, FilesInUse, Model, Result};

/// A repair aims at this share of the tolerance, so that a rough estimate still lands inside it.
const AIM: f64 = 0.8;
/// The least and the most of the squared error that one round of repair sets out to remove.
const LEAST_EXCESS: f64 = 0.3;
const MOST_EXCESS: f64 = 0.85;

/// Writes `source` in mixed precision to the ONNX file `target`, which appears whole or not at all.
/// A target that is one of the source's files or a sample, by any path or link, is refused.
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
    let samples = options
        .calibration
        .take()
        .map(|it| StoredSamples::new(it, source, &cpu, &mut reporter))
        .transpose()?;

    reporter.tell("planning", 0, None)?;
    let fed = samples.as_ref().map(|it| it.fed_defaults.clone()).unwrap_or_default();
    let mut notes = Vec::new();
    let (model, request) = request(&before, &options, &fed, &cpu, &mut notes);
    let mut plan = Plan::new(&model, &request).map_err(|error| source.blame(error.into()))?;
    let measure = |samples| {
        Reference::measure(
            Runner { cpu, half: half.inner(), samples },
            &before.inlined,
            &|_| true,
            &mut reporter,
        )
    };
    let reference = samples.map(measure).transpose().map_err(|failure| failure.into_error(source))?;
    let verify = |reference| verify(&mut plan, reference, &before.inlined, tolerance, &mut reporter);
    let measured =
        reference.as_ref().map(verify).transpose().map_err(|failure| failure.into_error(source))?;
    let converted = measured.as_ref().map_or_else(|| plan.apply(), |it| Ok(it.candidate.clone()))?;

    let mut report =
        Report { notes, files, ..Report::unverified(half, tolerance, &before, &converted, &converted)? };
    describe(&mut report, &plan, &model, measured.as_ref());
    if let Some(measured) = measured.filter(|it| it.trial.failures().next().is_some()) {
        report.culprit = measured.culprit(tolerance)?;
        return Err(missed(report, &measured.trial, &options));
    }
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

/// The model to plan for, and what to plan.
fn request(
    Read { stored, inlined, calls }: &Read,
    options: &ConvertOptions,
    fed: &HashSet<String>,
    cpu: &Cpu,
    notes: &mut Vec<String>,
) -> (graph::Model, Request) {
    if !stored.functions.is_empty() {
        notes.push("The model's functions were inlined, so that each call can have its own types.".into());
    }
    let mut request = Request::new(options.to.inner(), Target::File);
    request.defaults = prepare::defaults(inlined, fed);
    let model = prepare::with_useful_opset(inlined, request.half, &request.defaults, notes);
    request.keep_f32 = matching(&options.keep_f32, calls, &model.graph, notes);
    request.force_half = matching(&options.force_half, calls, &model.graph, notes);
    (request.half_io, request.cpu) = (options.half_io, Some(cpu.clone()));
    let weights: HashSet<_> = model.graph.initializers.iter().map(|it| &it.name).collect();
    let is_weight =
        |input: &graph::ValueInfo| weights.contains(&input.name) && !request.defaults.contains(&input.name);
    if model.ir_version >= 4 && model.graph.inputs.iter().any(is_weight) {
        notes.push("The model lists every weight as an input. Those that no sample feeds change type with the weight.".into());
    }
    (model, request)
}

/// The first candidate that is within the tolerance or, if there is none, the last that was tried.
fn verify<'a>(
    plan: &mut Plan,
    reference: &'a Reference,
    original: &graph::Model,
    tolerance: f64,
    reporter: &mut Reporter,
) -> Result<Measured<'a>, Failure> {
    plan.calibrate(&reference.ranges, tolerance);
    let mut stage = "verifying".to_owned();
    for round in 1.. {
        let mut measured = Measured::new(reference, original, plan.apply().map_err(Error::from)?);
        match try_both_ways(&measured, has_half_nodes(plan), tolerance, &stage, reporter) {
            Ok(trial) => measured.trial = trial,
            Err(failure) if repair_crash(plan, &failure, &measured) => continue,
            Err(failure) => return Err(failure),
        }
        let (trial, failed) = (&measured.trial, measured.trial.failed());
        // Integers that differ have no measure of how near they came.
        let is_near = failed.iter().all(|name| reference.ranges.contains_key(name));
        let excess = if is_near { 1.0 - (AIM * tolerance / trial.worst_failure()).powi(2) } else { 1.0 };
        let excess = excess.clamp(LEAST_EXCESS, MOST_EXCESS);
        if failed.is_empty()
            || !plan.repair(&Evidence {
                ranges: &reference.ranges,
                errors: &trial.errors,
                failed: &failed,
                excess,
            })
        {
            return Ok(measured);
        }
        stage = format!("verifying repair {round}");
    }
    unreachable!("each round moves a node to float32")
}

/// Runs the candidate as a GPU would and then, if that passes, as a session will. Each output's worse result counts.
fn try_both_ways(
    measured: &Measured,
    also_fused: bool,
    tolerance: f64,
    stage: &str,
    reporter: &mut Reporter,
) -> Result<Trial, Failure> {
    let mut try_out = |mode, stage| {
        let pass = Pass { model: &measured.candidate, outputs: &measured.reference.checked, mode, stage };
        measured.reference.try_out(pass, &measured.counterparts, tolerance, reporter)
    };
    let mut trial = try_out(Mode::Exact, stage)?;
    if also_fused && trial.failures().next().is_none() {
        let fused = try_out(Mode::Fused, "verifying with fused steps")?;
        for (exact, fused) in
            trial.outputs.iter_mut().zip(fused.outputs).filter(|(exact, fused)| fused.error > exact.error)
        {
            *exact = fused;
        }
    }
    Ok(trial)
}

/// Mends the plan where a node that ran in float32 failed: it has no half-precision kernel here, or
/// rounding gave it an index or a shape that does not fit. Returns whether anything changed.
fn repair_crash(plan: &mut Plan, failure: &Failure, measured: &Measured) -> bool {
    let graph = &measured.candidate.graph;
    let Some(node) = failure.node_in(graph).map(|index| &graph.nodes[index]) else { return false };
    let mut inner = vec![node];
    node.subgraphs().for_each(|(_, body)| body.walk(&mut |body| inner.extend(&body.nodes)));
    if let Failure::Engine(error, None) = failure {
        let message = error.to_string();
        return inner.iter().any(|node| message.contains(&node.label()) && plan.exclude(node.display_name()));
    }
    let failed: Vec<_> =
        inner.iter().flat_map(|node| node.writes().chain(node.reads())).map(str::to_owned).collect();
    let (ranges, errors) = (&measured.reference.ranges, &Default::default());
    plan.repair(&Evidence { ranges, errors, failed: &failed, excess: MOST_EXCESS })
}

fn has_half_nodes(plan: &Plan) -> bool {
    plan.decisions().any(|(_, decision)| decision == Decision::Half)
}

fn describe(report: &mut Report, plan: &Plan, model: &graph::Model, measured: Option<&Measured>) {
    let layer = |(node, decision)| match decision {
        Decision::Half => Layer::new(node, report.half, None, measured),
        Decision::Float32(reason) => Layer::new(node, DType::F32, Some(reason.to_string()), measured),
    };
    report.layers = plan.decisions().map(layer).collect();
    if was_converted(model) {
        report.notes.push(
            "The model was converted before. To choose its types anew, start from the float32 original."
                .into(),
        );
    } else if !has_half_nodes(plan) {
        report.notes.push(format!("No node went to {}.", report.half));
    }
    let Some(measured) = measured else { return };
    measured.fill(report);
    let unmeasured = plan.unmeasured(&measured.reference.ranges);
    if unmeasured > 0 {
        report.notes.push(format!(
            "No sample ran {unmeasured} of the {} nodes. The static rules alone vouch for them.",
            report.half
        ));
    }
}

fn missed(report: Report, trial: &Trial, options: &ConvertOptions) -> Error {
    let failures =
        trial.failures().map(|it| format!("{:?} {}", it.name, it.failure.as_deref().unwrap_or_default()));
    let failure = failures.take(1).collect::<String>();
    let limit = match (options.force_half.is_empty(), options.half_io) {
        (false, _) => format!("with the nodes that are forced to {}", report.half),
        (true, true) => format!("with {} inputs and outputs", report.half),
        (true, false) => format!("with even one product in {}", report.half),
    };
    let mut error = Error::new(
        ErrorKind::Tolerance,
        format!("the tolerance cannot be met {limit}: {failure}; nothing was written"),
    );
    error.report = Some(Box::new(report));
    error
}
