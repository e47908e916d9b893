//! The one error type.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;

use halfwise_graph::limits::{self, Limits};
use halfwise_graph::{Escaped, TensorError};
use halfwise_kernels::CpuError;
use halfwise_kernels::halt::{self, Halt};

use crate::Report;

/// The result of anything in halfwise that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. It displays as one line that names the file, node or input and the cause.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    report: Option<Box<Report>>,
    is_unsupported: bool,
}

/// What kind of failure an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or an input has the wrong element type.
    Type,
    /// An argument or an input has the wrong name, shape or value.
    Value,
    /// A file or the network could not be read or written.
    Io(io::ErrorKind),
    /// The model is malformed, or needs something that halfwise lacks.
    Model,
    /// The model failed while running.
    Run,
    /// The GPU cannot be used, as when its driver or a library is missing.
    Device,
    /// A conversion could not meet its tolerance, or was required to be verified and is not. Nothing was written.
    Tolerance,
    /// A float16 value overflowed, and the session's guard is `Guard::Raise`.
    Overflow,
    /// A checked result was beyond the tolerance, and the session's guard is `Guard::Raise`.
    Precision,
    /// The caller stopped the work, through `interruptible` or a `ProgressHandler`.
    Interrupted,
}

impl Error {
    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What was measured, if the kind is [`ErrorKind::Tolerance`].
    pub fn report(&self) -> Option<&Report> {
        self.report.as_deref()
    }
}

#[doc(hidden)]
impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self {
            kind,
            message: Escaped(&shortened(message.to_string())).to_string(),
            report: None,
            is_unsupported: false,
        }
    }

    pub fn wrong_type(message: impl Display) -> Self {
        Self::new(ErrorKind::Type, message)
    }

    pub fn wrong_value(message: impl Display) -> Self {
        Self::new(ErrorKind::Value, message)
    }

    pub fn bad_model(message: impl Display) -> Self {
        Self::new(ErrorKind::Model, message)
    }

    pub fn missed_tolerance(message: impl Display, report: Report) -> Self {
        Self { report: Some(Box::new(report)), ..Self::new(ErrorKind::Tolerance, message) }
    }

    pub fn in_run(error: halfwise_graph::Error) -> Self {
        Self { is_unsupported: error.is_unsupported(), ..Self::new(ErrorKind::Run, error) }
    }

    /// Whether a valid run failed for want of something in halfwise, so that another engine might succeed.
    pub fn is_unsupported(&self) -> bool {
        self.is_unsupported
    }

    pub fn on_device(error: halfwise_graph::Error) -> Self {
        Self::new(ErrorKind::Device, error)
    }

    pub fn io(path: &Path, error: &io::Error) -> Self {
        Self::new(ErrorKind::Io(error.kind()), error).context(path.display())
    }

    /// Says where it happened: in which file or input.
    pub fn context(self, place: impl Display) -> Self {
        Self { message: Self::new(self.kind, format!("{place}: {}", self.message)).message, ..self }
    }
}

/// Does `work` under `limits`, and makes an error of an interruption or a lack of memory.
pub fn within_limits<R>(limits: Limits, work: impl FnOnce() -> Result<R>) -> Result<R> {
    limits::enforce(limits, || halt::catch(work))?
}

/// A name or a list from a model may be megabytes long. The place and the cause are at the two ends.
fn shortened(mut message: String) -> String {
    const END_LEN: usize = 2000;
    if message.len() > 3 * END_LEN {
        let [start, end] = [END_LEN, message.len() - END_LEN].map(|at| message.floor_char_boundary(at));
        message.replace_range(start..end, " … ");
    }
    message
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

// These name types of the inner crates, which are not part of the API.
#[doc(hidden)]
impl From<TensorError> for Error {
    fn from(error: TensorError) -> Self {
        Self::wrong_value(error)
    }
}

#[doc(hidden)]
impl From<Halt> for Error {
    fn from(halt: Halt) -> Self {
        Self::new(if halt == Halt::Interrupted { ErrorKind::Interrupted } else { ErrorKind::Run }, halt)
    }
}

#[doc(hidden)]
impl From<CpuError> for Error {
    fn from(error: CpuError) -> Self {
        Self::wrong_value(error)
    }
}

#[doc(hidden)]
impl From<halfwise_graph::Error> for Error {
    fn from(error: halfwise_graph::Error) -> Self {
        Self::new(error.io_kind().map_or(ErrorKind::Model, ErrorKind::Io), error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn context_changes_only_the_message() {
        let error = Error::in_run(halfwise_graph::Error::unsupported("no such mode")).context("state");
        assert_eq!((error.kind(), error.is_unsupported()), (ErrorKind::Run, true));
        assert_eq!(error.to_string(), "state: no such mode");
    }
}
