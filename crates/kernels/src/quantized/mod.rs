//! Numbers held as small integers: `value = (integer − zero point) · scale`.

mod product;
#[cfg(test)]
mod tests;

pub use product::{PackedBytes, matmul};

use crate::access::broadcast::Broadcast;
use crate::access::operand::for_each_block;
use crate::access::staging::narrow;
use crate::elementwise::cast::{cast, scalar};
use crate::simd::math::ROUNDER;
use crate::{Cpu, DType, Slice, SliceMut, vectorized, with_type_among};

/// The scale and the zero point of each element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grid<'a> {
    /// Made from the shape of the data, and the one that the scales and the zero points share.
    pub plan: &'a Broadcast,
    pub scales: &'a [f32],
    pub zeros: &'a [f32],
}

/// Rounds each value to the nearest step, ties to even, and saturates. NaN gives the lowest integer.
/// The output has 8 or 16 bits.
pub fn quantize(cpu: &Cpu, grid: Grid, input: Slice, output: SliceMut) {
    for_each_block(cpu, output, |range, output, [values, scales, zeros]| {
        let values = values.floats(range.len());
        cast(cpu, input.range(range.clone()), (&mut *values).into(), false);
        let scales: &[f32] = grid.plan.block(1, grid.scales.into(), range.clone(), scales).typed();
        let zeros: &[f32] = grid.plan.block(1, grid.zeros.into(), range, zeros).typed();
        with_type_among!(output.dtype(), [U8: u8, I8: i8, U16: u16, I16: i16], T => vectorized!(cpu.isa(), _simd => {
            let parameters = scales.iter().zip(zeros);
            for ((output, value), (scale, zero)) in output.typed::<T>().iter_mut().zip(values).zip(parameters) {
                let steps = (*value / scale).max(f32::from(T::MIN) - zero).min(f32::from(T::MAX) - zero);
                *output = (steps + ROUNDER + zero).to_bits() as T;
            }
        }));
    });
}

/// Gives the values of integers of up to 32 bits, computed in float32 and rounded once.
pub fn dequantize(cpu: &Cpu, grid: Grid, input: Slice, output: SliceMut) {
    assert_ne!(output.dtype(), DType::F64);
    for_each_block(cpu, output, |range, output, [values, scales, zeros]| {
        let (values, integers) = (values.floats(range.len()), input.range(range.clone()));
        let scales: &[f32] = grid.plan.block(1, grid.scales.into(), range.clone(), scales).typed();
        let zeros: &[f32] = grid.plan.block(1, grid.zeros.into(), range, zeros).typed();
        with_type_among!(input.dtype(), [U8: u8, I8: i8, U16: u16, I16: i16, I32: i32], T => {
            vectorized!(cpu.isa(), _simd => {
                let parameters = scales.iter().zip(zeros);
                for ((value, &integer), (scale, zero)) in values.iter_mut().zip(integers.typed::<T>()).zip(parameters) {
                    *value = (scalar::<T, f32>(integer, false) - zero) * scale;
                }
            });
        });
        narrow(cpu.isa(), values, output);
    });
}
