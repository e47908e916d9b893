//! Reading text and writing files whole.

use std::path::Path;
use std::{fs, io};

use tempfile::NamedTempFile;

/// Reads UTF-8, or what a byte-order mark names.
pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    match encoding_rs::UTF_8.decode(&fs::read(path)?) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "it is not UTF-8 text")),
    }
}

/// Makes `path` appear complete or not at all.
pub(crate) fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut NamedTempFile) -> io::Result<()>,
) -> io::Result<()> {
    // Made by hand so that it gets the usual permissions, not those of a private file.
    let mut partial = tempfile::Builder::new()
        .suffix(".partial")
        .make_in(path.parent().unwrap_or(path), |path| fs::File::create_new(path))?;
    write(&mut partial)?;
    partial.as_file().sync_all()?;
    partial.persist(path).map(drop).map_err(|failure| failure.error)
}
