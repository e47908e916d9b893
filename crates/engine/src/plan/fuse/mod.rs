//! Merging steps, so that values stay in float32 and in cache between them.
//!
//! Fusion sees buffers and [`Role`](crate::operator::Role)s rather than nodes, so it looks through
//! reshapes, and does not care which operator an exporter chose.

mod epilogue;

use super::step::{BufferId, Step, Steps};

pub(super) fn fuse(steps: &mut Steps) {
    epilogue::fuse(steps);
}

/// Which steps read each buffer.
struct Readers(Vec<Vec<usize>>);

impl Readers {
    /// Stands for whoever reads the stage's outputs.
    const OUTSIDE: usize = usize::MAX;

    fn new(steps: &Steps) -> Self {
        let mut readers = vec![Vec::new(); steps.buffers.len()];
        for (index, step) in steps.steps.iter().enumerate() {
            step.iter().flat_map(Step::reads).for_each(|id| readers[id].push(index));
        }
        steps.outputs.iter().for_each(|&id| readers[id].push(Self::OUTSIDE));
        Self(readers)
    }

    /// The steps that read a buffer, in order, if there are exactly `N` reads and all are by steps.
    fn exactly<const N: usize>(&self, id: BufferId) -> Option<[usize; N]> {
        self.0[id][..].try_into().ok().filter(|readers: &[usize; N]| !readers.contains(&Self::OUTSIDE))
    }
}
