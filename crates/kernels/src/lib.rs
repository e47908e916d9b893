//! Arithmetic on slices, for every instruction set, on a pool of threads.
//!
//! Values are stored in float16, bfloat16 or float32, computed in float32 and rounded once.
//! Kernels take [`Slice`]s, whose element type is known at run time, so that they are compiled
//! here once rather than in each caller. A kernel panics on mismatched lengths or types: callers
//! check what users give them.

pub mod activation;
mod aligned;
pub mod attention;
pub mod batch_norm;
pub mod binary;
pub mod cast;
pub mod conv;
pub mod conv_transpose;
pub mod convert;
mod cpu;
mod disjoint;
mod dtype;
pub mod epilogue;
pub mod fft;
mod finite;
mod float;
pub mod fork;
pub mod gemm;
pub mod halt;
mod lanes;
mod magnitude;
mod math;
pub mod operand;
mod outline;
pub mod pool;
pub mod quantized;
pub mod rank;
pub mod reduce;
pub mod resample;
pub mod row_norm;
mod scratch;
pub mod select;
pub mod simd;
mod slice;
pub mod softmax;
mod stream;
pub mod strided;
#[cfg(test)]
mod testing;
pub mod window;
mod workers;

pub use aligned::{AlignedVec, return_free_memory};
pub use cpu::{Cpu, CpuError};
pub use dtype::{Bool, DType, Element};
pub use finite::all_finite;
pub use float::Float;
pub use half::{bf16, f16};
pub use magnitude::Magnitude;
pub use operand::Operand;
pub use outline::Outline;
pub use scratch::Scratch;
pub use simd::Isa;
pub use slice::{Slice, SliceMut};
