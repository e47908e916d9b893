//! Element types, and slices of them.

pub mod dtype;
pub mod float;
pub mod slice;
