//! Keeps an output from replacing a file that the same work needs.

use std::io;
use std::path::{self, Path, PathBuf};

use halfwise_graph::draft;

use crate::files::is_same_file;
use crate::{Error, ErrorKind, Model, Result};

impl Model {
    /// Refuses to write `target` if it is one of this model's files, by any path or link, or cannot be written.
    pub(crate) fn check_target(&self, target: &Path) -> Result<()> {
        FilesInUse::default().with_model("the source model", self).check_target(target)
    }
}

/// Files that no output may replace, each with what it is: `the source model`.
#[derive(Clone, Debug, Default)]
pub struct FilesInUse(pub Vec<(PathBuf, String)>);

impl FilesInUse {
    /// Adds files, which need not exist yet.
    #[must_use]
    pub fn with(mut self, role: &str, files: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        // A report may be saved after the working folder has changed.
        let absolute = |file: &Path| path::absolute(file).unwrap_or_else(|_| file.to_owned());
        self.0.extend(files.into_iter().map(|file| (absolute(file.as_ref()), role.to_owned())));
        self
    }

    /// Adds every file that `model` is read from.
    #[must_use]
    pub fn with_model(self, role: &str, model: &Model) -> Self {
        let files = model.files();
        self.with(&if files.len() > 1 { format!("part of {role}") } else { role.to_owned() }, files)
    }

    /// Refuses a target that is one of the files or cannot be written, so that no work is done in vain.
    pub fn check_target(&self, target: &Path) -> Result<()> {
        match self.0.iter().find(|(file, _)| is_same_file(file, target)) {
            Some((file, role)) => Err(refusal(target, &format!("{role} ({})", file.display()))),
            None => draft(target).map(drop).map_err(|error| write_failure(target, &error)),
        }
    }
}

/// `what` is what writing `target` would replace.
pub(crate) fn refusal(target: &Path, what: &str) -> Error {
    Error::wrong_value(format!("cannot write {}: it is {what}; choose another name", target.display()))
}

pub(crate) fn write_failure(target: &Path, error: &io::Error) -> Error {
    Error::new(ErrorKind::Io(error.kind()), format!("cannot write {}: {error}", target.display()))
}
