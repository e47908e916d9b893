//! Convolution of channels-last data, in one to three dimensions.

mod convolution;
mod depthwise;
mod direct;
mod filter;
mod merged;
mod prologue;
#[cfg(test)]
mod tests;
pub mod transposed;
mod winograd;

pub use convolution::{Algorithm, Convolution};
pub use depthwise::Expansion;
pub use filter::Filter;
pub use prologue::Prologue;
pub use winograd::TileSize;
