//! Batch normalisation. Data has any vector type; parameters and statistics are float32.

mod affine;
mod layout;
mod map;
#[cfg(test)]
mod tests;

pub use affine::{Affine, affine, affine_in_place};
pub use layout::Layout;
