//! Any chain of elementwise operations as one pass over memory.
//!
//! A chain is given as [`Link`]s and compiled into a [`Formula`]: a few instructions, each of which is one
//! vector loop over a block of float32 values that stays in the first-level cache. A formula runs by
//! itself, at the end of a product or at the start of a convolution.

mod block;
mod compile;
mod line;
mod link;
mod source;
mod sweep;
#[cfg(test)]
mod tests;

use std::fmt;

use block::Instruction;
pub(crate) use block::{Block, Target};
pub use link::{Accuracy, Link};
pub use source::Source;

use crate::access::matrix::extent;
use crate::runtime::disjoint::Disjoint;
use crate::runtime::split::{even_part, even_parts, tasks_wanted};
use crate::simd::MAX_LANES;
use crate::{Cpu, Scratch, SliceMut};

/// The values in a register. Three registers and their sources fit the first-level cache.
const BLOCK: usize = 2048;
/// An instruction takes about as long for an element as this many multiply-adds of a product.
const INSTRUCTION_WORK: usize = 4;

/// A chain, ready to run.
#[derive(Debug)]
pub struct Formula {
    instructions: Vec<Instruction>,
    registers: usize,
    /// The register that ends up with the result.
    result: usize,
    /// The lengths of the constants.
    periods: Vec<usize>,
}

impl Formula {
    /// Whether each constant starts afresh in every row of `width` elements.
    pub fn suits_rows_of(&self, width: usize) -> bool {
        self.periods.iter().all(|&period| width.is_multiple_of(period))
    }

    /// Computes an output that, like each of the `sources`, has no gaps. The chain has no [`Link::Given`].
    pub fn run(&self, cpu: &Cpu, sources: &[Source], output: SliceMut) {
        let (len, output) = (output.len(), Disjoint::new(output));
        self.for_each_share(cpu, len.div_ceil(BLOCK), BLOCK, &|blocks, values| {
            for index in blocks {
                let columns = index * BLOCK..len.min((index + 1) * BLOCK);
                let block = Block { rows: 0..1, stride: columns.len(), columns, width: len };
                let target = Target { output: &output, first: index * BLOCK, stride: len };
                // SAFETY: each block comes up once.
                unsafe { self.finish(cpu.isa(), &block, values, sources, target) };
            }
        });
    }

    /// Like [`run`](Self::run), for rows of a `width` that it [suits](Self::suits_rows_of). The output has a
    /// `gap` between its rows, and the sources may have theirs.
    pub fn run_rows(&self, cpu: &Cpu, sources: &[Source], [width, gap]: [usize; 2], output: SliceMut) {
        let rows = (output.len() + gap) / (width + gap);
        assert!(self.suits_rows_of(width) && output.len() == extent(rows, width, gap));
        let output = Disjoint::new(output);
        self.for_each_share(cpu, rows, width, &|share, values| {
            let most_rows = (BLOCK / width.next_multiple_of(MAX_LANES)).max(1);
            for rows in even_parts(share.len(), most_rows) {
                for columns in (0..width).step_by(BLOCK).map(|first| first..width.min(first + BLOCK)) {
                    let rows = share.start + rows.start..share.start + rows.end;
                    let target = Target {
                        output: &output,
                        first: rows.start * (width + gap) + columns.start,
                        stride: width + gap,
                    };
                    let block =
                        Block { rows, stride: columns.len().next_multiple_of(MAX_LANES), columns, width };
                    // SAFETY: each block comes up once.
                    unsafe { self.finish(cpu.isa(), &block, values, sources, target) };
                }
            }
        });
    }

    /// Shares `count` units of `len` elements among the threads, and gives each task room for a block.
    fn for_each_share(&self, cpu: &Cpu, count: usize, len: usize, task: &ShareFn) {
        let work = (count * len).saturating_mul(INSTRUCTION_WORK * (self.instructions.len() + 1));
        let tasks = tasks_wanted(cpu.threads(), work).min(count);
        cpu.for_each(tasks, |index| task(even_part(count, tasks, index), &mut Scratch::new(BLOCK)));
    }
}

type ShareFn<'a> = dyn Fn(std::ops::Range<usize>, &mut [f32]) + Sync + 'a;

/// The instructions that compute, in order.
impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.instructions.iter().filter_map(Instruction::name)).join(" "))
    }
}
