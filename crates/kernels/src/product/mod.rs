//! Matrix multiplication, and the parts of it that convolution and attention share.

mod balance;
pub mod epilogue;
pub mod gemm;
pub mod microkernel;
pub mod packed;
