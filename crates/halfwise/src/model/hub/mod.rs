//! Models on the Hugging Face hub, downloaded once into the cache that `huggingface_hub` uses.
//!
//! The `hf-hub` crate (1.0) does not serve. It starts a cut download from the beginning, caches a file
//! before its caller can check it, joins a server's ETag to a path unchecked, and does not expand `~`.
//! It also builds some 230 crates, among them tokio and the C library aws-lc.

mod cache;
mod client;
mod contents;
mod name;
mod proxy;
mod repository;
mod retry;
mod settings;
mod transfer;
mod url;

use std::path::PathBuf;

pub(crate) use contents::Contents;
pub(crate) use repository::Repository;

use crate::Result;

/// How far the download of one file has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Download<'a> {
    /// The file's path in its repository.
    pub file: &'a str,
    /// Bytes so far, with those of an earlier download that this one resumes. The first report for each
    /// file has 0.
    pub received: u64,
    /// The file's size, if the server gave it.
    pub total: Option<u64>,
}

/// The cached ONNX file or timm folder that `hf:name` stands for.
pub(super) fn download(name: &str, progress: &mut dyn FnMut(Download)) -> Result<PathBuf> {
    let name::Name { repository, revision, file } = name::Name::parse(name)?;
    let repository = Repository::new(repository, revision.as_deref())?;
    match file {
        Some(file) => Ok(repository.fetch(Contents::Onnx(file), progress)?.join(file)),
        None => repository.fetch(Contents::Timm, progress),
    }
}
