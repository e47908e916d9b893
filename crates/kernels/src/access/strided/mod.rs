//! Strided views of arrays, for transposing, slicing, reversing and repeating.

mod algebra;
mod view;

pub use algebra::Matrices;
pub use view::{View, dense_strides};
