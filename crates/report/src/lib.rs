//! What halfwise tells its caller: an [`Error`] or a [`Report`], and the [`DType`]s that they name.
//!
//! The `halfwise` crate re-exports these types. What only the other crates need of them is hidden from its docs.

#![forbid(unsafe_code)]
#![deny(missing_docs, missing_debug_implementations)]

mod constructors;
mod dtype;
mod error;
mod files_in_use;
mod paths;
mod render;
mod report;
mod target;

pub use dtype::{DType, Element};
pub use error::{Error, ErrorKind, Result, within_limits};
pub use files_in_use::FilesInUse;
pub use report::{Baseline, Culprit, Fault, Layer, OutputCheck, Range, Report, Size, Status};
pub use target::{write_failure, write_whole_file};
