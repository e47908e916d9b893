//! What to convert to, and how to follow the work.

use std::collections::HashSet;
use std::fmt;
use std::ops::ControlFlow;

use halfwise_kernels::halt::Halt;

use crate::{DType, Error, Result, Samples};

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
    /// The number of threads. The default is every core that the process may use.
    pub threads: Option<usize>,
    /// Told how the work advances.
    pub progress: Option<ProgressHandler<'a>>,
    /// The only nodes that may be in half precision, for a session that saves its types.
    pub(crate) only_half: Option<HashSet<String>>,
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
            only_half: None,
        }
    }
}

/// The options of [`compare`](crate::compare).
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct CompareOptions<'a> {
    /// The largest relative L2 error of an output. The default follows the candidate's half type.
    pub tolerance: Option<f64>,
    /// The number of threads. The default is every core that the process may use.
    pub threads: Option<usize>,
    /// Told how the work advances.
    pub progress: Option<ProgressHandler<'a>>,
}

/// The tolerance that was asked for, or the default.
pub(crate) fn tolerance(asked: Option<f64>, half: DType) -> Result<f64> {
    match asked.unwrap_or(if half == DType::BF16 { 4e-2 } else { 5e-3 }) {
        tolerance if tolerance >= 0.0 && tolerance.is_finite() => Ok(tolerance),
        wrong => Err(Error::wrong_value(format!(
            "the tolerance is {wrong}, but must be a finite number from 0 up"
        ))),
    }
}

/// How far the work has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// What is being done, such as `verifying`.
    pub stage: &'a str,
    /// The samples that this stage has finished.
    pub done: usize,
    /// The samples that it has in all, if that is known.
    pub total: Option<usize>,
}

/// A function that is told of [`Progress`].
pub struct ProgressHandler<'a>(Box<dyn FnMut(Progress) -> ControlFlow<()> + Send + 'a>);

impl<'a> ProgressHandler<'a> {
    /// `handler` is called on the caller's thread, and always once before anything is written. If it
    /// breaks, the work ends with an [`Interrupted`](crate::ErrorKind::Interrupted) error.
    pub fn new(handler: impl FnMut(Progress) -> ControlFlow<()> + Send + 'a) -> Self {
        Self(Box::new(handler))
    }
}

impl fmt::Debug for ProgressHandler<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProgressHandler").finish_non_exhaustive()
    }
}

/// Tells the handler, if there is one.
pub(super) struct Reporter<'a>(pub Option<ProgressHandler<'a>>);

impl Reporter<'_> {
    pub fn tell(&mut self, stage: &str, done: usize, total: Option<usize>) -> Result<()> {
        match self.0.as_mut().map(|handler| handler.0(Progress { stage, done, total })) {
            Some(ControlFlow::Break(())) => Err(Halt::Interrupted.into()),
            _ => Ok(()),
        }
    }
}
