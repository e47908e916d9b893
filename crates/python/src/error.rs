//! Errors as Python exceptions.

use std::io;

use halfwise::ErrorKind;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

pyo3::import_exception!(halfwise, DeviceError);
pyo3::import_exception!(halfwise, HalfOverflowError);
pyo3::import_exception!(halfwise, ModelError);
pyo3::import_exception!(halfwise, PrecisionError);
pyo3::import_exception!(halfwise, RunError);

/// Lets `?` take the errors of both halfwise and Python.
pub struct Error(PyErr);

pub type Result<T> = std::result::Result<T, Error>;

impl From<halfwise::Error> for Error {
    fn from(error: halfwise::Error) -> Self {
        let message = error.to_string();
        Self(match error.kind() {
            ErrorKind::Type => PyTypeError::new_err(message),
            ErrorKind::Value => PyValueError::new_err(message),
            ErrorKind::Io(kind) => io::Error::new(kind, message).into(),
            ErrorKind::Device => DeviceError::new_err(message),
            ErrorKind::Model => ModelError::new_err(message),
            ErrorKind::Overflow => HalfOverflowError::new_err(message),
            ErrorKind::Precision => PrecisionError::new_err(message),
            _ => RunError::new_err(message),
        })
    }
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        error.0
    }
}
