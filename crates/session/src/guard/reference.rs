//! What the model gives in float32, with its weights read from the file a layer at a time.

use halfwise_engine::{Options, Program, Sighting, Value};
use halfwise_graph::{self as graph, ValueInfo};
use halfwise_report::{Error, Result};

use super::rerun::Rerun;
use super::ties::Choice;
use super::verdict::Verdict;
use crate::Programs;

/// A program that leaves its weights in their file.
pub(super) fn streamed(programs: &Programs, model: graph::Model) -> Result<Program> {
    Ok(Program::new(model, Options { streams: true, ..Options::new(programs.cpu()) })?)
}

pub(super) struct Reference {
    /// The model as its file has it, and in float32.
    pub stored: graph::Model,
    pub model: graph::Model,
    /// Whether even so it makes an infinity or NaN in a result that the model declares as float16.
    pub overflows: bool,
    /// The outputs, and then the scores of the decisions.
    values: Vec<Value>,
    /// For each output, the decision that it shows, if it shows one.
    decisions: Vec<Option<Choice>>,
}

impl Reference {
    pub fn new(rerun: &Rerun) -> Result<Self> {
        let programs = rerun.programs;
        let stored = programs.read(rerun.optional)?;
        let model = programs.compiler.in_float32(stored.clone())?;
        let mut scores = Vec::new();
        let decisions = Choice::of_outputs(&programs.compiler.cpu, &model.graph, &mut scores);
        let mut showing_scores = model.clone();
        showing_scores.graph.outputs.extend(scores.into_iter().map(|name| ValueInfo::new(name, None)));
        let (outcome, sighting) = rerun.on(&streamed(programs, showing_scores)?);
        // Weights that were overwritten meanwhile are no reference.
        programs.model.check_unchanged()?;
        let values = outcome.map_err(Error::in_run)?;
        Ok(Self { stored, model, overflows: sighting.is_some(), values, decisions })
    }

    pub fn judge(&self, rerun: &Rerun, outcome: Result<&[Value], &graph::Error>) -> Verdict {
        let (cpu, tolerance) = (&rerun.programs.compiler.cpu, rerun.tolerance);
        let (outputs, scores) = self.values.split_at(self.decisions.len());
        let mut verdict = Verdict::new(tolerance);
        for (index, (info, expected)) in self.model.graph.outputs.iter().zip(outputs).enumerate() {
            match (outcome, &self.decisions[index]) {
                (Err(error), _) => {
                    verdict.fail(&info.name, format!("cannot be computed in half precision: {error}"))
                }
                (Ok(actual), Some(decision)) => {
                    let ties = decision.ties(cpu, scores, tolerance);
                    verdict.add(cpu, &info.name, expected, &actual[index], ties.as_ref());
                }
                (Ok(actual), None) => verdict.add(cpu, &info.name, expected, &actual[index], None),
            }
        }
        verdict
    }

    pub fn try_out(&self, rerun: &Rerun, program: &Program) -> (Verdict, Option<Sighting>) {
        let (outcome, sighting) = rerun.on(program);
        (self.judge(rerun, outcome.as_deref()), sighting)
    }

    pub fn into_outputs(mut self) -> Vec<Value> {
        self.values.truncate(self.decisions.len());
        self.values
    }
}
