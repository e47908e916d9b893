//! A model as Python names it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use halfwise::Model;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

/// `halfwise._model.Source`
#[derive(FromPyObject)]
pub struct Source {
    origin: ModelOrigin,
    limits: BTreeMap<String, usize>,
}

#[derive(FromPyObject)]
enum ModelOrigin {
    Bytes(PyBackedBytes),
    Name(PathBuf),
}

impl Source {
    pub fn open(self) -> halfwise::Result<Model> {
        let builder =
            self.limits.iter().try_fold(Model::builder(), |it, (name, &value)| it.limit(name, value))?;
        match self.origin {
            ModelOrigin::Bytes(bytes) => builder.open_bytes(bytes),
            ModelOrigin::Name(name) => builder.open(name),
        }
    }
}
