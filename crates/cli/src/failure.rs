//! Why the command failed.

use std::{fmt, io};

pub type Result<T> = std::result::Result<T, Failure>;

/// One line for standard error, and the exit status.
pub struct Failure {
    message: String,
    pub status: u8,
}

impl Failure {
    pub fn new(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), status: 2 }
    }

    /// The work was done, and the tolerance was missed.
    pub fn tolerance(message: impl fmt::Display) -> Self {
        Self { status: 1, ..Self::new(message) }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<halfwise::Error> for Failure {
    fn from(error: halfwise::Error) -> Self {
        if error.kind() == halfwise::ErrorKind::Tolerance { Self::tolerance(error) } else { Self::new(error) }
    }
}

/// The library does all other reading and writing.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(format!("cannot write to standard output: {error}"))
    }
}

impl From<clap::Error> for Failure {
    fn from(error: clap::Error) -> Self {
        let text = error.to_string();
        let is_usage = |line: &&str| line.starts_with("Usage:") || line.starts_with("For more information");
        let lines =
            text.lines().take_while(|line| !is_usage(line)).map(str::trim).filter(|line| !line.is_empty());
        let message = lines.collect::<Vec<_>>().join(" ").replace(" tip: ", "; ");
        Self::new(format!("{} (see --help)", message.trim_start_matches("error: ")))
    }
}
