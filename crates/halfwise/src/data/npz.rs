//! Saving outputs.

use std::path::Path;

use halfwise_formats::npy::{self, ArrayRef};

use crate::{Error, Result, ValueRef};

/// Writes named tensors, of numbers or of strings, as a NumPy `.npz` file, which appears whole or not at all.
///
/// NumPy has no bfloat16, so such a tensor is written as the same values in float32.
pub fn write_npz<'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (&'a str, impl Into<ValueRef<'a>>)>,
) -> Result<()> {
    let array = |(name, value)| match Into::into(value) {
        ValueRef::Tensor(tensor) => Ok((name, ArrayRef::Numbers(tensor.0))),
        ValueRef::Strings(strings) => Ok((name, ArrayRef::Strings(&strings.0))),
        other => Err(Error::wrong_type(format!("{name:?} is {}, which no array can hold", other.kind()))),
    };
    npy::write_npz(path.as_ref(), &tensors.into_iter().map(array).collect::<Result<Vec<_>>>()?)
}
