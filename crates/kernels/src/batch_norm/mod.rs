//! Batch normalisation. Data has any vector type; parameters and statistics are float32.
//!
//! Inference is [`affine`], and training is [`statistics`] followed by [`affine`].

mod affine;
mod backward;
mod layout;
mod map;
mod reduce;
mod statistics;
#[cfg(test)]
mod tests;
mod vectors;

pub use affine::{Affine, affine, affine_in_place};
pub use backward::{Forward, Gradients, backward};
pub use layout::Layout;
pub use statistics::{Statistics, statistics};
