//! Converting and comparing models.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::path::PathBuf;

use halfwise::data::PhotoOptions;
use halfwise::{CompareOptions, ConvertOptions, DType, ProgressHandler, Samples, Tensor};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyIterator;

use crate::array::Array;
use crate::error::Result;
use crate::ops::ThreadCount;
use crate::session::Source;

#[pyclass(frozen, module = "halfwise._native")]
pub struct Report(halfwise::Report);

#[pymethods]
impl Report {
    fn json(&self) -> String {
        serde_json::to_string(&self.0).expect("a report is plain data")
    }

    fn text(&self) -> String {
        self.0.to_string()
    }

    fn save_html(&self, path: PathBuf) -> Result<()> {
        Ok(self.0.save_html(path)?)
    }
}

/// Paths, or an iterator over lists of named arrays.
#[derive(FromPyObject)]
pub enum Inputs {
    Arrays(Py<PyIterator>),
    Files(Vec<PathBuf>),
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Options {
    to: String,
    tolerance: Option<f64>,
    keep_f32: Vec<String>,
    force_half: Vec<String>,
    half_io: bool,
    threads: Option<ThreadCount>,
}

/// Returns the report and, if the tolerance was missed, why.
#[pyfunction]
pub fn convert(
    py: Python,
    source: Source,
    target: PathBuf,
    calibration: Option<Inputs>,
    given: Options,
) -> Result<(Report, Option<String>)> {
    let to = match given.to.as_str() {
        "f16" => DType::F16,
        "bf16" => DType::BF16,
        other => {
            return Err(PyValueError::new_err(format!("to is {other:?}, but must be f16 or bf16")).into());
        }
    };
    let outcome = Callbacks::around(py, |callbacks| {
        let mut options = ConvertOptions::default();
        (options.to, options.tolerance, options.half_io) = (to, given.tolerance, given.half_io);
        (options.keep_f32, options.force_half) = (given.keep_f32, given.force_half);
        options.threads = given.threads.map(|count| count.0);
        options.calibration = calibration.as_ref().map(|inputs| callbacks.samples(inputs));
        options.progress = Some(callbacks.progress());
        halfwise::convert(&source.open()?, target, options)
    })?;
    match outcome {
        Ok(report) => Ok((Report(report), None)),
        Err(error) => match error.report() {
            Some(report) => Ok((Report(report.clone()), Some(error.to_string()))),
            None => Err(error.into()),
        },
    }
}

#[pyfunction]
pub fn compare(
    py: Python,
    models: [Source; 2],
    inputs: Inputs,
    tolerance: Option<f64>,
    threads: Option<ThreadCount>,
) -> Result<Report> {
    let [reference, candidate] = models;
    let outcome = Callbacks::around(py, |callbacks| {
        let mut options = CompareOptions::default();
        (options.tolerance, options.threads) = (tolerance, threads.map(|count| count.0));
        options.progress = Some(callbacks.progress());
        halfwise::compare(&reference.open()?, &candidate.open()?, callbacks.samples(&inputs), options)
    })?;
    Ok(Report(outcome?))
}

/// The calls back into Python during long work, and the exception that one of them raised.
#[derive(Default)]
struct Callbacks(RefCell<Option<PyErr>>);

impl Callbacks {
    /// Runs `work` without the GIL. An exception ends it at its next progress report, and is raised.
    fn around<R: Send>(py: Python, work: impl FnOnce(&Self) -> R + Send) -> PyResult<R> {
        py.detach(|| {
            let callbacks = Self::default();
            let result = work(&callbacks);
            callbacks.0.into_inner().map_or(Ok(result), Err)
        })
    }

    fn call<R>(&self, call: impl FnOnce(Python) -> PyResult<R>) -> Option<R> {
        let mut raised = self.0.borrow_mut();
        if raised.is_some() { None } else { Python::attach(call).map_err(|error| *raised = Some(error)).ok() }
    }

    /// Lets Ctrl-C through.
    fn progress(&self) -> ProgressHandler<'_> {
        ProgressHandler::new(|_| {
            self.call(|py| py.check_signals()).map_or(ControlFlow::Break(()), ControlFlow::Continue)
        })
    }

    fn samples<'a>(&'a self, inputs: &'a Inputs) -> Samples<'a> {
        match inputs {
            Inputs::Files(paths) => Samples::files(paths, PhotoOptions::default()),
            Inputs::Arrays(iterator) => Samples::arrays(std::iter::from_fn(|| {
                self.call(|py| iterator.bind(py).clone().next().map(|sample| tensors(&sample?)).transpose())?
            })),
        }
    }
}

fn tensors(sample: &Bound<PyAny>) -> PyResult<Vec<(String, Tensor)>> {
    let arrays: Vec<(String, Array)> = sample.extract()?;
    arrays.into_iter().map(|(name, array)| Ok((name, array.view()?.to_tensor()))).collect()
}
