//! Operators that treat each element by itself.

pub mod arithmetic;
pub mod cast;
pub mod functions;
pub mod gated;
pub mod logic;
mod signs;
