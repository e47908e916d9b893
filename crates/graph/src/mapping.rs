//! Files as shared bytes that cost memory only while they are being read.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use halfwise_kernels::fork::Lock;
use memmap2::Mmap;

use crate::Error;

/// The live maps by address. `Bytes` hides its owner, and only a file's pages may be discarded.
static MAPS: Lock<BTreeMap<usize, Arc<Mmap>>> = Lock::new(BTreeMap::new());

struct Mapping(Arc<Mmap>);

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        MAPS.with(|maps| maps.remove(&self.0.as_ptr().addr()));
    }
}

/// Maps a file, which must not be cut or changed in place while any slice of the result lives.
/// An error names the file.
pub fn map_file(path: impl AsRef<Path>) -> Result<Bytes, Error> {
    let path = path.as_ref();
    map(path).map_err(|error| error.within(path.display()))
}

fn map(path: &Path) -> Result<Bytes, Error> {
    // Asked before opening, because opening a pipe waits for its writer.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        let kind = if metadata.is_dir() { "a folder" } else { "a pipe or a device" };
        return Err(Error::new(format!("it is {kind}, not a file")));
    }
    map_open(&File::open(path)?)
}

/// Like [`map_file`], for a file that is open for reading.
pub fn map_open(file: &File) -> Result<Bytes, Error> {
    // SAFETY: the map is read-only. No program can stop another from changing the file, so maps are
    // held only while a model is prepared or checked, and halfwise itself replaces files by renaming.
    let map = Arc::new(unsafe { Mmap::map(file) }?);
    MAPS.with(|maps| maps.insert(map.as_ptr().addr(), Arc::clone(&map)));
    Ok(Bytes::from_owner(Mapping(map)))
}

/// Files that are held open, by the paths that they had then.
#[derive(Debug, Default)]
pub struct OpenFiles(pub HashMap<PathBuf, File>);

impl OpenFiles {
    /// Like [`map_file`], if `path` is among them.
    pub fn map(&self, path: &Path) -> Option<Result<Bytes, Error>> {
        self.0.get(path).map(|file| map_open(file).map_err(|error| error.within(path.display())))
    }
}

/// Lets the system take back the pages under `bytes`, if they come from [`map_file`]. They stay
/// readable.
pub fn release_pages(bytes: &[u8]) {
    let address = bytes.as_ptr().addr();
    let nearest = MAPS.with(|maps| maps.range(..=address).next_back().map(|(_, map)| Arc::clone(map)));
    let Some(map) = nearest.filter(|_| !bytes.is_empty()) else { return };
    let offset = address - map.as_ptr().addr();
    if offset + bytes.len() > map.len() {
        return;
    }
    // SAFETY: the range lies in a read-only map of a file, so the next read brings back the same bytes.
    // If the advice is refused, the pages merely stay.
    #[cfg(unix)]
    let _ = unsafe { map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, offset, bytes.len()) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_that_is_no_file_is_left_alone() {
        let bytes = vec![7; 1 << 20];
        release_pages(&bytes);
        assert!(bytes.iter().all(|&byte| byte == 7));
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn released_pages_leave_memory_and_stay_readable() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, vec![7; 1 << 20]).unwrap();
        let bytes = map_file(&file).unwrap();
        let resident_kib = || {
            let maps = fs::read_to_string("/proc/self/smaps").unwrap();
            let (_, entry) = maps.split_once(file.path().to_str().unwrap()).unwrap();
            entry.split_whitespace().skip_while(|&word| word != "Rss:").nth(1).unwrap().to_owned()
        };
        for _ in 0..2 {
            assert!(bytes.iter().all(|&byte| byte == 7));
            assert_eq!(resident_kib(), "1024");
            release_pages(&bytes[1..]);
            assert_eq!(resident_kib(), "0");
        }
    }
}
