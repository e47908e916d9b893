//! Convolution of channels-last data, in one to three dimensions.

mod convolution;
mod depthwise;
pub(crate) mod direct;
mod filter;
pub(crate) mod merged;
mod prologue;
#[cfg(test)]
mod tests;
pub mod transposed;
mod winograd;

pub use convolution::{Algorithm, Convolution};
pub use depthwise::Expansion;
pub use filter::Filter;
pub(crate) use filter::{Call, ReadTap};
pub use prologue::Prologue;
pub use winograd::TileSize;
