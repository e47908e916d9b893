//! One repository's folder in the cache of `huggingface_hub`.
//!
//! ```text
//! models--OWNER--REPO/blobs/ETAG               a file's bytes, or ETAG.incomplete until they are checked
//! models--OWNER--REPO/snapshots/COMMIT/PATH    a link to a blob
//! models--OWNER--REPO/refs/REVISION            the commit that a branch or a tag was last seen at
//! models--OWNER--REPO/.halfwise/REVISION/PATH  the commit that halfwise last opened that model from
//! .locks/models--OWNER--REPO/ETAG.lock         locked by whoever writes that blob
//! ```

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::name::is_plain_word;
use super::retry::{POLL_INTERVAL, pause};
use super::url::escaped;
use crate::{Error, Result};

pub struct HubCache {
    folder: PathBuf,
    locks: PathBuf,
}

impl HubCache {
    pub fn new(root: &Path, repository: &str) -> Self {
        let name = format!("models--{}", repository.replace('/', "--"));
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    /// The commit that `revision` was last seen at.
    pub fn reference(&self, revision: &str) -> CommitFile {
        CommitFile(self.folder.join("refs").join(revision))
    }

    /// The commit that `file` was last opened from. The reference does not tell, because it moves on
    /// when any program downloads any other file of the repository.
    pub fn last_opened(&self, revision: &str, file: &str) -> CommitFile {
        CommitFile(self.folder.join(".halfwise").join(escaped(revision)).join(file))
    }

    /// Puts `file` in the snapshot of `commit`. Unless its blob is there, `complete` must finish writing that.
    pub fn add(
        &self,
        commit: &str,
        file: &str,
        blob_name: &str,
        complete: impl FnOnce(&mut File) -> Result<()>,
    ) -> Result<()> {
        let (entry, blob) = (self.snapshot(commit).join(file), self.folder.join("blobs").join(blob_name));
        create_parent(&entry)?;
        let lock = self.lock(blob_name);
        if !blob.is_file() {
            // Some network file systems have no locks. There, each writer needs a file of its own.
            if lock.is_some() { write_resumably(&blob, complete) } else { write_whole(&blob, complete) }?;
        }
        if entry.is_file() {
            return Ok(());
        }
        // A link may have outlived its blob.
        let _ = fs::remove_file(&entry);
        let target = format!("{}blobs/{blob_name}", "../".repeat(file.split('/').count() + 1));
        match symlink(&target, &entry).or_else(|_| fs::hard_link(&blob, &entry)) {
            Err(_) if !entry.is_file() => write_whole(&entry, |copy| {
                let copied = File::open(&blob).and_then(|mut blob| io::copy(&mut blob, copy));
                copied.map(drop).map_err(|error| Error::io(&entry, &error))
            }),
            _ => Ok(()),
        }
    }

    /// Waits for any other writer of the blob. The lock ends with the file, or with the process.
    fn lock(&self, blob_name: &str) -> Option<File> {
        fs::create_dir_all(&self.locks).ok()?;
        loop {
            // It is opened anew each time, because the holder may delete it.
            let file = open_or_create(&self.locks.join(format!("{blob_name}.lock"))).ok()?;
            match file.try_lock() {
                Ok(()) => return Some(file),
                Err(TryLockError::WouldBlock) => pause(POLL_INTERVAL),
                Err(TryLockError::Error(_)) => return None,
            }
        }
    }
}

/// A file that holds the name of a commit.
pub struct CommitFile(PathBuf);

impl CommitFile {
    pub fn read(&self) -> Option<String> {
        Some(fs::read_to_string(&self.0).ok()?.trim().to_owned()).filter(|commit| is_plain_word(commit))
    }

    /// A cache that is read-only still serves its models, so this never fails.
    pub fn write(&self, commit: &str) {
        if self.read().as_deref() != Some(commit) {
            let failed = |error| Error::io(&self.0, &error);
            let _ = write_whole(&self.0, |file| file.write_all(commit.as_bytes()).map_err(failed));
        }
    }
}

/// Makes `path` appear complete or not at all.
pub fn write_whole(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let failed = |error| Error::io(path, &error);
    create_parent(path)?;
    let mut draft = halfwise_graph::draft(path).map_err(failed)?;
    write(&mut draft)?;
    draft.commit().map_err(failed)
}

/// Likewise, but what `complete` leaves unfinished waits under another name for the next run.
fn write_resumably(path: &Path, complete: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let partial = path.with_added_extension("incomplete");
    let failed = |error| Error::io(&partial, &error);
    create_parent(path)?;
    let mut file = open_or_create(&partial).map_err(failed)?;
    let outcome = complete(&mut file);
    if outcome.is_err() && file.metadata().is_ok_and(|metadata| metadata.len() == 0) {
        let _ = fs::remove_file(&partial);
    }
    outcome?;
    file.sync_all().and_then(|()| fs::rename(&partial, path)).map_err(failed)
}

fn open_or_create(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}

fn create_parent(path: &Path) -> Result<()> {
    let folder = path.parent().expect("the path ends in a file name");
    fs::create_dir_all(folder).map_err(|error| Error::io(folder, &error))
}

#[cfg(unix)]
use std::os::unix::fs::symlink;

/// Windows lets few users make one.
#[cfg(not(unix))]
fn symlink(_: &str, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
