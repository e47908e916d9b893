//! Converting a model to mixed precision, and comparing one with its float32 original.
//!
//! Choosing types is the job of `halfwise-amp`. Here the samples are stored, models are run on them,
//! and what was found is put into a [`Report`].

mod attempt;
mod census;
mod comparison;
mod conversion;
mod measured;
mod options;
mod outputs;
mod part;
mod patterns;
mod prepare;
mod reference;
mod report;
mod run;
mod samples;
mod spool;
mod verification;

pub(crate) use census::{TypedNode, typed_nodes};
pub use comparison::compare;
pub use conversion::convert;
pub(crate) use options::tolerance;
pub use options::{CompareOptions, ConvertOptions, Progress, ProgressHandler};
pub(crate) use outputs::as_f64;
pub use report::{Baseline, Culprit, Fault, Layer, OutputCheck, Range, Report, Size, Status};
pub use samples::Samples;
