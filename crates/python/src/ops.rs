//! The operators. Python allocates each output, and these functions fill it.

use halfwise::ops::{self, Activation, BatchNorm, Binary, Input, Layout, Overflow, Towards};
use halfwise::{TensorView, TensorViewMut};
use numpy::prelude::*;
use numpy::{PyArray1, PyArrayDescr, PyReadonlyArray1};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::array::{Array, from_dtype, to_dtype};
use crate::error::Result;

type Description<'py> = Bound<'py, PyArrayDescr>;
type Pair<'py> = (Bound<'py, PyArray1<f32>>, Bound<'py, PyArray1<f32>>);

/// Runs `kernel` without the GIL. An input that is `out` is used in place; one that otherwise
/// overlaps it is copied first.
fn run<const N: usize, R: Send>(
    py: Python,
    inputs: [Array; N],
    mut out: Array,
    kernel: impl FnOnce([Input; N], TensorViewMut) -> halfwise::Result<R> + Send,
) -> Result<R> {
    let mut copies = [const { None }; N];
    let mut views = [Input::OUTPUT; N];
    for ((input, view), copy) in inputs.iter().zip(&mut views).zip(&mut copies) {
        if !input.overlaps(&out) {
            *view = input.view()?.into();
        } else if !input.is_same(&out) {
            *view = copy.insert(input.view()?.to_tensor()).view().into();
        }
    }
    // SAFETY: none of `views` borrows memory that overlaps `out`.
    let out = unsafe { out.view_mut() }?;
    Ok(py.detach(|| kernel(views, out))?)
}

/// Like [`run`], for a kernel that cannot work in place.
fn run_apart(
    py: Python,
    inputs: [Array; 2],
    mut out: Array,
    kernel: impl FnOnce([TensorView; 2], TensorViewMut) -> halfwise::Result<()> + Send,
) -> Result<()> {
    let (mut copies, mut views) = ([None, None], [inputs[0].view()?, inputs[1].view()?]);
    for ((input, view), copy) in inputs.iter().zip(&mut views).zip(&mut copies) {
        if input.overlaps(&out) {
            *view = copy.insert(view.to_tensor()).view();
        }
    }
    // SAFETY: none of `views` borrows memory that overlaps `out`.
    let out = unsafe { out.view_mut() }?;
    Ok(py.detach(|| kernel(views, out))?)
}

/// An integer that, if it is negative or huge, raises the `ValueError` of any other wrong count.
pub struct ThreadCount(pub usize);

impl FromPyObject<'_, '_> for ThreadCount {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        object.extract().map(Self).map_err(|error: PyErr| {
            if error.is_instance_of::<PyTypeError>(object.py()) {
                error
            } else {
                PyValueError::new_err(format!("the thread count is {}, which is out of range", &*object))
            }
        })
    }
}

#[pyfunction]
pub fn set_num_threads(threads: ThreadCount) -> Result<()> {
    Ok(ops::set_num_threads(threads.0)?)
}

#[pyfunction]
pub fn cast(py: Python, saturate: bool, x: Array, out: Array) -> Result<()> {
    let overflow = if saturate { Overflow::Saturate } else { Overflow::Allow };
    run(py, [x], out, |[x], out| ops::cast_into(x, overflow, out))
}

#[pyfunction]
pub fn amp_cast_type<'py>(source: Description<'py>, target: Description) -> Result<Description<'py>> {
    Ok(from_dtype(source.py(), ops::amp_cast_type(to_dtype(&source)?, to_dtype(&target)?)?)?)
}

#[pyfunction]
pub fn amp_multicast_types<'py>(
    py: Python<'py>,
    types: Vec<Description>,
    narrow: bool,
) -> PyResult<Vec<Description<'py>>> {
    let types = types.iter().map(to_dtype).collect::<PyResult<Vec<_>>>()?;
    let towards = if narrow { Towards::Narrowest } else { Towards::Widest };
    ops::amp_multicast_types(&types, towards).into_iter().map(|dtype| from_dtype(py, dtype)).collect()
}

#[pyfunction]
pub fn binary_output<'py>(
    py: Python<'py>,
    name: &str,
    a: Array,
    b: Array,
) -> Result<(Description<'py>, Vec<usize>)> {
    let (dtype, shape) = Binary::named(name)?.output(a.view()?, b.view()?)?;
    Ok((from_dtype(py, dtype)?, shape))
}

#[pyfunction]
pub fn binary(py: Python, name: &str, a: Array, b: Array, out: Array) -> Result<()> {
    run(py, [a, b], out, |[a, b], out| Binary::named(name)?.apply_into(a, b, out))
}

#[pyfunction]
pub fn activation(py: Python, name: &str, parameters: Vec<f32>, x: Array, out: Array) -> Result<()> {
    run(py, [x], out, |[x], out| Activation::named(name, &parameters)?.forward_into(x, out))
}

#[pyfunction]
pub fn activation_backward(
    py: Python,
    name: &str,
    parameters: Vec<f32>,
    x: Array,
    dy: Array,
    out: Array,
) -> Result<()> {
    run(py, [dy, x], out, |[dy, x], out| Activation::named(name, &parameters)?.backward_into(dy, x, out))
}

/// A value for each channel. It is a copy, and so cannot overlap an output.
pub struct PerChannel(Vec<f32>);

impl FromPyObject<'_, '_> for PerChannel {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        Ok(Self(object.extract::<PyReadonlyArray1<f32>>()?.as_array().to_vec()))
    }
}

/// `halfwise.ops._batch_norm.Settings`
#[derive(FromPyObject)]
pub struct Settings {
    scale: PerChannel,
    bias: PerChannel,
    eps: f32,
    axis: isize,
    relu: bool,
}

impl Settings {
    fn norm(&self) -> BatchNorm<'_> {
        BatchNorm::new(&self.scale.0, &self.bias.0).eps(self.eps).axis(self.axis).relu(self.relu)
    }
}

/// `halfwise.ops._batch_norm.Running`
#[derive(FromPyObject)]
pub struct Running {
    mean: PerChannel,
    var: PerChannel,
    momentum: f64,
    unbiased: bool,
}

fn pair(py: Python<'_>, first: Vec<f32>, second: Vec<f32>) -> Pair<'_> {
    (first.into_pyarray(py), second.into_pyarray(py))
}

#[pyfunction]
pub fn batch_norm(
    py: Python,
    settings: Settings,
    mean: PerChannel,
    var: PerChannel,
    x: Array,
    out: Array,
) -> Result<()> {
    run(py, [x], out, |[x], out| settings.norm().infer_into(x, &mean.0, &var.0, out))
}

/// Returns the batch's statistics, and the new running ones.
#[pyfunction]
pub fn batch_norm_train<'py>(
    py: Python<'py>,
    settings: Settings,
    mut running: Option<Running>,
    x: Array,
    out: Array,
) -> Result<(Pair<'py>, Option<Pair<'py>>)> {
    let borrowed = running.as_mut().map(|Running { mean, var, momentum, unbiased }| {
        ops::Running::new(&mut mean.0, &mut var.0).momentum(*momentum).unbiased(*unbiased)
    });
    let batch = run(py, [x], out, |[x], out| settings.norm().train_into(x, borrowed, out))?;
    Ok((pair(py, batch.mean, batch.var), running.map(|running| pair(py, running.mean.0, running.var.0))))
}

#[pyfunction]
pub fn batch_norm_backward<'py>(
    py: Python<'py>,
    settings: Settings,
    statistics: [PerChannel; 2],
    training: bool,
    x: Array,
    dy: Array,
    out: Array,
) -> Result<Pair<'py>> {
    let (norm, [mean, var]) = (settings.norm().frozen(!training), statistics);
    let gradients = run(py, [dy, x], out, |[dy, x], out| norm.backward_into(dy, x, &mean.0, &var.0, out))?;
    Ok(pair(py, gradients.scale, gradients.bias))
}

/// A convolution's settings. Its arrays have their axes in the order of memory.
#[pyclass(frozen, module = "halfwise._native")]
pub struct Convolution {
    strides: Vec<usize>,
    padding: Vec<[usize; 2]>,
    dilations: Vec<usize>,
    groups: usize,
    /// Of `x`, the weight and the result.
    layouts: [Layout; 3],
}

impl Convolution {
    fn settings(&self) -> ops::Convolution<'_> {
        let [x, weight, y] = self.layouts;
        let window = ops::Convolution::new().strides(&self.strides).padding(&self.padding);
        window.dilations(&self.dilations).groups(self.groups).layouts(x, weight, y)
    }
}

#[pymethods]
impl Convolution {
    #[new]
    fn new(
        strides: Vec<usize>,
        padding: Vec<[usize; 2]>,
        dilations: Vec<usize>,
        groups: usize,
        channels_last: [bool; 3],
    ) -> Self {
        let layouts =
            channels_last.map(|last| if last { Layout::ChannelsLast } else { Layout::ChannelsFirst });
        Self { strides, padding, dilations, groups, layouts }
    }

    fn output_shape(&self, x: Vec<usize>, weight: Vec<usize>) -> Result<Vec<usize>> {
        Ok(self.settings().output_shape(&x, &weight)?)
    }

    #[pyo3(signature = (x, weight, out, bias = None))]
    fn forward(
        &self,
        py: Python,
        x: Array,
        weight: Array,
        out: Array,
        bias: Option<PerChannel>,
    ) -> Result<()> {
        let bias = bias.as_ref().map(|bias| &bias.0[..]);
        run_apart(py, [x, weight], out, |[x, weight], out| self.settings().forward_into(x, weight, bias, out))
    }

    fn input_gradient(&self, py: Python, out: Array, weight: Array, dy: Array) -> Result<()> {
        run_apart(py, [dy, weight], out, |[dy, weight], out| {
            self.settings().input_gradient_into(dy, weight, out)
        })
    }

    fn weight_gradient(&self, py: Python, x: Array, out: Array, dy: Array) -> Result<()> {
        run_apart(py, [dy, x], out, |[dy, x], out| self.settings().weight_gradient_into(dy, x, out))
    }

    fn bias_gradient<'py>(&self, py: Python<'py>, dy: Array) -> Result<Bound<'py, PyArray1<f32>>> {
        let dy = dy.view()?;
        Ok(py.detach(|| self.settings().bias_gradient(dy))?.into_pyarray(py))
    }
}
