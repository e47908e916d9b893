//! AVX2 with FMA and F16C: x86-64 CPUs since 2013.

use std::arch::x86_64::*;
use std::ops::Neg;
use std::sync::LazyLock;

use super::token::{SET_LANES, STREAM_BYTES, Simd};
use super::vector::{Mask, Vector, arithmetic, in_registers, mask};
use crate::{DType, Float};

/// Proof that the CPU has AVX2, FMA and F16C.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Avx2 {
    has_vnni: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct F32x8(pub(crate) __m256);

#[derive(Clone, Copy, Debug)]
pub struct Mask8(pub(super) __m256);

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
            && is_x86_feature_detected!("popcnt");
        present.then_some(Self { has_vnni: false })
    }

    /// The same with AVX-VNNI in use, if the CPU has it.
    pub fn with_vnni(self) -> Option<Self> {
        is_x86_feature_detected!("avxvnni").then_some(Self { has_vnni: true })
    }

    pub fn has_vnni(self) -> bool {
        self.has_vnni
    }

    /// Whether pairs of int16 are multiplied faster than floats. Before Zen 3, AMD's cores had one pipe for that.
    pub(crate) fn has_fast_pairs(self) -> bool {
        const ZEN_3: u32 = 0x19;
        static IS_FAST: LazyLock<bool> = LazyLock::new(|| {
            let signature = __cpuid(1).eax;
            let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
            !(0xf..ZEN_3).contains(&family) || __cpuid(0).ebx.to_le_bytes() == *b"Genu"
        });
        *crate::runtime::fork::force(&IS_FAST)
    }
}

impl Simd for Avx2 {
    type Vector = F32x8;

    const LANES: usize = 8;

    #[inline(always)]
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c,popcnt")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` proves that the features are present.
        unsafe { enabled(work) }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> F32x8 {
        F32x8(in_registers!(_mm256_set1_ps(value)))
    }

    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn read<T: Float>(self, source: *const T) -> F32x8 {
        match T::DTYPE {
            DType::F16 => {
                // SAFETY: the caller vouches for eight elements.
                F32x8(unsafe { _mm256_cvtph_ps(_mm_loadu_si128(source.cast())) })
            }
            DType::BF16 => {
                // SAFETY: the caller vouches for eight elements.
                let narrow = unsafe { _mm_loadu_si128(source.cast()) };
                F32x8(_mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(narrow))))
            }
            _ => {
                // SAFETY: the caller vouches for eight elements.
                F32x8(unsafe { _mm256_loadu_ps(source.cast()) })
            }
        }
    }

    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn write<T: Float>(self, vector: F32x8, target: *mut T) {
        match T::DTYPE {
            DType::F16 => {
                // SAFETY: the caller vouches for eight elements.
                unsafe {
                    _mm_storeu_si128(target.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector.0))
                }
            }
            DType::BF16 => {
                let narrow = {
                    let bits = _mm256_castps_si256(vector.0);
                    let odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
                    let rounded = _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7fff)), odd);
                    let quiet = _mm256_or_si256(bits, _mm256_set1_epi32(0x0040_0000));
                    let chosen = _mm256_blendv_ps(
                        _mm256_castsi256_ps(rounded),
                        _mm256_castsi256_ps(quiet),
                        vector.is_nan().0,
                    );
                    let high = _mm256_srli_epi32::<16>(_mm256_castps_si256(chosen));
                    _mm_packus_epi32(_mm256_castsi256_si128(high), _mm256_extracti128_si256::<1>(high))
                };
                // SAFETY: the caller vouches for eight elements.
                unsafe { _mm_storeu_si128(target.cast(), narrow) }
            }
            _ => {
                // SAFETY: the caller vouches for eight elements.
                unsafe { _mm256_storeu_ps(target.cast(), vector.0) }
            }
        }
    }

    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn read_partial<T: Float>(self, source: *const T, len: usize, fill: f32) -> F32x8 {
        let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
        let first = |count: usize| _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), lanes);
        // SAFETY: the caller vouches for `len` elements, and a masked load touches no others.
        let values = unsafe {
            if T::DTYPE == DType::F32 {
                F32x8(_mm256_maskload_ps(source.cast(), first(len)))
            } else {
                // Masks go by pairs of halves, so an odd one comes by itself.
                let odd = if len % 2 == 1 { source.add(len - 1).cast::<u16>().read_unaligned() } else { 0 };
                let mask = _mm256_castsi256_si128(first(len / 2));
                let halves = _mm_blendv_epi8(
                    _mm_set1_epi32(odd.into()),
                    _mm_maskload_epi32(source.cast(), mask),
                    mask,
                );
                self.read((&raw const halves).cast::<T>())
            }
        };
        F32x8::select(Mask8(_mm256_castsi256_ps(first(len))), values, self.splat(fill))
    }

    #[inline(always)]
    fn transpose(self, rows: &mut [F32x8]) {
        let r: &mut [F32x8; 8] = rows.try_into().expect("a square has eight rows");
        in_registers!({
            for base in [0, 4] {
                let low_01 = _mm256_unpacklo_ps(r[base].0, r[base + 1].0);
                let high_01 = _mm256_unpackhi_ps(r[base].0, r[base + 1].0);
                let low_23 = _mm256_unpacklo_ps(r[base + 2].0, r[base + 3].0);
                let high_23 = _mm256_unpackhi_ps(r[base + 2].0, r[base + 3].0);
                r[base].0 = _mm256_shuffle_ps::<0x44>(low_01, low_23);
                r[base + 1].0 = _mm256_shuffle_ps::<0xee>(low_01, low_23);
                r[base + 2].0 = _mm256_shuffle_ps::<0x44>(high_01, high_23);
                r[base + 3].0 = _mm256_shuffle_ps::<0xee>(high_01, high_23);
            }
            for row in 0..4 {
                let (top, bottom) = (r[row].0, r[row + 4].0);
                r[row].0 = _mm256_permute2f128_ps::<0x20>(top, bottom);
                r[row + 4].0 = _mm256_permute2f128_ps::<0x31>(top, bottom);
            }
        });
    }

    #[inline(always)]
    unsafe fn stream(self, bytes: [u8; STREAM_BYTES], target: &mut [u8; STREAM_BYTES]) {
        // SAFETY: the caller vouches for the alignment and the fence.
        unsafe { _mm256_stream_si256(target.as_mut_ptr().cast(), bytemuck::cast(bytes)) }
    }

    #[inline(always)]
    fn fence_streams(self) {
        in_registers!(_mm_sfence());
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        // SAFETY: a prefetch never faults, whatever its address.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    #[inline(always)]
    fn compress(self, vector: F32x8, kept: Mask8) -> F32x8 {
        let lanes = i64::from_le_bytes(SET_LANES[usize::from(kept.bits() as u8)]);
        F32x8(in_registers!(_mm256_permutevar8x32_ps(
            vector.0,
            _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(lanes))
        )))
    }
}

arithmetic!(F32x8, |a, b|
    Add::add => F32x8(in_registers!(_mm256_add_ps(a.0, b.0))),
    Sub::sub => F32x8(in_registers!(_mm256_sub_ps(a.0, b.0))),
    Mul::mul => F32x8(in_registers!(_mm256_mul_ps(a.0, b.0))),
    Div::div => F32x8(in_registers!(_mm256_div_ps(a.0, b.0)))
);

impl Neg for F32x8 {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(in_registers!(_mm256_xor_ps(self.0, _mm256_set1_ps(-0.0))))
    }
}

impl Vector for F32x8 {
    type Mask = Mask8;

    #[inline(always)]
    fn splat(self, value: f32) -> Self {
        Self(in_registers!(_mm256_set1_ps(value)))
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(in_registers!(_mm256_fmadd_ps(self.0, factor.0, addend.0)))
    }

    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        Self(in_registers!(_mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(self.0)))))
    }

    #[inline(always)]
    fn bit_field(self, first: u32, count: u32) -> Self {
        in_registers!({
            let shifted = _mm256_srl_epi32(_mm256_castps_si256(self.0), _mm_cvtsi32_si128(first as i32));
            Self(_mm256_cvtepi32_ps(_mm256_and_si256(shifted, _mm256_set1_epi32((1 << count) - 1))))
        })
    }

    #[inline(always)]
    fn split_exponent(self) -> (Self, Self) {
        in_registers!({
            let fraction = _mm256_andnot_ps(_mm256_set1_ps(f32::INFINITY), self.0);
            let field = _mm256_cvtepi32_ps(_mm256_srli_epi32::<23>(_mm256_castps_si256(self.0)));
            (Self(_mm256_or_ps(fraction, _mm256_set1_ps(1.0))), Self(field) - 127.0)
        })
    }

    #[inline(always)]
    fn lanewise(self, function: impl Fn(f32) -> f32) -> Self {
        Self(bytemuck::cast(bytemuck::cast::<_, [f32; 8]>(self.0).map(function)))
    }

    #[inline(always)]
    fn abs(self) -> Self {
        Self(in_registers!(_mm256_andnot_ps(_mm256_set1_ps(-0.0), self.0)))
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(in_registers!(_mm256_sqrt_ps(self.0)))
    }

    #[inline(always)]
    fn floor(self) -> Self {
        Self(in_registers!(_mm256_floor_ps(self.0)))
    }

    #[inline(always)]
    fn ceil(self) -> Self {
        Self(in_registers!(_mm256_ceil_ps(self.0)))
    }

    #[inline(always)]
    fn round_ties_even(self) -> Self {
        Self(in_registers!(_mm256_round_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0)))
    }

    #[inline(always)]
    fn copysign(self, sign: Self) -> Self {
        Self(in_registers!(_mm256_or_ps(self.abs().0, _mm256_and_ps(sign.0, _mm256_set1_ps(-0.0)))))
    }

    #[inline(always)]
    fn at_least(self, bound: Self) -> Self {
        // The instruction yields its second operand when either is NaN.
        Self(in_registers!(_mm256_max_ps(bound.0, self.0)))
    }

    #[inline(always)]
    fn at_most(self, bound: Self) -> Self {
        Self(in_registers!(_mm256_min_ps(bound.0, self.0)))
    }

    #[inline(always)]
    fn lt(self, other: Self) -> Mask8 {
        Mask8(in_registers!(_mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0)))
    }

    #[inline(always)]
    fn le(self, other: Self) -> Mask8 {
        Mask8(in_registers!(_mm256_cmp_ps::<_CMP_LE_OQ>(self.0, other.0)))
    }

    #[inline(always)]
    fn eq(self, other: Self) -> Mask8 {
        Mask8(in_registers!(_mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0)))
    }

    #[inline(always)]
    fn select(mask: Mask8, yes: Self, no: Self) -> Self {
        Self(in_registers!(_mm256_blendv_ps(no.0, yes.0, mask.0)))
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        in_registers!({
            let four = _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        })
    }
}

mask!(Mask8, |a, b|
    and => in_registers!(_mm256_and_ps(a, b)),
    or => in_registers!(_mm256_or_ps(a, b)),
    not => in_registers!(_mm256_xor_ps(a, _mm256_castsi256_ps(_mm256_set1_epi32(-1)))),
    bits => in_registers!(_mm256_movemask_ps(a)) as u32
);
