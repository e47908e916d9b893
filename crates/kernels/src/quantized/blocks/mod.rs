//! Products of floats and weights of a few bits, which have a scale and a zero point for each block of the depth.
//!
//! The weights stay packed, and are taken apart in registers by one of two inner loops: [`floats`], or on x86
//! `pairs`, which rounds the rows to int16. Many rows of floats go to an ordinary product, block by block.

mod floats;
#[cfg(target_arch = "x86_64")]
mod pairs;
#[cfg(test)]
mod tests;
mod weights;

use std::ops::Range;

use smallvec::SmallVec;
pub use weights::{BlockFormat, PackedBlocks};

use crate::access::matrix::Matrix;
use crate::gemm::{self, LEAST_TASK, Right, Sizes, work};
use crate::product::epilogue::{Destination, Epilogue, Region};
use crate::product::microkernel::GROUP_COLUMNS;
use crate::runtime::split::{Cut, TaskGrid};
use crate::{Cpu, Scratch, Slice, SliceMut};

/// Up to this many rows of floats each take the weights apart for themselves.
const FEW_ROWS: usize = 2;
/// Values of the left operand that a task keeps in L2.
const LEFT_BUDGET: usize = 96 << 10;
/// A task has whole tiles of rows on every instruction set, and sums that fit L1.
const TILE_ROWS: usize = 8;
const MOST_TASK_ROWS: usize = 64;
/// How far ahead of the inner loop weights are fetched, in bytes.
const AHEAD: usize = 2048;

impl PackedBlocks {
    /// Multiplies the rows that lie one after another in `left` by these weights.
    pub fn multiply(&self, cpu: &Cpu, left: Slice, rows: usize, epilogue: Epilogue, output: SliceMut) {
        let BlockFormat { depth, columns, .. } = self.format();
        assert_eq!((cpu.isa(), left.len(), epilogue.scale.len()), (self.isa(), rows * depth, columns));
        assert_eq!(output.len(), epilogue.output_len(rows));
        let (left, sizes) = (Matrix::row_major(left, depth), Sizes { products: 1, rows, depth, columns });
        let rounds_rows = self.rounds_rows(cpu);
        if output.is_empty() || depth == 0 || rows > FEW_ROWS && !rounds_rows {
            let decode = |steps, columns, target: &mut [f32]| floats::decode(self, steps, columns, target);
            return gemm::matmul(cpu, sizes, &|_| left, Right::Encoded(&decode), epilogue, output);
        }
        let most_rows = (LEFT_BUDGET / depth).min(MOST_TASK_ROWS);
        let cuts = [Cut::new(rows, TILE_ROWS, most_rows), Cut::new(columns, self.width(), usize::MAX)];
        let grid = TaskGrid { products: 1, rows: cuts[0], columns: cuts[1] };
        let grid = grid.refined(cpu.threads(), work(sizes), LEAST_TASK);
        let destination = Destination::new(cpu.isa(), epilogue, output);
        cpu.for_each(grid.tasks(), |index| {
            let (_, rows, columns) = grid.task(index);
            let task = Task { weights: self, left, rows, columns, destination: &destination };
            #[cfg(target_arch = "x86_64")]
            if rounds_rows {
                return pairs::run(&task);
            }
            let rows = SmallVec::<[_; FEW_ROWS]>::from_iter(task.rows.clone().map(|row| task.widened(row)));
            task.run(&|panel, sums| {
                for (row, sums) in rows.iter().zip(sums.chunks_mut(GROUP_COLUMNS)) {
                    floats::add_products(self, panel, row, sums);
                }
            });
        });
    }
}

/// One thread's block of the output.
struct Task<'a> {
    weights: &'a PackedBlocks,
    left: Matrix<'a>,
    rows: Range<usize>,
    columns: Range<usize>,
    destination: &'a Destination<'a>,
}

impl Task<'_> {
    /// `add` adds the products of the task's rows and one panel to sums that are [`GROUP_COLUMNS`] apart.
    fn run(&self, add: &dyn Fn(usize, &mut [f32])) {
        let (mut sums, width) = (Scratch::new(self.rows.len() * GROUP_COLUMNS), self.weights.width());
        for first in self.columns.clone().step_by(GROUP_COLUMNS) {
            let columns = first..self.columns.end.min(first + GROUP_COLUMNS);
            let region = Region { rows: self.rows.clone(), columns: columns.clone() };
            self.destination.prefetch(&region);
            sums.fill(0.0);
            columns.step_by(width).for_each(|column| add(column / width, &mut sums[column - first..]));
            // SAFETY: the grid gives each task a region of its own.
            unsafe { self.destination.finish(&mut sums, GROUP_COLUMNS, &region) };
        }
    }

    /// One row as float32, with zeros to fill its last block.
    fn widened(&self, row: usize) -> Scratch {
        let (depth, padded) = (self.weights.format().depth, self.weights.padded_depth());
        let mut values = Scratch::new(padded);
        self.left.read(self.weights.isa(), row..row + 1, 0..depth, &mut values, padded);
        values[depth..].fill(0.0);
        values
    }
}
