//! Runs a model on every sample.

use std::collections::HashSet;
use std::mem::take;

use halfwise_amp::{RangeRecorder, Ranges, Sketches};
use halfwise_engine::{Hook, Options, Program, Shown, Value, ValueRef, hooked};
use halfwise_graph::{self as graph, DType, Tensor, Type};
use halfwise_kernels::Cpu;
use halfwise_kernels::cast::cast;
use halfwise_report::{Error, ErrorKind, Result};

use crate::StoredModel;
use crate::part::yielding;
use crate::progress::Reporter;
use crate::samples::StoredSamples;
use crate::spool::NamedTensors;

/// Why the runs did not finish.
pub enum RunFailure {
    /// The engine could not load the model or, if there is a label, run it on that sample.
    Engine(graph::Error, Option<String>),
    Other(Error),
}

impl From<Error> for RunFailure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl RunFailure {
    /// The index of the node that the engine failed at.
    pub fn node_in(&self, graph: &graph::Graph) -> Option<usize> {
        let Self::Engine(error, _) = self else { return None };
        let outermost = error.nodes().next()?;
        graph.nodes.iter().position(|node| node.label() == outermost)
    }

    pub fn into_error(self, model: &dyn StoredModel) -> Error {
        match self {
            Self::Engine(error, None) => model.blame(error.into()),
            Self::Engine(error, Some(label)) => model.blame(Error::new(ErrorKind::Run, error).context(label)),
            Self::Other(error) => error,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RunMode {
    /// Every value is rounded to its type, and measured.
    Exact,
    /// As a session runs it.
    Fused,
}

/// One pass over the samples.
pub struct SamplePass<'a> {
    pub model: &'a graph::Model,
    pub outputs: &'a [String],
    pub mode: RunMode,
    pub stage: &'a str,
}

pub struct Runner {
    pub cpu: Cpu,
    pub half: DType,
    pub samples: StoredSamples,
}

impl Runner {
    /// Calls `each` with every sample's outputs and sketches. A sequence's tensors share its name.
    pub fn run(
        &self,
        pass: SamplePass,
        reporter: &mut Reporter,
        each: &mut dyn FnMut(NamedTensors, Sketches) -> Result<()>,
    ) -> Result<Ranges, RunFailure> {
        let labels = &self.samples.labels;
        reporter.tell(pass.stage, 0, Some(labels.len()))?;
        let mut model = yielding(pass.model, pass.outputs);
        let inputs = self.open_inputs(&mut model.graph)?;
        let is_exact = pass.mode == RunMode::Exact;
        let options = if is_exact {
            Options { shows_values: true, ..Options::exact(&self.cpu) }
        } else {
            Options::new(&self.cpu)
        };
        let recording = Recording(RangeRecorder::new(&self.cpu, self.half));
        let (program, mut recording) = hooked(recording, || Program::new(model, options));
        let program = program.map_err(|error| RunFailure::Engine(error, None))?;

        let mut samples = self.samples.spool.replay()?;
        for (index, label) in labels.iter().enumerate() {
            let sample = samples.record()?;
            let tensors: Vec<_> =
                inputs.iter().map(|input| input.fed_from(&self.cpu, &sample)).collect::<Result<_>>()?;
            let feeds: Vec<_> = tensors.iter().map(|tensor| ValueRef::Tensor(tensor.view())).collect();
            let values;
            (values, recording) = hooked(recording, || program.run(&feeds));
            let values = values.map_err(|error| RunFailure::Engine(error, Some(label.clone())))?;
            each(named(pass.outputs, values), recording.0.end_sample())?;
            reporter.tell(pass.stage, index + 1, Some(labels.len()))?;
        }
        Ok(recording.0.take_ranges())
    }

    /// Turns the defaults that samples replace into inputs, and returns all that must be fed.
    fn open_inputs(&self, graph: &mut graph::Graph) -> Result<Vec<OpenInput>> {
        let is_fed = |it: &graph::Initializer| self.samples.fed_defaults.contains(&it.name);
        let (defaults, constants): (Vec<_>, Vec<_>) =
            take(&mut graph.initializers).into_iter().partition(is_fed);
        let stored: HashSet<_> = constants.iter().map(|it| &it.name).collect();
        let open = graph.inputs.iter().filter(|input| !stored.contains(&input.name));
        let input = |input: &graph::ValueInfo| {
            let default =
                defaults.iter().find(|it| it.name == input.name).map(|it| it.value.to_dense()).transpose()?;
            let (dtype, default) = (input.ty.and_then(Type::dtype), default.map(|it| it.detached()));
            Ok(OpenInput { name: input.name.clone(), dtype, default })
        };
        let inputs = open.map(input).collect();
        graph.initializers = constants;
        inputs
    }
}

struct OpenInput {
    name: String,
    dtype: Option<DType>,
    default: Option<Tensor>,
}

impl OpenInput {
    /// Floats are rounded for a model that takes half precision.
    fn fed_from(&self, cpu: &Cpu, sample: &NamedTensors) -> Result<Tensor> {
        let given = sample.iter().find(|(name, _)| *name == self.name).map(|(_, tensor)| tensor);
        let missing = || Error::wrong_value(format!("the reference has no input {:?}", self.name));
        let tensor = given.or(self.default.as_ref()).ok_or_else(missing)?;
        let Some(dtype) = self.dtype.filter(|&it| it != tensor.dtype() && it.is_float()) else {
            return Ok(tensor.clone());
        };
        let mut rounded = Tensor::zeros(dtype, tensor.shape())?;
        cast(cpu, tensor.data(), rounded.data_mut(), false);
        Ok(rounded)
    }
}

struct Recording(RangeRecorder);

impl Hook for Recording {
    fn value(&mut self, Shown { name, data, shape, strides }: Shown) {
        self.0.see(name, data, shape, strides);
    }
}

fn named(names: &[String], values: Vec<Value>) -> NamedTensors {
    let tensors = |value| match value {
        Value::Tensor(tensor) => vec![tensor],
        Value::Sequence(sequence) => sequence.tensors,
    };
    names
        .iter()
        .zip(values)
        .flat_map(|(name, value)| tensors(value).into_iter().map(|it| (name.clone(), it)))
        .collect()
}
