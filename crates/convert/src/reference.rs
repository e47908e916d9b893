//! What the float32 model does on the samples, and how a candidate differs from it.

use std::collections::{HashMap, HashSet};

use halfwise_amp::{
    Counterparts, Errors, Ranges, Sketches, as_f64, float32_baseline, half_types, sketch_error,
};
use halfwise_graph::{Model, Tensor};
use halfwise_kernels::Cpu;
use halfwise_report::{OutputCheck, Result};

use crate::outputs::Tally;
use crate::part::{checkable_values, without_operator};
use crate::progress::Reporter;
use crate::run::{RunFailure, RunMode, Runner, SamplePass};
use crate::spool::{NamedTensors, Spool};

/// Each refusal costs a loading of the model, so later ones take the rest of their operator's nodes along.
const SINGLE_REFUSALS: usize = 8;

pub struct ReferenceRuns<'a> {
    pub runner: &'a Runner,
    /// Whether it stands for a model with half-precision values.
    pub is_widened: bool,
    /// The values that a candidate is held to: the outputs or, short of them, the last that can be computed.
    pub checked: Vec<String>,
    /// Why nodes could not be run.
    pub refusals: Vec<String>,
    pub ranges: Ranges,
    /// For each sample, the checked values and then the sketches.
    results: Spool,
}

/// What running a candidate showed.
#[derive(Default)]
pub struct Trial {
    /// For each checked value.
    pub outputs: Vec<OutputCheck>,
    /// Whether any of those had a finite element.
    pub has_compared: bool,
    pub ranges: Ranges,
    pub errors: Errors,
}

impl Trial {
    pub fn failures(&self) -> impl Iterator<Item = &OutputCheck> {
        self.outputs.iter().filter(|output| output.failure.is_some())
    }

    /// The values that fail, or have an error above `goal`.
    pub fn beyond(&self, goal: f64) -> impl Iterator<Item = &OutputCheck> {
        self.outputs.iter().filter(move |it| {
            it.failure.is_some() || it.error.is_some_and(|error| error.max(it.row_error) > goal)
        })
    }

    pub fn failed(&self) -> Vec<String> {
        self.failures().map(|output| output.name.clone()).collect()
    }

    /// The largest error of a value that failed.
    pub fn worst_failure(&self) -> f64 {
        self.failures().filter_map(|output| output.error).fold(0.0, f64::max)
    }
}

impl<'a> ReferenceRuns<'a> {
    /// Runs as much of `model` as the engine can, in float32. Only values that `candidate` has too are checked.
    pub fn measure(
        runner: &'a Runner,
        model: &Model,
        candidate: &Model,
        reporter: &mut Reporter,
    ) -> Result<Self, RunFailure> {
        let unfit = |error| RunFailure::Engine(error, None);
        let is_widened = !half_types(model).map_err(unfit)?.is_empty();
        let widened = is_widened.then(|| float32_baseline(model.clone())).transpose().map_err(unfit)?;
        let model = widened.as_ref().unwrap_or(model);
        let shared: HashSet<_> = candidate.graph.definitions().collect();
        let (mut refused, mut refusals): (HashSet<_>, Vec<_>) = without_operator(model).into_iter().unzip();
        let mut attempts = 0;
        loop {
            let mut checked = checkable_values(&model.graph, &refused);
            checked.retain(|name| shared.contains(name.as_str()));
            let mut results = Spool::new()?;
            let mut keep = |outputs: NamedTensors, sketches: Sketches| {
                let sketches: NamedTensors =
                    sketches.into_iter().map(|(name, it)| (name, Tensor::vector(&it))).collect();
                results.push(&outputs).and_then(|()| results.push(&sketches))
            };
            let pass =
                SamplePass { model, outputs: &checked, mode: RunMode::Exact, stage: "measuring float32" };
            let failure = match runner.run(pass, reporter, &mut keep) {
                Ok(ranges) => return Ok(Self { runner, is_widened, checked, refusals, ranges, results }),
                Err(failure) => failure,
            };
            match (failure.node_in(&model.graph).filter(|index| !refused.contains(index)), &failure) {
                // Any other failure on a sample is the fault of that sample or of the model.
                (Some(index), RunFailure::Engine(error, sample))
                    if sample.is_none() || error.is_unsupported() =>
                {
                    refusals.push(error.to_string());
                    attempts += 1;
                    let nodes = &model.graph.nodes;
                    let end = if attempts > SINGLE_REFUSALS { nodes.len() } else { index + 1 };
                    refused.extend((index..end).filter(|&it| nodes[it].op_type == nodes[index].op_type));
                }
                _ => return Err(failure),
            }
        }
    }

    /// Runs `pass` and compares what it yields. Inner values are measured if they have `counterparts`.
    pub fn try_out(
        &self,
        pass: SamplePass,
        counterparts: &Counterparts,
        tolerance: f64,
        reporter: &mut Reporter,
    ) -> Result<Trial, RunFailure> {
        let mut results = self.results.replay()?;
        let mut tallies: Vec<_> = self.checked.iter().map(|_| Tally::default()).collect();
        let (mut errors, mut differing) = (Errors::new(), HashSet::new());
        let ranges = self.runner.run(pass, reporter, &mut |actual, sketches| {
            let (expected, originals) = (results.record()?, results.record()?);
            let [expected, actual] = [&expected, &actual].map(by_name);
            for (name, tally) in self.checked.iter().zip(&mut tallies) {
                let [expected, actual] =
                    [&expected, &actual].map(|it| it.get(name).map_or(&[][..], Vec::as_slice));
                tally.add(&self.runner.cpu, expected, actual);
                if !tally.has_compared() && !are_alike(&self.runner.cpu, expected, actual) {
                    differing.insert(name);
                }
            }
            let originals: HashMap<_, _> = originals.into_iter().collect();
            for (name, sketch) in sketches {
                let Some((original, expected)) =
                    counterparts.get(&name).and_then(|it| originals.get_key_value(it))
                else {
                    continue;
                };
                let error =
                    sketch_error(expected.data().typed(), &sketch, self.ranges.contains_key(original));
                errors.entry(name).and_modify(|worst| *worst = worst.max(error)).or_insert(error);
            }
            Ok(())
        })?;
        let has_compared = tallies.iter().any(Tally::has_compared);
        let verdict = |(name, tally): (&String, Tally)| {
            let mut check = tally.verdict(name, tolerance);
            // A value with no finite element, such as a full mask, is measured too if every element matches.
            check.error = check.error.or((!differing.contains(name)).then_some(0.0));
            check
        };
        let outputs = self.checked.iter().zip(tallies).map(verdict).collect();
        Ok(Trial { outputs, has_compared, ranges, errors })
    }
}

/// Whether the elements are equal, or NaN in the same places.
fn are_alike(cpu: &Cpu, expected: &[&Tensor], actual: &[&Tensor]) -> bool {
    let mut pairs = expected.iter().zip(actual).flat_map(|(a, b)| as_f64(cpu, a).zip(as_f64(cpu, b)));
    pairs.all(|(a, b)| a == b || a.is_nan() && b.is_nan())
}

fn by_name(tensors: &NamedTensors) -> HashMap<&String, Vec<&Tensor>> {
    let mut lists = HashMap::<_, Vec<_>>::new();
    tensors.iter().for_each(|(name, tensor)| lists.entry(name).or_default().push(tensor));
    lists
}
