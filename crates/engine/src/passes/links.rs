//! Which steps write and read each buffer.

use smallvec::SmallVec;

use crate::ir::{Step, Steps};

/// For each buffer, the places of those steps.
pub(super) struct Links {
    pub writers: Vec<Option<usize>>,
    /// In order, once for each read.
    pub readers: Vec<SmallVec<[usize; 2]>>,
}

impl Links {
    /// Stands for whoever reads the stage's outputs.
    pub const OUTSIDE: usize = usize::MAX;

    pub fn new(steps: &Steps) -> Self {
        let count = steps.buffers.len();
        let mut links = Self { writers: vec![None; count], readers: vec![SmallVec::new(); count] };
        steps.steps.iter().enumerate().for_each(|(place, step)| links.add(place, step));
        steps.outputs.iter().for_each(|&(id, _)| links.readers[id].push(Self::OUTSIDE));
        links
    }

    pub fn add(&mut self, place: usize, step: &Step) {
        step.writes().for_each(|id| self.writers[id] = Some(place));
        for id in step.reads() {
            let readers = &mut self.readers[id];
            readers.insert(readers.partition_point(|&other| other < place), place);
        }
    }

    pub fn remove(&mut self, place: usize, step: &Step) {
        step.writes().for_each(|id| self.writers[id] = None);
        for id in step.reads() {
            let readers = &mut self.readers[id];
            readers.remove(readers.partition_point(|&other| other < place));
        }
    }
}
