//! Kernels that make a few figures of many values.

pub mod finite;
pub mod magnitude;
pub mod outline;
pub mod rank;
pub mod reduce;
