//! Converts a model to mixed precision, and compares one with its float32 original.
//!
//! Choosing types is the job of `halfwise-amp`. Here the samples are stored, models are run on them,
//! and what was found is put into a report.

#![forbid(unsafe_code)]

mod attempt;
mod census;
mod comparison;
mod conversion;
mod measured;
mod outputs;
mod part;
mod patterns;
mod prepare;
mod progress;
mod reference;
mod run;
mod samples;
mod settings;
mod spool;
mod stored_model;
mod verification;
mod verified;

pub use comparison::compare;
pub use conversion::convert;
pub use progress::{Progress, ProgressHandler};
pub use samples::{Calibration, SampleReader};
pub use settings::{CompareSettings, ConvertSettings, tolerance};
pub use spool::NamedTensors;
pub use stored_model::StoredModel;
pub use verified::{Record, RowRanges};
