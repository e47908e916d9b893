//! Elementwise operations that are computed in one pass.

use std::sync::Arc;

use halfwise_kernels::chain::{Formula, Link};

use super::BufferId;
use super::len::Len;

#[derive(Clone, Debug)]
pub struct Chain {
    pub links: Arc<[Link]>,
    /// The links, compiled for the CPU.
    pub formula: Arc<Formula>,
    /// In the order in which the links number them.
    pub sources: Vec<ChainSource>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ChainSource {
    pub buffer: BufferId,
    /// Its shape and the shape that it is repeated to fill, unless it has an element for each of the output's.
    pub broadcast: Option<[Vec<Len>; 2]>,
}
