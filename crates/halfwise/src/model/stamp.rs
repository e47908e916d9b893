//! Telling whether a file is still what it was when the model was opened.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use halfwise_graph::OpenFiles;

use crate::{Error, ErrorKind, Result};

/// A file's size and time of modification.
pub(super) struct Stamp {
    pub path: PathBuf,
    state: Option<(u64, Option<SystemTime>)>,
}

impl Stamp {
    pub fn of(path: PathBuf) -> Self {
        Self { state: state(fs::metadata(&path)), path }
    }

    /// Fails if the file has changed: the one that is `open`, or else the one at its path.
    pub fn check(&self, open: &OpenFiles) -> Result<()> {
        let (metadata, cause) = match open.0.get(&self.path) {
            Some(file) => (file.metadata(), "the file has been overwritten in place"),
            None => (fs::metadata(&self.path), "the file has changed or gone"),
        };
        if state(metadata) == self.state {
            return Ok(());
        }
        let message = format!("{cause} since the model was opened, and is needed again");
        Err(Error::new(ErrorKind::Io(io::ErrorKind::Other), message).context(self.path.display()))
    }

    pub fn open(&self) -> Result<(PathBuf, File)> {
        self.check(&OpenFiles::default())?;
        Ok((self.path.clone(), File::open(&self.path).map_err(|error| Error::io(&self.path, &error))?))
    }
}

fn state(metadata: io::Result<Metadata>) -> Option<(u64, Option<SystemTime>)> {
    metadata.ok().map(|metadata| (metadata.len(), metadata.modified().ok()))
}
