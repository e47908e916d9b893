//! Running on tensors that are on the GPU already.

use std::cell::Cell;

use halfwise_convert::RowRanges;
use halfwise_cuda::{Cuda, DeviceTensor, Held, RunTensors, Stream, output_forms};
use halfwise_engine::Whole;
use halfwise_engine::{self as engine, Program};
use halfwise_graph as graph;
use halfwise_session::{Answer, Job, Programs, RunInputs};

use crate::feeds::{check_names, check_tensor, mismatch};
use crate::{DType, Error, Result, Session, Tensor, TensorView, ValueInfo};

/// The elements of each row of an input that come from the GPU at every run, to tell whether it needs a check.
const MEASURED_PER_ROW: usize = 4096;

/// A tensor's type and shape.
type Form = (DType, Vec<usize>);

/// The Python package's way to a GPU session.
#[derive(Clone, Copy, Debug)]
pub struct CudaSession<'a>(&'a Session, &'a Cuda);

impl<'a> CudaSession<'a> {
    /// Fails unless the session runs on the GPU that `tensor` is on.
    pub fn new(session: &'a Session, tensor: &DeviceTensor) -> Result<Self> {
        let (ordinal, device) = (tensor.ordinal(), session.hardware().device);
        match &session.cuda {
            Some(cuda) if device == crate::Device::Cuda(ordinal) => Ok(Self(session, cuda)),
            _ => Err(Error::wrong_type(format!(
                "a tensor is on cuda:{ordinal}, but the session's device is {device}"
            ))),
        }
    }

    /// The type and the shape of each named output, unless the model needs its inputs in ordinary memory.
    pub fn output_forms(self, names: &[&str], feeds: &[(&str, &DeviceTensor)]) -> Result<Option<Vec<Form>>> {
        let session = self.0;
        session.model().within_limits(|| {
            let job = self.job(names, feeds, &[], Stream::DEFAULT)?;
            if session.outputs().iter().any(|output| output.is_strings() || output.keys().is_some()) {
                return Ok(None);
            }
            let compiled = session.guarded.programs.taking(&job.optional)?;
            let whole = job.whole(&compiled.program).map_err(Error::in_run)?;
            let public = |(dtype, shape)| (DType::from_inner(dtype), shape);
            Ok(whole.map(|whole| output_forms(&whole).into_iter().map(public).collect()))
        })
    }

    /// Computes outputs that have [forms](Self::output_forms), or gives nothing if the model has come to need its
    /// inputs in ordinary memory. The list is empty if they went straight to the `targets`.
    pub fn run(
        self,
        names: &[&str],
        feeds: &[(&str, &DeviceTensor)],
        targets: &[&DeviceTensor],
        stream: Stream,
    ) -> Result<Option<Vec<Held>>> {
        let Self(session, cuda) = self;
        session.model().within_limits(|| {
            let job = self.job(names, feeds, targets, stream)?;
            match session.guarded.run(&job)? {
                Answer::Own(outputs) => Ok(outputs),
                Answer::Float32(outputs) => {
                    let upload = |&position: &usize| cuda.hold(outputs[position].view().tensor()?);
                    job.positions
                        .iter()
                        .map(upload)
                        .collect::<Result<_, _>>()
                        .map(Some)
                        .map_err(Error::on_device)
                }
            }
        })
    }

    fn job(
        self,
        names: &[&str],
        feeds: &[(&str, &'a DeviceTensor)],
        targets: &'a [&'a DeviceTensor],
        stream: Stream,
    ) -> Result<DeviceJob<'a>> {
        let (Self(session, cuda), positions) = (self, self.0.positions(names)?);
        check_names(
            session.model(),
            feeds,
            |_| false,
            |input, tensor| match input.is_sequence() {
                true => Err(Error::wrong_type(mismatch(input, "one tensor"))),
                false => Self::new(session, tensor).and_then(|_| check_tensor(input, tensor.into())),
            },
        )?;
        let (fed, optional) = session.in_order(feeds);
        Ok(DeviceJob { cuda, fed, optional, positions, targets, stream, samples: Cell::default() })
    }

    /// Copies a tensor from the GPU.
    pub fn download(self, tensor: &DeviceTensor, stream: Stream) -> Result<Tensor> {
        self.1.download(tensor, stream).map(Tensor::from_inner).map_err(Error::on_device)
    }

    /// Copies a tensor to the GPU.
    pub fn upload(self, tensor: TensorView) -> Result<Held> {
        self.1.hold(tensor.0).map_err(Error::on_device)
    }
}

struct DeviceJob<'a> {
    cuda: &'a Cuda,
    fed: Vec<(&'a ValueInfo, &'a DeviceTensor)>,
    optional: Vec<&'a str>,
    /// Those of the outputs that are wanted.
    positions: Vec<usize>,
    targets: &'a [&'a DeviceTensor],
    stream: Stream,
    /// Some of each input, if that came back with the last run.
    samples: Cell<Vec<graph::Tensor>>,
}

impl DeviceJob<'_> {
    fn whole(&self, program: &Program) -> Result<Option<Whole>, engine::Error> {
        let whole = program.whole(&self.fed.iter().map(|(_, tensor)| tensor.shape()).collect::<Vec<_>>())?;
        let wanted = |whole: &Whole| self.positions.iter().map(|&position| whole.outputs[position]).collect();
        Ok(whole.map(|whole| Whole { outputs: wanted(&whole), ..whole }))
    }

    fn download(&self, tensor: &DeviceTensor) -> Result<graph::Tensor> {
        self.cuda.download(tensor, self.stream).map_err(Error::on_device)
    }
}

impl Job for DeviceJob<'_> {
    type Answer = Option<Vec<Held>>;

    fn optional(&self) -> &[&str] {
        &self.optional
    }

    fn run(&self, program: &Program) -> Result<Self::Answer, engine::Error> {
        let Some(whole) = self.whole(program)? else { return Ok(None) };
        let inputs = &Vec::from_iter(self.fed.iter().map(|&(_, tensor)| tensor));
        // Only a run that is watched is asked for its ranges.
        let sampled = inputs.iter().filter(|_| engine::awaits_overflow());
        let samples = &Vec::from_iter(sampled.map(|tensor| tensor.thinned(MEASURED_PER_ROW)));
        let (outputs, samples) =
            self.cuda.run(&whole, RunTensors { inputs, targets: self.targets, samples }, self.stream)?;
        self.samples.set(samples);
        Ok(Some(outputs))
    }

    fn ranges(&self, programs: &Programs) -> Result<RowRanges> {
        let (mut ranges, mut samples) = (RowRanges::default(), self.samples.take().into_iter());
        for (input, tensor) in &self.fed {
            let sample =
                samples.next().map_or_else(|| self.download(&tensor.thinned(MEASURED_PER_ROW)), Ok)?;
            ranges.add(programs.cpu(), input.name(), sample.view(), tensor.shape());
        }
        Ok(ranges)
    }

    fn inputs(&self) -> Result<RunInputs> {
        self.fed
            .iter()
            .map(|(input, tensor)| Ok((input.name().to_owned(), self.download(tensor)?.into())))
            .collect()
    }

    fn outputs(_: &Self::Answer) -> Option<&[engine::Value]> {
        None
    }
}
