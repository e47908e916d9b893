//! Giving each buffer a place, so that values that are never alive together share memory.

use std::collections::BTreeSet;

use halfwise_graph::Tensor;
use halfwise_kernels::AlignedVec;

use super::step::{BufferId, Origin, Steps};
use crate::Result;

#[derive(Clone, Debug)]
pub enum Place {
    Unused,
    Input(usize),
    Known(Tensor),
    /// One of the workspace's allocations, which other buffers use before and after.
    Slot(usize),
    /// A tensor that each run allocates, because it is handed on.
    Result(usize),
}

pub(super) struct Slots {
    /// For each buffer.
    pub places: Vec<Place>,
    /// The buffer of each result.
    pub results: Vec<BufferId>,
    /// The bytes of each slot.
    pub sizes: Vec<usize>,
}

impl Slots {
    pub fn assign(steps: &Steps) -> Self {
        let given = steps.buffers.iter().map(|buffer| match &buffer.origin {
            Origin::Input(index) => Place::Input(*index),
            Origin::Known(tensor) => Place::Known(tensor.clone()),
            Origin::Computed => Place::Unused,
        });
        let mut slots = Self { places: given.collect(), results: Vec::new(), sizes: Vec::new() };
        for &id in &steps.outputs {
            if let Place::Unused = slots.places[id] {
                slots.places[id] = Place::Result(slots.results.len());
                slots.results.push(id);
            }
        }
        let mut last_use = vec![0; steps.buffers.len()];
        for (index, step) in steps.steps.iter().flatten().enumerate() {
            step.reads().chain(step.writes()).for_each(|id| last_use[id] = index);
        }
        let mut free = BTreeSet::new();
        for (index, step) in steps.steps.iter().flatten().enumerate() {
            for id in step.writes() {
                if let Place::Unused = slots.places[id] {
                    slots.places[id] = Place::Slot(slots.take(&mut free, steps.buffers[id].bytes()));
                }
            }
            for id in step.reads().chain(step.writes()).filter(|&id| last_use[id] == index) {
                if let Place::Slot(slot) = slots.places[id] {
                    free.insert((slots.sizes[slot], slot));
                }
            }
        }
        slots
    }

    /// The smallest free slot that fits, or else the largest, grown, or else a new one.
    fn take(&mut self, free: &mut BTreeSet<(usize, usize)>, bytes: usize) -> usize {
        let Some(&(size, slot)) = free.range((bytes, 0)..).next().or(free.last()) else {
            self.sizes.push(bytes);
            return self.sizes.len() - 1;
        };
        free.remove(&(size, slot));
        self.sizes[slot] = size.max(bytes);
        slot
    }

    /// Makes `memory` large enough.
    pub fn reserve(&self, memory: &mut Vec<AlignedVec<u8>>) -> Result<()> {
        memory.resize_with(memory.len().max(self.sizes.len()), AlignedVec::default);
        for (slot, &size) in memory.iter_mut().zip(&self.sizes).filter(|(slot, size)| slot.len() < **size) {
            let Some(larger) = AlignedVec::try_zeroed(size) else {
                bail!("an intermediate tensor of {size} bytes does not fit in memory")
            };
            *slot = larger;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use halfwise_graph::DType;

    use super::*;
    use crate::operator::Kernel;
    use crate::plan::step::{Buffer, Step};

    /// Step `i` reads the given buffers and writes buffer `i + 1`, of the given bytes. Buffer 0 is the input.
    fn assign(chain: &[(&[BufferId], usize)]) -> Slots {
        let buffer = |bytes, origin| Buffer { dtype: DType::U8, shape: vec![bytes], origin };
        let mut steps = Steps { outputs: vec![chain.len()], ..Steps::default() };
        steps.buffers.push(buffer(1, Origin::Input(0)));
        for &(reads, bytes) in chain {
            let (inputs, outputs) =
                (reads.iter().copied().map(Some).collect(), vec![Some(steps.buffers.len())]);
            steps.buffers.push(buffer(bytes, Origin::Computed));
            steps.steps.push(Some(Step {
                name: "".into(),
                operations: vec![],
                kernel: Kernel::Alias,
                inputs,
                outputs,
                flops: 0,
            }));
        }
        Slots::assign(&steps)
    }

    #[test]
    fn a_chain_takes_two_slots_and_its_output_none() {
        let slots = assign(&[(&[0], 10), (&[1], 40), (&[2], 30), (&[3], 20), (&[4], 99)]);
        assert_eq!((slots.sizes, slots.results), (vec![30, 40], vec![5]));
    }

    #[test]
    fn a_residual_keeps_its_slot_until_it_is_added() {
        let slots = assign(&[(&[0], 40), (&[1], 10), (&[2], 10), (&[3, 1], 40), (&[4], 10), (&[5], 1)]);
        assert_eq!(slots.sizes, [40, 40, 10]);
    }
}
