//! Matrix products, and the rest of linear algebra.

pub mod determinant;
pub mod einsum;
pub mod experts;
pub mod matmul;
mod shape;
mod single;

pub use shape::{ProductShape, leading};
pub use single::multiply;
