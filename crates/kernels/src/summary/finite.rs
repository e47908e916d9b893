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
