//! Strided views of arrays, for transposing, slicing, reversing and repeating.

mod matrices;
mod view;

pub use matrices::Matrices;
pub use view::{View, dense_strides};
