//! NEON on 64-bit ARM, in three tiers.
//!
//! The shared kernels need only what every ARMv8 CPU has, so they are compiled once for all three.
//! A higher tier adds a token, [`Fp16`](super::fp16::Fp16) or [`Fmlal`], for the few loops that it does better.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};
use std::ops::Neg;

use super::token::{SET_LANES, Simd};
use super::vector::{Mask, Vector, arithmetic, in_registers, mask};
use crate::{DType, Float};

/// Proof that the CPU has NEON, and how much of it is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neon {
    tier: Tier,
    /// Whether products may be summed in float16, where the tier can.
    pub(super) half_sums: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    Base,
    Fp16,
    Fmlal,
}

/// Proof that the CPU multiplies float16 values into float32 sums.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fmlal(Neon);

#[derive(Clone, Copy, Debug)]
pub struct F32x4(pub(crate) float32x4_t);

#[derive(Clone, Copy, Debug)]
pub struct Mask4(uint32x4_t);

impl Neon {
    /// Each tier that the CPU has, lowest first.
    pub fn detect() -> impl Iterator<Item = Self> {
        let tiers = [
            (Tier::Base, is_aarch64_feature_detected!("neon")),
            (Tier::Fp16, is_aarch64_feature_detected!("fp16")),
            (Tier::Fmlal, is_aarch64_feature_detected!("fhm")),
        ];
        tiers.into_iter().map_while(|(tier, present)| present.then_some(Self { tier, half_sums: false }))
    }

    pub(super) fn name(self) -> &'static str {
        match self.tier {
            Tier::Base => "neon",
            Tier::Fp16 => "neon-fp16",
            Tier::Fmlal => "neon-fmlal",
        }
    }

    pub(super) fn has_fp16(self) -> bool {
        self.tier >= Tier::Fp16
    }

    pub(crate) fn fmlal(self) -> Option<Fmlal> {
        (self.tier >= Tier::Fmlal).then_some(Fmlal(self))
    }
}

impl Fmlal {
    pub fn neon(self) -> Neon {
        self.0
    }
}

// The intrinsics that load and store need aligned elements, and those of this trait need none.
impl Simd for Neon {
    type Vector = F32x4;

    const LANES: usize = 4;

    /// NEON is always enabled. Inlining would only join a kernel's variants into one huge function.
    #[inline(never)]
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    fn splat(self, value: f32) -> F32x4 {
        F32x4(in_registers!(vdupq_n_f32(value)))
    }

    #[inline(always)]
    fn splat_widened<T: Float>(self, value: T) -> F32x4 {
        if T::DTYPE == DType::F16 { self.load(&[value; 4]) } else { self.splat(value.widen()) }
    }

    #[inline]
    unsafe fn read<T: Float>(self, source: *const T) -> F32x4 {
        match T::DTYPE {
            DType::F16 => {
                // SAFETY: the caller vouches for four elements.
                F32x4(unsafe { vcvt_f32_f16(source.cast::<float16x4_t>().read_unaligned()) })
            }
            DType::BF16 => {
                // SAFETY: the caller vouches for four elements.
                F32x4(unsafe {
                    vreinterpretq_f32_u32(vshll_n_u16::<16>(source.cast::<uint16x4_t>().read_unaligned()))
                })
            }
            _ => {
                // SAFETY: the caller vouches for four elements.
                F32x4(unsafe { source.cast::<float32x4_t>().read_unaligned() })
            }
        }
    }

    #[inline]
    unsafe fn write<T: Float>(self, vector: F32x4, target: *mut T) {
        match T::DTYPE {
            DType::F16 => {
                // SAFETY: the caller vouches for four elements.
                unsafe { target.cast::<float16x4_t>().write_unaligned(vcvt_f16_f32(vector.0)) }
            }
            DType::BF16 => {
                let narrow = in_registers!({
                    let bits = vreinterpretq_u32_f32(vector.0);
                    let odd = vandq_u32(vshrq_n_u32::<16>(bits), vdupq_n_u32(1));
                    let rounded = vaddq_u32(vaddq_u32(bits, vdupq_n_u32(0x7fff)), odd);
                    let quiet = vorrq_u32(bits, vdupq_n_u32(0x0040_0000));
                    vshrn_n_u32::<16>(vbslq_u32(vector.is_nan().0, quiet, rounded))
                });
                // SAFETY: the caller vouches for four elements.
                unsafe { target.cast::<uint16x4_t>().write_unaligned(narrow) }
            }
            _ => {
                // SAFETY: the caller vouches for four elements.
                unsafe { target.cast::<float32x4_t>().write_unaligned(vector.0) }
            }
        }
    }

    #[inline(always)]
    fn transpose(self, rows: &mut [F32x4]) {
        let rows: &mut [F32x4; 4] = rows.try_into().expect("a square has four rows");
        in_registers!({
            let (even, odd) = (vzipq_f32(rows[0].0, rows[2].0), vzipq_f32(rows[1].0, rows[3].0));
            let (first, last) = (vzipq_f32(even.0, odd.0), vzipq_f32(even.1, odd.1));
            *rows = [F32x4(first.0), F32x4(first.1), F32x4(last.0), F32x4(last.1)];
        });
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        // SAFETY: a prefetch never faults, whatever its address.
        unsafe {
            asm!("prfm pldl2keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags))
        }
    }

    #[inline(always)]
    fn compress(self, vector: F32x4, kept: Mask4) -> F32x4 {
        let lanes = u64::from_le_bytes(SET_LANES[usize::from(kept.bits() as u8)]);
        F32x4(in_registers!({
            let lanes = vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(lanes))));
            let bytes = vreinterpretq_u8_u32(vmlaq_n_u32(vdupq_n_u32(0x0302_0100), lanes, 0x0404_0404));
            vreinterpretq_f32_u8(vqtbl1q_u8(vreinterpretq_u8_f32(vector.0), bytes))
        }))
    }
}

arithmetic!(F32x4, |a, b|
    Add::add => F32x4(in_registers!(vaddq_f32(a.0, b.0))),
    Sub::sub => F32x4(in_registers!(vsubq_f32(a.0, b.0))),
    Mul::mul => F32x4(in_registers!(vmulq_f32(a.0, b.0))),
    Div::div => F32x4(in_registers!(vdivq_f32(a.0, b.0)))
);

impl Neg for F32x4 {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(in_registers!(vnegq_f32(self.0)))
    }
}

impl Vector for F32x4 {
    type Mask = Mask4;

    #[inline(always)]
    fn splat(self, value: f32) -> Self {
        Self(in_registers!(vdupq_n_f32(value)))
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(in_registers!(vfmaq_f32(addend.0, self.0, factor.0)))
    }

    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        Self(in_registers!(vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(self.0)))))
    }

    #[inline(always)]
    fn bit_field(self, first: u32, count: u32) -> Self {
        in_registers!({
            let shifted = vshlq_u32(vreinterpretq_u32_f32(self.0), vdupq_n_s32(-(first as i32)));
            Self(vcvtq_f32_u32(vandq_u32(shifted, vdupq_n_u32((1 << count) - 1))))
        })
    }

    #[inline(always)]
    fn split_exponent(self) -> (Self, Self) {
        in_registers!({
            let mantissa = vbslq_f32(vdupq_n_u32(f32::INFINITY.to_bits()), vdupq_n_f32(1.0), self.0);
            let field = vcvtq_f32_u32(vshrq_n_u32::<23>(vreinterpretq_u32_f32(self.0)));
            (Self(mantissa), Self(field) - 127.0)
        })
    }

    #[inline(always)]
    fn lanewise(self, function: impl Fn(f32) -> f32) -> Self {
        Self(bytemuck::cast(bytemuck::cast::<_, [f32; 4]>(self.0).map(function)))
    }

    #[inline(always)]
    fn abs(self) -> Self {
        Self(in_registers!(vabsq_f32(self.0)))
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(in_registers!(vsqrtq_f32(self.0)))
    }

    #[inline(always)]
    fn floor(self) -> Self {
        Self(in_registers!(vrndmq_f32(self.0)))
    }

    #[inline(always)]
    fn ceil(self) -> Self {
        Self(in_registers!(vrndpq_f32(self.0)))
    }

    #[inline(always)]
    fn round_ties_even(self) -> Self {
        Self(in_registers!(vrndnq_f32(self.0)))
    }

    #[inline(always)]
    fn copysign(self, sign: Self) -> Self {
        Self(in_registers!(vbslq_f32(vdupq_n_u32(1 << 31), sign.0, self.0)))
    }

    #[inline(always)]
    fn at_least(self, bound: Self) -> Self {
        // `fmax` would not ignore a NaN bound, and would order the two zeros.
        Self::select(self.lt(bound), bound, self)
    }

    #[inline(always)]
    fn at_most(self, bound: Self) -> Self {
        Self::select(bound.lt(self), bound, self)
    }

    #[inline(always)]
    fn lt(self, other: Self) -> Mask4 {
        Mask4(in_registers!(vcltq_f32(self.0, other.0)))
    }

    #[inline(always)]
    fn le(self, other: Self) -> Mask4 {
        Mask4(in_registers!(vcleq_f32(self.0, other.0)))
    }

    #[inline(always)]
    fn eq(self, other: Self) -> Mask4 {
        Mask4(in_registers!(vceqq_f32(self.0, other.0)))
    }

    #[inline(always)]
    fn select(mask: Mask4, yes: Self, no: Self) -> Self {
        Self(in_registers!(vbslq_f32(mask.0, yes.0, no.0)))
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        in_registers!(vaddvq_f32(self.0))
    }
}

mask!(Mask4, |a, b|
    and => in_registers!(vandq_u32(a, b)),
    or => in_registers!(vorrq_u32(a, b)),
    not => in_registers!(vmvnq_u32(a)),
    bits => in_registers!(vaddvq_u32(vandq_u32(a, bytemuck::cast([1u32, 2, 4, 8]))))
);
