//! Giving each buffer a place, so that values that are never alive together share memory.

use std::ops::Range;

use smallvec::SmallVec;

use crate::ir::{Buffer, BufferId, Op, Origin, Step, Steps};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Unused,
    Input(usize),
    /// It is a constant, or was computed for the plan.
    Known,
    /// One of the workspace's allocations, which other buffers use before and after.
    Slot(usize),
    /// A tensor that each run allocates, because it is handed on.
    Result(usize),
}

/// It serves every plan that runs the same steps, and whose buffers are in the same order of size.
#[derive(Default)]
pub(super) struct Slots {
    /// The places of the steps that run.
    pub running: Vec<usize>,
    /// For each buffer.
    pub places: Vec<Place>,
    /// The buffer of each result.
    pub results: Vec<BufferId>,
    /// The size of each slot, by the measure that the buffers were given in.
    pub sizes: Vec<usize>,
}

/// What each step reads and then what it writes, all in one list. A part stands for its whole.
pub(super) struct Uses {
    buffers: Vec<BufferId>,
    spans: Vec<[Range<usize>; 2]>,
}

impl Uses {
    pub fn new(steps: &Steps) -> Self {
        let (mut buffers, home) = (Vec::new(), |id| Buffer::home(&steps.buffers, id));
        let spans = |step: &Step| {
            let start = buffers.len();
            buffers.extend(step.reads().map(home));
            let middle = buffers.len();
            // A slice that lies in its input does not write that.
            let is_written =
                |&id: &BufferId| !matches!(step.op, Op::Views { input, .. } if home(input) == id);
            buffers.extend(step.writes().map(home).filter(is_written));
            [start..middle, middle..buffers.len()]
        };
        Self { spans: steps.steps.iter().map(spans).collect(), buffers }
    }

    fn of(&self, place: usize) -> [&[BufferId]; 2] {
        self.spans[place].clone().map(|span| &self.buffers[span])
    }
}

impl Slots {
    /// Places the buffers of the steps at `running`. Whatever those do not write is fed or known. Sizes are only
    /// compared.
    pub fn assign(steps: &Steps, uses: &Uses, running: Vec<usize>, size: impl Fn(BufferId) -> usize) -> Self {
        let in_turn = || running.iter().map(|&place| uses.of(place)).enumerate();
        let given = |id: BufferId| match steps.buffers[id].origin {
            Origin::Input(index) => Place::Input(index),
            _ => Place::Known,
        };
        let mut last_use = vec![0; steps.buffers.len()];
        for (index, [reads, writes]) in in_turn() {
            reads.iter().chain(writes).for_each(|&id| last_use[id] = index);
        }
        steps.outputs.iter().for_each(|&(id, _)| last_use[id] = usize::MAX);

        let mut slots = Self { places: vec![Place::Unused; steps.buffers.len()], ..Self::default() };
        let mut free = Free::new();
        for (index, [reads, writes]) in in_turn() {
            for &id in writes {
                slots.places[id] = match last_use[id] {
                    // Another part of it was written before.
                    _ if slots.places[id] != Place::Unused => continue,
                    usize::MAX => slots.result(id),
                    _ => slots.take(&mut free, size(id)),
                };
            }
            for &id in reads.iter().chain(writes) {
                match slots.places[id] {
                    Place::Unused => slots.places[id] = given(id),
                    Place::Slot(slot) if last_use[id] == index => slots.release(&mut free, slot),
                    _ => {}
                }
            }
        }
        for &(id, _) in &steps.outputs {
            if slots.places[id] == Place::Unused {
                slots.places[id] = given(id);
            }
        }
        Self { running, ..slots }
    }

    fn result(&mut self, id: BufferId) -> Place {
        self.results.push(id);
        Place::Result(self.results.len() - 1)
    }

    /// The smallest free slot that fits, or else the largest, grown, or else a new one.
    fn take(&mut self, free: &mut Free, needed: usize) -> Place {
        if free.is_empty() {
            self.sizes.push(needed);
            return Place::Slot(self.sizes.len() - 1);
        }
        let (size, slot) = free.remove(free.partition_point(|&(size, _)| size < needed).min(free.len() - 1));
        self.sizes[slot] = size.max(needed);
        Place::Slot(slot)
    }

    fn release(&self, free: &mut Free, slot: usize) {
        // A step may read one buffer twice.
        if let Err(at) = free.binary_search(&(self.sizes[slot], slot)) {
            free.insert(at, (self.sizes[slot], slot));
        }
    }
}

/// The size and the number of each free slot, in order.
type Free = SmallVec<[(usize, usize); 16]>;

#[cfg(test)]
mod tests {
    use halfwise_graph::DType;

    use super::*;
    use crate::ir::Len;

    /// Step `i` reads the given buffers and writes buffer `i + 1`, of the given bytes. Buffer 0 is the input.
    fn assign(chain: &[(&[BufferId], usize)]) -> Slots {
        let mut steps = Steps { outputs: vec![(chain.len(), Vec::new())], ..Steps::default() };
        steps.add_buffer(DType::U8, Vec::new(), Origin::Input(0));
        for &(reads, _) in chain {
            let op =
                Op::Concat { inputs: reads.into(), widths: vec![Len::ZERO; reads.len()], rows: Len::ONE };
            let outputs = vec![Some(steps.add_buffer(DType::U8, Vec::new(), Origin::Computed))];
            steps.steps.push(Step { name: "".into(), operations: vec![], op, outputs });
        }
        Slots::assign(&steps, &Uses::new(&steps), Vec::from_iter(0..chain.len()), |id| chain[id - 1].1)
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
