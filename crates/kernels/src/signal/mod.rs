//! Kernels for images and sound that have no weights.

pub mod fft;
pub mod pooling;
pub mod resample;
