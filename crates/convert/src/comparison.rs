//! Diagnosing a model that any tool converted.

use halfwise_amp::{TypedNode, typed_nodes};
use halfwise_kernels::Cpu;
use halfwise_report::{DType, Layer, Report, Result, within_limits};

use crate::census::unverified_report;
use crate::measured::Measured;
use crate::prepare::Read;
use crate::progress::Reporter;
use crate::reference::ReferenceRuns;
use crate::run::{RunMode, Runner, SamplePass};
use crate::samples::StoredSamples;
use crate::settings::tolerance;
use crate::{Calibration, CompareSettings, ProgressHandler, StoredModel};

/// Finds where `candidate` parts from `reference`, whose inputs and outputs it has. The caller enforces the
/// reference's limits.
pub fn compare(
    reference: &dyn StoredModel,
    candidate: &dyn StoredModel,
    inputs: Calibration,
    options: &CompareSettings,
    progress: Option<ProgressHandler>,
) -> Result<Report> {
    let (before, after) =
        (Read::new(reference)?, within_limits(candidate.limits(), || Read::new(candidate))?);
    let nodes = typed_nodes(&after.inlined).map_err(|error| candidate.blame(error.into()))?;
    let half =
        nodes.iter().filter_map(|it| it.output).find(|it| it.is_half()).map_or(DType::F16, DType::from_inner);
    let tolerance = tolerance(options.tolerance, half)?;
    let (cpu, mut reporter) = (Cpu::new(options.threads)?, Reporter(progress));
    let files = inputs.files_in_use()?;
    let samples = StoredSamples::new(inputs, &before.stored.graph, &cpu, &mut reporter)?;

    let runner = Runner { cpu, half: half.inner(), samples };
    let expected = ReferenceRuns::measure(&runner, &before.inlined, &after.inlined, &mut reporter);
    let expected = expected.map_err(|failure| failure.into_error(reference))?;
    let mut measured = Measured::new(&expected, &before.inlined, after.inlined.clone());
    let pass = SamplePass {
        model: &after.inlined,
        outputs: &expected.checked,
        mode: RunMode::Exact,
        stage: "measuring the candidate",
    };
    measured.trial = within_limits(candidate.limits(), || {
        let trial = expected.try_out(pass, &measured.counterparts, tolerance, &mut reporter);
        trial.map_err(|failure| failure.into_error(candidate))
    })?;

    let mut report = unverified_report(half, tolerance, &before, &after.stored, &after.inlined)?;
    report.files = files
        .with_model("the reference model", &reference.files())
        .with_model("the candidate model", &candidate.files());
    report.sides = ["candidate", "reference"];
    measured.fill(&mut report);
    report.culprit = measured.culprit(tolerance)?;
    let is_culprit = |name: &str| report.culprit.as_ref().is_some_and(|culprit| culprit.name == name);
    let layers = nodes.iter().filter(|it| it.is_layer() || is_culprit(it.node.display_name()));
    let layer = |it: &TypedNode| {
        Some(measured.with_figures(Layer::new(it.node, DType::from_inner(it.dtype()?), None), it.node))
    };
    report.layers = layers.filter_map(layer).collect();
    Ok(report)
}
