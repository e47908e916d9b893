//! Layer and RMS normalisation: each row by its own statistics, read and written once.

use crate::access::staging;
use crate::runtime::disjoint::Disjoint;
use crate::runtime::split::tasks_wanted;
use crate::simd::{Simd, Vector, for_each_vector};
use crate::{Cpu, Float, Isa, Scratch, Slice, SliceMut, vectorized, with_float};

/// What normalising an element costs, in multiply-adds of a matrix product.
const WORK: usize = 24;
/// Short partial sums keep a long row accurate.
const PARTIAL_SUM: usize = 2048;
/// Short rows go through each pass together, so that none waits for its own sum: this many values and rows.
const BLOCK: usize = 2048;
const BLOCK_ROWS: usize = 16;

/// `(x − mean) / √(variance + epsilon) · scale + bias` over rows of `len`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RowNorm {
    pub len: usize,
    /// If not, the mean is taken to be zero.
    pub centres: bool,
    pub epsilon: f32,
}

/// The operands of a [`RowNorm`], each of any vector type. The scale and the bias have whole rows, which repeat.
#[derive(Clone, Copy, Debug)]
pub struct Operands<'a> {
    pub input: Slice<'a>,
    pub scale: Option<Slice<'a>>,
    pub bias: Option<Slice<'a>>,
}

/// Where a [`RowNorm`] writes.
#[derive(Debug)]
pub struct Outputs<'a> {
    pub result: SliceMut<'a>,
    /// The result again, in another type.
    pub copy: Option<SliceMut<'a>>,
    /// Each row's mean and then the inverse of its deviation.
    pub statistics: Option<&'a mut [f32]>,
}

impl RowNorm {
    pub fn run(self, cpu: &Cpu, operands: Operands, Outputs { result, copy, statistics }: Outputs) {
        let (isa, len, input) = (cpu.isa(), self.len, operands.input);
        assert_eq!(input.len(), result.len());
        if input.is_empty() {
            return;
        }
        let statistics = statistics.map(|statistics| Disjoint::new(statistics.into()));
        let copy = copy.map(Disjoint::new);
        let rows = (input.len() / len).div_ceil(tasks_wanted(cpu.threads(), input.len() * WORK));
        let is_varying = |parameter: Option<Slice>| parameter.is_some_and(|rows| rows.len() > len);
        let varies = is_varying(operands.scale) || is_varying(operands.bias);
        let block_len = if varies { len } else { (BLOCK / len).clamp(1, BLOCK_ROWS) * len };
        cpu.for_each_piece(result, rows * len, |start, mut piece| {
            let [mut room, mut scale, mut bias] = [block_len, len, len].map(Scratch::new);
            scale.fill(1.0);
            bias.fill(0.0);
            for offset in (0..piece.len()).step_by(block_len) {
                let target = piece.range(offset..piece.len().min(offset + block_len));
                let (block, values) =
                    (start + offset..start + offset + target.len(), &mut room[..target.len()]);
                for (parameter, room) in [(operands.scale, &mut scale), (operands.bias, &mut bias)] {
                    if let Some(rows) = parameter.filter(|_| offset == 0 || varies) {
                        staging::widen(
                            isa,
                            rows.range(block.start % rows.len()..block.start % rows.len() + len),
                            room,
                        );
                    }
                }
                staging::widen(isa, input.range(block.clone()), values);
                let measures = &mut [[0.0; 2]; BLOCK_ROWS][..block.len() / len];
                vectorized!(isa, simd => self.measure(simd, values, measures));
                write(isa, values, measures, [&scale, &bias], target);
                if let Some(copy) = &copy {
                    // SAFETY: each row belongs to one task.
                    write(isa, values, measures, [&scale, &bias], unsafe { copy.claim_slice(block.clone()) });
                }
                if let Some(statistics) = &statistics {
                    // SAFETY: each row belongs to one task.
                    let pairs = unsafe { statistics.claim(block.start / len * 2..block.end / len * 2) };
                    pairs.copy_from_slice(measures.as_flattened());
                }
            }
        });
    }

    /// Centres each row of `values`, and notes what its mean was and what to multiply it by.
    #[inline(always)]
    fn measure<S: Simd>(self, simd: S, values: &mut [f32], measures: &mut [[f32; 2]]) {
        let (len, count) = (self.len, self.len as f32);
        // The second round takes out what rounding left of a mean that dwarfs the deviation.
        for _ in 0..if self.centres { 2 } else { 0 } {
            for (row, [_, rest]) in measures.iter_mut().enumerate() {
                *rest = sum::<S, false>(simd, &values[row * len..][..len]) / count;
            }
            for (row, [mean, rest]) in measures.iter_mut().enumerate() {
                let (row, rest) = (&mut values[row * len..][..len], *rest);
                for_each_vector!(S, len, lanes => {
                    simd.store_partial(simd.load_or(&row[lanes.clone()], 0.0) - rest, &mut row[lanes]);
                });
                *mean += rest;
            }
        }
        for (row, [_, factor]) in measures.iter_mut().enumerate() {
            *factor =
                (sum::<S, true>(simd, &values[row * len..][..len]) / count + self.epsilon).sqrt().recip();
        }
    }
}

#[inline(always)]
fn sum<S: Simd, const OF_SQUARES: bool>(simd: S, values: &[f32]) -> f32 {
    /// Independent sums, to hide the latency of an addition.
    const CHAINS: usize = 4;
    let mut total = 0.0;
    for part in values.chunks(PARTIAL_SUM) {
        let mut sums = [simd.splat(0.0); CHAINS];
        let groups = part.chunks_exact(CHAINS * S::LANES);
        for (sum, lanes) in sums.iter_mut().zip(groups.remainder().chunks(S::LANES)) {
            let value = simd.load_or(lanes, 0.0);
            *sum = if OF_SQUARES { value * value } else { value };
        }
        for group in groups {
            for (chain, sum) in sums.iter_mut().enumerate() {
                let value = simd.load(&group[chain * S::LANES..]);
                *sum = if OF_SQUARES { value.mul_add(value, *sum) } else { value + *sum };
            }
        }
        total += ((sums[0] + sums[1]) + (sums[2] + sums[3])).sum();
    }
    total
}

fn write(isa: Isa, values: &[f32], measures: &[[f32; 2]], parameters: [&[f32]; 2], target: SliceMut) {
    with_float!(target.dtype(), T => {
        let target = target.typed::<T>();
        vectorized!(isa, simd => write_as(simd, values, measures, parameters, target));
    });
}

#[inline(always)]
fn write_as<S: Simd, T: Float>(
    simd: S,
    values: &[f32],
    measures: &[[f32; 2]],
    [scale, bias]: [&[f32]; 2],
    target: &mut [T],
) {
    let (len, bias) = (scale.len(), &bias[..scale.len()]);
    for (row, &[_, factor]) in measures.iter().enumerate() {
        let (values, target) = (&values[row * len..][..len], &mut target[row * len..][..len]);
        for_each_vector!(S, len, lanes => {
            let normal = simd.load_or(&values[lanes.clone()], 0.0) * factor;
            let (scale, bias) = (simd.load_or(&scale[lanes.clone()], 0.0), simd.load_or(&bias[lanes.clone()], 0.0));
            simd.store_partial(normal.mul_add(scale, bias), &mut target[lanes]);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;
    use crate::testing::{Array, FLOATS, Random, cpus};

    /// The outputs and the statistics, each with its slack.
    fn reference(norm: RowNorm, [input, scale, bias]: [Vec<f64>; 3]) -> [Vec<(f64, f64)>; 2] {
        let (count, loss) = (norm.len as f64, 8.0 * f64::from(f32::EPSILON));
        let [mut outputs, mut statistics] = [Vec::new(), Vec::new()];
        for row in input.chunks(norm.len) {
            let mean = if norm.centres { row.iter().sum::<f64>() / count } else { 0.0 };
            let variance = row.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count;
            let factor = (variance + f64::from(norm.epsilon)).sqrt().recip();
            statistics.extend([(mean, (mean.abs() + 1.0) * loss), (factor, factor * loss)]);
            for value in row {
                let (normal, index) = ((value - mean) * factor, outputs.len());
                let exact = normal * scale[index % scale.len()] + bias[index % bias.len()];
                outputs.push((exact, (normal.abs() + 1.0) * loss));
            }
        }
        [outputs, statistics]
    }

    #[test]
    fn matches_float64_even_far_from_zero() {
        let mut random = Random(5);
        let cases = [1, 7, 8, 9, 31, 32, 33, 2049].into_iter().flat_map(|len| [(len, 0.0), (len, 3000.0)]);
        for (case, (len, centre)) in cases.cycle().take(96).enumerate() {
            let norm = RowNorm { len, centres: case < 48, epsilon: 1e-5 };
            let (from, to) = (FLOATS[case % 3], FLOATS[case / 3 % 3]);
            let values: Vec<f32> = random.values(12 * len).iter().map(|value| value + centre).collect();
            let arrays = [Array::new(from, &values), random.array(to, len), random.array(from, 3 * len)];
            let [outputs, pairs] = reference(norm, arrays.each_ref().map(Array::to_f64));
            let [input, scale, bias] = arrays.each_ref().map(Array::slice);
            for cpu in cpus() {
                let (mut output, mut statistics) =
                    (Array::unwritten(to, 12 * len), Array::unwritten(DType::F32, 24));
                let operands = Operands { input, scale: Some(scale), bias: Some(bias) };
                let mut copy = Array::unwritten(from, 12 * len);
                let targets = Outputs {
                    result: output.slice_mut(),
                    copy: Some(copy.slice_mut()),
                    statistics: Some(statistics.slice_mut().typed()),
                };
                norm.run(&cpu, operands, targets);
                copy.assert_close(&outputs, &format!("{} case {case}", cpu.isa()));
                output.assert_close(&outputs, &format!("{} case {case}", cpu.isa()));
                statistics.assert_close(&pairs, &format!("{} case {case}", cpu.isa()));
            }
        }
    }
}
