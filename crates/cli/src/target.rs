//! Files that a command will write.

use std::path::{Path, PathBuf};

use crate::{Failure, Result};

/// Refuses a target that cannot be written or is one of the command's `others`, before any work is done.
pub fn check<'a>(path: &Path, others: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let real = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    let cause = if path.is_dir() {
        "it is a folder"
    } else if path.parent().is_some_and(|folder| folder != "" && !folder.is_dir()) {
        "its folder does not exist"
    } else if path.exists() && !path.is_file() {
        "it is not a regular file"
    } else if others.into_iter().any(|other| real(other) == real(path)) {
        "it is also used by this run"
    } else {
        return Ok(());
    };
    Err(Failure::new(format!("cannot write {}: {cause}", path.display())))
}
