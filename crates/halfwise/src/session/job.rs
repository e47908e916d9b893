//! A call of a session on inputs in ordinary memory.

use halfwise_convert::RowRanges;
use halfwise_engine::{self as engine, Program, StepProfile};
use halfwise_graph as graph;
use halfwise_session::{Job, Programs, RunInputs, ranges_of};

use crate::{DType, Result, Tensor, ValueInfo, ValueRef};

pub(super) struct HostJob<'a> {
    inputs: Vec<(&'a str, EngineFeed<'a>)>,
    optional: Vec<&'a str>,
    is_profiled: bool,
}

impl<'a> HostJob<'a> {
    pub fn new(fed: Vec<(&'a ValueInfo, ValueRef<'a>)>, optional: Vec<&'a str>, is_profiled: bool) -> Self {
        let inputs =
            fed.into_iter().map(|(input, value)| (input.name(), EngineFeed::new(input, value))).collect();
        Self { inputs, optional, is_profiled }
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
    Tensor(graph::TensorView<'a>),
    Sequence(engine::Sequence),
}

impl<'a> EngineFeed<'a> {
    fn new(input: &ValueInfo, value: ValueRef<'a>) -> Self {
        match value {
            ValueRef::Tensor(view) => Self::Tensor(view.0),
            ValueRef::Sequence(tensors) => Self::Sequence(engine::Sequence {
                dtype: input.dtype().unwrap_or(DType::F32).inner(),
                tensors: tensors.iter().cloned().map(Tensor::into_inner).collect(),
            }),
        }
    }

    fn as_ref(&self) -> engine::ValueRef<'_> {
        match self {
            Self::Tensor(view) => engine::ValueRef::Tensor(*view),
            Self::Sequence(sequence) => engine::ValueRef::Sequence(sequence),
        }
    }
}
