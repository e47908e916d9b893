//! Looking for infinities and NaN, which is how an overflow shows.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::runtime::split::even_part;
use crate::runtime::split::tasks_wanted;
use crate::{Cpu, DType, Isa, Slice, bf16, f16, vectorized};

/// Whether no value is infinite or NaN. It runs at the speed of memory.
pub fn all_finite(cpu: &Cpu, values: Slice) -> bool {
    if !values.dtype().is_vectorised() {
        return values.dtype() != DType::F64 || values.typed::<f64>().iter().all(|value| value.is_finite());
    }
    let (found, tasks) =
        (AtomicBool::new(false), tasks_wanted(cpu.threads(), 8 * values.len()).min(cpu.threads()));
    cpu.for_each(tasks, |task| {
        if !are_finite(cpu.isa(), values.range(even_part(values.len(), tasks, task))) {
            found.store(true, Relaxed);
        }
    });
    !found.into_inner()
}

/// Like [`all_finite`], for float16 rows of `width` values. What lies in the `gap` between them does not count.
pub fn all_rows_finite(cpu: &Cpu, values: &[f16], [width, gap]: [usize; 2]) -> bool {
    let (bits, rows) = (bytemuck::cast_slice::<f16, u16>(values), (values.len() + gap) / (width + gap));
    let (found, tasks) =
        (AtomicBool::new(false), tasks_wanted(cpu.threads(), 8 * rows * width).min(cpu.threads()));
    cpu.for_each(tasks, |task| {
        const RUN: usize = 16;
        let mut most = [0; RUN];
        vectorized!(cpu.isa(), _simd => for row in even_part(rows, tasks, task) {
            let row = &bits[row * (width + gap)..][..width];
            // The last run overlaps the one before it.
            for start in (0..width).step_by(RUN).map(|start| start.min(width.saturating_sub(RUN))) {
                match row[start..].first_chunk::<RUN>() {
                    Some(run) => most = std::array::from_fn(|lane| most[lane].max(run[lane] << 1)),
                    None => most = [row.iter().fold(most[0], |most, bits| most.max(bits << 1)); RUN],
                }
            }
        });
        found.fetch_or(most.iter().any(|&most| most >= f16::INFINITY.to_bits() << 1), Relaxed);
    });
    !found.into_inner()
}

/// Whether no value, of a vector type, is infinite or NaN.
pub(crate) fn are_finite(isa: Isa, values: Slice) -> bool {
    macro_rules! below {
        ($bits:ty, $infinity:expr) => {
            vectorized!(isa, _simd => values.bits::<$bits>().iter().fold(0, |most, bits| most.max(bits << 1)))
                < $infinity.to_bits() << 1
        };
    }
    match values.dtype() {
        DType::F16 => below!(u16, f16::INFINITY),
        DType::BF16 => below!(u16, bf16::INFINITY),
        _ => below!(u32, f32::INFINITY),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Array, FLOATS, cpus};

    #[test]
    fn what_lies_between_rows_does_not_count() {
        for (width, cpu) in
            [3, 16, 21].into_iter().flat_map(|width| cpus().into_iter().map(move |cpu| (width, cpu)))
        {
            for place in 0..2 * width + 2 {
                let mut values = vec![f16::MAX; 2 * width + 2];
                values[place] = f16::NEG_INFINITY;
                assert_eq!(all_rows_finite(&cpu, &values, [width, 2]), (width..width + 2).contains(&place));
            }
        }
    }

    #[test]
    fn infinities_and_nan_are_seen_anywhere() {
        for (len, dtype) in [3, 64, 65, 100_001].into_iter().flat_map(|len| FLOATS.map(|dtype| (len, dtype)))
        {
            for (place, value) in [(0, 1.0), (0, f32::INFINITY), (1, f32::NAN), (len - 1, f32::NEG_INFINITY)]
            {
                let mut values = vec![65504.0; len];
                values[place] = value;
                let array = Array::new(dtype, &values);
                for cpu in cpus() {
                    assert_eq!(all_finite(&cpu, array.slice()), value.is_finite());
                }
            }
        }
    }
}
