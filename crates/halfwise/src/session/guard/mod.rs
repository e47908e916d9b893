//! What keeps a session from being silently wrong.
//!
//! Every run is watched for overflow, and `schedule` picks some to be checked by their `footprint`.
//! A `check` runs the `reference` and comes to a `verdict`. After a miss, `repair` moves nodes to float32
//! on the evidence of a `survey`, and `warnings` tells the user.

mod check;
mod footprint;
mod reference;
mod repair;
mod samples;
mod schedule;
mod survey;
mod ties;
mod verdict;
mod warnings;

use std::collections::HashMap;
use std::sync::Arc;

use check::Check;
use footprint::Footprint;
use halfwise_engine::{self as engine, Noise, Program, Sighting, Value, Watch};
use halfwise_kernels::fork::Lock;
use halfwise_kernels::{Cpu, return_free_memory};
pub(super) use samples::{Inputs, Samples};
use schedule::{Due, Schedule};
pub(super) use warnings::Listener;
use warnings::Warnings;

use super::programs::Programs;
use crate::convert::tolerance;
use crate::verified::RowRanges;
use crate::{DType, Error, ErrorKind, Guard, Precision, Result};

/// One call of a session, with its inputs wherever they are.
pub(super) trait Job {
    type Answer;

    /// The names of the optional inputs that it feeds, in the model's order.
    fn optional(&self) -> &[&str];
    fn run(&self, program: &Program) -> Result<Self::Answer, engine::Error>;
    fn ranges(&self, cpu: &Cpu) -> Result<RowRanges>;
    /// Copies of the inputs in ordinary memory, in the order that a program takes them.
    fn inputs(&self) -> Result<Inputs>;
    /// All the outputs, if the answer has them in ordinary memory.
    fn outputs(answer: &Self::Answer) -> Option<&[Value]>;
}

pub(super) enum Answer<A> {
    /// What the session's program gave.
    Own(A),
    /// All the outputs of the reference, because that was wrong.
    Float32(Vec<Value>),
}

/// A session's programs, run under its guard.
pub(super) struct Guarded {
    pub programs: Programs,
    pub tolerance: f64,
    pub samples: Samples,
    guard: Guard,
    warnings: Warnings,
    schedule: Lock<Schedule>,
    /// What the overflow of each step was found to be, so that raising it again takes no reference.
    overflows: Lock<HashMap<Arc<str>, String>>,
}

impl Guarded {
    pub fn new(programs: Programs, guard: Guard, asked: Option<f64>, listener: Listener) -> Result<Self> {
        let compiler = &programs.compiler;
        let is_coarse =
            compiler.precision == Precision::BF16 || compiler.own_types.contains(&DType::BF16.inner());
        let record = compiler.record.clone().unwrap_or_default();
        let tolerance =
            tolerance(asked.or(record.tolerance), if is_coarse { DType::BF16 } else { DType::F16 })?;
        let vouches = record.tolerance.is_some_and(|verified| verified <= tolerance);
        let schedule = Lock::new(Schedule::new(if vouches { record.inputs } else { RowRanges::default() }));
        let (warnings, (samples, overflows)) = (Warnings::new(listener), Default::default());
        Ok(Self { programs, tolerance, samples, guard, warnings, schedule, overflows })
    }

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
        let ((outcome, noise), sighting) = Watch::during(|| Noise::record(|| job.run(&compiled.program)));
        // An overflow comes before any error, which it may well have caused.
        match &sighting {
            Some(sighting) => self.raise_if_known(sighting)?,
            None if outcome.is_err() || !self.checks() => return own(outcome),
            None => {}
        }
        let (cpu, outputs) = (&self.programs.compiler.cpu, outcome.as_ref().ok().and_then(J::outputs));
        let declared = self.programs.model.outputs();
        let footprint = &Footprint::new(cpu, job.ranges(cpu)?, declared, outputs.unwrap_or_default());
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
        let in_half = compiled.in_half.clone();
        let correction = Check { guarded: self, in_half, optional, inputs, noise, footprint, sighting }
            .run(compiled, outputs);
        return_free_memory();
        drop(turn);
        correction?.map_or_else(|| own(outcome), |outputs| Ok(Some(Answer::Float32(outputs))))
    }

    fn raise_if_known(&self, sighting: &Sighting) -> Result<()> {
        let known = self.overflows.with(|all| all.get(&sighting.name).cloned());
        known.map_or(Ok(()), |message| Err(Error::new(ErrorKind::Overflow, message)))
    }

    /// `exact` exists to show what a file does, so its types never change.
    fn may_repair(&self) -> bool {
        self.programs.compiler.precision != Precision::Exact
    }

    fn checks(&self) -> bool {
        self.may_repair() || self.guard == Guard::Raise
    }

    fn watches(&self) -> bool {
        self.guard != Guard::Off && (self.checks() || !self.warnings.has_told_of_overflow())
    }
}
