//! CUDA tensors, for the Python package alone. Nothing here is stable.

pub use halfwise_cuda::ops::{Running, Term};
pub use halfwise_cuda::{DeviceTensor, Held, Stream, search_python_packages};
use halfwise_kernels::DType as Inner;

pub use crate::ops::cuda::*;
pub use crate::session::CudaSession;
use crate::{DType, Error, Result, Tensor};

/// A type as a [`DeviceTensor`] has it.
pub fn device_type(dtype: DType) -> Inner {
    dtype.inner()
}

/// The reverse of [`device_type`].
pub fn public_type(dtype: Inner) -> DType {
    DType::from_inner(dtype)
}

/// Copies an output to ordinary memory.
pub fn download(held: &Held, stream: Stream) -> Result<Tensor> {
    held.download(stream).map(Tensor::from_inner).map_err(Error::on_device)
}

/// Copies an output to a tensor of its type and shape.
pub fn deliver(held: &Held, target: &DeviceTensor, stream: Stream) -> Result<()> {
    crate::ops::check_form("out", target, public_type(held.dtype), &held.shape)?;
    held.copy_to(target, stream).map_err(Error::on_device)
}

/// Waits for a stream of the GPU that `tensor` is on.
pub fn wait(stream: Stream, tensor: &DeviceTensor) -> Result<()> {
    halfwise_cuda::ops::wait(stream, tensor.ordinal()).map_err(Error::on_device)
}
