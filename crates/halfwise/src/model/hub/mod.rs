//! Models on the Hugging Face hub, downloaded once into the cache that `huggingface_hub` uses.
//!
//! The `hf-hub` crate (1.0) does not serve. It starts a cut download from the beginning, caches a file
//! before its caller can check it, joins a server's ETag to a path unchecked, and does not expand `~`.
//! It also builds some 230 crates, among them tokio and the C library aws-lc.

mod cache;
mod client;
mod file_set;
mod name;
mod progress;
mod proxy;
mod repository;
mod retry;
mod settings;
mod transfer;
mod url;

use std::path::PathBuf;

pub(crate) use file_set::FileSet;
pub use progress::Download;
pub(crate) use repository::Repository;

use crate::Result;

/// The cached ONNX file or timm folder that `hf:name` stands for.
pub(super) fn download(name: &str, progress: &mut dyn FnMut(Download)) -> Result<PathBuf> {
    let name::Name { repository, revision, file } = name::Name::parse(name)?;
    let repository = Repository::new(repository, revision.as_deref())?;
    match file {
        Some(file) => Ok(repository.fetch(FileSet::Onnx(file), progress)?.join(file)),
        None => repository.fetch(FileSet::Timm, progress),
    }
}
