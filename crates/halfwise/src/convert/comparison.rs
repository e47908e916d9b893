//! Diagnosing a model that any tool converted.

use halfwise_kernels::Cpu;

use super::census::typed_nodes;
use super::measured::Measured;
use super::options::{Reporter, tolerance};
use super::prepare::Read;
use super::reference::Reference;
use super::run::{Mode, Pass, Runner};
use super::samples::StoredSamples;
use super::{CompareOptions, Layer, Report, Samples};
use crate::value::quoted_names;
use crate::{DType, Error, Model, Result};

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
    reference.within_limits(|| measure(reference, candidate, inputs, options))
}

fn measure(reference: &Model, candidate: &Model, inputs: Samples, options: CompareOptions) -> Result<Report> {
    let (before, after) = (Read::new(reference)?, candidate.within_limits(|| Read::new(candidate))?);
    let nodes = typed_nodes(&after.inlined).map_err(|error| candidate.blame(error))?;
    let half =
        nodes.iter().filter_map(|it| it.output).find(|it| it.is_half()).map_or(DType::F16, DType::from_inner);
    let tolerance = tolerance(options.tolerance, half)?;
    let (cpu, mut reporter) = (Cpu::new(options.threads)?, Reporter(options.progress));
    let files = inputs.files_in_use()?;
    let samples = StoredSamples::new(inputs, reference, &cpu, &mut reporter)?;

    let runner = Runner { cpu, half: half.inner(), samples };
    let expected = Reference::measure(&runner, &before.inlined, &after.inlined, &mut reporter);
    let expected = expected.map_err(|failure| failure.into_error(reference))?;
    let mut measured = Measured::new(&expected, &before.inlined, after.inlined.clone());
    let pass = Pass {
        model: &after.inlined,
        outputs: &expected.checked,
        mode: Mode::Exact,
        stage: "measuring the candidate",
    };
    measured.trial = candidate.within_limits(|| {
        let trial = expected.try_out(pass, &measured.counterparts, tolerance, &mut reporter);
        trial.map_err(|failure| failure.into_error(candidate))
    })?;

    let mut report = Report::unverified(half, tolerance, &before, &after.stored, &after.inlined)?;
    report.files =
        files.with_model("the reference model", reference).with_model("the candidate model", candidate);
    report.sides = ["candidate", "reference"];
    measured.fill(&mut report);
    report.culprit = measured.culprit(tolerance)?;
    let is_culprit = |name: &str| report.culprit.as_ref().is_some_and(|culprit| culprit.name == name);
    let layers = nodes.iter().filter(|it| it.is_layer() || is_culprit(it.node.display_name()));
    let layers = layers.filter_map(|it| Some(Layer::new(it.node, it.dtype()?, None, Some(&measured))));
    report.layers = layers.collect();
    Ok(report)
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
