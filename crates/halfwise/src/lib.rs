//! Half precision for neural networks that is safe and really faster.
//!
//! Open a [`Model`] and run it in a [`Session`]. [`data`] reads photos and arrays for it, and [`ops`]
//! has operators that need no model. [`convert()`] writes a model in mixed precision, and [`compare`] finds
//! what is wrong with one that another tool converted. [`Limits`] and [`interruptible`] are for
//! models that are not trusted.

#![forbid(unsafe_code)]
#![deny(missing_docs, missing_debug_implementations)]

mod convert;
#[doc(hidden)]
pub mod cuda;
pub mod data;
mod dtype;
mod error;
mod files;
mod interrupt;
mod model;
pub mod ops;
mod render;
mod scalar;
mod session;
mod target;
mod tensor;
mod value;
mod verified;

pub use convert::{
    Baseline, CompareOptions, ConvertOptions, Culprit, Fault, Layer, OutputCheck, Progress, ProgressHandler,
    Range, Report, Samples, Size, Status, compare, convert,
};
pub use dtype::{DType, Element};
pub use error::{Error, ErrorKind, Result};
// For the command, which prints a model's text too.
#[doc(hidden)]
pub use halfwise_graph::Escaped;
pub use halfwise_graph::limits::Limits;
pub use halfwise_kernels::{Bool, bf16, f16};
pub use interrupt::interruptible;
pub use model::{Download, Model, ModelBuilder, Summary};
pub use scalar::{Number, cast};
pub use session::{Accumulate, Device, Guard, Hardware, Precision, Session, SessionBuilder, Step};
// For the command and the Python package, which write files too.
#[doc(hidden)]
pub use target::FilesInUse;
pub use tensor::{Tensor, TensorView, TensorViewMut};
pub use value::{Dim, Value, ValueInfo, ValueRef};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/running.md")]
#[doc = include_str!("../../../docs/ops.md")]
struct Manual;
