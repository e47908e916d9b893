//! State that is kept from one run to the next.
//!
//! Most state is an output that is kept as it comes. State that the model appends to becomes a `cache`, to which
//! each `job` adds only its new tokens. A run changes nothing that counts until it is committed.

mod cache;
mod job;
mod start;

use std::sync::Arc;

use cache::Cache;
use halfwise_engine::{StepProfile, Value, ValueRef};
use halfwise_graph::{ElemType, Tensor, Type, ValueInfo};
use halfwise_report::{Error, ErrorKind, Result};
use job::{Given, StreamAnswer, StreamJob};
use start::{NamedLengths, admits};

use crate::{Answer, Guarded};

/// The input by which a merged decoder is told whether it has a past.
const HAS_PAST: &str = "use_cache_branch";

pub struct State {
    guarded: Arc<Guarded>,
    variables: Vec<Variable>,
    has_run: bool,
}

struct Variable {
    /// Their places in the model's [interface](crate::interface::Interface).
    output: usize,
    input: usize,
    held: Option<Held>,
}

enum Held {
    Value(Value),
    Cache(Cache),
}

pub struct Outcome {
    /// Those that were wanted.
    pub outputs: Vec<Value>,
    pub steps: Vec<StepProfile>,
    pub change: Pending,
}

/// What a run makes of each variable. It is valid until the next run.
pub struct Pending(Vec<Change>);

enum Change {
    None,
    Replace(Held),
    /// These tokens were written after those of its cache.
    Lengthen(usize),
}

impl State {
    /// The caches of a decoder, which are found by their names.
    pub fn of_decoder(guarded: &Arc<Guarded>) -> Result<Self> {
        match &guarded.programs.interface.caches[..] {
            [] => Err(Error::wrong_value(
                "the model has no present.* output for a past_key_values.* input, so its state must be named",
            )),
            caches => Self::of_places(guarded, caches),
        }
    }

    /// Takes pairs of an output's name and an input's.
    pub fn new(guarded: &Arc<Guarded>, pairs: &[(&str, &str)]) -> Result<Self> {
        let interface = &guarded.programs.interface;
        let place = |all: &[ValueInfo], kind: &str, name: &str| {
            all.iter().position(|it| it.name == name).ok_or_else(|| {
                let known = Vec::from_iter(all.iter().map(|it| format!("{:?}", it.name))).join(", ");
                Error::wrong_value(format!(
                    "state maps outputs to inputs, but the model has no {kind} {name:?}; its {kind}s are {known}"
                ))
            })
        };
        let places = |(output, input): &(&str, &str)| {
            Ok((place(&interface.outputs, "output", output)?, place(&interface.inputs, "input", input)?))
        };
        Self::of_places(guarded, &pairs.iter().map(places).collect::<Result<Vec<_>>>()?)
    }

    fn of_places(guarded: &Arc<Guarded>, pairs: &[(usize, usize)]) -> Result<Self> {
        let interface = &guarded.programs.interface;
        for (index, &(output, input)) in pairs.iter().enumerate() {
            let [from, to] = [&interface.outputs[output], &interface.inputs[input]];
            if let Some(&(_, other)) = pairs[..index].iter().find(|pair| pair.0 == output || pair.1 == input)
            {
                let name = if other == input { &to.name } else { &from.name };
                return Err(Error::wrong_value(format!("the state names {name:?} twice")));
            }
            if let Some((made, taken)) = from.ty.zip(to.ty).filter(|(made, taken)| made != taken) {
                let message =
                    format!("output {:?} is {made}, but input {:?} takes {taken}", from.name, to.name);
                return Err(Error::wrong_type(message));
            }
            // The code of a string that is fed lasts for one run.
            if to.ty == Some(Type::Tensor(ElemType::STRING)) {
                return Err(Error::wrong_type(format!(
                    "input {:?} takes strings, which cannot be state",
                    to.name
                )));
            }
        }
        let variables = pairs.iter().map(|&(output, input)| Variable { output, input, held: None }).collect();
        Ok(Self { guarded: guarded.clone(), variables, has_run: false })
    }

    /// The names of each output that is kept and of the input that it feeds.
    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        let interface = &self.guarded.programs.interface;
        self.variables
            .iter()
            .map(|it| (&*interface.outputs[it.output].name, &*interface.inputs[it.input].name))
    }

    /// Whether a run has this input even if it is not fed.
    pub fn supplies(&self, name: &str) -> bool {
        name == HAS_PAST || self.pairs().any(|(_, input)| input == name)
    }

    /// The places of the outputs that are not kept.
    pub fn other_outputs(&self) -> Vec<usize> {
        let all = 0..self.guarded.programs.interface.outputs.len();
        all.filter(|&output| self.variables.iter().all(|it| it.output != output)).collect()
    }

    pub fn reset(&mut self) {
        self.variables.iter_mut().for_each(|variable| variable.held = None);
        self.has_run = false;
    }

    /// Runs on feeds that were checked, and gives the outputs at the `wanted` places.
    pub fn run(
        &mut self,
        feeds: &[(&str, ValueRef)],
        wanted: &[usize],
        is_profiled: bool,
    ) -> Result<Outcome> {
        let (guarded, programs) = (&self.guarded, &self.guarded.programs);
        let declared = &programs.interface.inputs;
        let fed = |input: &ValueInfo| feeds.iter().find(|(name, _)| *name == input.name).map(|feed| feed.1);
        let fed = Vec::from_iter(declared.iter().map(fed));
        let lengths = self.named_lengths(&fed);
        let supplied = self.first_values(&fed, &lengths)?;
        let job = self.job(&fed, &supplied, is_profiled);
        let mut answer = loop {
            match guarded.run(&job).map_err(|error| explained(error, &job, &lengths))? {
                Answer::Own(answer) => break answer,
                // After a repair, it is the new program that is worth timing.
                Answer::Float32(_) if is_profiled => {}
                Answer::Float32(outputs) => {
                    break StreamAnswer { added: vec![None; outputs.len()], outputs, steps: Vec::new() };
                }
            }
        };
        let outputs =
            wanted.iter().map(|&output| job.whole_output(&answer, output)).collect::<Result<_>>()?;
        let change =
            |variable: &Variable| self.change(variable, fed[variable.input].is_some(), &job, &answer);
        let changes: Vec<Change> = self.variables.iter().map(change).collect::<Result<_>>()?;

        for (variable, change) in self.variables.iter_mut().zip(&changes) {
            if let (Change::Lengthen(_), Some(Held::Cache(cache))) = (change, &mut variable.held) {
                cache.write(programs.cpu(), answer.outputs[variable.output].tensors()[0].view())?;
            }
        }
        Ok(Outcome { outputs, steps: std::mem::take(&mut answer.steps), change: Pending(changes) })
    }

    pub fn commit(&mut self, Pending(changes): Pending) {
        for (variable, change) in self.variables.iter_mut().zip(changes) {
            match (change, &mut variable.held) {
                (Change::Replace(new), held) => *held = Some(new),
                (Change::Lengthen(tokens), Some(Held::Cache(cache))) => cache.lengthen(tokens),
                _ => {}
            }
        }
        self.has_run = true;
    }

    fn named_lengths<'a>(&'a self, fed: &[Option<ValueRef<'a>>]) -> NamedLengths<'a> {
        let inputs = self.guarded.programs.interface.inputs.iter().zip(fed).enumerate();
        let others = inputs.filter(|(place, (_, value))| {
            value.is_some() && self.variables.iter().all(|it| it.input != *place)
        });
        NamedLengths::of(others.filter_map(|(_, (input, value))| Some((input, (*value)?))))
    }

    /// For each input that must be there, but is neither fed nor held, what it starts as.
    fn first_values(&self, fed: &[Option<ValueRef>], lengths: &NamedLengths) -> Result<Vec<Option<Value>>> {
        let interface = &self.guarded.programs.interface;
        let mut values = vec![None; fed.len()];
        for Variable { input, .. } in self.variables.iter().filter(|it| it.held.is_none()) {
            if fed[*input].is_none() && *input < interface.required {
                values[*input] = Some(lengths.first_value(interface, &interface.inputs[*input])?);
            }
        }
        if let Some(place) = interface.inputs.iter().position(|input| input.name == HAS_PAST) {
            let has_past = self.has_run || self.variables.iter().any(|it| fed[it.input].is_some());
            let shape = vec![1; interface.inputs[place].shape.as_ref().map_or(1, Vec::len)];
            values[place] = Some(Tensor::new(&shape, &[halfwise_graph::Bool::from(has_past)])?.into());
        }
        Ok(values)
    }

    fn job<'a>(
        &'a self,
        fed: &[Option<ValueRef<'a>>],
        supplied: &'a [Option<Value>],
        is_profiled: bool,
    ) -> StreamJob<'a> {
        let (programs, interface) = (&self.guarded.programs, &self.guarded.programs.interface);
        let mut job =
            StreamJob { programs, inputs: Vec::new(), optional: Vec::new(), state: Vec::new(), is_profiled };
        for (place, input) in interface.inputs.iter().enumerate() {
            let variable = self.variables.iter().find(|it| it.input == place);
            let held = variable.and_then(|it| it.held.as_ref()).map(|held| match held {
                Held::Value(value) => Given::Value(value.view()),
                Held::Cache(cache) => {
                    Given::Cache(cache, input.ty.and_then(|ty| ty.dtype()).expect("it has run"))
                }
            });
            let first = || supplied[place].as_ref().map(|value| Given::Value(value.view()));
            let Some(given) = fed[place].map(Given::Value).or(held).or_else(first) else { continue };
            job.state.extend(variable.map(|it| (job.inputs.len(), it.output)));
            job.optional.extend((place >= interface.required).then_some(&*input.name));
            job.inputs.push((input, given));
        }
        job
    }

    fn change(
        &self,
        variable: &Variable,
        was_fed: bool,
        job: &StreamJob,
        answer: &StreamAnswer,
    ) -> Result<Change> {
        let (cpu, interface) = (job.programs.cpu(), &job.programs.interface);
        let (new, input) = (&answer.outputs[variable.output], &interface.inputs[variable.input]);
        let given =
            job.state.iter().find(|(_, output)| *output == variable.output).map(|&(at, _)| job.inputs[at].1);
        let misfit = |made: String| {
            let name = &interface.outputs[variable.output].name;
            format!("output {name:?} is {made}, which the state {:?} cannot take", input.name)
        };
        let may_compact = job.may_compact(input);
        Ok(match (answer.added[variable.output].zip(given), new) {
            (Some((_, Given::Cache(cache, _))), Value::Tensor(new))
                if cache.takes(cpu, new.view(), may_compact) =>
            {
                Change::Lengthen(new.shape()[0])
            }
            (Some((axis, given)), _) => {
                Change::Replace(Held::Cache(given.followed_by(cpu, axis, new, may_compact)?))
            }
            // A merged decoder computes the encoder's keys once, and afterwards gives a batch of none in their place.
            (None, Value::Tensor(new))
                if matches!(new.shape(), [0, _, _, _]) && interface.is_cache(&input.name) =>
            {
                match given.filter(|_| was_fed) {
                    Some(given) => Change::Replace(Held::Value(given.to_value(cpu)?)),
                    None => Change::None,
                }
            }
            (None, _) if input.ty.is_some_and(|ty| ty != new.view().ty()) => {
                return Err(Error::wrong_type(misfit(new.view().ty().to_string())));
            }
            (None, Value::Tensor(new)) if !admits(input, new.shape()) => {
                return Err(Error::wrong_value(misfit(format!("{:?}", new.shape()))));
            }
            (None, _) => Change::Replace(Held::Value(new.clone())),
        })
    }
}

/// The error of a run, with the way in which the state disagrees with the feeds if it does.
fn explained(error: Error, job: &StreamJob, lengths: &NamedLengths) -> Error {
    let misfit = |&(place, _): &(usize, usize)| {
        let (input, given) = job.inputs[place];
        let shape = match given {
            Given::Value(value) => value.tensor().ok()?.shape().to_vec(),
            Given::Cache(cache, _) => cache.declared_shape(),
        };
        lengths.misfit(&job.programs.interface, input, &shape)
    };
    match job.state.iter().find_map(misfit).filter(|_| error.kind() == ErrorKind::Run) {
        Some(misfit) => error.context(misfit),
        None => error,
    }
}
