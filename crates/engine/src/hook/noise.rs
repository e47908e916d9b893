//! Giving two programs the same random numbers, so that their results can be compared.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::Hook;

/// Records the seeds from which each random node draws during one run, in order.
#[derive(Clone, Debug, Default)]
pub struct Noise {
    seeds: HashMap<Arc<str>, VecDeque<u64>>,
    is_replayed: bool,
}

impl Noise {
    pub fn is_empty(&self) -> bool {
        self.seeds.is_empty()
    }

    /// A hook that has nodes of the same names draw the same again.
    pub fn replay(&self) -> Self {
        Self { is_replayed: true, ..self.clone() }
    }
}

impl Hook for Noise {
    fn seed(&mut self, node: &Arc<str>, fresh: &dyn Fn() -> u64) -> Option<u64> {
        let seeds = self.seeds.entry(node.clone()).or_default();
        if self.is_replayed {
            return seeds.pop_front();
        }
        seeds.push_back(fresh());
        seeds.back().copied()
    }
}
