//! Keys and values in block-scaled int16, which has the size of float16 and about a fifth of its error.
//!
//! Each *run*, one head's key or value of one token, has a scale that is a power of two. The scale's exponent is
//! spelt by the lowest bits of the first eight integers, so a tensor keeps its shape and its alignment.

use std::ops::Range;

use crate::access::matrix::Matrix;
use crate::{Cpu, Isa, vectorized};

/// The integers that each give one bit to the exponent.
const MARKED: usize = 8;
/// The greatest integer, but for the mark.
const MOST: f32 = (i16::MAX - 1) as f32;
/// Rounding a greater value might overflow.
const LARGEST: f32 = 1e38;
/// An integer below this has 8 bits at most.
const FAINT: f32 = 256.0;

/// Whether every run of `values` is finite, and has no outlier that leaves over two thirds of it with few bits.
pub fn fits(cpu: &Cpu, values: &[f32], run: usize) -> bool {
    run >= MARKED
        && vectorized!(cpu.isa(), _simd => {
            let mut all_fit = true;
            for values in values.chunks_exact(run) {
                let (greatest, mut faint) = (greatest(values), 0u32);
                let least = FAINT * scale_of(exponent_for(greatest));
                for value in values {
                    faint += u32::from((value.abs() < least) & (*value != 0.0));
                }
                all_fit &= greatest < LARGEST && 3 * faint as usize <= 2 * run;
            }
            all_fit
        })
}

/// Rounds values that [fit](fits).
pub fn compress(cpu: &Cpu, values: &[f32], run: usize, integers: &mut [i16]) {
    assert_eq!(values.len(), integers.len());
    vectorized!(cpu.isa(), _simd => {
        for (values, integers) in values.chunks_exact(run).zip(integers.chunks_exact_mut(run)) {
            let exponent = exponent_for(greatest(values));
            let factor = scale_of(exponent.max(1)).recip();
            for (integer, value) in integers.iter_mut().zip(values) {
                *integer = nearest(value * factor);
            }
            for (bit, (integer, value)) in integers[..MARKED].iter_mut().zip(values).enumerate() {
                let mark = i16::from(exponent >> bit & 1);
                *integer = 2 * nearest((value * factor - f32::from(mark)) / 2.0) + mark;
            }
        }
    });
}

pub fn expand(cpu: &Cpu, integers: &[i16], run: usize, values: &mut [f32]) {
    assert_eq!(values.len(), integers.len());
    read(cpu.isa(), Matrix::row_major(integers.into(), run), 0..integers.len() / run, run, values, run);
}

/// Expands some rows, each of which is a run, into `target`, whose rows are `stride` apart.
pub(super) fn read(
    isa: Isa,
    runs: Matrix,
    rows: Range<usize>,
    run: usize,
    target: &mut [f32],
    stride: usize,
) {
    assert!(runs.column_stride == 1);
    let all = runs.data.typed::<i16>();
    vectorized!(isa, _simd => {
        for (row, target) in rows.zip(target.chunks_mut(stride)) {
            let integers = &all[row * runs.row_stride..][..run];
            let (scale, target) = (scale_of(marked_exponent(integers)), &mut target[..run]);
            let ((pieces, rest), (targets, last)) = (integers.as_chunks::<16>(), target.as_chunks_mut::<16>());
            for (target, &piece) in targets.iter_mut().zip(pieces) {
                // Or else the compiler vectorises across the pieces, which are few.
                let target = std::hint::black_box(target);
                for lane in 0..16 {
                    target[lane] = f32::from(piece[lane]) * scale;
                }
            }
            for (value, &integer) in last.iter_mut().zip(rest) {
                *value = f32::from(integer) * scale;
            }
        }
    });
}

/// The greatest magnitude, or NaN if there is one.
#[inline(always)]
fn greatest(values: &[f32]) -> f32 {
    let mut bits = 0;
    for value in values {
        bits = value.abs().to_bits().max(bits);
    }
    f32::from_bits(bits)
}

/// That of the least scale that takes `greatest`, biased as in a float32.
#[inline(always)]
fn exponent_for(greatest: f32) -> u8 {
    (greatest / MOST).to_bits().div_ceil(1 << 23) as u8
}

#[inline(always)]
fn scale_of(exponent: u8) -> f32 {
    f32::from_bits(u32::from(exponent) << 23)
}

#[inline(always)]
fn marked_exponent(integers: &[i16]) -> u8 {
    const MARKS: u64 = 0x0001_0001_0001_0001;
    let [low, high]: [u64; 2] = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&integers[..MARKED]));
    // The product lines the bits up in its top quarter.
    ((low & MARKS | (high & MARKS) << 4).wrapping_mul(0x0001_0002_0004_0008) >> 48) as u8
}

/// The sum's lowest bits are the rounded value. Unlike a cast, this is vectorised.
#[inline(always)]
fn nearest(value: f32) -> i16 {
    (value + 1.5 * (1 << 23) as f32).to_bits() as i16
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Random, cpus};

    #[test]
    fn a_value_moves_by_a_unit_at_most() {
        let mut random = Random(24);
        for (run, size) in [(8, 1.0), (20, 3e-30), (64, 7e4), (80, 1e37), (16, 0.0)] {
            let values = Vec::from_iter(random.values(5 * run).into_iter().map(|value| value * size));
            for cpu in cpus() {
                let (mut integers, mut back) = (vec![0; values.len()], vec![f32::NAN; values.len()]);
                assert!(fits(&cpu, &values, run));
                compress(&cpu, &values, run, &mut integers);
                expand(&cpu, &integers, run, &mut back);
                for (values, back) in values.chunks(run).zip(back.chunks(run)) {
                    let unit = 2.0 * greatest(values) / MOST;
                    for (place, (value, back)) in values.iter().zip(back).enumerate() {
                        assert!((value - back).abs() <= if place < MARKED { unit } else { unit / 2.0 });
                    }
                }
            }
        }
    }

    #[test]
    fn outliers_and_short_runs_do_not_fit() {
        for cpu in cpus() {
            let with = |last| fits(&cpu, &[&[1.0; 31][..], &[last]].concat(), 16);
            assert_eq!([50.0, 500.0, f32::INFINITY, f32::NAN].map(with), [true, false, false, false]);
            assert!(!fits(&cpu, &[1.0; 14], 7));
        }
    }
}
