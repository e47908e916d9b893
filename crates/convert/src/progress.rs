//! How a caller follows the work, and stops it.

use std::fmt;
use std::ops::ControlFlow;

use halfwise_kernels::halt::Halt;
use halfwise_report::Result;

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
    /// breaks, the work ends with an [`Interrupted`](halfwise_report::ErrorKind::Interrupted) error.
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
pub(crate) struct Reporter<'a>(pub Option<ProgressHandler<'a>>);

impl Reporter<'_> {
    pub fn tell(&mut self, stage: &str, done: usize, total: Option<usize>) -> Result<()> {
        match self.0.as_mut().map(|handler| handler.0(Progress { stage, done, total })) {
            Some(ControlFlow::Break(())) => Err(Halt::Interrupted.into()),
            _ => Ok(()),
        }
    }
}
