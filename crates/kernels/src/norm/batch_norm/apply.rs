//! Applying a formula with per-channel coefficients to every element.

use std::ops::Range;

use super::channels::{ChannelShape, Coefficients, Formula};
use super::vectors::{Vectors, blend, load_each, splat_each};
use crate::access::operand::{Operand, for_each_block, for_each_piece};
use crate::simd::Simd;
use crate::{Cpu, Float, Scratch, Slice, SliceMut, vectorized, with_float};

/// Writes `formula` of the inputs to `output`.
pub(super) fn apply<const I: usize, const K: usize>(
    cpu: &Cpu,
    shape: ChannelShape,
    formula: impl Formula<I, K, 1>,
    inputs: [Operand; I],
    per_channel: [&[f32]; K],
    output: SliceMut,
) {
    if output.is_empty() {
        return;
    }
    assert_eq!(output.len(), shape.len());
    let coefficients = Coefficients::new(shape, per_channel);
    let write = |range: Range<usize>, previous: Slice, part: SliceMut| {
        with_float!(part.dtype(), T => {
            let inputs = inputs.map(|input| input.block(range.clone(), previous).typed::<T>());
            let (start, part) = (range.start, part.typed::<T>());
            vectorized!(cpu.isa(), simd => match &coefficients {
                Coefficients::Runs(per_channel) => {
                    apply_to_runs(simd, formula, shape.inner, per_channel, start, inputs, part)
                }
                Coefficients::Rows { width, columns } => {
                    apply_to_rows(simd, formula, *width, columns, start, inputs, part)
                }
            });
        });
    };
    if inputs.iter().any(|input| matches!(input, Operand::Output)) {
        for_each_block(cpu, output, |range, block, [stage]| {
            write(range, stage.keep(block.as_slice()), block)
        });
    } else {
        for_each_piece(cpu, output, |range, piece| {
            write(range, Slice::from_bytes(piece.dtype(), &[]), piece)
        });
    }
}

#[inline(always)]
fn apply_to_runs<S: Simd, T: Float, const I: usize, const K: usize>(
    simd: S,
    formula: impl Formula<I, K, 1>,
    inner: usize,
    per_channel: &[&[f32]; K],
    start: usize,
    inputs: [&[T]; I],
    output: &mut [T],
) {
    let channels = per_channel[0].len();
    let (mut channel, mut run_end, mut done) = (start / inner % channels, inner - start % inner, 0);
    let mut current = splat_each(simd, per_channel, channel);
    while done < output.len() {
        let count = (run_end.min(output.len()) - done) / S::LANES;
        let whole = Vectors::new(simd, &inputs, done, count);
        for (index, target) in whole.indices().zip(output[done..].chunks_exact_mut(S::LANES)) {
            // SAFETY: the index is one of `whole`'s own.
            let values = unsafe { whole.fetch(index) };
            simd.store(formula.eval(values, current)[0], target);
        }
        done += count * S::LANES;
        channel = if channel + 1 == channels { 0 } else { channel + 1 };
        let next = splat_each(simd, per_channel, channel);
        // One vector holds the end of this run and the start of the next.
        if done < run_end.min(output.len()) {
            let mixed = blend(simd, (run_end - done).min(S::LANES), current, next);
            simd.store_partial(formula.eval(load_each(simd, &inputs, done), mixed)[0], &mut output[done..]);
            done += S::LANES;
        }
        if run_end >= output.len() {
            break;
        }
        (current, run_end) = (next, run_end + inner);
    }
}

#[inline(always)]
fn apply_to_rows<S: Simd, T: Float, const I: usize, const K: usize>(
    simd: S,
    formula: impl Formula<I, K, 1>,
    width: usize,
    columns: &[Scratch; K],
    start: usize,
    inputs: [&[T]; I],
    output: &mut [T],
) {
    let columns = &columns.each_ref().map(|columns| &columns[..]);
    let (mut column, mut done) = (start % width, 0);
    while output.len() - done >= S::LANES {
        let count = (width - column).div_ceil(S::LANES).min((output.len() - done) / S::LANES);
        let (whole, coefficients) =
            (Vectors::new(simd, &inputs, done, count), Vectors::new(simd, columns, column, count));
        for (index, target) in whole.indices().zip(output[done..].chunks_exact_mut(S::LANES)) {
            // SAFETY: both have `count` vectors.
            let (values, coefficients) = unsafe { (whole.fetch(index), coefficients.get(index)) };
            simd.store(formula.eval(values, coefficients)[0], target);
        }
        (column, done) = (column + count * S::LANES, done + count * S::LANES);
        column = column.checked_sub(width).unwrap_or(column);
    }
    if done < output.len() {
        let [result] = formula.eval(load_each(simd, &inputs, done), load_each(simd, columns, column));
        simd.store_partial(result, &mut output[done..]);
    }
}
