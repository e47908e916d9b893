//! Exact products of matrices of bytes, whose sums wrap at 32 bits.
//!
//! The microkernel multiplies the bytes as they are. The zero points are taken out afterwards:
//! `Σ (a − p)(b − q) = Σ ab − p Σ b − q Σ (a − p)`.

use std::ops::Range;

use super::operands::{Left, PackedBytes};
use super::output::{Output, Sink, SumRow, of_columns};
use super::parameter;
use crate::product::epilogue::Region;
use crate::product::microkernel::{GROUP_COLUMNS, Microkernel, Prefetch, Rows, Strip};
use crate::runtime::split::{Cut, TaskGrid};
use crate::{Cpu, DType, Isa, Scratch, vectorized};

/// Rows of the left operand that meet a panel while it is in the first-level cache.
const BAND_ROWS: usize = 72;
/// The rows and the columns below which a task's share of reading the other operand starts to tell.
const LEAST_TASK: [usize; 2] = [24, 128];

/// `(left − its zero points) × (right − its zero points)`
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub left: Left<'a>,
    pub right: &'a PackedBytes,
    /// One for each row of a matrix, or one for all.
    pub row_zeros: &'a [i32],
    /// One for each column, or one for all.
    pub column_zeros: &'a [i32],
}

impl Product<'_> {
    pub fn run(&self, cpu: &Cpu, output: Output) {
        let (PackedBytes { kernel, groups, depth, columns, .. }, rows) = (self.right, self.left.rows());
        if rows == 0 || *columns == 0 {
            return;
        }
        let (geometry, sink) = (kernel.geometry(), Sink::new(cpu.isa(), output));
        let grid = TaskGrid {
            products: *groups,
            rows: Cut::new(rows, geometry.tile_rows, BAND_ROWS),
            columns: Cut::new(*columns, geometry.panel_width, usize::MAX),
        };
        // Bytes are multiplied about twice as fast as floats.
        let work = (rows * groups * columns).saturating_mul(depth / 2 + 16);
        let grid = grid.refined(cpu.threads(), work, LEAST_TASK);
        cpu.for_each(grid.tasks(), |index| {
            let (group, rows, columns) = grid.task(index);
            if let Some(all) = self.left.in_place(self.right) {
                return self.run_task(
                    cpu.isa(),
                    &all[rows.start * depth..rows.end * depth],
                    group,
                    [rows, columns],
                    &sink,
                );
            }
            Scratch::with(DType::U8, rows.len() * depth, |gathered| {
                let gathered = gathered.typed();
                self.left.gather(self.right, group, rows.clone(), self.row_zeros[0], gathered);
                self.run_task(cpu.isa(), gathered, group, [rows, columns], &sink);
            });
        });
    }

    fn run_task(
        &self,
        isa: Isa,
        values: &[u8],
        group: usize,
        [rows, columns]: [Range<usize>; 2],
        sink: &Sink,
    ) {
        let (&PackedBytes { kernel, depth, .. }, count) = (self.right, rows.len());
        let band = Rows {
            values: values.into(),
            count,
            depth,
            stride: depth,
            origin: DType::U8,
            may_skip_zeros: false,
            balance: None,
        };
        let (prepared, corrections) = (kernel.prepare(&band), self.corrections(isa, values, rows.clone()));
        let mut room = Scratch::new(count * GROUP_COLUMNS);
        for first in columns.clone().step_by(GROUP_COLUMNS) {
            let own = first..columns.end.min(first + GROUP_COLUMNS);
            let (panels, sums) = (self.right.panels(group, own.clone()), bytemuck::cast_slice_mut(&mut room));
            let strip = &mut Strip { rows: 0..count, sums, stride: GROUP_COLUMNS, accumulate: false };
            kernel.multiply(&band, &prepared, &panels, strip, &mut Prefetch::new(panels, panels, 1));

            let (sums, before) = (bytemuck::cast_slice_mut(&mut room), group * self.right.columns);
            let region = Region { rows: rows.clone(), columns: before + own.start..before + own.end };
            self.centre(isa, sums, &corrections, &region);
            // SAFETY: the grid gives each task a region of its own.
            unsafe { sink.finish(isa, sums, &region, self.right.shape()[1]) };
        }
    }

    /// Whether the packed weights have no zero points, as is usual.
    fn is_symmetric(&self) -> bool {
        self.column_zeros.iter().all(|&zero| zero == self.right.offset)
    }

    /// For each row, its zero point and, if that is needed, the sum of its distances from it.
    fn corrections(&self, isa: Isa, values: &[u8], rows: Range<usize>) -> [[i32; 2]; BAND_ROWS] {
        let (mut corrections, depth) = ([[0; 2]; BAND_ROWS], self.right.depth);
        for ([zero, _], row) in corrections.iter_mut().zip(rows) {
            *zero = parameter(self.row_zeros, row) + i32::from(self.left.offset());
        }
        if !self.is_symmetric() {
            vectorized!(isa, _simd => for ([zero, total], row) in corrections.iter_mut().zip(values.chunks(depth.max(1))) {
                let mut sum = zero.wrapping_mul(depth as i32).wrapping_neg();
                for &value in row {
                    sum = sum.wrapping_add(value.into());
                }
                *total = sum;
            });
        }
        corrections
    }

    /// Takes the zero points out of a block of sums.
    fn centre(&self, isa: Isa, sums: &mut [SumRow], corrections: &[[i32; 2]], region: &Region) {
        let column_totals = of_columns(&self.right.column_totals, region);
        let column_zeros = of_columns(self.column_zeros, region).map(|zero| zero - self.right.offset);
        vectorized!(isa, _simd => {
            let (mut shifts, mut zero_of_shifts) = ([0; GROUP_COLUMNS], 0);
            for (sums, &[zero, total]) in sums.iter_mut().zip(corrections) {
                if zero != zero_of_shifts {
                    (shifts, zero_of_shifts) = (column_totals, zero);
                    shifts.iter_mut().for_each(|shift| *shift = shift.wrapping_mul(zero));
                }
                sums.iter_mut().zip(&shifts).for_each(|(sum, shift)| *sum = sum.wrapping_sub(*shift));
                if total != 0 {
                    sums.iter_mut().zip(&column_zeros).for_each(|(sum, zero)| *sum = sum.wrapping_sub(zero.wrapping_mul(total)));
                }
            }
        });
    }
}
