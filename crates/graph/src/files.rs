//! Files that appear whole or not at all.

use std::io;
use std::path::Path;

pub use atomic_write_file::AtomicWriteFile as Draft;

/// A file that takes the place of `path` once it is committed. Until then it has no name, where the
/// file system allows that, so even a killed process leaves nothing behind.
pub fn draft(path: &Path) -> io::Result<Draft> {
    Draft::options().read(true).open(path)
}
