//! The float16 arithmetic of ARMv8.2.
//!
//! Float32 has more than twice float16's precision, so one operation done in float32 and rounded gives
//! what these instructions give. Kernels use them only for such single operations.

use std::arch::aarch64::*;

use half::f16;

use super::neon::Neon;
use super::vector::in_registers;

/// Proof that the CPU computes in float16.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fp16(Neon);

#[derive(Clone, Copy)]
pub(crate) struct F16x8(float16x8_t);

/// One truth value for each lane.
#[derive(Clone, Copy)]
pub(crate) struct Mask8(uint16x8_t);

impl Fp16 {
    pub const LANES: usize = 8;

    pub fn of(neon: Neon) -> Option<Self> {
        neon.has_fp16().then_some(Self(neon))
    }

    pub fn neon(self) -> Neon {
        self.0
    }

    /// Runs `work` with the instructions enabled. `work` must be inlined to benefit.
    #[inline(always)]
    pub fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "fp16")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` proves that the feature is present.
        unsafe { enabled(work) }
    }

    #[inline(always)]
    pub fn load(self, values: &[f16; Self::LANES]) -> F16x8 {
        F16x8(in_registers!(vreinterpretq_f16_u16(bytemuck::cast(*values))))
    }
}

macro_rules! lanewise {
    ($($name:ident: $intrinsic:ident -> $result:ident;)*) => {$(
        #[inline(always)]
        pub fn $name(self, other: Self) -> $result {
            $result(in_registers!($intrinsic(self.0, other.0)))
        }
    )*};
}

impl F16x8 {
    lanewise! {
        add: vaddq_f16 -> F16x8;
        sub: vsubq_f16 -> F16x8;
        mul: vmulq_f16 -> F16x8;
        div: vdivq_f16 -> F16x8;
        lt: vcltq_f16 -> Mask8;
        le: vcleq_f16 -> Mask8;
        eq: vceqq_f16 -> Mask8;
    }

    /// The greater of the two, or NaN if either is. Of two zeros, it is `self`.
    #[inline(always)]
    pub fn maximum(self, other: Self) -> Self {
        other.eq(other).select(self.lt(other).select(other, self), other)
    }

    /// The lesser of the two, or NaN if either is. Of two zeros, it is `self`.
    #[inline(always)]
    pub fn minimum(self, other: Self) -> Self {
        other.eq(other).select(other.lt(self).select(other, self), other)
    }

    #[inline(always)]
    pub fn to_array(self) -> [f16; Fp16::LANES] {
        bytemuck::cast(in_registers!(vreinterpretq_u16_f16(self.0)))
    }
}

impl Mask8 {
    /// `yes` where it is set and `no` elsewhere.
    #[inline(always)]
    pub fn select(self, yes: F16x8, no: F16x8) -> F16x8 {
        F16x8(in_registers!({
            vreinterpretq_f16_u16(vbslq_u16(
                self.0,
                vreinterpretq_u16_f16(yes.0),
                vreinterpretq_u16_f16(no.0),
            ))
        }))
    }

    /// 1 in each lane where it equals `wanted`, and 0 elsewhere.
    #[inline(always)]
    pub fn is(self, wanted: bool) -> [u8; Fp16::LANES] {
        bytemuck::cast(in_registers!({
            vshr_n_u8::<7>(vmovn_u16(if wanted { self.0 } else { vmvnq_u16(self.0) }))
        }))
    }
}
