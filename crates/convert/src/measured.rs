//! Puts what was measured into a report.

use std::collections::{HashMap, HashSet};

use halfwise_amp::{self as amp, Counterparts, Diagnosis, counterparts};
use halfwise_graph::{Model, Node};
use halfwise_report::{Baseline, Culprit, Fault, Layer, Range, Report, Result, Status};

use crate::reference::{ReferenceRuns, Trial};

/// How many of the nodes that cannot be run are named.
const REFUSALS_SHOWN: usize = 3;

/// A candidate, and what running it showed.
pub struct Measured<'a> {
    pub reference: &'a ReferenceRuns<'a>,
    pub candidate: Model,
    pub counterparts: Counterparts,
    pub trial: Trial,
}

impl<'a> Measured<'a> {
    /// A candidate for `original` that has yet to be run.
    pub fn new(reference: &'a ReferenceRuns<'a>, original: &Model, candidate: Model) -> Self {
        let counterparts = counterparts(&original.graph, &candidate.graph);
        Self { reference, candidate, counterparts, trial: Trial::default() }
    }

    /// Fills in the status, the outputs' errors and what could not be run.
    pub fn fill(&self, report: &mut Report) {
        report.samples = self.reference.runner.samples.labels.len();
        report.reference =
            Some(if self.reference.is_widened { Baseline::Widened } else { Baseline::Original });
        if self.reference.is_widened {
            let [_, original] = report.sides;
            report.notes.push(format!(
                "The {original} is already in half precision, so the error leaves out what was lost in making it."
            ));
        }
        let checked: HashMap<_, _> = self.trial.outputs.iter().map(|it| (&it.name, it)).collect();
        for output in &mut report.outputs {
            *output = checked.get(&output.name).copied().unwrap_or(output).clone();
        }
        let is_partial = report.outputs.iter().any(|output| output.error.is_none());
        report.status = match (self.trial.failures().next(), is_partial) {
            (Some(_), _) => Status::ToleranceMissed,
            (None, _) if !self.trial.has_compared => Status::Unverified,
            (None, true) => Status::PartlyVerified,
            (None, false) => Status::Verified,
        };
        if is_partial {
            self.note_partial(report);
        }
        if report.status == Status::Unverified {
            report.outputs.iter_mut().for_each(|output| output.error = None);
            let note = "The samples gave no finite value in float32 to compare with.";
            return report.notes.extend((!checked.is_empty()).then(|| note.to_owned()));
        }
        for output in &report.outputs {
            if self.reference.ranges.get(&output.name).is_some_and(|range| range.magnitude.not_finite > 0) {
                let name = &output.name;
                report.notes.push(match output.error {
                    Some(0.0) => format!("Output \"{name}\" holds infinities or NaN even in float32."),
                    Some(_) => format!("Output \"{name}\" holds infinities or NaN even in float32. Its error is that of its other values."),
                    None => format!("Output \"{name}\" holds no finite value even in float32, so it has no error."),
                });
            }
        }
    }

    fn note_partial(&self, report: &mut Report) {
        let refusals = self.reference.refusals.iter().take(REFUSALS_SHOWN);
        report.notes.extend(refusals.map(|cause| format!("Nothing was measured at or after {cause}.")));
        let outputs: HashSet<_> = report.outputs.iter().map(|output| &output.name).collect();
        let inner = self.trial.outputs.iter().filter(|it| !outputs.contains(&it.name));
        if let Some(worst) = inner.max_by(|a, b| a.error.unwrap_or(0.0).total_cmp(&b.error.unwrap_or(0.0))) {
            let (name, error) = (&worst.name, worst.error.unwrap_or(0.0));
            report.notes.push(format!("The last values before that were checked instead. The worst is \"{name}\", with an error of {error:.1e}."));
        }
    }

    pub fn culprit(&self, tolerance: f64) -> Result<Option<Culprit>> {
        let diagnosis = Diagnosis {
            half: self.reference.runner.half,
            counterparts: &self.counterparts,
            reference: &self.reference.ranges,
            candidate: &self.trial.ranges,
            errors: &self.trial.errors,
            failed: &self.trial.failed(),
            // A slight drift before a gross fault is not its cause.
            threshold: tolerance.max(self.trial.worst_failure().min(1.0) / 10.0),
        };
        Ok(diagnosis.culprit(&self.candidate)?.map(|amp::Suspect { node, fault, description }| {
            let fault = match fault {
                amp::Symptom::Overflows => Fault::Overflows,
                amp::Symptom::Vanishes => Fault::Vanishes,
                amp::Symptom::Drifts => Fault::Drifts,
            };
            Culprit::new(node, fault, description)
        }))
    }

    /// Adds its range and its error to the `layer` of `node`, which must name its results as the candidate does.
    pub fn with_figures(&self, mut layer: Layer, node: &Node) -> Layer {
        let ranges = node.writes().filter_map(|name| self.range(name));
        layer.range = ranges.max_by(|a, b| a.largest.total_cmp(&b.largest));
        layer.error =
            node.writes().filter_map(|name| self.trial.errors.get(name).copied()).max_by(f64::total_cmp);
        layer
    }

    fn range(&self, value: &str) -> Option<Range> {
        Range::of(self.reference.ranges.get(self.counterparts.get(value)?)?.magnitude)
    }
}
