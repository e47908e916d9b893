//! Placing buffers inside others: a slice in what it is taken from, and a `Concat`'s input in the result.
//!
//! Each placement is tried, and kept if the back end still supports every step that it touches. The `Concat`
//! or the slice stays in the list, and copies only what could not be placed.

use std::collections::HashMap;

use super::flow::Context;
use super::links::Links;
use crate::ir::{Buffer, BufferId, Len, Op, Origin, Part, Rows, Steps, View};

/// Narrower rows are reached more slowly than they are copied.
const LEAST_WIDTH: usize = 16;
/// The most parts that move with their whole, which keeps the pass linear.
const MAX_PARTS: usize = 256;

pub(super) fn place_in_wholes(context: Context, steps: &mut Steps) {
    steps.prune();
    let (links, is_derived) = (Links::new(steps), steps.derived());
    let mut placer = Placer { context, links, is_derived, placed_by: HashMap::new(), parts: HashMap::new() };
    // Slices come first: one that is left to be copied keeps its input from having gaps.
    for find in [slices, pieces] {
        for place in 0..steps.steps.len() {
            for (id, part) in find(steps, place) {
                placer.try_to_place(steps, id, part, place);
            }
        }
    }
}

/// Where each output of the step at `place` lies in its input, if it is a slice.
fn slices(steps: &Steps, place: usize) -> Vec<(BufferId, Part)> {
    let step = &steps.steps[place];
    let &Op::Views { input: whole, ref views } = &step.op else { return Vec::new() };
    let part = |view: &View| {
        let rows = match view.axes() {
            [(_, step)] if *step == 1 => None,
            [(count, stride), (width, step)]
                if *step == 1 && count * stride == steps.buffers[whole].volume() =>
            {
                Some(rows(view.offset(), width, stride)?)
            }
            _ => return None,
        };
        Some(Part { whole, offset: view.offset().clone(), rows })
    };
    step.outputs.iter().zip(views).filter_map(|(&id, view)| Some((id?, part(view)?))).collect()
}

/// Where each input of the step at `place` belongs in its output, if it is a `Concat`.
fn pieces(steps: &Steps, place: usize) -> Vec<(BufferId, Part)> {
    let step = &steps.steps[place];
    let Op::Concat { inputs, widths, rows: count } = &step.op else { return Vec::new() };
    let (whole, stride) = (step.output(), widths.iter().fold(Len::ZERO, |sum, width| sum + width));
    let (mut found, mut offset) = (Vec::new(), Len::ZERO);
    for (&id, width) in inputs.iter().zip(widths) {
        let rows = if *count == 1 || *width == stride {
            Some(None)
        } else {
            rows(&offset, width, &stride).map(Some)
        };
        found.extend(rows.map(|rows| (id, Part { whole, offset: offset.clone(), rows })));
        offset = offset + width;
    }
    found
}

/// The columns from `offset` on of rows that are `stride` long, if they are fixed and wide enough.
fn rows(offset: &Len, width: &Len, stride: &Len) -> Option<Rows> {
    let [offset, width, stride] = [offset, width, stride].map(|len| usize::try_from(len.fixed()?).ok());
    let (width, gap) = (width?, stride?.checked_sub(width?)?);
    (width >= LEAST_WIDTH && offset? <= gap).then_some(Rows { width, gap })
}

struct Placer<'a> {
    context: Context<'a>,
    links: Links,
    is_derived: Vec<bool>,
    /// For each part, the place of the step that need not copy it.
    placed_by: HashMap<BufferId, usize>,
    /// For each whole.
    parts: HashMap<BufferId, Vec<BufferId>>,
}

impl Placer<'_> {
    /// Moves a buffer and its own parts to `part`, for the step at `place`, unless a step stands in the way.
    fn try_to_place(&mut self, steps: &mut Steps, id: BufferId, part: Part, place: usize) {
        let Some(mut moves) = self.moves(steps, id, part, place) else { return };
        // Afterwards the list holds what was there before.
        let mut exchange = |steps: &mut Steps| {
            moves.iter_mut().for_each(|(id, part)| std::mem::swap(&mut steps.buffers[*id].part, part));
            Vec::from_iter(moves.iter().map(|&(id, _)| id))
        };
        let moved = exchange(steps);
        self.placed_by.insert(id, place);
        let mut touching =
            moved.iter().flat_map(|&id| self.links.readers[id].iter().chain(&self.links.writers[id]));
        if touching.all(|&place| self.can_run(steps, place)) {
            self.parts.remove(&id);
            self.parts.entry(Buffer::home(&steps.buffers, id)).or_default().extend(moved);
        } else {
            self.placed_by.remove(&id);
            exchange(steps);
        }
    }

    /// The new place of a buffer and of each of its parts, if it is free to move.
    fn moves(
        &self,
        steps: &Steps,
        id: BufferId,
        part: Part,
        place: usize,
    ) -> Option<Vec<(BufferId, Option<Part>)>> {
        let (Steps { buffers, .. }, readers) = (steps, &self.links.readers[id]);
        let own = self.parts.get(&id).map_or(&[][..], Vec::as_slice);
        // What follows from shapes is computed when planning, and an output needs a tensor of its own.
        let is_free = matches!(buffers[id], Buffer { origin: Origin::Computed, part: None, .. })
            && !self.is_derived[id]
            && !readers.contains(&Links::OUTSIDE)
            && readers.iter().filter(|&&reader| reader == place).count() <= 1
            && buffers[id].volume() != 0
            && own.len() <= MAX_PARTS;
        is_free.then_some(())?;
        let part =
            buffers[part.whole].part.as_ref().map_or(Some(part.clone()), |outer| part.within(outer))?;
        let moved = |&inner: &BufferId| Some((inner, Some(buffers[inner].part.as_ref()?.within(&part)?)));
        own.iter().map(moved).chain([Some((id, Some(part.clone())))]).collect()
    }

    /// Whether a step has a kernel, and writes into no whole that it also reads or writes elsewhere.
    fn can_run(&self, steps: &Steps, place: usize) -> bool {
        let step = &steps.steps[place];
        let home = |id: BufferId| {
            (self.placed_by.get(&id) != Some(&place)).then(|| Buffer::home(&steps.buffers, id))
        };
        let mut homes = Vec::from_iter(step.reads().filter_map(home));
        let is_apart = step.writes().filter_map(home).all(|written| {
            homes.push(written);
            !homes[..homes.len() - 1].contains(&written)
        });
        is_apart && self.context.backend.supports(step, &steps.buffers)
    }
}
