//! Running on tensors that are on the GPU already.

use halfwise_cuda::{Cuda, DeviceTensor, Held, Stream};
use halfwise_engine::{self as engine, Program};

use super::feeds::{check_names, check_tensor, mismatch};
use crate::{Error, Result, Session, Tensor, TensorView};

/// The Python package's way to a GPU session.
#[derive(Clone, Copy, Debug)]
pub struct CudaSession<'a>(&'a Session, &'a Cuda);

impl<'a> CudaSession<'a> {
    /// Fails unless the session runs on the GPU that `tensor` is on.
    pub fn new(session: &'a Session, tensor: &DeviceTensor) -> Result<Self> {
        let (ordinal, device) = (tensor.ordinal(), session.hardware().device);
        match &session.guarded.programs.compiler.cuda {
            Some(cuda) if device == crate::Device::Cuda(ordinal) => Ok(Self(session, cuda)),
            _ => Err(Error::wrong_type(format!(
                "a tensor is on cuda:{ordinal}, but the session's device is {device}"
            ))),
        }
    }

    /// The named outputs, unless the model needs its inputs in ordinary memory.
    pub fn run(
        self,
        names: &[&str],
        feeds: &[(&str, &DeviceTensor)],
        stream: Stream,
    ) -> Result<Option<Vec<Held>>> {
        let Self(session, cuda) = self;
        session.model().within_limits(|| {
            let positions = session.positions(names)?;
            check_names(session.model(), feeds, |input, tensor| match input.is_sequence() {
                true => Err(Error::wrong_type(mismatch(input, "one tensor"))),
                false => Self::new(session, tensor).and_then(|_| check_tensor(input, tensor.into())),
            })?;
            let (fed, optional) = session.in_order(feeds);
            let (inputs, shapes): (Vec<_>, Vec<_>) =
                fed.iter().map(|&(_, tensor)| (tensor, tensor.shape())).unzip();
            let action = |program: &Program| {
                let Some(mut whole) = program.whole(&shapes)? else { return Ok(None) };
                whole.outputs = positions.iter().map(|&position| whole.outputs[position]).collect();
                cuda.run(&whole, &inputs, stream).map(Some)
            };
            session.guarded.run(&optional, action, |reference| {
                let download =
                    |tensor: &&DeviceTensor| cuda.download(tensor, stream).map(engine::Value::from);
                let values = inputs.iter().map(download).collect::<Result<Vec<_>, _>>()?;
                reference.run(&values.iter().map(engine::Value::view).collect::<Vec<_>>())
            })
        })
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
