//! Where a model's graph is read from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use halfwise_graph::{self as graph, Bytes, OpenFiles, map_file, onnx};

use super::hub::{self, Download};
use super::stamp::Stamp;
use super::timm::{self, CONFIG_FILE, Config, WEIGHTS_FILE};
use crate::{Error, Result};

/// Paths are absolute, because they may be read again after the working folder has changed.
pub(super) enum Source {
    Onnx(PathBuf),
    Timm { config: Box<Config>, weights: PathBuf },
    Bytes(Bytes),
    Graph(Box<graph::Model>),
}

impl Source {
    pub fn local(path: &Path) -> Result<Self> {
        let failed = |error| Error::io(path, &error);
        let is_folder = fs::metadata(path).map_err(failed)?.is_dir();
        let path = std::path::absolute(path).map_err(failed)?;
        if is_folder && !path.join(CONFIG_FILE).exists() {
            let cause =
                format!("the folder has no {CONFIG_FILE} of timm's; for an ONNX model, name its file");
            Err(Error::io(&path, &io::Error::new(io::ErrorKind::NotFound, cause)))
        } else if is_folder {
            let config = Box::new(Config::read(&path.join(CONFIG_FILE))?);
            Ok(Self::Timm { config, weights: path.join(WEIGHTS_FILE) })
        } else if path.ends_with(CONFIG_FILE) || path.extension().is_some_and(|it| it == "safetensors") {
            let advice =
                format!("name the folder that holds {CONFIG_FILE} and {WEIGHTS_FILE}, not one of them");
            Err(Error::wrong_value(advice).context(path.display()))
        } else {
            Ok(Self::Onnx(path))
        }
    }

    /// `name` is what follows `hf:`.
    pub fn download(name: &str, progress: &mut dyn FnMut(Download)) -> Result<Self> {
        Self::local(&hub::download(name, progress)?)
    }

    pub fn read(&self, open: &OpenFiles) -> Result<graph::Model> {
        match self {
            Self::Onnx(path) => Ok(onnx::load_from(path, open)?),
            Self::Timm { config, weights } => timm::build(config, weights, open),
            Self::Bytes(bytes) => Ok(onnx::from_bytes(bytes.clone())?),
            Self::Graph(model) => Ok(*model.clone()),
        }
    }

    /// The file that was read once and is never needed again, if there is one.
    pub fn config_file(&self) -> Option<PathBuf> {
        if let Self::Timm { weights, .. } = self { Some(weights.with_file_name(CONFIG_FILE)) } else { None }
    }

    /// Puts the file in front of `error`.
    pub fn blame(&self, error: Error) -> Error {
        match self {
            Self::Onnx(path) | Self::Timm { weights: path, .. } => error.context(path.display()),
            Self::Bytes(_) | Self::Graph(_) => error,
        }
    }

    /// The present state of every file that [`read`](Self::read) reads.
    pub fn stamps(&self) -> Result<Vec<Stamp>> {
        let files = match self {
            Self::Onnx(path) => {
                let beside = external_files(path)?.into_keys().map(|file| path.with_file_name(file));
                beside.chain([path.clone()]).collect()
            }
            Self::Timm { weights, .. } => vec![weights.clone()],
            Self::Bytes(_) | Self::Graph(_) => Vec::new(),
        };
        Ok(files.into_iter().map(Stamp::of).collect())
    }
}

fn external_files(model: &Path) -> Result<BTreeMap<String, u64>> {
    Ok(onnx::external_files(&map_file(model)?).map_err(|error| error.within(model.display()))?)
}
