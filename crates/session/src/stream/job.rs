//! One run of a stream, as the guard sees it.

use std::borrow::Cow;

use halfwise_convert::RowRanges;
use halfwise_engine::{self as engine, Carry, Program, StepProfile, Value, ValueRef};
use halfwise_graph::{DType, Tensor, ValueInfo};
use halfwise_kernels::Cpu;
use halfwise_report::{Error, Result};

use super::cache::Cache;
use crate::{Job, Programs, RunInputs, ranges_of};

/// An input, as the stream has it.
#[derive(Clone, Copy)]
pub(super) enum Given<'a> {
    Value(ValueRef<'a>),
    /// With the type that the model declares.
    Cache(&'a Cache, DType),
}

impl Given<'_> {
    /// A copy as the model declares it.
    pub fn to_value(self, cpu: &Cpu) -> Result<Value> {
        match self {
            Self::Value(value) => Ok(value.to_value()),
            Self::Cache(cache, dtype) => Ok(cache.to_tensor(cpu, dtype)?.into()),
        }
    }

    /// A cache of its tokens and the `new` ones, which the model appends along `axis`.
    pub fn followed_by(self, cpu: &Cpu, axis: usize, new: &Value, may_compact: bool) -> Result<Cache> {
        let (new, copy) = (
            new.tensors()[0].view(),
            matches!(self, Self::Cache(..)).then(|| self.to_value(cpu)).transpose()?,
        );
        let past = match (self, &copy) {
            (Self::Value(value), _) => value,
            (_, copy) => copy.as_ref().expect("a cache is copied").view(),
        };
        Cache::new(cpu, past.tensor().map_err(Error::in_run)?, axis, new, may_compact)
    }
}

pub(super) struct StreamJob<'a> {
    pub programs: &'a Programs,
    /// In the order that the program takes them.
    pub inputs: Vec<(&'a ValueInfo, Given<'a>)>,
    pub optional: Vec<&'a str>,
    /// The places of each input that is state, and of the output that follows it.
    pub state: Vec<(usize, usize)>,
    pub is_profiled: bool,
}

pub(super) struct StreamAnswer {
    pub outputs: Vec<Value>,
    /// For each output, the axis along which it holds only the tokens that are added, if it does.
    pub added: Vec<Option<usize>>,
    pub steps: Vec<StepProfile>,
}

impl Job for StreamJob<'_> {
    type Answer = StreamAnswer;

    fn optional(&self) -> &[&str] {
        &self.optional
    }

    fn run(&self, program: &Program) -> Result<StreamAnswer, engine::Error> {
        // A GPU would be sent the whole cache anyway.
        let is_on_cpu = self.programs.compiler.backend.is_none();
        let (mut carries, mut copies) = (Vec::new(), vec![None::<Tensor>; self.inputs.len()]);
        for &(input, output) in &self.state {
            let cache = if let Given::Cache(cache, dtype) = self.inputs[input].1 {
                Some((cache, dtype))
            } else {
                None
            };
            if is_on_cpu && program.can_carry(input, output) {
                carries.push(Carry {
                    input,
                    output,
                    cached: cache.map(|(it, dtype)| (it.axis, dtype)),
                    added: None,
                });
            } else if let Some((cache, dtype)) = cache {
                let copy = cache.to_tensor(self.programs.cpu(), dtype);
                copies[input] = Some(copy.map_err(|error| engine::Error::new(error.to_string()))?);
            }
        }
        let inputs =
            Vec::from_iter(self.inputs.iter().zip(&copies).map(|((_, given), copy)| match (*given, copy) {
                (Given::Value(value), _) => value,
                (Given::Cache(..), Some(copy)) => ValueRef::Tensor(copy.view()),
                (Given::Cache(cache, _), None) => ValueRef::Tensor(cache.view()),
            }));
        let mut steps = Vec::new();
        let outputs = program.carry(&inputs, &mut carries, self.is_profiled.then_some(&mut steps))?;
        let mut added = vec![None; outputs.len()];
        carries.iter().for_each(|carry| added[carry.output] = carry.added);
        Ok(StreamAnswer { outputs, added, steps })
    }

    fn ranges(&self, programs: &Programs) -> Result<RowRanges> {
        let values = self.inputs.iter().filter_map(|(input, given)| match given {
            Given::Value(value) => Some((&*input.name, *value)),
            Given::Cache(..) => None,
        });
        let mut ranges = ranges_of(programs, values);
        for (input, given) in &self.inputs {
            if let Given::Cache(cache, _) = given {
                ranges.add_length(&input.name, &cache.declared_shape());
            }
        }
        Ok(ranges)
    }

    fn inputs(&self) -> Result<RunInputs> {
        let copy = |(input, given): &(&ValueInfo, Given)| {
            Ok((input.name.clone(), given.to_value(self.programs.cpu())?))
        };
        self.inputs.iter().map(copy).collect()
    }

    fn outputs(answer: &StreamAnswer) -> Option<&[Value]> {
        Some(&answer.outputs)
    }

    fn whole_outputs<'a>(&self, answer: &'a StreamAnswer) -> Result<Option<Cow<'a, [Value]>>> {
        let outputs = (0..answer.outputs.len()).map(|output| self.whole_output(answer, output));
        Ok(Some(outputs.collect::<Result<_>>()?))
    }
}

impl StreamJob<'_> {
    pub fn may_compact(&self, input: &ValueInfo) -> bool {
        self.programs.compacts_caches() && self.programs.interface.is_cache(&input.name)
    }

    /// An output as the model declares it.
    pub fn whole_output(&self, answer: &StreamAnswer, output: usize) -> Result<Value> {
        let Some(axis) = answer.added[output] else { return Ok(answer.outputs[output].clone()) };
        let &(input, _) = self.state.iter().find(|(_, own)| *own == output).expect("only state is added to");
        let (cpu, (declared, given)) = (self.programs.cpu(), self.inputs[input]);
        let dtype = declared.ty.and_then(|ty| ty.dtype()).expect("the program takes it");
        let may_compact = self.may_compact(declared);
        Ok(given.followed_by(cpu, axis, &answer.outputs[output], may_compact)?.to_tensor(cpu, dtype)?.into())
    }
}
