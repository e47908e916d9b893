//! Files that appear whole or not at all.

use std::io::{self, ErrorKind};
use std::path::Path;

pub use atomic_write_file::AtomicWriteFile as Draft;

/// A file that takes the place of `path` once it is committed. Until then it has no name, where the
/// file system allows that, so even a killed process leaves nothing behind.
pub fn draft(path: &Path) -> io::Result<Draft> {
    check_replaceable(path)?;
    Draft::options().read(true).open(path)
}

fn check_replaceable(path: &Path) -> io::Result<()> {
    let has_no_folder = || path.parent().is_some_and(|folder| folder != "" && !folder.exists());
    let (kind, cause) = match path.metadata() {
        Ok(found) if found.is_dir() => (ErrorKind::IsADirectory, "it is a folder"),
        Ok(found) if !found.is_file() => (ErrorKind::InvalidInput, "it is a pipe or a device, not a file"),
        // A draft would take `model.onnx/` for `model.onnx`.
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        Err(_) if has_no_folder() => (ErrorKind::NotFound, "its folder does not exist"),
        _ => return Ok(()),
    };
    Err(io::Error::new(kind, cause))
}
