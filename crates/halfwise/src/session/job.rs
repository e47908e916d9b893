//! A call of a session on inputs in ordinary memory.

use halfwise_convert::RowRanges;
use halfwise_engine::{self as engine, Program, StepProfile};
use halfwise_graph as graph;
use halfwise_graph::text::Codebook;
use halfwise_session::{Job, Programs, RunInputs, ranges_of};

use crate::{DType, Error, Maps, Model, Result, Strings, Tensor, Value, ValueInfo, ValueRef};

pub(super) struct HostJob<'a> {
    inputs: Vec<(&'a str, EngineFeed<'a>)>,
    optional: Vec<&'a str>,
    is_profiled: bool,
    codebook: Codebook<'a>,
}

impl<'a> HostJob<'a> {
    /// The feeds have been checked against `model`.
    pub fn new(
        model: &'a Model,
        fed: Vec<(&'a ValueInfo, ValueRef<'a>)>,
        optional: Vec<&'a str>,
        is_profiled: bool,
    ) -> Result<Self> {
        let mut codebook = Codebook::new(model.vocabulary());
        let feed = |(input, value): (&'a ValueInfo, _)| {
            Ok((input.name(), EngineFeed::new(input, value, &mut codebook)?))
        };
        let inputs = fed.into_iter().map(feed).collect::<Result<_>>()?;
        Ok(Self { inputs, optional, is_profiled, codebook })
    }

    /// What the caller gets for a `value` that the engine gave as `output`.
    pub fn public_value(&self, output: &ValueInfo, value: engine::Value) -> Result<Value> {
        Ok(match (value, output.keys()) {
            (engine::Value::Tensor(codes), _) if output.is_strings() => {
                let strings = self.codebook.decode(&codes).map_err(Error::in_run);
                Strings::from_inner(
                    strings.map_err(|error| error.context(format!("output {:?}", output.name())))?,
                )
                .into()
            }
            (engine::Value::Tensor(values), Some(keys)) => {
                Value::Maps(Maps { keys: keys.clone(), values: Tensor::from_inner(values) })
            }
            (engine::Value::Tensor(tensor), None) => Tensor::from_inner(tensor).into(),
            (engine::Value::Sequence(sequence), _) => {
                Value::Sequence(sequence.tensors.into_iter().map(Tensor::from_inner).collect())
            }
        })
    }

    pub fn named(&self) -> impl Iterator<Item = (&str, engine::ValueRef<'_>)> {
        self.inputs.iter().map(|(name, input)| (*name, input.as_ref()))
    }
}

impl Job for HostJob<'_> {
    /// The steps are there only if it is profiled.
    type Answer = (Vec<engine::Value>, Vec<StepProfile>);

    fn optional(&self) -> &[&str] {
        &self.optional
    }

    fn run(&self, program: &Program) -> Result<Self::Answer, engine::Error> {
        let inputs: Vec<_> = self.inputs.iter().map(|(_, input)| input.as_ref()).collect();
        if self.is_profiled { program.profile(&inputs) } else { Ok((program.run(&inputs)?, Vec::new())) }
    }

    fn ranges(&self, programs: &Programs) -> Result<RowRanges> {
        Ok(ranges_of(programs, self.named()))
    }

    fn inputs(&self) -> Result<RunInputs> {
        Ok(self.inputs.iter().map(|(name, input)| ((*name).to_owned(), input.as_ref().to_value())).collect())
    }

    fn outputs((outputs, _): &Self::Answer) -> Option<&[engine::Value]> {
        Some(outputs)
    }
}

/// A feed in the engine's types.
enum EngineFeed<'a> {
    Borrowed(graph::TensorView<'a>),
    Owned(engine::Value),
}

impl<'a> EngineFeed<'a> {
    fn new(input: &ValueInfo, value: ValueRef<'a>, codebook: &mut Codebook<'a>) -> Result<Self> {
        Ok(match value {
            ValueRef::Tensor(view) => Self::Borrowed(view.0),
            ValueRef::Strings(strings) => Self::Owned(codebook.encode(&strings.0)?.into()),
            ValueRef::Sequence(tensors) => Self::Owned(engine::Value::Sequence(engine::Sequence {
                dtype: input.dtype().unwrap_or(DType::F32).inner(),
                tensors: tensors.iter().cloned().map(Tensor::into_inner).collect(),
            })),
            ValueRef::Maps(_) => unreachable!("no input takes maps"),
        })
    }

    fn as_ref(&self) -> engine::ValueRef<'_> {
        match self {
            Self::Borrowed(view) => engine::ValueRef::Tensor(*view),
            Self::Owned(value) => value.view(),
        }
    }
}
