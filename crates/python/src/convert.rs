//! Converting and comparing models.

use std::ffi::OsString;
use std::ops::ControlFlow;
use std::path::PathBuf;

use halfwise::data::PhotoOptions;
use halfwise::{CompareOptions, ConvertOptions, DType, FilesInUse, ProgressHandler, Samples, Value};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyIterator;

use crate::array::Array;
use crate::error::Result;
use crate::interrupt::{Callbacks, detached};
use crate::model::Source;
use crate::ops::ThreadCount;
use crate::text::given_strings;

/// A report as JSON, as text and as a page, and the files that the page must not replace. Python keeps
/// those, so that it can pickle one.
pub type RenderedReport = ([String; 3], Vec<(OsString, String)>);

/// A conversion's report and, if the tolerance was missed, why.
pub type JudgedReport = (RenderedReport, Option<String>);

pub fn judged(outcome: halfwise::Result<halfwise::Report>) -> Result<JudgedReport> {
    match outcome {
        Ok(report) => Ok((rendered(&report), None)),
        Err(error) => match error.report() {
            Some(report) => Ok((rendered(report), Some(error.to_string()))),
            None => Err(error.into()),
        },
    }
}

fn rendered(report: &halfwise::Report) -> RenderedReport {
    let json = serde_json::to_string(report).expect("a report is plain data");
    let files = report.files.0.iter().map(|(path, role)| (path.into(), role.clone()));
    ([json, report.to_string(), report.to_html()], files.collect())
}

#[pyfunction]
pub fn write_page(path: PathBuf, page: &str, files_in_use: Vec<(PathBuf, String)>) -> Result<()> {
    Ok(FilesInUse(files_in_use).write_page(&path, page)?)
}

/// Paths and how to prepare the photos among them, or an iterator over lists of named arrays.
#[derive(FromPyObject)]
pub enum SampleInputs {
    Arrays(Py<PyIterator>),
    Files(Vec<PathBuf>, Photos),
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Photos {
    size: Option<[usize; 2]>,
    crop: Option<f64>,
    mean: Option<Vec<f32>>,
    std: Option<Vec<f32>>,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct ConvertArguments {
    to: String,
    tolerance: Option<f64>,
    keep_f32: Vec<String>,
    force_half: Vec<String>,
    half_io: bool,
    require_verified: bool,
    threads: Option<ThreadCount>,
}

#[pyfunction]
pub fn convert(
    py: Python,
    source: Source,
    target: PathBuf,
    calibration: Option<SampleInputs>,
    given: ConvertArguments,
) -> Result<JudgedReport> {
    let to = match given.to.as_str() {
        "f16" | "float16" => DType::F16,
        "bf16" | "bfloat16" => DType::BF16,
        other => {
            return Err(PyValueError::new_err(format!("to is {other:?}, but must be f16 or bf16")).into());
        }
    };
    let outcome = detached(py, |callbacks| {
        let mut options = ConvertOptions::default();
        (options.to, options.tolerance, options.half_io) = (to, given.tolerance, given.half_io);
        (options.keep_f32, options.force_half) = (given.keep_f32, given.force_half);
        options.require_verified = given.require_verified;
        options.threads = given.threads.map(|count| count.0);
        options.calibration = calibration.as_ref().map(|inputs| inputs.samples(callbacks));
        options.progress = Some(progress(callbacks));
        halfwise::convert(&source.open()?, target, options)
    })?;
    judged(outcome)
}

#[pyfunction]
pub fn compare(
    py: Python,
    models: [Source; 2],
    inputs: SampleInputs,
    tolerance: Option<f64>,
    threads: Option<ThreadCount>,
) -> Result<RenderedReport> {
    let [reference, candidate] = models;
    let outcome = detached(py, |callbacks| {
        let mut options = CompareOptions::default();
        (options.tolerance, options.threads) = (tolerance, threads.map(|count| count.0));
        options.progress = Some(progress(callbacks));
        halfwise::compare(&reference.open()?, &candidate.open()?, inputs.samples(callbacks), options)
    })?;
    Ok(rendered(&outcome?))
}

/// Makes sure that nothing is written once the samples' iterator or a signal handler has raised.
fn progress(callbacks: &Callbacks) -> ProgressHandler<'_> {
    ProgressHandler::new(|_| {
        callbacks.call(|py| py.check_signals()).map_or(ControlFlow::Break(()), ControlFlow::Continue)
    })
}

impl SampleInputs {
    fn samples<'a>(&'a self, callbacks: &'a Callbacks) -> Samples<'a> {
        match self {
            Self::Files(paths, Photos { size, crop, mean, std }) => {
                let mut photos = PhotoOptions::default();
                (photos.size, photos.crop, photos.mean, photos.std) =
                    (*size, *crop, mean.clone(), std.clone());
                Samples::files(paths, photos)
            }
            Self::Arrays(iterator) => Samples::values(std::iter::from_fn(|| {
                callbacks
                    .call(|py| iterator.bind(py).clone().next().map(|sample| tensors(&sample?)).transpose())?
            })),
        }
    }
}

fn tensors(sample: &Bound<PyAny>) -> PyResult<Vec<(String, Value)>> {
    let value = |array: Bound<PyAny>| match given_strings(&array)? {
        Some(strings) => PyResult::Ok(strings.into()),
        None => Ok(array.extract::<Array>()?.view()?.to_tensor().into()),
    };
    let arrays: Vec<(String, Bound<PyAny>)> = sample.extract()?;
    arrays.into_iter().map(|(name, array)| Ok((name, value(array)?))).collect()
}
