//! Writes the report's page to a file.

use std::path::Path;

use halfwise_graph::{map_file, onnx};

use crate::target::{refusal, write_whole_file};
use crate::{FilesInUse, Report, Result};

impl Report {
    /// Writes [`to_html`](Self::to_html) to a file, which appears whole or not at all.
    ///
    /// It refuses to replace an ONNX model, or any file that the conversion or comparison read or wrote.
    pub fn save_html(&self, path: impl AsRef<Path>) -> Result<()> {
        self.files.write_page(path.as_ref(), &self.to_html())
    }
}

impl FilesInUse {
    /// As [`check_target`](Self::check_target), for a report's page.
    pub fn check_page(&self, target: &Path) -> Result<()> {
        self.check_target(target)?;
        // A report has no path for a model that was given as bytes, or has moved since.
        match map_file(target).and_then(|bytes| onnx::external_files(&bytes)) {
            Ok(_) => Err(refusal(target, "an ONNX model")),
            Err(_) => Ok(()),
        }
    }

    /// Writes a report's page, unless [`check_page`](Self::check_page) refuses.
    pub fn write_page(&self, target: &Path, page: &str) -> Result<()> {
        self.check_page(target)?;
        write_whole_file(target, page.as_bytes())
    }
}
