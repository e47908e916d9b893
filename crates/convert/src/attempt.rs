//! One attempt at a conversion: a plan for one form of the source, verified and reported on.

use std::collections::{HashMap, HashSet};
use std::ptr;

use halfwise_amp::{Decision, PrecisionPlan, Request, Target, TypedNode, typed_nodes, was_converted};
use halfwise_graph::{self as graph, Node};
use halfwise_kernels::Cpu;
use halfwise_report::{DType, Layer, Report, Result};

use crate::census::unverified_report;
use crate::measured::Measured;
use crate::patterns::matching;
use crate::prepare::{self, Read};
use crate::progress::Reporter;
use crate::reference::ReferenceRuns;
use crate::run::Runner;
use crate::verification::{MARGIN, Round, verify};
use crate::{ConvertSettings, StoredModel};

/// What is to be converted, and how.
pub struct Conversion<'a> {
    pub source: &'a dyn StoredModel,
    pub before: &'a Read,
    pub options: &'a ConvertSettings,
    pub tolerance: f64,
    pub cpu: &'a Cpu,
    /// Absent without samples.
    pub runner: Option<&'a Runner>,
}

pub struct Attempt {
    pub converted: graph::Model,
    pub report: Report,
    /// The first value that is beyond the tolerance, and how.
    pub failure: Option<String>,
    /// Whether all that was measured is well inside the tolerance.
    pub has_margin: bool,
}

impl Conversion<'_> {
    /// The inputs with a default whose types are part of the interface.
    pub fn defaults(&self, model: &graph::Model) -> HashSet<String> {
        prepare::defaults(model, self.runner.map_or(&HashSet::new(), |it| &it.samples.fed_defaults))
    }

    /// `start` is the source with its functions inlined, or that restored to float32.
    pub fn attempt(&self, start: &graph::Model, reporter: &mut Reporter) -> Result<Attempt> {
        let Self { source, tolerance, .. } = *self;
        reporter.tell("planning", 0, None)?;
        let mut notes = Vec::new();
        let (model, request) = self.request(start, &mut notes);
        let plan = PrecisionPlan::new(&model, &request).map_err(|error| source.blame(error.into()))?;
        let unverified = |converted: graph::Model| -> Result<Attempt> {
            let mut report =
                unverified_report(self.options.to, tolerance, self.before, &converted, &converted)?;
            report.notes = notes;
            Ok(Attempt { converted, report, failure: None, has_margin: true })
        };
        let Some(runner) = self.runner else {
            let mut attempt = unverified(plan.apply()?)?;
            describe(&mut attempt.report, &model, &plan.decisions().collect::<Vec<_>>(), None)?;
            return Ok(attempt);
        };

        let reference = ReferenceRuns::measure(runner, start, start, reporter);
        let mut reference = reference.map_err(|failure| failure.into_error(source))?;
        reference.is_widened |= self.before.has_half_values;
        let round = verify(plan, &reference, start, tolerance, reporter);
        let round = round.map_err(|failure| failure.into_error(source))?;
        let mut attempt = unverified(round.measured.candidate.clone())?;
        describe(&mut attempt.report, &model, &round.decisions, Some(&round.measured))?;
        attempt.take_in(&round)?;
        Ok(attempt)
    }

    /// The model to plan for, and what to plan.
    fn request(&self, start: &graph::Model, notes: &mut Vec<String>) -> (graph::Model, Request) {
        let Self { before: Read { stored, calls, .. }, options, .. } = self;
        if !stored.functions.is_empty() {
            notes
                .push("The model's functions were inlined, so that each call can have its own types.".into());
        }
        let mut request = Request::new(options.to.inner(), Target::File);
        request.defaults = self.defaults(start);
        let model = prepare::with_useful_opset(start, request.half, &request.defaults, notes);
        request.keep_f32 = matching(&options.keep_f32, calls, &model.graph, notes);
        request.force_half = matching(&options.force_half, calls, &model.graph, notes);
        request.only_half.clone_from(&options.only_half);
        (request.half_io, request.cpu) = (options.half_io, Some(self.cpu.clone()));
        let weights: HashSet<_> = model.graph.initializers.iter().map(|it| &it.name).collect();
        let is_weight = |input: &graph::ValueInfo| {
            weights.contains(&input.name) && !request.defaults.contains(&input.name)
        };
        if model.ir_version >= 4 && model.graph.inputs.iter().any(is_weight) {
            notes.push("The model lists every weight as an input. Those that no sample feeds change type with the weight.".into());
        }
        (model, request)
    }
}

impl Attempt {
    /// Adds what running the candidate showed.
    fn take_in(&mut self, Round { measured, unmeasured, .. }: &Round) -> Result<()> {
        let (report, trial) = (&mut self.report, &measured.trial);
        measured.fill(report);
        if *unmeasured > 0 {
            report.notes.push(format!(
                "No sample ran {unmeasured} of the {} nodes. The static rules alone vouch for them.",
                report.half
            ));
        }
        self.failure =
            trial.outputs.iter().find_map(|it| Some(format!("{:?} {}", it.name, it.failure.as_ref()?)));
        self.has_margin = trial.beyond(MARGIN * report.tolerance).next().is_none();
        if self.failure.is_some() {
            report.culprit = measured.culprit(report.tolerance)?;
        } else if !self.has_margin {
            report.notes.push(format!(
                "No repair brought the error below {MARGIN} of the tolerance, so other inputs may exceed it."
            ));
        }
        Ok(())
    }
}

/// Lists the nodes that the plan decided on, and those that were in half precision to begin with.
fn describe(
    report: &mut Report,
    model: &graph::Model,
    decisions: &[(&Node, Decision)],
    measured: Option<&Measured>,
) -> Result<()> {
    let decisions: HashMap<_, _> = decisions.iter().map(|&(node, it)| (ptr::from_ref(node), it)).collect();
    let layer = |it: &TypedNode| {
        let (dtype, reason) = match decisions.get(&ptr::from_ref(it.node)) {
            Some(Decision::Half) => (report.half, None),
            Some(Decision::Float32(reason)) => (DType::F32, Some(reason.to_string())),
            None => (DType::from_inner(it.dtype().filter(|dtype| dtype.is_half() && it.is_layer())?), None),
        };
        let layer = Layer::new(it.node, dtype, reason);
        Some(match measured {
            Some(measured) => measured.with_figures(layer, it.node),
            None => layer,
        })
    };
    report.layers = typed_nodes(model)?.iter().filter_map(layer).collect();
    if was_converted(model) {
        report.notes.push(
            "The model was converted before. To choose its types anew, start from the float32 original."
                .into(),
        );
    } else if !report.layers.iter().any(|layer| layer.dtype == report.half) {
        report.notes.push(format!("No node went to {}.", report.half));
    }
    Ok(())
}
