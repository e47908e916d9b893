//! Checks one run against float32, and acts on the verdict.

use std::sync::Arc;

use halfwise_engine::{Sighting, Value};
use halfwise_report::Result;

use super::finding::Finding;
use super::footprint::Footprint;
use super::frugal;
use super::guarded::Guarded;
use super::reference::Reference;
use super::repair::repair;
use super::rerun::Rerun;
use super::survey::{OverflowingNode, Survey};
use super::verdict::Verdict;
use super::warnings::Topic;
use crate::Guard;
use crate::compiler::Compiled;

/// A run that is to be checked. Its thread has the session's turn.
pub(super) struct Check<'a> {
    pub guarded: &'a Guarded,
    /// The nodes that it ran in half precision.
    pub in_half: Vec<String>,
    pub rerun: Rerun<'a>,
    pub footprint: &'a Footprint,
    pub sighting: Option<Sighting>,
}

impl Check<'_> {
    /// Whether a [`frugal`] check passes the run, in which `compiled` gave `outputs`. A cache may be incomplete in those.
    pub fn passes_frugally(&self, compiled: &Compiled, outputs: &[Value]) -> bool {
        self.sighting.is_none()
            && frugal::verdict(&self.rerun, &compiled.program, outputs).is_some_and(|it| self.passes(&it))
    }

    /// Returns the float32 outputs if the run's own cannot stand. `compiled` is run again if they are not given.
    pub fn run(&self, compiled: Arc<Compiled>, outputs: Option<&[Value]>) -> Result<Option<Vec<Value>>> {
        let Guarded { guard, schedule, warnings, .. } = self.guarded;
        let reference = match (Reference::new(&self.rerun), &self.sighting) {
            (Ok(reference), _) => reference,
            (Err(error), Some(sighting)) => return Err(error.context(OverflowingNode::seen_at(sighting))),
            // Nothing is known to be wrong, so the caller gets the result.
            (Err(error), None) => {
                schedule.with(|it| it.passed(self.footprint, 0.0));
                warnings.tell(
                    Topic::Unchecked,
                    format_args!("results cannot be checked against float32: {error}"),
                );
                return Ok(None);
            }
        };
        let verdict = match outputs {
            Some(outputs) => reference.judge(&self.rerun, Ok(outputs)),
            None => reference.try_out(&self.rerun, &compiled.program).0,
        };
        drop(compiled);
        if self.sighting.is_none() && self.passes(&verdict) {
            return Ok(None);
        }

        let finding = self.diagnose(&reference, verdict)?;
        match finding.as_error() {
            Some(error) if *guard == Guard::Raise => {
                self.remember(finding.overflow);
                Err(error)
            }
            _ if self.guarded.may_repair() => self.mend(reference, finding).map(Some),
            error => {
                let consequence = "the results may be wrong, and any precision but exact avoids that";
                error
                    .iter()
                    .for_each(|it| warnings.tell(Topic::Overflow, format_args!("{it}; {consequence}")));
                Ok(None)
            }
        }
    }

    fn is_right(&self, verdict: &Verdict) -> bool {
        let Guarded { tolerance, schedule, .. } = self.guarded;
        // A model that has missed once is repaired again before it misses.
        verdict.error <= if schedule.with(|it| it.misses()) > 0 { tolerance / 2.0 } else { *tolerance }
    }

    /// Whether the run is right, in which case it is noted as checked.
    fn passes(&self, verdict: &Verdict) -> bool {
        let (Guarded { schedule, samples, .. }, is_right) = (self.guarded, self.is_right(verdict));
        if is_right {
            samples.keep(self.rerun.inputs, schedule.with(|it| it.passed(self.footprint, verdict.risk())));
        }
        is_right
    }

    fn diagnose(&self, reference: &Reference, verdict: Verdict) -> Result<Finding> {
        let (sighting, is_right) = (self.sighting.as_ref(), self.is_right(&verdict));
        let may_have_overflowed = sighting.is_some() || verdict.has_lost_values;
        let survey =
            may_have_overflowed.then(|| Survey::of_reference(&self.rerun, reference, None)).transpose()?;
        let measured = survey.as_ref().and_then(|it| it.overflow(&reference.model, &self.in_half, sighting));
        let seen = sighting.filter(|_| verdict.has_lost_values).map(OverflowingNode::seen_at);
        let overflow = measured.or(seen);
        Ok(Finding { has_drifted: overflow.is_none() && !is_right, overflow, verdict, survey })
    }

    /// Repairs the session, and returns the float32 outputs.
    fn mend(&self, reference: Reference, finding: Finding) -> Result<Vec<Value>> {
        let Guarded { programs, schedule, samples, warnings, .. } = self.guarded;
        let (error, has_drifted) = (finding.as_error(), finding.has_drifted);
        programs.unload();
        let misses = schedule.with(|it| it.misses());
        let (repaired, risk) =
            repair(&self.rerun, &reference, finding, &self.in_half, self.sighting.clone(), misses)?;
        let moved = programs.replace(self.rerun.optional, &self.in_half, repaired);
        schedule.with(|it| it.repaired(self.footprint, risk, has_drifted));
        samples.keep(self.rerun.inputs, true);
        error.iter().for_each(|error| warnings.tell_of_repair(error, &moved, reference.overflows));
        Ok(reference.into_outputs())
    }

    /// Sees to it that the same input raises again.
    fn remember(&self, overflow: Option<OverflowingNode>) {
        match overflow.zip(self.sighting.as_ref()) {
            Some((overflow, sighting)) => {
                let message = OverflowingNode { magnitude: None, ..overflow }.to_string();
                self.guarded.overflows.with(|all| all.insert(sighting.name.clone(), message));
            }
            None => self.guarded.schedule.with(|it| it.raised(self.footprint)),
        }
    }
}
