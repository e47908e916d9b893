//! A few figures that tell one kind of input from another, cheap enough to take at every run.

use crate::cast::cast;
use crate::simd::{MAX_LANES, Simd, Vector};
use crate::{Cpu, DType, Scratch, Slice, vectorized};

/// Short enough to stay in the first cache and to be summed in float32.
const BLOCK: usize = 4096;
/// Larger magnitudes count as this, so that no sum overflows.
const CEILING: f32 = 1e30;

/// A summary of a run of numbers, in which infinities and NaN count as zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Outline {
    pub sum: f64,
    /// The sum of the magnitudes, and the largest.
    pub magnitudes: f64,
    pub largest: f32,
    /// The sum of the distances between neighbours.
    pub steps: f64,
    pub has_not_finite: bool,
}

impl Outline {
    /// Measures aligned `values` of any type.
    pub fn of(cpu: &Cpu, values: Slice) -> Self {
        let mut outline = Self::default();
        for start in (0..values.len()).step_by(BLOCK) {
            let block = values.range(start.saturating_sub(1)..values.len().min(start + BLOCK));
            let mut add = |block| vectorized!(cpu.isa(), simd => outline.add(simd, block, start.min(1)));
            if block.dtype() == DType::F32 {
                add(block.typed());
            } else {
                let mut wide = Scratch::new(block.len());
                cast(cpu, block, (&mut wide[..]).into(), false);
                add(&wide);
            }
        }
        outline
    }

    /// The first `counted` values ended the block before, and only start a step.
    #[inline(always)]
    fn add<S: Simd>(&mut self, simd: S, block: &[f32], counted: usize) {
        let (zero, one) = (simd.splat(0.0), simd.splat(1.0));
        let [mut sum, mut magnitudes, mut largest, mut steps, mut not_finite] = [zero; 5];
        for part in block[counted..].chunks(S::LANES) {
            let given = simd.load_or(part, 0.0);
            let values = bounded(given);
            not_finite = S::Vector::select(given.abs().lt(simd.splat(f32::INFINITY)), not_finite, one);
            (sum, magnitudes) = (sum + values, magnitudes + values.abs());
            largest = largest.at_least(values.abs());
        }
        for (before, after) in block[..block.len() - 1].chunks(S::LANES).zip(block[1..].chunks(S::LANES)) {
            steps = steps + (bounded(simd.load_or(after, 0.0)) - bounded(simd.load_or(before, 0.0))).abs();
        }
        let mut lanes = [0f32; MAX_LANES];
        simd.store(largest, &mut lanes);
        self.largest = lanes[..S::LANES].iter().copied().fold(self.largest, f32::max);
        self.sum += f64::from(sum.sum());
        self.magnitudes += f64::from(magnitudes.sum());
        self.steps += f64::from(steps.sum());
        self.has_not_finite |= not_finite.sum() > 0.0;
    }
}

#[inline(always)]
fn bounded<V: Vector>(values: V) -> V {
    let clamped = values.at_most(values.splat(CEILING)).at_least(values.splat(-CEILING));
    V::select(values.abs().lt(values.splat(f32::INFINITY)), clamped, values.splat(0.0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Array, FLOATS, cpus};

    #[test]
    fn every_value_and_every_step_counts_once() {
        for len in [1, 5, 37, BLOCK, BLOCK + 1, 2 * BLOCK + 9] {
            let values: Vec<f32> = (0..len).map(|index| (index * 7 % 11) as f32 - 8.0).collect();
            let total = |terms: &mut dyn Iterator<Item = f32>| terms.map(f64::from).sum();
            let expected = Outline {
                sum: total(&mut values.iter().copied()),
                magnitudes: total(&mut values.iter().map(|value| value.abs())),
                largest: 8.0,
                steps: total(&mut values.windows(2).map(|pair| (pair[1] - pair[0]).abs())),
                has_not_finite: false,
            };
            for cpu in cpus() {
                for array in FLOATS.map(|dtype| Array::new(dtype, &values)) {
                    assert_eq!(Outline::of(&cpu, array.slice()), expected, "{len}");
                }
            }
        }
    }

    #[test]
    fn what_is_not_finite_is_noted_and_counts_as_zero() {
        for (cpu, odd) in
            cpus().into_iter().flat_map(|cpu| [f32::NAN, -f32::INFINITY].map(|it| (cpu.clone(), it)))
        {
            let outline = Outline::of(&cpu, [1.0, odd, 1.0][..].into());
            assert_eq!(
                outline,
                Outline { sum: 2.0, magnitudes: 2.0, largest: 1.0, steps: 2.0, has_not_finite: true }
            );
        }
    }
}
