//! Strings and maps, as scikit-learn's pipelines take and give them.

use std::sync::Arc;

use halfwise_graph::text;

use crate::{Error, Result, Tensor};

/// A dense row-major array of strings. Clones share the elements.
///
/// ```
/// let ports = halfwise::Strings::new(&[2, 1], ["Cork", "Oslo"])?;
/// assert_eq!(ports.as_slice()[1], "Oslo");
/// # Ok::<(), halfwise::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Strings(pub(crate) Arc<text::Strings>);

impl Strings {
    /// Fails if the number of `elements` does not match `shape`.
    pub fn new(shape: &[usize], elements: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let strings = text::Strings::new(shape, elements.into_iter().map(Into::into).collect());
        strings.map(Self::from_inner).map_err(Error::wrong_value)
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// The elements.
    pub fn as_slice(&self) -> &[String] {
        self.0.elements()
    }

    pub(crate) fn from_inner(strings: text::Strings) -> Self {
        Self(Arc::new(strings))
    }
}

/// A list of maps with the same keys, such as the probability of each class for each row of a batch.
#[derive(Clone, Debug, PartialEq)]
pub struct Maps {
    pub(crate) keys: Keys,
    pub(crate) values: Tensor,
}

impl Maps {
    /// The keys, in the model's order.
    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    /// A float32 matrix with a row for each map and a column for each key.
    pub fn values(&self) -> &Tensor {
        &self.values
    }

    /// The values of each map, in the order of the keys.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[f32]> {
        self.values.as_slice().expect("maps hold float32").chunks_exact(self.values.shape()[1])
    }
}

/// The keys of some [`Maps`]. There is at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Keys {
    /// Such as the numbers of classes.
    Integers(Arc<[i64]>),
    /// Such as the names of classes.
    Strings(Arc<[String]>),
}
