//! Kernels that make each result from the elements in its place.

pub mod activation;
pub mod binary;
pub mod cast;
pub mod chain;
pub mod select;
