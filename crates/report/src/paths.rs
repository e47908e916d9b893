//! Tells whether two paths lead to one file.

use std::iter::successors;
use std::path::{self, Path, PathBuf};

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// Whether both lead to one file, by any path or link, or will once it is written.
pub(crate) fn is_same_file(a: &Path, b: &Path) -> bool {
    // The library opens both, and opening a pipe would wait for its writer.
    if a.is_file() && b.is_file() {
        return same_file::is_same_file(a, b).unwrap_or(false);
    }
    destination(a).is_some_and(|a| Some(a) == destination(b))
}

/// The real path of a file that need not exist, if its folder does.
fn destination(path: &Path) -> Option<PathBuf> {
    let follow = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    let last = successors(path::absolute(path).ok(), follow).take(MOST_LINKS).last()?;
    Some(last.parent()?.canonicalize().ok()?.join(last.file_name()?))
}
