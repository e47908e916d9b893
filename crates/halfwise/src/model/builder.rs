//! The options for opening a model.

use std::fmt;
use std::path::Path;

use halfwise_graph::Bytes;
use halfwise_report::within_limits;

use super::source::Source;
use super::{Download, Model};
use crate::{Error, Limits, Result};

/// The options for opening a [`Model`].
///
/// ```
/// let mut limits = halfwise::Limits::default();
/// limits.tensor_bytes = 100 << 20;
/// let opened = halfwise::Model::builder().limits(limits).open_bytes(b"<html>");
/// assert!(opened.unwrap_err().to_string().contains("an HTML page"));
/// ```
#[derive(Default)]
#[must_use]
pub struct ModelBuilder<'a> {
    limits: Limits,
    on_download: Option<Box<OnDownload<'a>>>,
}

impl Model {
    /// Opens one of:
    ///
    /// - an ONNX file;
    /// - a folder with timm's `config.json` and `model.safetensors` for a ResNet or a VGG;
    /// - `hf:OWNER/REPO`, such a folder on the Hugging Face hub;
    /// - `hf:OWNER/REPO/PATH.onnx`, an ONNX file there.
    ///
    /// `@REVISION` after `REPO` names a branch, a tag or a commit. Only `hf:` uses the network: for files
    /// that are not yet cached, and to ask where a named branch or tag is now.
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open(name)
    }

    /// Takes the contents of an ONNX file that has no external data.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Result<Self> {
        Self::builder().open_bytes(bytes)
    }

    /// Starts from the default options, to change the [`Limits`] or to follow downloads.
    pub fn builder<'a>() -> ModelBuilder<'a> {
        ModelBuilder::default()
    }
}

impl<'a> ModelBuilder<'a> {
    /// Sets the limits for all that is done with the model: opening, running, converting, comparing
    /// and reading its inputs.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Sets one limit by the name of its field in [`Limits`], as a command line or a settings file gives it.
    pub fn limit(mut self, name: &str, value: usize) -> Result<Self> {
        let Limits { nesting, function_bytes, rank, tensor_bytes, image_pixels, loop_iterations, .. } =
            &mut self.limits;
        let fields = [
            ("nesting", nesting),
            ("function_bytes", function_bytes),
            ("rank", rank),
            ("tensor_bytes", tensor_bytes),
            ("image_pixels", image_pixels),
            ("loop_iterations", loop_iterations),
        ];
        let names = fields.each_ref().map(|(name, _)| *name).join(", ");
        let unknown = || Error::wrong_value(format!("there is no limit {name:?}; there are {names}"));
        *fields.into_iter().find(|(known, _)| *known == name).ok_or_else(unknown)?.1 = value;
        Ok(self)
    }

    /// Calls `progress` as each download advances.
    pub fn on_download(self, progress: impl FnMut(Download) + Send + 'a) -> Self {
        Self { on_download: Some(Box::new(progress)), ..self }
    }

    /// Opens what [`Model::open`] does.
    pub fn open(mut self, name: impl AsRef<Path>) -> Result<Model> {
        let mut progress = |download: Download| self.on_download.iter_mut().for_each(|tell| tell(download));
        within_limits(self.limits, || {
            match name.as_ref().to_str().and_then(|name| name.strip_prefix("hf:")) {
                Some(name) => Model::new(Source::download(name, &mut progress)?, true),
                None => Model::new(Source::local(name.as_ref())?, false),
            }
        })
    }

    /// Takes what [`Model::from_bytes`] does.
    pub fn open_bytes(self, bytes: impl AsRef<[u8]> + Send + 'static) -> Result<Model> {
        within_limits(self.limits, || Model::new(Source::Bytes(Bytes::from_owner(bytes)), false))
    }

    /// For the execution provider, which has a valid graph and no file.
    #[doc(hidden)]
    pub fn open_graph(self, model: halfwise_graph::Model) -> Result<Model> {
        within_limits(self.limits, || Model::new(Source::Graph(Box::new(model)), false))
    }
}

impl fmt::Debug for ModelBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelBuilder").field("limits", &self.limits).finish_non_exhaustive()
    }
}

type OnDownload<'a> = dyn FnMut(Download) + Send + 'a;
