//! Batch normalisation. Data has any vector type; parameters and statistics are float32.
//!
//! Inference is [`affine`], and training is [`statistics`] followed by [`affine`].

mod affine;
mod apply;
mod backward;
mod channels;
mod statistics;
mod sums;
#[cfg(test)]
mod tests;
mod vectors;

pub use affine::{Affine, affine, affine_in_place};
pub use backward::{Forward, Gradients, backward};
pub use channels::ChannelShape;
pub use statistics::{Statistics, statistics};
