//! What the kernels' tests share: seeded data, guarded outputs and derived error bounds.

use crate::{AlignedVec, Cpu, DType, Float, Isa, Slice, SliceMut, with_float};

pub const FLOATS: [DType; 3] = [DType::F16, DType::BF16, DType::F32];

/// A CPU for each instruction set, with enough threads to split work unevenly.
pub fn cpus() -> Vec<Cpu> {
    Isa::available().into_iter().map(|isa| Cpu::with_isa(isa, 3)).collect()
}

/// The largest relative error of rounding to `dtype`.
pub fn unit_roundoff(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 2f64.powi(-11),
        DType::BF16 => 2f64.powi(-8),
        _ => 2f64.powi(-24),
    }
}

/// A seeded generator (SplitMix64).
pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// Values from -1 to 1.
    pub fn values(&mut self, len: usize) -> Vec<f32> {
        (0..len).map(|_| (self.bits() >> 40) as f32 / (1 << 23) as f32 - 1.0).collect()
    }

    /// Values from -1 to 1, rounded to `dtype`.
    pub fn array(&mut self, dtype: DType, len: usize) -> Array {
        Array::new(dtype, &self.values(len))
    }
}

/// Floats between guard bytes, which read as NaN and must stay as they are.
pub struct Array {
    dtype: DType,
    bytes: AlignedVec<u8>,
}

impl Array {
    const GUARD: usize = 128;

    pub fn new(dtype: DType, values: &[f32]) -> Self {
        let mut array = Self::unwritten(dtype, values.len());
        with_float!(dtype, T => {
            array.slice_mut().typed::<T>().iter_mut().zip(values).for_each(|(out, &value)| *out = T::narrow(value));
        });
        array
    }

    /// All NaN, so that an element that a kernel skips fails any comparison.
    pub fn unwritten(dtype: DType, len: usize) -> Self {
        let mut bytes = AlignedVec::zeroed(len * dtype.size() + 2 * Self::GUARD);
        bytes.fill(0xff);
        Self { dtype, bytes }
    }

    pub fn slice(&self) -> Slice<'_> {
        Slice::from_bytes(self.dtype, &self.bytes[Self::GUARD..self.bytes.len() - Self::GUARD])
    }

    pub fn slice_mut(&mut self) -> SliceMut<'_> {
        let end = self.bytes.len() - Self::GUARD;
        SliceMut::from_bytes(self.dtype, &mut self.bytes[Self::GUARD..end])
    }

    /// The stored values, after checking the guards.
    pub fn to_f64(&self) -> Vec<f64> {
        let guards = self.bytes[..Self::GUARD].iter().chain(&self.bytes[self.bytes.len() - Self::GUARD..]);
        assert!(guards.into_iter().all(|&byte| byte == 0xff), "a kernel wrote outside its output");
        with_float!(self.dtype, T => self.slice().typed::<T>().iter().map(|value| f64::from(value.widen())).collect())
    }

    /// Checks each value against `(exact, slack)`: one rounding to this type, plus `slack`, may separate them.
    #[track_caller]
    pub fn assert_close(&self, expected: &[(f64, f64)], case: &str) {
        let actual = self.to_f64();
        assert_eq!(actual.len(), expected.len(), "{case}");
        let subnormal_step = if self.dtype == DType::F16 { 2f64.powi(-25) } else { 2f64.powi(-126) };
        for (index, (&got, &(want, slack))) in actual.iter().zip(expected).enumerate() {
            let bound = (want.abs() + slack) * unit_roundoff(self.dtype) + subnormal_step + slack;
            let same = got == want || (got.is_nan() && want.is_nan());
            let near = want.is_finite() && (got - want).abs() <= bound;
            assert!(same || near, "{case}: element {index} is {got}, not {want} ± {bound:e}");
        }
    }
}
