//! Instruction sets behind one interface.
//!
//! A kernel is written once, generic over a [`Simd`] token, and marked `#[inline(always)]` down to
//! its leaves. [`vectorized!`](crate::vectorized) compiles it for each instruction set and picks one
//! at run time. A token exists only after its set was detected, and vectors come only from tokens,
//! which is what makes their arithmetic safe.
//!
//! All that is `#[inline(always)]` is optimised anew for each instruction set, type and place of use,
//! which is most of this crate's compile time. So only the loops that handle vectors belong inside
//! `vectorized!`, and helpers that handle none are merely `#[inline]`.

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
#[cfg(target_arch = "aarch64")]
pub(crate) mod fp16;
mod isa;
pub(crate) mod map;
pub(crate) mod math;
#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
#[cfg(target_arch = "x86_64")]
pub(crate) mod pairs;
pub(crate) mod portable;
#[cfg(test)]
mod tests;
mod token;
mod vector;

pub use isa::Isa;
pub use portable::Portable;
pub(crate) use token::for_each_vector;
pub use token::{MAX_LANES, STREAM_BYTES, Simd};
pub use vector::{Mask, Vector};
