//! Which files make up a model, and how to tell that each has arrived whole.

use std::path::Path;

use halfwise_graph::{Bytes, map_file, onnx};

use super::name::is_plain_path;
use crate::model::timm::{self, CONFIG_FILE, Config, WEIGHTS_FILE};
use crate::{Error, Result};

/// Catches the log-in page of a proxy, and a cut-off answer from a server that sends no length.
type FileCheck = dyn Fn(Bytes) -> Result<(), String>;

/// Files that must all come from one commit.
#[derive(Clone, Copy)]
pub(crate) enum FileSet<'a> {
    Timm,
    /// An ONNX file and its external data.
    Onnx(&'a str),
    /// One file, and its check.
    File(&'a str, fn(Bytes) -> Result<(), String>),
}

pub(super) struct RemoteFile {
    /// The path in the repository.
    pub file: String,
    pub check: Box<FileCheck>,
}

impl RemoteFile {
    fn new(file: &str, check: impl Fn(Bytes) -> Result<(), String> + 'static) -> Self {
        Self { file: file.to_owned(), check: Box::new(check) }
    }
}

impl FileSet<'_> {
    pub(super) fn first(self) -> RemoteFile {
        match self {
            Self::Timm => RemoteFile::new(CONFIG_FILE, timm::check_config),
            Self::Onnx(file) => RemoteFile::new(file, |bytes| {
                onnx::external_files(&bytes).map(drop).map_err(|it| it.to_string())
            }),
            Self::File(file, check) => RemoteFile::new(file, check),
        }
    }

    /// The other files, once `folder` has the first.
    pub(super) fn rest(self, folder: &Path) -> Result<Vec<RemoteFile>> {
        match self {
            Self::Timm => {
                // An architecture that will be refused is not worth its weights.
                Config::read(&folder.join(CONFIG_FILE))?;
                Ok(vec![RemoteFile::new(WEIGHTS_FILE, timm::check_weights)])
            }
            Self::Onnx(file) => external_data(file, &folder.join(file)),
            Self::File(..) => Ok(Vec::new()),
        }
    }

    pub(super) fn are_in(self, folder: &Path) -> bool {
        let has = |part: &RemoteFile| folder.join(&part.file).is_file();
        has(&self.first()) && self.rest(folder).is_ok_and(|rest| rest.iter().all(has))
    }
}

/// The data files of the model `file`, which is cached at `path`.
fn external_data(file: &str, path: &Path) -> Result<Vec<RemoteFile>> {
    let folder = &file[..file.rfind('/').map_or(0, |slash| slash + 1)];
    let locations = onnx::external_files(&map_file(path)?).map_err(|error| error.within(path.display()))?;
    let part = |(location, needed): (String, u64)| {
        let data = format!("{folder}{}", location.trim_start_matches("./"));
        if !is_plain_path(&data) {
            let cause = format!("its data file \"{location}\" is not a path inside a repository");
            return Err(Error::wrong_value(cause).context(path.display()));
        }
        Ok(RemoteFile::new(&data, move |bytes| check_data(&bytes, needed)))
    };
    locations.into_iter().map(part).collect()
}

fn check_data(bytes: &[u8], needed: u64) -> Result<(), String> {
    match (onnx::stand_in(bytes), bytes.len() as u64) {
        (Some(kind), _) => Err(format!("it is {kind}")),
        (None, len) if len < needed => Err(format!("it has {len} bytes, but the model needs {needed}")),
        _ => Ok(()),
    }
}
