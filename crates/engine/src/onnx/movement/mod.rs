//! Operators that move elements to places that follow from shapes and settings.

pub mod concat;
pub mod pad;
pub mod rearrange;
pub mod reshape;
mod selection;
pub mod slice;

pub use selection::Selection;

use crate::Result;
use crate::ir::{Len, Symbols};

/// The values as lengths. `name` is for the error.
pub fn lengths(values: &[i64], name: &str) -> Result<Vec<usize>> {
    ensure!(values.iter().all(|&len| len >= 0), "{name} {values:?} must not be negative");
    Ok(values.iter().map(|&len| len as usize).collect())
}

/// Like [`lengths`], for values that may vary.
pub fn varying_lengths(symbols: &Symbols, values: &[Len], name: &str) -> Result<Vec<Len>> {
    lengths(&Vec::from_iter(values.iter().map(Len::example)), name).map(|_| symbols.shape(values))
}

/// `shape` with `lens` in place of `axis`.
pub fn spliced<T: Clone>(shape: &[T], axis: usize, lens: &[T]) -> Vec<T> {
    [&shape[..axis], lens, &shape[axis + 1..]].concat()
}
