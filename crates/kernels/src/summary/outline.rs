//! A few figures that tell one kind of input from another, cheap enough to take at every run.

use std::sync::OnceLock;

use crate::elementwise::cast::cast;
use crate::simd::{MAX_LANES, Simd, Vector};
use crate::{Cpu, DType, Scratch, Slice, vectorized};

/// Short enough to stay in the first cache and to be summed in float32.
const BLOCK: usize = 4096;
const TASK_LEN: usize = 16 * BLOCK;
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
        if values.len() <= TASK_LEN {
            return Self::of_part(cpu, values, 0);
        }
        let parts = vec![OnceLock::new(); values.len().div_ceil(TASK_LEN)];
        cpu.for_each(parts.len(), |task| _ = parts[task].set(Self::of_part(cpu, values, task * TASK_LEN)));
        parts.into_iter().filter_map(OnceLock::into_inner).fold(Self::default(), |all, part| Self {
            sum: all.sum + part.sum,
            magnitudes: all.magnitudes + part.magnitudes,
            largest: all.largest.max(part.largest),
            steps: all.steps + part.steps,
            has_not_finite: all.has_not_finite || part.has_not_finite,
        })
    }

    /// Measures a task's values, from `first` on.
    fn of_part(cpu: &Cpu, values: Slice, first: usize) -> Self {
        let mut outline = Self::default();
        for start in (first..values.len().min(first + TASK_LEN)).step_by(BLOCK) {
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
        // Nearly every block is ordinary, and is done in one pass without any care.
        let mut sums = Totals::of::<S, false>(simd, block, counted);
        let is_ordinary = sums.magnitudes.sum() < CEILING && block[0].abs() < CEILING;
        if !is_ordinary {
            self.has_not_finite |= block.iter().any(|value| !value.is_finite());
            sums = Totals::of::<S, true>(simd, block, counted);
        }
        let mut lanes = [0f32; MAX_LANES];
        simd.store(sums.largest, &mut lanes);
        self.largest = lanes[..S::LANES].iter().copied().fold(self.largest, f32::max);
        self.sum += f64::from(sums.values.sum());
        self.magnitudes += f64::from(sums.magnitudes.sum());
        self.steps += f64::from(sums.steps.sum());
    }
}

struct Totals<V> {
    values: V,
    magnitudes: V,
    largest: V,
    steps: V,
}

impl<V: Vector> Totals<V> {
    #[inline(always)]
    fn of<S: Simd<Vector = V>, const IS_BOUNDED: bool>(simd: S, block: &[f32], counted: usize) -> Self {
        let first = tame::<_, IS_BOUNDED>(simd.load_or(&block[counted..1], 0.0));
        let mut sums =
            Self { values: first, magnitudes: first.abs(), largest: first.abs(), steps: simd.splat(0.0) };
        let (before, after) =
            (block[..block.len() - 1].chunks_exact(S::LANES), block[1..].chunks_exact(S::LANES));
        sums.add(
            tame::<_, IS_BOUNDED>(simd.load_or(before.remainder(), 0.0)),
            tame::<_, IS_BOUNDED>(simd.load_or(after.remainder(), 0.0)),
        );
        for (before, after) in before.zip(after) {
            sums.add(tame::<_, IS_BOUNDED>(simd.load(before)), tame::<_, IS_BOUNDED>(simd.load(after)));
        }
        sums
    }

    #[inline(always)]
    fn add(&mut self, before: V, values: V) {
        self.values = self.values + values;
        self.magnitudes = self.magnitudes + values.abs();
        self.largest = self.largest.at_least(values.abs());
        self.steps = self.steps + (values - before).abs();
    }
}

#[inline(always)]
fn tame<V: Vector, const IS_BOUNDED: bool>(values: V) -> V {
    if !IS_BOUNDED {
        return values;
    }
    let clamped = values.at_most(values.splat(CEILING)).at_least(values.splat(-CEILING));
    V::select(values.abs().lt(values.splat(f32::INFINITY)), clamped, values.splat(0.0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Array, FLOATS, cpus};

    #[test]
    fn every_value_and_every_step_counts_once() {
        for len in [1, 5, 37, BLOCK, BLOCK + 1, 2 * BLOCK + 9, 2 * TASK_LEN + 1] {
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
