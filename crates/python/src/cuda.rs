//! CUDA tensors through DLPack, and the operators on them.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use halfwise::cuda::{self, BatchNorm, DeviceTensor, Held, Stream, Term};
use halfwise::ops::{Activation, Binary};
use numpy::PyArrayDescr;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::array::{from_dtype, to_numpy};
use crate::dlpack;
use crate::error::Result;

/// Another library's tensor, which stays allocated for as long as this lives.
#[pyclass(frozen, module = "halfwise._native")]
pub struct CudaTensor {
    _capsule: Py<PyCapsule>,
    pub inner: DeviceTensor,
}

type TensorRef<'py> = PyRef<'py, CudaTensor>;
pub type ArrayForm<'py> = (Bound<'py, PyArrayDescr>, Vec<usize>);

#[pymethods]
impl CudaTensor {
    #[new]
    fn new(capsule: Bound<PyCapsule>) -> PyResult<Self> {
        Ok(Self { inner: dlpack::device_tensor(&capsule)?, _capsule: capsule.unbind() })
    }

    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        from_dtype(py, cuda::public_type(self.inner.dtype()))
    }

    #[getter]
    fn shape(&self) -> Vec<usize> {
        self.inner.shape().to_vec()
    }
}

/// A session's output, on the GPU.
#[pyclass(frozen, module = "halfwise._native")]
pub struct CudaOutput(pub Held);

#[pymethods]
impl CudaOutput {
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        from_dtype(py, cuda::public_type(self.0.dtype))
    }

    #[getter]
    fn shape(&self) -> Vec<usize> {
        self.0.shape.clone()
    }
}

#[derive(FromPyObject)]
enum CudaOperand<'py> {
    Tensor(TensorRef<'py>),
    Number(f32),
}

impl CudaOperand<'_> {
    fn term(&self) -> Term<'_> {
        match self {
            Self::Tensor(tensor) => Term::Tensor(&tensor.inner),
            Self::Number(number) => Term::Number(*number),
        }
    }
}

/// The scale, the bias, the mean and the variance, and then `eps`, the axis and whether a ReLU follows.
#[derive(FromPyObject)]
struct CudaNorm<'py>([TensorRef<'py>; 4], f32, isize, bool);

impl CudaNorm<'_> {
    fn get(&self) -> BatchNorm<'_> {
        BatchNorm { tensors: inner(&self.0), eps: self.1, axis: self.2, relu: self.3 }
    }
}

fn inner<'a, const N: usize>(tensors: &'a [TensorRef; N]) -> [&'a DeviceTensor; N] {
    tensors.each_ref().map(|tensor| &tensor.inner)
}

/// The stream that a call works on.
#[pyclass(frozen, module = "halfwise._native")]
pub struct CudaStream {
    pub stream: Stream,
    /// Whether an operator waits for its work, because some tensor's library does not know of the stream.
    waits: AtomicBool,
}

impl CudaStream {
    /// Queues work that writes `out`, without the GIL.
    fn queue(
        &self,
        out: &TensorRef,
        work: impl FnOnce(Stream, &DeviceTensor) -> halfwise::Result<()> + Send,
    ) -> Result<()> {
        let (py, out) = (out.py(), &out.inner);
        py.detach(|| {
            work(self.stream, out)?;
            if self.waits.load(Relaxed) { cuda::wait(self.stream, out) } else { Ok(()) }
        })?;
        Ok(())
    }
}

#[pymethods]
impl CudaStream {
    /// Without a handle it is the default stream.
    #[new]
    fn new(handle: Option<usize>) -> Self {
        // SAFETY: the package takes the handle from the library that owns the tensors.
        let stream = handle.map_or(Stream::DEFAULT, |handle| unsafe { Stream::from_handle(handle) });
        Self { stream, waits: false.into() }
    }

    fn wait_for_operators(&self) {
        self.waits.store(true, Relaxed);
    }

    fn cast(&self, saturate: bool, x: TensorRef, out: TensorRef) -> Result<()> {
        let x = &x.inner;
        self.queue(&out, |stream, out| cuda::cast(stream, x, saturate, out))
    }

    fn activation(
        &self,
        name: &str,
        parameters: Vec<f32>,
        x: TensorRef,
        dy: Option<TensorRef>,
        out: TensorRef,
    ) -> Result<()> {
        let (function, x, dy) =
            (Activation::named(name, &parameters)?, &x.inner, dy.as_ref().map(|dy| &dy.inner));
        self.queue(&out, |stream, out| cuda::activation(stream, function, x, dy, out))
    }

    #[staticmethod]
    fn binary_output<'py>(
        py: Python<'py>,
        name: &str,
        a: CudaOperand,
        b: CudaOperand,
    ) -> Result<ArrayForm<'py>> {
        let (dtype, shape) = cuda::binary_output(Binary::named(name)?, [a.term(), b.term()])?;
        Ok((from_dtype(py, dtype)?, shape))
    }

    fn binary(&self, name: &str, a: CudaOperand, b: CudaOperand, out: TensorRef) -> Result<()> {
        let (function, terms) = (Binary::named(name)?, [a.term(), b.term()]);
        self.queue(&out, |stream, out| cuda::binary(stream, function, terms, out))
    }

    fn batch_norm(&self, norm: CudaNorm, x: TensorRef, out: TensorRef) -> Result<()> {
        let (norm, x) = (norm.get(), &x.inner);
        self.queue(&out, |stream, out| norm.infer(stream, x, out))
    }

    fn batch_norm_train(
        &self,
        norm: CudaNorm,
        running: Option<([TensorRef; 2], f64, bool)>,
        x: TensorRef,
        out: TensorRef,
    ) -> Result<()> {
        let running = running
            .as_ref()
            .map(|(statistics, momentum, unbiased)| (inner(statistics), *momentum, *unbiased));
        let (norm, x) = (norm.get(), &x.inner);
        self.queue(&out, |stream, out| norm.train(stream, x, running, out))
    }

    fn batch_norm_backward(
        &self,
        norm: CudaNorm,
        training: bool,
        dy_and_x: [TensorRef; 2],
        gradients: [TensorRef; 3],
    ) -> Result<()> {
        let (norm, inputs, results) = (norm.get(), inner(&dy_and_x), inner(&gradients));
        self.queue(&gradients[0], |stream, _| norm.backward(stream, training, inputs, results))
    }

    fn deliver(&self, py: Python, output: &CudaOutput, target: &CudaTensor) -> Result<()> {
        Ok(py.detach(|| cuda::deliver(&output.0, &target.inner, self.stream))?)
    }

    fn to_numpy<'py>(&self, py: Python<'py>, output: &CudaOutput) -> Result<Bound<'py, PyAny>> {
        Ok(to_numpy(py, py.detach(|| cuda::download(&output.0, self.stream))?)?)
    }
}
