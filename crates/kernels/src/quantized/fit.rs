//! Quantising a tensor to a grid that is made to fit it.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::rounded;
use crate::access::staging::widen;
use crate::{Cpu, DType, Isa, Scratch, Slice, vectorized};

const TASK_LEN: usize = 1 << 13;
const SIGN: u32 = 1 << 31;

/// Spreads the integers of uint8 over the input's range, widened to hold zero. Returns the scale and
/// the zero point, both of which are NaN if any value is.
pub fn quantize_to_fit(cpu: &Cpu, input: Slice, output: &mut [u8]) -> [f32; 2] {
    assert_eq!(input.len(), output.len());
    let [least, greatest] = extremes(cpu, input);
    let scale = if least == greatest { 1.0 } else { (greatest - least) / 255.0 };
    let zero = (-least / scale).clamp(0.0, 255.0).round_ties_even();
    cpu.for_each_piece(output.into(), TASK_LEN, |start, piece| {
        let piece = piece.typed::<u8>();
        with_floats(cpu.isa(), input, start..start + piece.len(), |values| {
            vectorized!(cpu.isa(), _simd => round_all(values, scale, zero, piece));
        });
    });
    [scale, zero]
}

#[inline(always)]
fn round_all(values: &[f32], scale: f32, zero: f32, output: &mut [u8]) {
    for (output, value) in output.iter_mut().zip(values) {
        *output = rounded(value / scale, zero, [0.0, 255.0]) as u8;
    }
}

/// Of the values and zero. Bits are compared: as signed integers the greatest are those of the greatest
/// value, and as unsigned ones those of the least. Either way a NaN of that sign wins.
fn extremes(cpu: &Cpu, input: Slice) -> [f32; 2] {
    let found = [SIGN, 0].map(AtomicU32::new);
    cpu.for_each(input.len().div_ceil(TASK_LEN), |task| {
        with_floats(cpu.isa(), input, task * TASK_LEN..input.len().min((task + 1) * TASK_LEN), |values| {
            let own = vectorized!(cpu.isa(), _simd => {
                let (mut least, mut greatest) = (SIGN, 0);
                for value in values {
                    (least, greatest) = (least.max(value.to_bits()), greatest.max(value.to_bits().cast_signed()));
                }
                [least, greatest.cast_unsigned()]
            });
            for (found, own) in found.iter().zip(own).filter(|(found, own)| found.load(Relaxed) < *own) {
                found.fetch_max(own, Relaxed);
            }
        });
    });
    found.map(|bits| f32::from_bits(bits.into_inner()))
}

fn with_floats(isa: Isa, input: Slice, range: Range<usize>, work: impl FnOnce(&[f32])) {
    if input.dtype() == DType::F32 {
        return work(input.range(range).typed());
    }
    let mut floats = Scratch::new(range.len());
    widen(isa, input.range(range), &mut floats);
    work(&floats);
}
