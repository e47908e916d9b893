//! Repeats a run on other programs.

use halfwise_engine::{Noise, Program, Sighting, Value, ValueRef, Watch, hooked};
use halfwise_graph::Error;

use super::samples::RunInputs;
use crate::Programs;

/// What it takes to repeat one run of a session, and to judge the result.
pub(super) struct Rerun<'a> {
    pub programs: &'a Programs,
    pub tolerance: f64,
    pub optional: &'a [&'a str],
    pub inputs: &'a RunInputs,
    pub noise: &'a Noise,
}

impl Rerun<'_> {
    /// Runs a program on the inputs, with the random numbers of the run that is checked.
    pub fn on(&self, program: &Program) -> (Result<Vec<Value>, Error>, Option<Sighting>) {
        let inputs: Vec<ValueRef> = self.inputs.iter().map(|(_, value)| value.view()).collect();
        let (outcome, Watch(sighting)) =
            hooked(Watch(None), || hooked(self.noise.replay(), || program.run(&inputs)).0);
        (outcome, sighting)
    }
}
