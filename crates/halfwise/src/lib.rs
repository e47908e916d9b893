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
mod feeds;
mod interrupt;
mod model;
pub mod ops;
mod scalar;
mod session;
mod tensor;
mod text;
mod value;

pub use convert::{CompareOptions, ConvertOptions, Samples, compare, convert};
pub use halfwise_convert::{Progress, ProgressHandler};
// For the command, which times runs.
#[doc(hidden)]
pub use halfwise_engine::{Overhead, Overheads};
// For the command, which prints a model's text too.
#[doc(hidden)]
pub use halfwise_graph::Escaped;
pub use halfwise_graph::limits::Limits;
pub use halfwise_graph::onnx::Metadata;
pub use halfwise_kernels::{Bool, bf16, f16};
// For the command and the Python package, which write files too.
#[doc(hidden)]
pub use halfwise_report::FilesInUse;
pub use halfwise_report::{
    Baseline, Culprit, DType, Element, Error, ErrorKind, Fault, Layer, OutputCheck, Range, Report, Result,
    Size, Status,
};
pub use halfwise_session::{Accumulate, Guard, Precision};
pub use interrupt::interruptible;
pub use model::{Download, Model, ModelBuilder, Summary};
pub use scalar::{Number, cast};
pub use session::{Device, Hardware, Session, SessionBuilder, Step, Stream};
pub use tensor::{Tensor, TensorView, TensorViewMut};
pub use text::{Keys, Maps, Strings};
pub use value::{Dim, Value, ValueInfo, ValueRef};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/running.md")]
#[doc = include_str!("../../../docs/ops.md")]
struct Manual;
