//! What is carried from one file to the next without being read.

use std::any::Any;
use std::sync::Arc;

/// What a file said about an item that nothing here interprets: doc strings, metadata and unknown
/// fields. It is written back with the item.
#[derive(Clone, Debug, Default)]
pub struct Extra {
    pub(crate) message: Option<Arc<dyn Any + Send + Sync>>,
    /// Its size in a file.
    pub(crate) bytes: usize,
}
