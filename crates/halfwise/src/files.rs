//! Reading text and writing files whole.

use std::iter::successors;
use std::path::{self, Path, PathBuf};
use std::{fs, io};

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    decode_text(&fs::read(path)?)
}

/// Reads UTF-8, or what a byte-order mark names.
pub(crate) fn decode_text(bytes: &[u8]) -> io::Result<String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "it is not UTF-8 text")),
    }
}

/// Makes `path` appear complete or not at all.
pub(crate) fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut fs::File) -> io::Result<()>,
) -> io::Result<()> {
    let mut draft = halfwise_graph::draft(path)?;
    write(&mut draft)?;
    draft.commit()
}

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
