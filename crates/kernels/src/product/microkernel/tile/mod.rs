//! Tiles: a few rows times one panel of weights, with the sums held in registers.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(target_arch = "x86_64")]
mod pairs;
mod portable;
mod streams;
mod strip;
mod walk;
#[cfg(target_arch = "x86_64")]
pub(super) mod wide;

#[cfg(target_arch = "x86_64")]
pub(super) use pairs::PairLoop;
pub(super) use strip::multiply;
pub(super) use walk::{Scales, TILE_VECTORS, TileLoop, width};
