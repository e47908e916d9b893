//! Runs a plan on the samples, and repairs it until it is well inside the tolerance.

use halfwise_amp::{Decision, Evidence, PrecisionPlan};
use halfwise_graph::{Model, Node};
use halfwise_report::Error;

use crate::measured::Measured;
use crate::progress::Reporter;
use crate::reference::{ReferenceRuns, Trial};
use crate::run::{RunFailure, RunMode, SamplePass};

/// Repair goes on until the samples use no more than this share of the tolerance, because other
/// inputs like them may be a little worse.
pub const MARGIN: f64 = 0.7;
/// A repair aims at this share of its goal, so that a rough estimate still reaches it.
const AIM: f64 = 0.9;
/// The least and the most of the squared error that one round of repair sets out to remove.
const LEAST_EXCESS: f64 = 0.3;
const MOST_EXCESS: f64 = 0.85;

/// A candidate that was run, and what the plan said when it was made.
pub struct Round<'a> {
    pub measured: Measured<'a>,
    pub decisions: Vec<(&'a Node, Decision)>,
    /// How many of its half-precision nodes no sample ran.
    pub unmeasured: usize,
}

/// The first candidate that is inside the margin. Failing that, the first that is inside the tolerance,
/// since it has the most in half precision. Failing that, the last that was tried.
pub fn verify<'a>(
    mut plan: PrecisionPlan<'a>,
    reference: &'a ReferenceRuns<'a>,
    original: &Model,
    tolerance: f64,
    reporter: &mut Reporter,
) -> Result<Round<'a>, RunFailure> {
    plan.calibrate(&reference.ranges, tolerance);
    let (mut stage, mut passable) = ("verifying".to_owned(), None);
    for number in 1.. {
        let mut measured = Measured::new(reference, original, plan.apply().map_err(Error::from)?);
        let decisions: Vec<_> = plan.decisions().collect();
        let has_half_nodes = decisions.iter().any(|(_, decision)| *decision == Decision::Half);
        match try_both_ways(&measured, has_half_nodes || reference.is_widened, tolerance, &stage, reporter) {
            Ok(trial) => measured.trial = trial,
            Err(failure) if repair_crash(&mut plan, &failure, &measured) => continue,
            Err(failure @ RunFailure::Engine(..)) => return passable.ok_or(failure),
            Err(failure) => return Err(failure),
        }
        let round = Round { measured, decisions, unmeasured: plan.unmeasured(&reference.ranges) };
        if round.measured.trial.beyond(MARGIN * tolerance).next().is_none() {
            return Ok(round);
        }
        if !repair(&mut plan, &round.measured, MARGIN * tolerance) {
            return Ok(passable.unwrap_or(round));
        }
        if round.measured.trial.failures().next().is_none() {
            passable.get_or_insert(round);
        }
        stage = format!("verifying repair {number}");
    }
    unreachable!("each round moves a node to float32")
}

/// Moves nodes to float32 for the sake of the outputs that are beyond `goal`. Returns whether any moved.
fn repair(plan: &mut PrecisionPlan, Measured { reference, trial, .. }: &Measured, goal: f64) -> bool {
    let failed: Vec<_> = trial.beyond(goal).map(|output| output.name.clone()).collect();
    let worst = trial.beyond(goal).filter_map(|it| Some(it.error?.max(it.row_error))).fold(0.0, f64::max);
    // Integers that differ have no measure of how near they came.
    let is_near = failed.iter().all(|name| reference.ranges.contains_key(name));
    let excess = if is_near { 1.0 - (AIM * goal / worst).powi(2) } else { 1.0 };
    let excess = excess.clamp(LEAST_EXCESS, MOST_EXCESS);
    plan.repair(&Evidence { ranges: &reference.ranges, errors: &trial.errors, failed: &failed, excess })
}

/// Runs the candidate as a GPU would and then, if that passes, as a session will. Each output's worse result counts.
fn try_both_ways(
    measured: &Measured,
    also_fused: bool,
    tolerance: f64,
    stage: &str,
    reporter: &mut Reporter,
) -> Result<Trial, RunFailure> {
    let mut try_out = |mode, stage| {
        let pass =
            SamplePass { model: &measured.candidate, outputs: &measured.reference.checked, mode, stage };
        measured.reference.try_out(pass, &measured.counterparts, tolerance, reporter)
    };
    let mut trial = try_out(RunMode::Exact, stage)?;
    if also_fused && trial.failures().next().is_none() {
        let fused = try_out(RunMode::Fused, "verifying with fused steps")?;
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
fn repair_crash(plan: &mut PrecisionPlan, failure: &RunFailure, measured: &Measured) -> bool {
    let graph = &measured.candidate.graph;
    let Some(node) = failure.node_in(graph).map(|index| &graph.nodes[index]) else { return false };
    let mut inner = vec![node];
    node.subgraphs().for_each(|(_, body)| body.walk(&mut |body| inner.extend(&body.nodes)));
    if let RunFailure::Engine(error, None) = failure {
        let is_blamed = |node: &Node| error.nodes().any(|it| it == node.label());
        return inner.iter().any(|node| is_blamed(node) && plan.exclude(node.display_name()));
    }
    let failed: Vec<_> =
        inner.iter().flat_map(|node| node.writes().chain(node.reads())).map(str::to_owned).collect();
    let (ranges, errors) = (&measured.reference.ranges, &Default::default());
    plan.repair(&Evidence { ranges, errors, failed: &failed, excess: MOST_EXCESS })
}
