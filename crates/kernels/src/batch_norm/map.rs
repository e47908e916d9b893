//! Applying a formula with per-channel coefficients to every element.

use super::layout::{Coefficients, Formula, Layout, load_each, splat_each};
use crate::operand::Operand;
use crate::simd::Simd;
use crate::{Cpu, Float, Scratch, Slice, SliceMut, vectorized, with_float};

/// Elements per task.
const PIECE: usize = 1 << 15;

/// Writes `formula` of the inputs to `output`.
pub(super) fn map<const I: usize, const K: usize>(
    cpu: &Cpu,
    layout: Layout,
    formula: impl Formula<I, K, 1>,
    inputs: [Operand; I],
    per_channel: [&[f32]; K],
    output: SliceMut,
) {
    if output.is_empty() {
        return;
    }
    assert_eq!(output.len(), layout.len());
    let coefficients = Coefficients::new(layout, per_channel);
    cpu.for_each_piece(output, PIECE, |start, piece| {
        let (dtype, len) = (piece.dtype(), piece.len());
        let saved = inputs.iter().any(|input| matches!(input, Operand::Output)).then(|| save(piece.as_slice()));
        let saved = saved.as_deref().map(|saved| Slice::from_bytes(dtype, bytemuck::cast_slice(saved)));
        let inputs = inputs.map(|input| match input {
            Operand::Slice(input) => input.range(start..start + len),
            Operand::Output => saved.expect("the piece was saved").range(0..len),
        });
        with_float!(dtype, T => {
            let (inputs, piece) = (inputs.map(Slice::typed::<T>), piece.typed::<T>());
            vectorized!(cpu.isa(), simd => map_piece(simd, layout, formula, &coefficients, start, inputs, piece));
        });
    });
}

/// Copies a piece that is about to be overwritten.
fn save(piece: Slice) -> Scratch {
    let bytes = piece.bytes();
    let mut saved = Scratch::new(bytes.len().div_ceil(size_of::<f32>()));
    bytemuck::cast_slice_mut(&mut saved)[..bytes.len()].copy_from_slice(bytes);
    saved
}

/// The last vector of a run or row spills into the next, which then overwrites it.
#[inline(always)]
fn map_piece<S: Simd, T: Float, const I: usize, const K: usize>(
    simd: S,
    layout: Layout,
    formula: impl Formula<I, K, 1>,
    coefficients: &Coefficients<K>,
    start: usize,
    inputs: [&[T]; I],
    output: &mut [T],
) {
    let mut done = 0;
    match coefficients {
        Coefficients::Runs(per_channel) => {
            let mut channel = start / layout.inner % layout.channels;
            let mut run = layout.inner - start % layout.inner;
            while done < output.len() {
                let vectors = splat_each(simd, per_channel, channel);
                for index in (done..output.len().min(done + run)).step_by(S::LANES) {
                    let [result] = formula.eval(load_each(simd, &inputs, index), vectors);
                    simd.store_partial(result, &mut output[index..]);
                }
                (done, run) = (done + run, layout.inner);
                channel = if channel + 1 == layout.channels { 0 } else { channel + 1 };
            }
        }
        Coefficients::Rows { width, columns } => {
            let columns = columns.each_ref().map(|columns| &columns[..]);
            let mut first = start % width;
            while done < output.len() {
                for offset in (0..(width - first).min(output.len() - done)).step_by(S::LANES) {
                    let vectors = load_each(simd, &columns, first + offset);
                    let [result] = formula.eval(load_each(simd, &inputs, done + offset), vectors);
                    simd.store_partial(result, &mut output[done + offset..]);
                }
                (done, first) = (done + width - first, 0);
            }
        }
    }
}
