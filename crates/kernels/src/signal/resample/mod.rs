//! Interpolation from tables of taps: along whole axes, or at scattered points.

mod taps;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use taps::{Tap, Taps};

use crate::runtime::halt;
use crate::runtime::split::tasks_wanted;
use crate::{Cpu, DType, Isa, Scratch, Slice, SliceMut};

/// What an output element costs, in multiply-adds of a matrix product.
const ELEMENT_WORK: usize = 8;
/// Scattered points whose taps are worked out together, few enough for the table to stay in cache.
const POINTS: usize = 256;
/// A point may have a tap for every pixel of an image, so they are counted too.
const MOST_TAPS: usize = 1 << 16;

/// Resamples some axes of an array, one after another.
///
/// Each slice of the outermost axis is blended into float32 and handed to the next axis while it
/// is in cache, so nothing of the array's size is made in between, and the result is rounded once.
/// An axis that grows does the reverse: it blends slices that the next axis has resampled, of which there are fewer.
#[derive(Clone, Debug, PartialEq)]
pub struct Separable {
    levels: Vec<Level>,
    only_copies: bool,
}

/// `[outer, len, run]` becomes `[outer, taps.rows(), output_run]`.
#[derive(Clone, Debug, PartialEq)]
struct Level {
    len: usize,
    run: usize,
    output_run: usize,
    taps: Taps,
    ring: Option<Ring>,
}

/// For an axis that grows: room for the few input slices under one output slice, in slots that they take in turn.
#[derive(Clone, Debug, PartialEq)]
struct Ring {
    slots: usize,
    /// The level's taps, with slots in place of slices.
    taps: Taps,
}

impl Ring {
    const MOST_SLOTS: usize = 8;

    fn of(len: usize, taps: &Taps) -> Option<Self> {
        (taps.rows() > len).then_some(())?;
        let indices = |row| taps.row(row).iter().map(|&(index, _)| index);
        let spread = |row| Some(indices(row).max()? - indices(row).min()? + 1);
        let slots = (0..taps.rows()).filter_map(spread).max().filter(|&slots| slots <= Self::MOST_SLOTS)?;
        let mut ring = Self { slots, taps: Taps::default() };
        for row in 0..taps.rows() {
            ring.taps.push(taps.row(row).iter().map(|&(index, weight)| (index % slots, weight)));
        }
        Some(ring)
    }
}

impl Separable {
    /// Takes each axis's length, which is not zero, and its taps if it changes. At least one does.
    pub fn new(axes: Vec<(usize, Option<Taps>)>) -> Self {
        let (mut levels, mut run, mut output_run) = (Vec::new(), 1, 1);
        for (len, taps) in axes.into_iter().rev() {
            let output_len = taps.as_ref().map_or(len, Taps::rows);
            if let Some(taps) = taps {
                let ring = if levels.is_empty() { None } else { Ring::of(len, &taps) };
                levels.push(Level { len, run, output_run, taps, ring });
            }
            (run, output_run) = (run * len, output_run * output_len);
        }
        levels.reverse();
        Self { only_copies: levels.iter().all(|level| level.taps.only_copies()), levels }
    }

    /// Whether no arithmetic is needed, so that elements of any type will do.
    pub fn only_copies(&self) -> bool {
        self.only_copies
    }

    /// The types are as for [`Taps::blend`].
    pub fn run(&self, cpu: &Cpu, input: Slice, output: SliceMut) {
        let run = self.levels[0].output_run;
        let tasks = tasks_wanted(cpu.threads(), output.len().saturating_mul(ELEMENT_WORK));
        let piece_len = (output.len() / run).div_ceil(tasks) * run;
        cpu.for_each_piece(output, piece_len, |start, piece| {
            self.fill(cpu.isa(), 0, input, start / run, piece)
        });
    }

    /// Writes rows of one level from `first` on, counting through its outer axes.
    fn fill(&self, isa: Isa, depth: usize, input: Slice, first: usize, mut output: SliceMut) {
        let Level { len, run, output_run, ref taps, .. } = self.levels[depth];
        let (count, end) = (taps.rows(), first + output.len() / output_run);
        for outer in first / count..end.div_ceil(count) {
            let rows = first.saturating_sub(outer * count)..count.min(end - outer * count);
            let start = (outer * count + rows.start - first) * output_run;
            let source = input.range(outer * len * run..(outer + 1) * len * run);
            let target = output.range(start..start + rows.len() * output_run);
            match (depth + 1 == self.levels.len(), self.only_copies) {
                (true, true) => taps.copy(rows, run, source, target),
                (true, false) => taps.blend(isa, rows, run, source, target),
                (false, true) => self.copy_slices(isa, depth, rows, source, target),
                (false, false) => self.blend_slices(isa, depth, rows, source, target),
            }
        }
    }

    fn copy_slices(&self, isa: Isa, depth: usize, rows: Range<usize>, input: Slice, mut output: SliceMut) {
        let Level { run, output_run, ref taps, .. } = self.levels[depth];
        let bytes = output_run * output.dtype().size();
        for (place, row) in rows.enumerate() {
            if place > 0 && taps.row(row) == taps.row(row - 1) {
                output.reborrow().bytes().copy_within((place - 1) * bytes..place * bytes, place * bytes);
                continue;
            }
            let target = output.range(place * output_run..(place + 1) * output_run);
            match taps.row(row).first() {
                Some(&(index, _)) => {
                    self.fill(isa, depth + 1, input.range(index * run..(index + 1) * run), 0, target)
                }
                None => target.bytes().fill(0),
            }
        }
    }

    fn blend_slices(&self, isa: Isa, depth: usize, rows: Range<usize>, input: Slice, mut output: SliceMut) {
        let Level { run, output_run, ref taps, ref ring, .. } = self.levels[depth];
        let wide = if input.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
        if let Some(Ring { slots, taps: of_slots }) = ring {
            let (mut held, slice) =
                ([None; Ring::MOST_SLOTS], |index: usize, len| index * len..(index + 1) * len);
            return Scratch::with(wide, slots * output_run, |mut room| {
                for (place, row) in rows.enumerate() {
                    for &(index, _) in taps.row(row) {
                        if held[index % slots].replace(index) != Some(index) {
                            self.fill(
                                isa,
                                depth + 1,
                                input.range(slice(index, run)),
                                0,
                                room.range(slice(index % slots, output_run)),
                            );
                        }
                    }
                    of_slots.blend(
                        isa,
                        row..row + 1,
                        output_run,
                        room.as_slice(),
                        output.range(slice(place, output_run)),
                    );
                }
            });
        }
        Scratch::with(wide, run, |mut slice| {
            for (place, row) in rows.enumerate() {
                taps.blend(isa, row..row + 1, run, input, slice.reborrow());
                let target = output.range(place * output_run..(place + 1) * output_run);
                self.fill(isa, depth + 1, slice.as_slice(), 0, target);
            }
        });
    }
}

/// Makes each run of `output` from runs of `input`. `locate` pushes one row of taps for the output
/// run that it is given. The types are as for [`Taps::blend`], or the same if the taps only copy.
pub fn sample(
    cpu: &Cpu,
    run: usize,
    input: Slice,
    output: SliceMut,
    locate: &(dyn Fn(usize, &mut Taps) + Sync),
) {
    let points = output.len() / run;
    let tasks = tasks_wanted(cpu.threads(), points.saturating_mul((run + 64) * ELEMENT_WORK));
    cpu.for_each_piece(output, points.div_ceil(tasks) * run, |start, mut piece| {
        let (mut taps, count) = (Taps::default(), piece.len() / run);
        let mut end = 0;
        while end < count {
            halt::checkpoint();
            taps.clear();
            let first = end;
            while end < count.min(first + POINTS) && taps.total() < MOST_TAPS {
                locate(start / run + end, &mut taps);
                end += 1;
            }
            let target = piece.range(first * run..end * run);
            if input.dtype().is_float() {
                taps.blend(cpu.isa(), 0..end - first, run, input, target);
            } else {
                taps.copy(0..end - first, run, input, target);
            }
        }
    });
}
