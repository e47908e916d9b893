//! State that a stream carries from an output of one run to an input of the next.
//!
//! A stream keeps state that grows as a *cache*: the same tensor with the growing axis outermost, so that each
//! token lies in one piece and new ones go at the end.

use super::len::{Len, volume};
use super::view::View;

#[derive(Clone, Debug)]
pub struct Carried {
    /// Their places among the stage's.
    pub input: usize,
    pub output: usize,
    /// The input's shape, as the model sees it.
    pub shape: Vec<Len>,
    /// The axis that comes first, if the input is a cache.
    pub cached: Option<usize>,
    /// The axis along which the output holds only what is added to the input, if it does. It is then a cache too.
    pub added: Option<usize>,
}

impl Carried {
    /// Picks a tensor of `shape` from its cache.
    pub fn from_cache(shape: &[Len], axis: usize) -> View {
        Self::exchange([volume(&shape[..axis]), shape[axis].clone()], volume(&shape[axis + 1..]))
    }

    /// Picks the cache from a tensor of `shape`.
    pub fn to_cache(shape: &[Len], axis: usize) -> View {
        Self::exchange([shape[axis].clone(), volume(&shape[..axis])], volume(&shape[axis + 1..]))
    }

    /// Makes `[first, second, inner]` of `[second, first, inner]`.
    fn exchange([first, second]: [Len; 2], inner: Len) -> View {
        View::new(Len::ZERO, [(first.clone(), inner.clone()), (second, first * &inner), (inner, Len::ONE)])
    }
}
