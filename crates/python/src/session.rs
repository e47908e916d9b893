//! Running a model.

use std::cell::RefCell;
use std::path::PathBuf;

use halfwise::cuda::{CudaSession, DeviceTensor};
use halfwise::{Dim, ErrorKind, Keys, Strings, Tensor, Value, ValueInfo, ValueRef};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::array::{Array, from_dtype, to_numpy};
use crate::convert::{JudgedReport, judged};
use crate::cuda::{ArrayForm, CudaOutput, CudaStream, CudaTensor};
use crate::error::Result;
use crate::interrupt::detached;
use crate::model::Source;
use crate::ops::ThreadCount;
use crate::stream::Stream;
use crate::text::{given_strings, to_dicts, to_object_array};

/// The name, the element type, whether it is a sequence, and the shape.
type Declaration<'py> = (String, Option<&'static str>, bool, Vec<Bound<'py, PyAny>>);

thread_local! {
    /// The warnings of this thread's run until Python asks for them, each with whether it is of an overflow.
    static WARNINGS: RefCell<Vec<(String, bool)>> = const { RefCell::new(Vec::new()) };
}

#[pyclass(frozen, module = "halfwise._native")]
pub struct Session {
    inner: halfwise::Session,
}

#[pymethods]
impl Session {
    #[new]
    #[expect(clippy::too_many_arguments)]
    fn new(
        py: Python,
        source: Source,
        precision: &str,
        device: &str,
        threads: Option<ThreadCount>,
        guard: &str,
        accumulate: &str,
        tolerance: Option<f64>,
    ) -> Result<Self> {
        let builder = halfwise::Session::builder()
            .precision(precision.parse()?)
            .device(device.parse()?)
            .threads(threads.map(|count| count.0))
            .guard(guard.parse()?)
            .accumulate(accumulate.parse()?)
            .tolerance(tolerance)
            .on_finding(|finding| {
                WARNINGS.with_borrow_mut(|all| {
                    all.push((finding.to_string(), finding.kind() == ErrorKind::Overflow))
                })
            });
        // Checked first, so that a wrong thread count or a missing GPU costs no download.
        builder.check()?;
        Ok(Self { inner: detached(py, |_| builder.build(&source.open()?))?? })
    }

    /// The fields of `halfwise.ModelMetadata`, in order.
    fn metadata<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let it = self.inner.model().metadata();
        (
            &it.producer_name,
            &it.graph_name,
            &it.domain,
            &it.description,
            &it.graph_description,
            it.version,
            &it.custom,
        )
            .into_bound_py_any(py)
    }

    fn promoted(&self) -> Vec<String> {
        self.inner.promoted()
    }

    fn save(&self, py: Python, target: PathBuf) -> Result<JudgedReport> {
        judged(detached(py, |_| self.inner.save(target))?)
    }

    #[staticmethod]
    fn take_warnings() -> Vec<(String, bool)> {
        WARNINGS.take()
    }

    /// The inputs, the optional inputs and the outputs.
    fn declarations<'py>(&self, py: Python<'py>) -> PyResult<Vec<Vec<Declaration<'py>>>> {
        let groups = [self.inner.inputs(), self.inner.model().optional_inputs(), self.inner.outputs()];
        groups.iter().map(|infos| infos.iter().map(|info| declaration(py, info)).collect()).collect()
    }

    fn run<'py>(
        &self,
        py: Python<'py>,
        names: Vec<String>,
        feeds: Vec<(String, Feed)>,
    ) -> Result<Vec<Bound<'py, PyAny>>> {
        run_detached(py, &names, &feeds, |names, feeds| self.inner.run_outputs(names, feeds))
    }

    /// Takes pairs of an output and an input, or else finds a decoder's by name.
    fn stream(&self, state: Option<Vec<(String, String)>>) -> Result<Stream> {
        let inner = match &state {
            Some(pairs) => {
                self.inner.stream_with(&Vec::from_iter(pairs.iter().map(|(a, b)| (&**a, &**b))))?
            }
            None => self.inner.stream()?,
        };
        Ok(inner.into())
    }

    /// Takes one feed or more. Gives nothing if the model needs them in ordinary memory.
    fn cuda_output_forms<'py>(
        &self,
        py: Python<'py>,
        names: Vec<String>,
        feeds: Vec<(String, PyRef<CudaTensor>)>,
    ) -> Result<Option<Vec<ArrayForm<'py>>>> {
        let forms = self.on_cuda(py, &names, &feeds, CudaSession::output_forms)?;
        let form = |(dtype, shape)| Ok((from_dtype(py, dtype)?, shape));
        forms.map(|forms| forms.into_iter().map(form).collect()).transpose()
    }

    /// Like `cuda_output_forms`. The list is empty if the outputs went straight to the `targets`.
    fn run_on_cuda(
        &self,
        py: Python,
        stream: &CudaStream,
        names: Vec<String>,
        feeds: Vec<(String, PyRef<CudaTensor>)>,
        targets: Vec<PyRef<CudaTensor>>,
    ) -> Result<Option<Vec<CudaOutput>>> {
        let targets = Vec::from_iter(targets.iter().map(|target| &target.inner));
        let outputs = self.on_cuda(py, &names, &feeds, |session, names, feeds| {
            session.run(names, feeds, &targets, stream.stream)
        })?;
        Ok(outputs.map(|outputs| outputs.into_iter().map(CudaOutput).collect()))
    }

    fn download<'py>(
        &self,
        py: Python<'py>,
        stream: &CudaStream,
        tensor: &CudaTensor,
    ) -> Result<Bound<'py, PyAny>> {
        let session = CudaSession::new(&self.inner, &tensor.inner)?;
        Ok(to_numpy(py, detached(py, |_| session.download(&tensor.inner, stream.stream))??)?)
    }

    /// Copies an array to the GPU that `target` is on.
    fn upload(&self, py: Python, array: Array, target: &CudaTensor) -> Result<CudaOutput> {
        let (session, view) = (CudaSession::new(&self.inner, &target.inner)?, array.view()?);
        Ok(CudaOutput(py.detach(|| session.upload(view))?))
    }
}

impl Session {
    /// Calls `work` without the GIL.
    fn on_cuda<'a, R: Send>(
        &'a self,
        py: Python,
        names: &[String],
        feeds: &'a [(String, PyRef<CudaTensor>)],
        work: impl FnOnce(CudaSession<'a>, &[&str], &[(&str, &'a DeviceTensor)]) -> halfwise::Result<R> + Send,
    ) -> Result<R> {
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let feeds: Vec<_> = feeds.iter().map(|(name, tensor)| (name.as_str(), &tensor.inner)).collect();
        let session = CudaSession::new(&self.inner, feeds[0].1)?;
        Ok(detached(py, |_| work(session, &names, &feeds))??)
    }
}

/// Has `run` compute the named outputs without the GIL.
pub fn run_detached<'py>(
    py: Python<'py>,
    names: &[String],
    feeds: &[(String, Feed)],
    run: impl FnOnce(&[&str], &[(&str, ValueRef)]) -> halfwise::Result<Vec<Value>> + Send,
) -> Result<Vec<Bound<'py, PyAny>>> {
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let feeds: Vec<_> =
        feeds.iter().map(|(name, feed)| Ok((name.as_str(), feed.value()?))).collect::<Result<_>>()?;
    let outputs = detached(py, |_| run(&names, &feeds))??;
    Ok(outputs.into_iter().map(|value| to_python(py, value)).collect::<PyResult<_>>()?)
}

pub enum Feed<'py> {
    Tensor(Array<'py>),
    Sequence(Vec<Tensor>),
    Strings(Strings),
}

impl<'py> FromPyObject<'_, 'py> for Feed<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if let Some(strings) = given_strings(&object)? {
            return Ok(Self::Strings(strings));
        }
        let Ok(list) = object.cast::<PyList>() else { return object.extract().map(Self::Tensor) };
        let tensors = list.iter().map(|item| Ok(item.extract::<Array>()?.view()?.to_tensor()));
        tensors.collect::<PyResult<_>>().map(Self::Sequence)
    }
}

impl Feed<'_> {
    fn value(&self) -> Result<ValueRef<'_>> {
        Ok(match self {
            Self::Tensor(array) => array.view()?.into(),
            Self::Sequence(tensors) => ValueRef::Sequence(tensors),
            Self::Strings(strings) => strings.into(),
        })
    }
}

fn to_python(py: Python<'_>, value: Value) -> PyResult<Bound<'_, PyAny>> {
    match value {
        Value::Tensor(tensor) => to_numpy(py, tensor),
        Value::Sequence(tensors) => tensors
            .into_iter()
            .map(|tensor| to_numpy(py, tensor))
            .collect::<PyResult<Vec<_>>>()?
            .into_bound_py_any(py),
        Value::Strings(strings) => to_object_array(py, &strings),
        Value::Maps(maps) => to_dicts(py, &maps),
        other => Err(PyTypeError::new_err(format!("Python has no form for the output {other:?}"))),
    }
}

fn declaration<'py>(py: Python<'py>, info: &ValueInfo) -> PyResult<Declaration<'py>> {
    let shape = info.shape().unwrap_or_default().iter().map(|dim| match dim {
        Dim::Named(name) => name.into_bound_py_any(py),
        dim => dim.fixed().into_bound_py_any(py),
    });
    let element = match info.keys() {
        Some(Keys::Integers(_)) => Some("map(int64,tensor(float))"),
        Some(Keys::Strings(_)) => Some("map(string,tensor(float))"),
        None if info.is_strings() => Some("string"),
        None => info.dtype().map(|dtype| dtype.name()),
    };
    let is_sequence = info.is_sequence() || info.keys().is_some();
    Ok((info.name().into(), element, is_sequence, shape.collect::<PyResult<_>>()?))
}
