//! The one error type.

use std::fmt::{self, Display};
use std::io;

use halfwise_graph::TensorError;
use halfwise_kernels::CpuError;

/// The result of anything in halfwise that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. It displays as one line that names the file, node or input and the cause.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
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
}

impl Error {
    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: printable(&message.to_string()) }
    }

    pub(crate) fn wrong_type(message: impl Display) -> Self {
        Self::new(ErrorKind::Type, message)
    }

    pub(crate) fn wrong_value(message: impl Display) -> Self {
        Self::new(ErrorKind::Value, message)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<TensorError> for Error {
    fn from(error: TensorError) -> Self {
        Self::wrong_value(error)
    }
}

impl From<CpuError> for Error {
    fn from(error: CpuError) -> Self {
        Self::wrong_value(error)
    }
}

/// Escapes whatever would break a line, steer a terminal or reverse the text after it.
fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}
