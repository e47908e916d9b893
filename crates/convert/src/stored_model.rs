//! What converting and checking need of a model's files.

use std::path::PathBuf;

use halfwise_graph::limits::Limits;
use halfwise_graph::{Model, inline_functions};
use halfwise_report::{Error, Result};

/// A model that has been opened, and can be read any number of times.
pub trait StoredModel: Send + Sync {
    /// Reads the graph anew. Its weights are slices of the mapped files.
    fn read(&self) -> Result<Model>;
    /// Fails if a file is no longer what it was when the model was opened.
    fn check_unchanged(&self) -> Result<()>;
    /// The files that it is read from.
    fn files(&self) -> Vec<PathBuf>;
    /// The limits that it was opened with.
    fn limits(&self) -> Limits;
    /// Puts the model's file in front of `error`.
    fn blame(&self, error: Error) -> Error;

    /// What was [`read`](Self::read), with its functions inlined.
    fn inlined(&self, mut model: Model) -> Result<Model> {
        inline_functions(&mut model).map_err(|error| self.blame(error.into()))?;
        Ok(model)
    }
}
