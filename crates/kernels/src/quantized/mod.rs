//! Numbers held as small integers: `value = (integer − zero point) · scale`.

mod blocks;
mod fit;
mod operands;
mod output;
mod product;
#[cfg(test)]
mod tests;

pub use blocks::{BlockFormat, PackedBlocks};
pub use fit::quantize_to_fit;
pub use operands::{Left, PackedBytes};
pub use output::{Output, Requantization};
pub use product::Product;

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
                *output = rounded(*value / scale, *zero, [T::MIN, T::MAX].map(f32::from)) as T;
            }
        }));
    });
}

/// The integer for a number of steps from the zero point, in the low bits of the result.
#[inline(always)]
fn rounded(steps: f32, zero: f32, [lowest, highest]: [f32; 2]) -> u32 {
    // Unlike `max` and `min`, each of these is one instruction.
    let steps = if steps > lowest - zero { steps } else { lowest - zero };
    let steps = if steps < highest - zero { steps } else { highest - zero };
    (steps + ROUNDER + zero).to_bits()
}

/// One of some parameters, of which there may be one for all.
#[inline]
fn parameter<T: Copy>(values: &[T], index: usize) -> T {
    values[if values.len() == 1 { 0 } else { index }]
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

/// Gives each byte's distance from `zero`.
pub fn centre(cpu: &Cpu, bytes: Slice, zero: i32, output: &mut [f32]) {
    for_each_block(cpu, output.into(), |range, output, []| {
        with_type_among!(bytes.dtype(), [U8: u8, I8: i8], T => {
            let (bytes, output) = (bytes.range(range).typed::<T>(), output.typed::<f32>());
            vectorized!(cpu.isa(), _simd => for (output, &byte) in output.iter_mut().zip(bytes) {
                *output = (i32::from(byte).wrapping_sub(zero)) as f32;
            });
        });
    });
}
