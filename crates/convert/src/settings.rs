//! What a caller asks for. The `halfwise` crate documents each field, in its options.

use std::collections::HashSet;

use halfwise_report::{DType, Error, Result};

pub struct ConvertSettings {
    pub to: DType,
    pub tolerance: Option<f64>,
    pub keep_f32: Vec<String>,
    pub force_half: Vec<String>,
    pub half_io: bool,
    pub require_verified: bool,
    pub threads: Option<usize>,
    /// The only nodes that may be in half precision, for a session that saves its types.
    pub only_half: Option<HashSet<String>>,
}

pub struct CompareSettings {
    pub tolerance: Option<f64>,
    pub threads: Option<usize>,
}

/// The tolerance that was asked for, or the default.
pub fn tolerance(asked: Option<f64>, half: DType) -> Result<f64> {
    match asked.unwrap_or(if half == DType::BF16 { 4e-2 } else { 5e-3 }) {
        tolerance if tolerance >= 0.0 && tolerance.is_finite() => Ok(tolerance),
        wrong => Err(Error::wrong_value(format!(
            "the tolerance is {wrong}, but must be a finite number from 0 up"
        ))),
    }
}
