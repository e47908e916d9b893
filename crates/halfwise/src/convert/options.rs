//! The options of a conversion and of a comparison.

use halfwise_convert::ProgressHandler;

use crate::{DType, Samples};

/// The options of [`convert`](crate::convert()).
#[derive(Debug)]
#[non_exhaustive]
pub struct ConvertOptions<'a> {
    /// Inputs like those that the model will meet. Without them the result is unverified.
    pub calibration: Option<Samples<'a>>,
    /// [`DType::F16`], the default, or [`DType::BF16`].
    pub to: DType,
    /// The largest relative L2 error of an output. The default is 5e-3 for float16 and 4e-2 for bfloat16.
    pub tolerance: Option<f64>,
    /// Globs of the names or operators of nodes that must stay in float32. They win over `force_half`.
    pub keep_f32: Vec<String>,
    /// Globs of the names or operators of nodes that go to half precision wherever ONNX allows, safe or not.
    pub force_half: Vec<String>,
    /// Whether float32 inputs and outputs become half precision too.
    pub half_io: bool,
    /// Whether any status but [`Verified`](crate::Status::Verified) counts as a missed tolerance, so that
    /// nothing is written.
    pub require_verified: bool,
    /// The number of threads. The default is one for each physical core that the process may use.
    pub threads: Option<usize>,
    /// Told how the work advances.
    pub progress: Option<ProgressHandler<'a>>,
}

impl Default for ConvertOptions<'_> {
    fn default() -> Self {
        Self {
            calibration: None,
            to: DType::F16,
            tolerance: None,
            keep_f32: Vec::new(),
            force_half: Vec::new(),
            half_io: false,
            require_verified: false,
            threads: None,
            progress: None,
        }
    }
}

/// The options of [`compare`](crate::compare).
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct CompareOptions<'a> {
    /// The largest relative L2 error of an output. The default follows the candidate's half type.
    pub tolerance: Option<f64>,
    /// The number of threads. The default is one for each physical core that the process may use.
    pub threads: Option<usize>,
    /// Told how the work advances.
    pub progress: Option<ProgressHandler<'a>>,
}
