//! The files that some work reads or writes.

use std::path::{self, Path, PathBuf};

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

    /// Adds all the `files` that one model is read from.
    #[must_use]
    pub fn with_model(self, role: &str, files: &[PathBuf]) -> Self {
        self.with(&if files.len() > 1 { format!("part of {role}") } else { role.to_owned() }, files)
    }
}
