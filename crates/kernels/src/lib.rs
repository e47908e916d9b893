//! Arithmetic on slices, for every instruction set, on a pool of threads.
//!
//! Values are stored in float16, bfloat16 or float32, computed in float32 and rounded once.
//! Kernels take [`Slice`]s, whose element type is known at run time, so that they are compiled
//! here once rather than in each caller. A kernel panics on mismatched lengths or types: callers
//! check what users give them.
//!
//! Each folder uses only those above it. The public modules are all exported from here, side by side.
//!
//! | Folder | Its job |
//! | --- | --- |
//! | `element` | Element types, and slices of them |
//! | `simd` | Instruction sets behind one interface, and elementary functions on their vectors |
//! | `runtime` | Threads, working memory and stopping |
//! | `access` | Reaching operands: in blocks, widened, strided, broadcast or under a window |
//! | `elementwise` | Activations, arithmetic, casts, selection, and chains of them |
//! | `summary` | Many values to few: reductions, rankings and measurements |
//! | `norm` | Batch, layer and RMS normalisation, and softmax |
//! | `signal` | Pooling, resampling and the Fourier transform |
//! | `product` | Matrix multiplication: microkernels, packed weights and the epilogue |
//! | `conv`, `attention`, `quantized` | What is built on products |
//! | `training` | Convolutions and linear layers whose weights change, and their gradients |

mod access;
pub mod attention;
pub mod conv;
mod element;
mod elementwise;
mod norm;
mod product;
pub mod quantized;
mod runtime;
mod signal;
pub mod simd;
mod summary;
#[cfg(test)]
mod testing;
pub mod training;

pub use access::operand::Operand;
pub use access::{operand, staging, strided, window};
pub use conv::transposed as conv_transpose;
pub use element::dtype::{Bool, DType, Element};
pub use element::float::Float;
pub use element::slice::{Slice, SliceMut};
pub use elementwise::{activation, binary, cast, chain, select};
pub use half::{bf16, f16};
pub use norm::{batch_norm, row_norm, softmax};
pub use product::{epilogue, gemm};
pub use runtime::aligned::{AlignedVec, return_free_memory};
pub use runtime::arena::packing_together;
pub use runtime::cpu::{Cpu, CpuError, Lender};
pub use runtime::scratch::Scratch;
pub use runtime::{fork, halt};
pub use signal::{fft, pooling, resample};
pub use simd::Isa;
pub use summary::finite::{all_finite, all_rows_finite};
pub use summary::magnitude::Magnitude;
pub use summary::outline::Outline;
pub use summary::{rank, reduce};
