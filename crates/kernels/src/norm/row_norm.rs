//! Layer and RMS normalisation: each row by its own statistics, read and written once.

use crate::access::staging;
use crate::runtime::disjoint::Disjoint;
use crate::runtime::split::tasks_wanted;
use crate::simd::{Simd, Vector, for_each_vector};
use crate::{Cpu, DType, Float, Isa, Scratch, Slice, SliceMut, vectorized, with_float};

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
                let values = match input.range(block.clone()) {
                    floats if floats.dtype() == DType::F32 => floats.typed(),
                    halves => {
                        staging::widen(isa, halves, values);
                        &*values
                    }
                };
                let measures = &mut [Measure::default(); BLOCK_ROWS][..block.len() / len];
                vectorized!(isa, simd => self.measure(simd, values, measures));
                write(isa, values, measures, [&scale, &bias], target);
                if let Some(copy) = &copy {
                    // SAFETY: each row belongs to one task.
                    write(isa, values, measures, [&scale, &bias], unsafe { copy.claim_slice(block.clone()) });
                }
                if let Some(statistics) = &statistics {
                    // SAFETY: each row belongs to one task.
                    let pairs = unsafe { statistics.claim(block.start / len * 2..block.end / len * 2) };
                    for (pair, measure) in pairs.as_chunks_mut().0.iter_mut().zip(measures) {
                        *pair = [measure.centre + measure.rest, measure.factor];
                    }
                }
            }
        });
    }

    #[inline(always)]
    fn measure<S: Simd>(self, simd: S, values: &[f32], measures: &mut [Measure]) {
        let (rows, count) = (values.chunks_exact(self.len), self.len as f32);
        if self.centres {
            for (row, measure) in rows.clone().zip(&mut *measures) {
                measure.centre = sums::<S, false>(simd, row, 0.0)[0] / count;
            }
        }
        for (row, measure) in rows.zip(measures) {
            let [sum, squares] = sums::<S, true>(simd, row, measure.centre);
            measure.rest = if self.centres { sum / count } else { 0.0 };
            // The values were centred, so this cancels only where they are all but equal.
            let mean_square = squares / count;
            let variance = mean_square - (measure.rest * measure.rest).min(mean_square).min(f32::MAX);
            measure.factor = (variance + self.epsilon).sqrt().recip();
        }
    }
}

/// A row is normalised as `(x − centre − rest) · factor`.
#[derive(Clone, Copy, Default)]
struct Measure {
    centre: f32,
    /// What rounding left of the mean, which matters if that dwarfs the deviation.
    rest: f32,
    factor: f32,
}

/// The sum of the values or, `WITH_SQUARES`, that of their distances from `centre` and that of the squares of those.
#[inline(always)]
fn sums<S: Simd, const WITH_SQUARES: bool>(simd: S, values: &[f32], centre: f32) -> [f32; 2] {
    /// Independent sums, to hide the latency of an addition.
    const CHAINS: usize = 4;
    let mut totals = [0.0; 2];
    for part in values.chunks(PARTIAL_SUM) {
        let mut chains = [[simd.splat(0.0); 2]; CHAINS];
        let groups = part.chunks_exact(CHAINS * S::LANES);
        for lanes in groups.remainder().chunks(S::LANES) {
            tally::<_, WITH_SQUARES>(&mut chains[0], simd.load_or(lanes, centre), centre);
        }
        for group in groups {
            for (index, chain) in chains.iter_mut().enumerate() {
                tally::<_, WITH_SQUARES>(chain, simd.load(&group[index * S::LANES..]), centre);
            }
        }
        for which in 0..1 + usize::from(WITH_SQUARES) {
            totals[which] +=
                ((chains[0][which] + chains[1][which]) + (chains[2][which] + chains[3][which])).sum();
        }
    }
    totals
}

#[inline(always)]
fn tally<V: Vector, const WITH_SQUARES: bool>([sum, squares]: &mut [V; 2], value: V, centre: f32) {
    let value = if WITH_SQUARES { value - centre } else { value };
    *sum = *sum + value;
    if WITH_SQUARES {
        *squares = value.mul_add(value, *squares);
    }
}

fn write(isa: Isa, values: &[f32], measures: &[Measure], parameters: [&[f32]; 2], target: SliceMut) {
    with_float!(target.dtype(), T => {
        let target = target.typed::<T>();
        vectorized!(isa, simd => write_as(simd, values, measures, parameters, target));
    });
}

#[inline(always)]
fn write_as<S: Simd, T: Float>(
    simd: S,
    values: &[f32],
    measures: &[Measure],
    [scale, bias]: [&[f32]; 2],
    target: &mut [T],
) {
    let (len, bias) = (scale.len(), &bias[..scale.len()]);
    for (row, &Measure { centre, rest, factor }) in measures.iter().enumerate() {
        let (values, target) = (&values[row * len..][..len], &mut target[row * len..][..len]);
        for_each_vector!(S, len, lanes => {
            let normal = (simd.load_or(&values[lanes.clone()], 0.0) - centre - rest) * factor;
            let (scale, bias) = (simd.load_or(&scale[lanes.clone()], 0.0), simd.load_or(&bias[lanes.clone()], 0.0));
            simd.store_partial(normal.mul_add(scale, bias), &mut target[lanes]);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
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
