//! How kernels reach their operands.

pub mod broadcast;
pub mod matrix;
pub mod operand;
pub mod staging;
pub mod strided;
pub mod uncached;
pub mod window;
