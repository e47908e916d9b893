//! Saving outputs.

use std::path::Path;

use halfwise_formats::npy;

use crate::{Result, TensorView};

/// Writes named tensors as a NumPy `.npz` file, which appears whole or not at all.
///
/// NumPy has no bfloat16, so such a tensor is written as the same values in float32.
pub fn write_npz<'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (&'a str, TensorView<'a>)>,
) -> Result<()> {
    let tensors: Vec<_> = tensors.into_iter().map(|(name, tensor)| (name, tensor.0)).collect();
    npy::write_npz(path.as_ref(), &tensors)
}
