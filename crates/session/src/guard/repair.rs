//! Moves nodes to float32 until the run that missed is right.

use halfwise_amp::{Evidence, PrecisionPlan};
use halfwise_engine::Sighting;
use halfwise_report::Result;

use super::finding::Finding;
use super::reference::Reference;
use super::rerun::Rerun;
use super::survey::Survey;
use crate::compiler::{Compiled, Typing, half_nodes};

/// The share of the tolerance that is aimed at after lost bits. The next input may lose more.
const AIM: f64 = 0.25;
/// Each round loads the model, and the caller is waiting.
const MAX_ROUNDS: usize = 6;
/// A model that goes on missing on new inputs is not worth more of them.
const MAX_MISSES: usize = 3;
/// A repair that keeps less than this share of the gain saves less time than its checks take.
const LEAST_GAIN: f64 = 0.25;

/// A program that is right on the inputs of `rerun`, and the [risk](super::verdict::Verdict::risk) that is left.
/// The run had the nodes `in_half`, and the session has had `misses` before it.
pub(super) fn repair(
    rerun: &Rerun,
    reference: &Reference,
    finding: Finding,
    in_half: &[String],
    mut sighting: Option<Sighting>,
    misses: usize,
) -> Result<(Compiled, f64)> {
    let Rerun { programs, tolerance, .. } = *rerun;
    let Finding { has_drifted, mut verdict, survey, .. } = finding;
    let last_resort = || Ok((programs.compiler.compile(reference.stored.clone(), &Typing::Float32)?, 0.0));
    if reference.overflows || has_drifted && misses >= MAX_MISSES {
        return last_resort();
    }
    let aim = if has_drifted { AIM * tolerance } else { tolerance };
    let request = programs.compiler.request(&reference.stored, &programs.promoted().into_iter().collect())?;
    let mut plan = PrecisionPlan::new(&reference.model, &request)?;
    let least_gain = if has_drifted { LEAST_GAIN * plan.gain() } else { 0.0 };
    let mut survey = survey.map_or_else(|| Survey::of_reference(rerun, reference, verdict.row), Ok)?;
    plan.calibrate(&survey.ranges, tolerance);

    let mut tried = in_half.to_vec();
    for round in 0..MAX_ROUNDS {
        if half_nodes(&plan) == tried && !sighting.take().is_some_and(|it| plan.exclude(&it.name)) {
            if survey.row != verdict.row {
                survey = Survey::of_reference(rerun, reference, verdict.row)?;
            }
            let (errors, failed) = (&survey.errors_of(rerun, plan.apply()?)?, &verdict.outputs_beyond(aim));
            let excess = (1.0 - (0.8 * aim / verdict.error).powi(2)).clamp(0.5, 0.99);
            let has_moved = plan.repair(&Evidence { ranges: &survey.ranges, errors, failed, excess });
            // A plan is worth one try even so, since it drops the casts of a file that has its own types.
            if !has_moved && (round > 0 || !failed.is_empty()) {
                break;
            }
        }
        if plan.gain() < least_gain {
            break;
        }
        let candidate = programs.compiler.follow(&plan)?;
        (verdict, sighting) = reference.try_out(rerun, &candidate.program);
        if !candidate.rounds || verdict.error <= aim && sighting.is_none() {
            return Ok((candidate, verdict.risk()));
        }
        tried = candidate.in_half;
    }
    last_resort()
}
