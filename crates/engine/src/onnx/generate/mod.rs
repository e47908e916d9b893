//! Tensors that are made from a few numbers, or at random.

pub mod fill;
pub mod random;
