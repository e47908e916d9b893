//! Strided views of arrays, for transposing, slicing, reversing and repeating.

mod matrices;
mod runs;
mod transposition;
mod view;

pub use matrices::Matrices;
pub(crate) use runs::Runs;
pub use runs::copy_rows;
pub use view::{View, dense_strides};
