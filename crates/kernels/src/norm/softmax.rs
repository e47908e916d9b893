//! Softmax and its logarithm along one axis.

use crate::access::matrix::Matrix;
use crate::access::staging;
use crate::runtime::disjoint::Disjoint;
use crate::runtime::split::{Cut, even_part, tasks_wanted};
use crate::simd::math::exp;
use crate::simd::{MAX_LANES, Simd, Vector, for_each_vector};
use crate::{Cpu, Isa, Scratch, Slice, SliceMut, vectorized};

/// What is made of each normalised exponential.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Probability,
    Logarithm,
}

/// Normalises `[outer, len, inner]` along its middle axis.
pub fn softmax(cpu: &Cpu, form: Form, len: usize, inner: usize, input: Slice, output: SliceMut) {
    assert_eq!(input.len(), output.len());
    if input.is_empty() {
        return;
    }
    let (isa, tasks) = (cpu.isa(), tasks_wanted(cpu.threads(), input.len() * 32));
    if inner > 1 {
        return in_bands(cpu, form, [len, inner], tasks, input, output);
    }
    cpu.for_each_piece(output, (input.len() / len).div_ceil(tasks) * len, |start, mut piece| {
        let mut values = Scratch::new(len);
        for offset in (0..piece.len()).step_by(len) {
            staging::widen(isa, input.range(start + offset..start + offset + len), &mut values);
            vectorized!(isa, simd => along_row(simd, form, &mut values));
            staging::narrow(isa, &values, piece.range(offset..offset + len));
        }
    });
}

/// Takes a few columns at a time, so that they stay in cache and even one block is shared among threads.
fn in_bands(cpu: &Cpu, form: Form, [len, inner]: [usize; 2], tasks: usize, input: Slice, output: SliceMut) {
    const BAND_LEN: usize = 1 << 12;
    let (isa, cut) = (cpu.isa(), Cut::new(inner, 2 * MAX_LANES, BAND_LEN / len));
    let (bands, output) = (input.len() / (len * inner) * cut.parts, Disjoint::new(output));
    cpu.for_each(tasks.min(bands), |task| {
        let mut room = Scratch::new(len * cut.longest());
        for band in even_part(bands, tasks.min(bands), task) {
            let (first_row, columns) = (band / cut.parts * len, cut.part(band % cut.parts));
            let (width, values) = (columns.len(), &mut room[..len * columns.len()]);
            Matrix::row_major(input, inner).read(
                isa,
                first_row..first_row + len,
                columns.clone(),
                values,
                width,
            );
            along_columns(isa, form, values, width);
            let run = if width == inner { values.len() } else { width };
            for (row, values) in (first_row..).zip(values.chunks(run)) {
                let start = row * inner + columns.start;
                // SAFETY: each band has one task.
                staging::narrow(isa, values, unsafe { output.claim_slice(start..start + run) });
            }
        }
    });
}

/// The greatest of `values`, ignoring NaN.
#[inline(always)]
pub(crate) fn greatest<S: Simd>(simd: S, values: &[f32]) -> f32 {
    // Two chains hide the latency of a comparison.
    let [mut even, mut odd] = [simd.splat(f32::NEG_INFINITY); 2];
    let pairs = values.chunks_exact(2 * S::LANES);
    for lanes in pairs.remainder().chunks(S::LANES) {
        even = even.at_least(simd.load_or(lanes, f32::NEG_INFINITY));
    }
    for pair in pairs {
        (even, odd) = (even.at_least(simd.load(pair)), odd.at_least(simd.load(&pair[S::LANES..])));
    }
    let mut lanes = [f32::NEG_INFINITY; MAX_LANES];
    simd.store(even.at_least(odd), &mut lanes);
    lanes[..S::LANES].iter().fold(f32::NEG_INFINITY, |most, &lane| if lane > most { lane } else { most })
}

#[inline(always)]
fn along_row<S: Simd>(simd: S, form: Form, values: &mut [f32]) {
    let greatest = greatest(simd, values);
    let mut total = [0.0; 2];
    // Short partial sums keep a row as long as a vocabulary accurate.
    for values in values.chunks_mut(1024) {
        let mut sums = [simd.splat(0.0); 2];
        for_each_vector!(S, values.len(), lanes => {
            let shifted = simd.load_or(&values[lanes.clone()], f32::NEG_INFINITY) - greatest;
            let power = exp(shifted);
            sums = tallied(sums, shifted, power);
            simd.store_partial(if form == Form::Probability { power } else { shifted }, &mut values[lanes]);
        });
        total = [total[0] + sums[0].sum(), total[1] + sums[1].sum()];
    }
    let (factor, shift) = finishing(form, total);
    values.iter_mut().for_each(|value| *value = *value * factor - shift);
}

fn along_columns(isa: Isa, form: Form, values: &mut [f32], columns: usize) {
    let mut room = Scratch::new(3 * columns);
    let (greatest, totals) = room.split_at_mut(columns);
    greatest.fill(f32::NEG_INFINITY);
    totals.fill(0.0);
    let (ties, rests) = totals.split_at_mut(columns);
    vectorized!(isa, simd => {
        for row in values.chunks_exact(columns) {
            greatest.iter_mut().zip(row).for_each(|(greatest, value)| *greatest = greatest.max(*value));
        }
        for row in values.chunks_exact_mut(columns) {
            exponentiate(simd, form, row, greatest, [ties, rests]);
        }
        let (factors, shifts) = (ties, rests);
        for (factor, shift) in factors.iter_mut().zip(&mut *shifts) {
            (*factor, *shift) = finishing(form, [*factor, *shift]);
        }
        for row in values.chunks_exact_mut(columns) {
            for ((value, factor), shift) in row.iter_mut().zip(&*factors).zip(&*shifts) {
                *value = *value * factor - shift;
            }
        }
    });
}

#[inline(always)]
fn exponentiate<S: Simd>(
    simd: S,
    form: Form,
    row: &mut [f32],
    greatest: &[f32],
    [ties, rests]: [&mut [f32]; 2],
) {
    for_each_vector!(S, row.len(), lanes => {
        let shifted = simd.load_or(&row[lanes.clone()], 0.0) - simd.load_or(&greatest[lanes.clone()], 0.0);
        let power = exp(shifted);
        let sums = [simd.load_or(&ties[lanes.clone()], 0.0), simd.load_or(&rests[lanes.clone()], 0.0)];
        let sums = tallied(sums, shifted, power);
        simd.store_partial(sums[0], &mut ties[lanes.clone()]);
        simd.store_partial(sums[1], &mut rests[lanes.clone()]);
        simd.store_partial(if form == Form::Probability { power } else { shifted }, &mut row[lanes]);
    });
}

/// Adds an exponential to the count of the greatest values, or else to the sum of the rest.
/// In one sum, a small rest would be lost, and with it the logarithm of a near certainty.
#[inline(always)]
fn tallied<V: Vector>([ties, rest]: [V; 2], shifted: V, power: V) -> [V; 2] {
    let zero = power.splat(0.0);
    let tie = V::select(shifted.eq(zero), power, zero);
    [ties + tie, rest + (power - tie)]
}

/// What to multiply each value by, and then to subtract, given the [`tallied`] exponentials.
#[inline(always)]
fn finishing(form: Form, [ties, rest]: [f32; 2]) -> (f32, f32) {
    match form {
        Form::Probability => ((ties + rest).recip(), 0.0),
        Form::Logarithm => (1.0, (ties - 1.0 + rest).ln_1p()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;
    use crate::testing::{Array, FLOATS, Random, affordable, cpus};

    fn reference(form: Form, len: usize, inner: usize, input: &[f64]) -> Vec<(f64, f64)> {
        let one = |index: usize| {
            let first = index / (len * inner) * len * inner + index % inner;
            let log =
                -(0..len).map(|step| (input[first + step * inner] - input[index]).exp()).sum::<f64>().ln();
            // The subtraction before the exponential rounds at a magnitude of up to 16.
            let loss = (16.0 + (len as f64).sqrt()) * f64::from(f32::EPSILON);
            if form == Form::Logarithm { (log, loss) } else { (log.exp(), log.exp() * loss) }
        };
        (0..input.len()).map(one).collect()
    }

    #[test]
    fn matches_float64() {
        let mut random = Random(8);
        let sizes = [
            (1, 1),
            (7, 1),
            (8, 1),
            (9, 1),
            (17, 1),
            (affordable(1025, 33), 1),
            (5, 7),
            (5, 8),
            (5, 17),
            (21, affordable(700, 200)),
        ];
        for ((len, inner), dtype) in sizes.into_iter().flat_map(|size| FLOATS.map(|dtype| (size, dtype))) {
            let logits: Vec<f32> =
                random.values(2 * len * inner).iter().map(|value| 8.0 * value + 200.0).collect();
            let input = Array::new(dtype, &logits);
            for form in [Form::Probability, Form::Logarithm] {
                let expected = reference(form, len, inner, &input.to_f64());
                for cpu in cpus() {
                    let mut output = Array::unwritten(dtype, logits.len());
                    softmax(&cpu, form, len, inner, input.slice(), output.slice_mut());
                    output.assert_close(&expected, &format!("{} {dtype} {form:?} {len}×{inner}", cpu.isa()));
                }
            }
        }
    }

    #[test]
    fn masked_logits_vanish_and_nan_spreads() {
        let input = Array::new(DType::F16, &[f32::NEG_INFINITY, 3.0, f32::NAN, 3.0]);
        for cpu in cpus() {
            let mut output = Array::new(DType::F16, &[9.0; 4]);
            softmax(&cpu, Form::Probability, 2, 1, input.slice(), output.slice_mut());
            output.assert_close(&[0.0, 1.0, f64::NAN, f64::NAN].map(|value| (value, 0.0)), cpu.isa().name());
        }
    }
}
