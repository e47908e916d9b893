//! Runs that keep state between them.

use pyo3::prelude::*;

use crate::error::Result;
use crate::session::{Feed, run_detached};

#[pyclass(module = "halfwise._native")]
pub struct Stream(halfwise::Stream);

impl From<halfwise::Stream> for Stream {
    fn from(inner: halfwise::Stream) -> Self {
        Self(inner)
    }
}

#[pymethods]
impl Stream {
    /// Pairs of an output and an input.
    fn state(&self) -> Vec<(&str, &str)> {
        self.0.state().collect()
    }

    /// Runs, but changes no state until `commit`, since a warning or a signal may yet raise.
    fn begin<'py>(
        &mut self,
        py: Python<'py>,
        names: Vec<String>,
        feeds: Vec<(String, Feed)>,
    ) -> Result<Vec<Bound<'py, PyAny>>> {
        run_detached(py, &names, &feeds, |names, feeds| self.0.begin(names, feeds))
    }

    fn commit(&mut self) {
        self.0.commit();
    }

    fn reset(&mut self) {
        self.0.reset();
    }
}
