//! What becomes of a product's integer sums, while they are in cache.

use super::{parameter, rounded};
use crate::product::epilogue::{Destination, Epilogue, Region};
use crate::product::microkernel::GROUP_COLUMNS;
use crate::runtime::disjoint::Disjoint;
use crate::{Cpu, DType, Isa, SliceMut, vectorized};

/// A row-major result. Wherever there may be a parameter for each row or column, there may be one for all.
pub enum Output<'a> {
    Sums(&'a mut [i32]),
    /// Each sum as a float32, times its column's factor, and then through the epilogue.
    Floats {
        factors: &'a [f32],
        epilogue: Epilogue<'a>,
        output: SliceMut<'a>,
    },
    /// Of int8 or uint8.
    Bytes(Requantization<'a>, SliceMut<'a>),
}

/// `(sum + bias) × (row's scale × column's scale / scale)`, rounded to even, plus `zero`, and saturated.
#[derive(Clone, Copy)]
pub struct Requantization<'a> {
    pub bias: &'a [i32],
    pub row_scales: &'a [f32],
    pub column_scales: &'a [f32],
    pub scale: f32,
    pub zero: f32,
}

/// An [`Output`] that tasks finish block by block.
pub(super) enum Sink<'a> {
    Sums(Disjoint<'a>),
    Floats(&'a [f32], Destination<'a>),
    Bytes(Requantization<'a>, Disjoint<'a>),
}

/// The sums of one row of a block.
pub(super) type SumRow = [i32; GROUP_COLUMNS];

impl Output<'_> {
    /// Stores whole numbers that other kernels have summed, in rows of `columns`.
    pub fn store(self, cpu: &Cpu, sums: &[f32], columns: usize) {
        const TASK_ROWS: usize = 64;
        let (rows, sink) = (sums.len() / columns, Sink::new(cpu.isa(), self));
        cpu.for_each(rows.div_ceil(TASK_ROWS), |task| {
            let rows = task * TASK_ROWS..rows.min((task + 1) * TASK_ROWS);
            let block = &mut [[0; GROUP_COLUMNS]; TASK_ROWS][..rows.len()];
            for first in (0..columns).step_by(GROUP_COLUMNS) {
                let region =
                    Region { rows: rows.clone(), columns: first..columns.min(first + GROUP_COLUMNS) };
                vectorized!(cpu.isa(), _simd => for (integers, row) in block.iter_mut().zip(rows.clone()) {
                    for (integer, &sum) in integers.iter_mut().zip(&sums[row * columns..][region.columns.clone()]) {
                        *integer = sum as i32;
                    }
                });
                // SAFETY: each task has rows of its own.
                unsafe { sink.finish(cpu.isa(), block, &region, columns) };
            }
        });
    }
}

impl<'a> Sink<'a> {
    pub fn new(isa: Isa, output: Output<'a>) -> Self {
        match output {
            Output::Sums(sums) => Self::Sums(Disjoint::new(sums.into())),
            Output::Floats { factors, epilogue, output } => {
                Self::Floats(factors, Destination::new(isa, epilogue, output))
            }
            Output::Bytes(requantization, bytes) => Self::Bytes(requantization, Disjoint::new(bytes)),
        }
    }

    /// Stores a block of an output that has `columns`. The sums are used as working space.
    ///
    /// # Safety
    /// No other task stores to any part of `region`.
    pub unsafe fn finish(&self, isa: Isa, sums: &mut [SumRow], region: &Region, columns: usize) {
        let span = |row: usize| row * columns + region.columns.start..row * columns + region.columns.end;
        match self {
            Self::Sums(output) => {
                for (sums, row) in sums.iter().zip(region.rows.clone()) {
                    // SAFETY: the contract is the caller's.
                    unsafe { output.claim(span(row)) }.copy_from_slice(&sums[..region.columns.len()]);
                }
            }
            Self::Floats(factors, destination) => {
                let factors = of_columns(factors, region);
                vectorized!(isa, _simd => for sums in sums.iter_mut() {
                    for (sum, factor) in sums.iter_mut().zip(&factors) {
                        *sum = (*sum as f32 * factor).to_bits().cast_signed();
                    }
                });
                // SAFETY: the contract is the caller's.
                unsafe { destination.finish(bytemuck::cast_slice_mut(sums), GROUP_COLUMNS, region) };
            }
            Self::Bytes(Requantization { bias, row_scales, column_scales, scale, zero }, output) => {
                let (bias, column_scales) = (of_columns(bias, region), of_columns(column_scales, region));
                let (scale, zero) = (*scale, *zero);
                let limits = if output.dtype() == DType::I8 { [-128.0, 127.0] } else { [0.0, 255.0] };
                vectorized!(isa, _simd => {
                    let (mut factors, mut bytes) = ([0.0; GROUP_COLUMNS], [0; GROUP_COLUMNS]);
                    for (sums, row) in sums.iter().zip(region.rows.clone()) {
                        if row == region.rows.start || row_scales.len() > 1 {
                            factors = column_scales;
                            let row_scale = parameter(row_scales, row);
                            factors.iter_mut().for_each(|factor| *factor = row_scale * *factor / scale);
                        }
                        for column in 0..GROUP_COLUMNS {
                            let steps = sums[column].wrapping_add(bias[column]) as f32 * factors[column];
                            bytes[column] = rounded(steps, zero, limits) as u8;
                        }
                        // SAFETY: the contract is the caller's.
                        unsafe { output.claim(span(row)) }.copy_from_slice(&bytes[..region.columns.len()]);
                    }
                });
            }
        }
    }
}

/// The parameters of a region's columns, and zeros after them.
#[inline]
pub(super) fn of_columns<T: Copy + Default>(values: &[T], region: &Region) -> [T; GROUP_COLUMNS] {
    let mut own = [T::default(); GROUP_COLUMNS];
    match values {
        [shared] => own[..region.columns.len()].fill(*shared),
        _ => own[..region.columns.len()].copy_from_slice(&values[region.columns.clone()]),
    }
    own
}
