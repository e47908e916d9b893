//! Compiled kernels and chosen engines on disk, so that a second process starts quickly.
//!
//! An entry is one file: a checksum of its key and its contents, and then the contents. Whatever goes
//! wrong here is a miss.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::{env, fs};

/// Names the folder, or is `off`.
const VARIABLE: &str = "HALFWISE_CUDA_CACHE";
const EXTENSION: &str = "halfwise-cuda";
/// Inputs of ever new shapes must not fill the disk.
const MAX_ENTRIES: usize = 10_000;

pub(crate) struct Cache {
    folder: Option<PathBuf>,
    scope: u64,
    pruned: Once,
}

impl Cache {
    /// Shares its entries with the processes that give the same `scope`.
    pub fn new(scope: impl Hash) -> Self {
        let path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let usual = || {
            let shared = path("XDG_CACHE_HOME").filter(|folder| folder.is_absolute());
            Some(shared.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("halfwise/cuda"))
        };
        Self::within(path(VARIABLE).or_else(usual).filter(|folder| folder != "off"), scope)
    }

    fn within(folder: Option<PathBuf>, scope: impl Hash) -> Self {
        Self { folder, scope: digest((env!("CARGO_PKG_VERSION"), scope)), pruned: Once::new() }
    }

    pub fn get(&self, key: impl Hash) -> Option<Vec<u8>> {
        let file = fs::read(self.folder.as_ref()?.join(self.name(&key))).ok()?;
        let (checksum, contents) = file.split_first_chunk()?;
        (*checksum == self.checksum(&key, contents)).then(|| contents.to_vec())
    }

    pub fn put(&self, key: impl Hash, contents: &[u8]) {
        let Some(folder) = &self.folder else { return };
        self.pruned.call_once(|| prune(folder, MAX_ENTRIES));
        let write = || -> io::Result<()> {
            fs::create_dir_all(folder)?;
            let mut file = tempfile::NamedTempFile::with_suffix_in(format!(".{EXTENSION}"), folder)?;
            file.write_all(&[&self.checksum(&key, contents), contents].concat())?;
            Ok(file.into_temp_path().persist(folder.join(self.name(&key)))?)
        };
        _ = write();
    }

    fn name(&self, key: impl Hash) -> String {
        format!("{:016x}.{EXTENSION}", digest((self.scope, key)))
    }

    fn checksum(&self, key: impl Hash, contents: &[u8]) -> [u8; 8] {
        digest((contents, self.scope, key)).to_le_bytes()
    }
}

/// It is the same in every process of one build.
fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Deletes all but the newest entries.
fn prune(folder: &Path, most: usize) {
    let paths = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut entries: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|it| it == EXTENSION)).collect();
    if entries.len() > most {
        entries.sort_by_cached_key(|path| path.metadata().and_then(|it| it.modified()).ok());
        entries.iter().rev().skip(most).for_each(|path| _ = fs::remove_file(path));
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn an_entry_is_found_only_whole_and_by_its_own_scope_and_key() {
        let folder = tempfile::tempdir().unwrap();
        let open = |scope| Cache::within(Some(folder.path().into()), scope);
        let (cache, path) = (open("a"), |key| folder.path().join(open("a").name(key)));
        cache.put(1, b"kernel");
        assert_eq!([open("a").get(1), open("b").get(1), cache.get(2)], [Some(b"kernel".into()), None, None]);
        let whole = fs::read(path(1)).unwrap();
        fs::write(path(2), &whole).unwrap();
        assert_eq!(cache.get(2), None);
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&whole[..at], &flipped] {
                fs::write(path(1), damaged).unwrap();
                assert_eq!(cache.get(1), None);
            }
        }
    }

    #[test]
    fn pruning_keeps_the_newest_entries_and_other_files() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, other) = (Cache::within(Some(folder.path().into()), ()), folder.path().join("notes.txt"));
        fs::File::create(&other).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        for key in 0..4u64 {
            cache.put(key, b"");
            let file = fs::File::options().write(true).open(folder.path().join(cache.name(key))).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1000 * (key + 1))).unwrap();
        }
        prune(folder.path(), 2);
        assert_eq!([0u64, 1, 2, 3].map(|key| cache.get(key).is_some()), [false, false, true, true]);
        assert!(other.exists());
    }
}
