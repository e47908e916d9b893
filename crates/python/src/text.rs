//! Strings and maps, in the forms that ONNX Runtime gives them.

use halfwise::{Keys, Maps, Strings};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};

use crate::error::Result;

/// The strings that `object` holds, if it is a tuple: that of their shape and a flat list of them.
pub fn given_strings(object: &Bound<PyAny>) -> Result<Option<Strings>> {
    let Ok(tuple) = object.cast::<PyTuple>() else { return Ok(None) };
    let (shape, elements): (Vec<usize>, Vec<String>) = tuple.extract()?;
    Ok(Some(Strings::new(&shape, elements)?))
}

pub fn to_object_array<'py>(py: Python<'py>, strings: &Strings) -> PyResult<Bound<'py, PyAny>> {
    let flat = py.import("numpy")?.call_method1("array", (strings.as_slice(), "O"))?;
    flat.call_method1("reshape", (strings.shape(),))
}

pub fn to_dicts<'py>(py: Python<'py>, maps: &Maps) -> PyResult<Bound<'py, PyAny>> {
    let keys = match maps.keys() {
        Keys::Integers(keys) => sorted(py, keys),
        Keys::Strings(keys) => sorted(py, keys),
    }?;
    let dicts = PyList::empty(py);
    for row in maps.rows() {
        let dict = PyDict::new(py);
        keys.iter().try_for_each(|(key, column)| dict.set_item(key, row[*column]))?;
        dicts.append(dict)?;
    }
    Ok(dicts.into_any())
}

/// Each key with its column, in rising order.
fn sorted<'py, K: Ord + Clone + IntoPyObject<'py>>(
    py: Python<'py>,
    keys: &[K],
) -> PyResult<Vec<(Bound<'py, PyAny>, usize)>> {
    let mut entries = Vec::from_iter(keys.iter().cloned().zip(0..));
    entries.sort();
    entries.into_iter().map(|(key, column)| Ok((key.into_bound_py_any(py)?, column))).collect()
}
