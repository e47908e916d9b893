//! Half precision for neural networks that is safe and really faster.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod dtype;
mod error;
pub mod ops;
mod scalar;
mod tensor;

pub use dtype::{DType, Element};
pub use error::{Error, ErrorKind, Result};
pub use halfwise_kernels::{Bool, bf16, f16};
pub use scalar::{Number, cast};
pub use tensor::{Tensor, TensorView, TensorViewMut};
