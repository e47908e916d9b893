//! Runs a session's program under the watch, and has some runs checked.

use std::borrow::Cow;
use std::sync::Arc;

use halfwise_convert::RowRanges;
use halfwise_engine::{self as engine, Noise, Overhead, Program, Sighting, Value, Watch, hooked};
use halfwise_kernels::return_free_memory;
use halfwise_report::{Error, ErrorKind, Result};

use super::check::Check;
use super::footprint::Footprint;
use super::guarded::Guarded;
use super::rerun::Rerun;
use super::samples::RunInputs;
use super::schedule::Due;
use crate::Programs;

/// One call of a session, with its inputs wherever they are.
pub trait Job {
    type Answer;

    /// The names of the optional inputs that it feeds, in the model's order.
    fn optional(&self) -> &[&str];
    fn run(&self, program: &Program) -> Result<Self::Answer, engine::Error>;
    fn ranges(&self, programs: &Programs) -> Result<RowRanges>;
    /// Copies of the inputs in ordinary memory, in the order that a program takes them.
    fn inputs(&self) -> Result<RunInputs>;
    /// All the outputs, if the answer has them in ordinary memory.
    fn outputs(answer: &Self::Answer) -> Option<&[Value]>;
    /// Those as the model declares them, where the answer holds only the part that is new.
    fn whole_outputs<'a>(&self, answer: &'a Self::Answer) -> Result<Option<Cow<'a, [Value]>>> {
        Ok(Self::outputs(answer).map(Cow::Borrowed))
    }
}

pub enum Answer<A> {
    /// What the session's program gave.
    Own(A),
    /// All the outputs of the reference, because that was wrong.
    Float32(Vec<Value>),
}

impl Guarded {
    pub fn run<J: Job>(&self, job: &J) -> Result<Answer<J::Answer>> {
        loop {
            if let Some(answer) = self.attempt(job)? {
                return Ok(answer);
            }
        }
    }

    /// Gives nothing if another thread has repaired the program that it ran.
    fn attempt<J: Job>(&self, job: &J) -> Result<Option<Answer<J::Answer>>> {
        let own = |outcome: Result<_, engine::Error>| Ok(Some(Answer::Own(outcome.map_err(Error::in_run)?)));
        let compiled = self.programs.taking(job.optional())?;
        if !compiled.rounds || !self.watches() {
            return own(job.run(&compiled.program));
        }
        let ((outcome, noise), Watch(sighting)) =
            hooked(Watch(None), || hooked(Noise::default(), || job.run(&compiled.program)));
        // An overflow comes before any error, which it may well have caused.
        match &sighting {
            Some(sighting) => self.raise_if_known(sighting)?,
            None if outcome.is_err() || !self.checks() => return own(outcome),
            None => {}
        }
        let outputs = outcome.as_ref().ok().and_then(J::outputs).unwrap_or_default();
        let footprint = &Footprint::new(&self.programs, job.ranges(&self.programs)?, outputs);
        let due =
            if sighting.is_some() { Due::Now } else { self.schedule.with(|it| it.count_run(footprint)) };
        if due == Due::No {
            return own(outcome);
        }

        // A thread that waits for its turn must not keep a replaced program alive.
        let ran = Arc::downgrade(&compiled);
        drop(compiled);
        let turn = self.programs.turn.take();
        let compiled = self.programs.taking(job.optional())?;
        if !ran.ptr_eq(&Arc::downgrade(&compiled)) {
            return Ok(None);
        }
        sighting.iter().try_for_each(|it| self.raise_if_known(it))?;
        if due == Due::UnlessCovered && self.schedule.with(|it| it.covers(footprint)) {
            return own(outcome);
        }
        let (optional, inputs, noise) = (job.optional(), &job.inputs()?, &noise);
        if sighting.is_none() && noise.is_empty() && self.samples.contain(inputs) {
            self.schedule.with(|it| it.repeated(footprint));
            return own(outcome);
        }
        let rerun = Rerun { programs: &self.programs, tolerance: self.tolerance, optional, inputs, noise };
        let in_half = compiled.in_half.clone();
        let correction = Overhead::Check.timed(|| {
            let check = Check { guarded: self, in_half, rerun, footprint, sighting };
            if check.passes_frugally(&compiled, outputs) {
                return Ok(None);
            }
            let outputs = outcome.as_ref().map_or(Ok(None), |answer| job.whole_outputs(answer))?;
            check.run(compiled, outputs.as_deref())
        });
        return_free_memory();
        drop(turn);
        correction?.map_or_else(|| own(outcome), |outputs| Ok(Some(Answer::Float32(outputs))))
    }

    fn raise_if_known(&self, sighting: &Sighting) -> Result<()> {
        let known = self.overflows.with(|all| all.get(&sighting.name).cloned());
        known.map_or(Ok(()), |message| Err(Error::new(ErrorKind::Overflow, message)))
    }
}
