//! Tiles: a few rows times one panel of float weights, with the sums held in registers.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
mod strip;
mod walk;

pub(super) use strip::multiply;
pub(super) use walk::{TILE_VECTORS, TileLoop};
