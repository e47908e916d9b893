//! Keeps an output from replacing a file that the same work needs.

use std::io::{self, Write};
use std::path::Path;

use halfwise_graph::{Draft, draft};

use crate::paths::is_same_file;
use crate::{Error, ErrorKind, FilesInUse, Result};

impl FilesInUse {
    /// Refuses a target that is one of the files or cannot be written, so that no work is done in vain.
    pub fn check_target(&self, target: &Path) -> Result<()> {
        match self.0.iter().find(|(file, _)| is_same_file(file, target)) {
            Some((file, role)) => Err(refusal(target, &format!("{role} ({})", file.display()))),
            None => draft(target).map(drop).map_err(|error| write_failure(target, &error)),
        }
    }
}

/// Makes `target` appear complete or not at all.
pub fn write_whole_file(target: &Path, contents: &[u8]) -> Result<()> {
    let write = |mut draft: Draft| draft.write_all(contents).and_then(|()| draft.commit());
    draft(target).and_then(write).map_err(|error| write_failure(target, &error))
}

/// `what` is what writing `target` would replace.
pub(crate) fn refusal(target: &Path, what: &str) -> Error {
    Error::wrong_value(format!("cannot write {}: it is {what}; choose another name", target.display()))
}

/// Says that `target` could not be written.
pub fn write_failure(target: &Path, error: &io::Error) -> Error {
    Error::new(ErrorKind::Io(error.kind()), format!("cannot write {}: {error}", target.display()))
}
