//! AVX-512 F, BW, DQ and VL: Intel's servers since Skylake, and AMD's CPUs since Zen 4.

use std::arch::x86_64::*;
use std::ops::Neg;

use super::avx2::Avx2;
use super::token::{STREAM_BYTES, Simd};
use super::vector::{Vector, arithmetic, in_registers, mask};
use crate::{DType, Float};

/// Proof that the CPU has those four parts of AVX-512, and all that [`Avx2`] needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Avx512(Avx2);

#[derive(Clone, Copy, Debug)]
pub struct F32x16(pub(crate) __m512);

#[derive(Clone, Copy, Debug)]
pub struct Mask16(pub(super) __mmask16);

const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl");
        Avx2::detect().filter(|_| present).map(Self)
    }

    pub fn has_vnni(self) -> bool {
        is_x86_feature_detected!("avx512vnni")
    }

    pub fn avx2(self) -> Avx2 {
        self.0
    }

    /// Widens the bits of one of the two half types.
    #[inline(always)]
    fn widen<T: Float>(self, halves: __m256i) -> F32x16 {
        F32x16(in_registers!(match T::DTYPE {
            DType::F16 => _mm512_cvtph_ps(halves),
            _ => _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(halves))),
        }))
    }

    /// Rounds to the bits of one of the two half types.
    #[inline(always)]
    fn narrow<T: Float>(self, vector: F32x16) -> __m256i {
        if T::DTYPE == DType::F16 {
            return in_registers!(_mm512_cvtps_ph::<NEAREST>(vector.0));
        }
        in_registers!({
            let bits = _mm512_castps_si512(vector.0);
            let odd = _mm512_and_si512(_mm512_srli_epi32::<16>(bits), _mm512_set1_epi32(1));
            let rounded = _mm512_add_epi32(_mm512_add_epi32(bits, _mm512_set1_epi32(0x7fff)), odd);
            let chosen =
                _mm512_mask_or_epi32(rounded, vector.is_nan().0, bits, _mm512_set1_epi32(0x0040_0000));
            _mm512_cvtepi32_epi16(_mm512_srli_epi32::<16>(chosen))
        })
    }
}

/// The first `len` lanes, of fewer than all.
#[inline(always)]
fn first_lanes(len: usize) -> __mmask16 {
    (1 << len) - 1
}

impl Simd for Avx512 {
    type Vector = F32x16;

    const LANES: usize = 16;
    const HAS_MASKS: bool = true;

    #[inline(always)]
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,popcnt")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` proves that the features are present.
        unsafe { enabled(work) }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> F32x16 {
        F32x16(in_registers!(_mm512_set1_ps(value)))
    }

    #[inline]
    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
    unsafe fn read<T: Float>(self, source: *const T) -> F32x16 {
        // SAFETY: the caller vouches for sixteen elements.
        unsafe {
            match T::DTYPE {
                DType::F32 => F32x16(_mm512_loadu_ps(source.cast())),
                _ => self.widen::<T>(_mm256_loadu_si256(source.cast())),
            }
        }
    }

    #[inline]
    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
    unsafe fn write<T: Float>(self, vector: F32x16, target: *mut T) {
        // SAFETY: the caller vouches for sixteen elements.
        unsafe {
            match T::DTYPE {
                DType::F32 => _mm512_storeu_ps(target.cast(), vector.0),
                _ => _mm256_storeu_si256(target.cast(), self.narrow::<T>(vector)),
            }
        }
    }

    #[inline]
    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
    unsafe fn read_partial<T: Float>(self, source: *const T, len: usize, fill: f32) -> F32x16 {
        let lanes = first_lanes(len);
        // SAFETY: the caller vouches for `len` elements, and a masked load touches no others.
        let values = unsafe {
            match T::DTYPE {
                DType::F32 => F32x16(_mm512_maskz_loadu_ps(lanes, source.cast())),
                _ => self.widen::<T>(_mm256_maskz_loadu_epi16(lanes, source.cast())),
            }
        };
        F32x16::select(Mask16(lanes), values, self.splat(fill))
    }

    #[inline]
    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
    unsafe fn write_partial<T: Float>(self, vector: F32x16, target: *mut T, len: usize) {
        // SAFETY: the caller vouches for `len` elements, and a masked store touches no others.
        unsafe {
            match T::DTYPE {
                DType::F32 => _mm512_mask_storeu_ps(target.cast(), first_lanes(len), vector.0),
                _ => _mm256_mask_storeu_epi16(target.cast(), first_lanes(len), self.narrow::<T>(vector)),
            }
        }
    }

    #[inline(always)]
    fn transpose(self, rows: &mut [F32x16]) {
        let rows: &mut [F32x16; 16] = rows.try_into().expect("a square has sixteen rows");
        // Each round interleaves the upper rows with the lower, which rotates the bits of a value's
        // place by one. Four rounds exchange its row and its column.
        for _ in 0..4 {
            let before = *rows;
            for row in 0..8 {
                [rows[2 * row], rows[2 * row + 1]] = before[row].interleave(before[row + 8]);
            }
        }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        self.0.prefetch(address);
    }

    #[inline(always)]
    unsafe fn stream(self, bytes: [u8; STREAM_BYTES], target: &mut [u8; STREAM_BYTES]) {
        // SAFETY: the contract is the caller's.
        unsafe { self.0.stream(bytes, target) }
    }

    #[inline(always)]
    fn fence_streams(self) {
        self.0.fence_streams();
    }

    #[inline(always)]
    fn compress(self, vector: F32x16, kept: Mask16) -> F32x16 {
        F32x16(in_registers!(_mm512_maskz_compress_ps(kept.0, vector.0)))
    }
}

impl F32x16 {
    /// A lane of `self` and one of `other` by turns.
    #[inline(always)]
    pub(crate) fn interleave(self, other: Self) -> [Self; 2] {
        in_registers!({
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            [
                Self(_mm512_permutex2var_ps(self.0, low, other.0)),
                Self(_mm512_permutex2var_ps(self.0, high, other.0)),
            ]
        })
    }
}

arithmetic!(F32x16, |a, b|
    Add::add => F32x16(in_registers!(_mm512_add_ps(a.0, b.0))),
    Sub::sub => F32x16(in_registers!(_mm512_sub_ps(a.0, b.0))),
    Mul::mul => F32x16(in_registers!(_mm512_mul_ps(a.0, b.0))),
    Div::div => F32x16(in_registers!(_mm512_div_ps(a.0, b.0)))
);

impl Neg for F32x16 {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(in_registers!(_mm512_xor_ps(self.0, _mm512_set1_ps(-0.0))))
    }
}

impl Vector for F32x16 {
    type Mask = Mask16;

    #[inline(always)]
    fn splat(self, value: f32) -> Self {
        Self(in_registers!(_mm512_set1_ps(value)))
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(in_registers!(_mm512_fmadd_ps(self.0, factor.0, addend.0)))
    }

    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        Self(in_registers!(_mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(self.0)))))
    }

    #[inline(always)]
    fn bit_field(self, first: u32, count: u32) -> Self {
        in_registers!({
            let shifted = _mm512_srl_epi32(_mm512_castps_si512(self.0), _mm_cvtsi32_si128(first as i32));
            Self(_mm512_cvtepi32_ps(_mm512_and_si512(shifted, _mm512_set1_epi32((1 << count) - 1))))
        })
    }

    #[inline(always)]
    fn split_exponent(self) -> (Self, Self) {
        in_registers!({
            let mantissa = _mm512_getmant_ps::<_MM_MANT_NORM_1_2, _MM_MANT_SIGN_SRC>(self.0);
            (Self(mantissa), Self(_mm512_getexp_ps(self.0)))
        })
    }

    #[inline(always)]
    fn lanewise(self, function: impl Fn(f32) -> f32) -> Self {
        let mut lanes = [0.0; 16];
        // SAFETY: `self` proves the instructions present, and both arrays are a vector long.
        unsafe {
            _mm512_storeu_ps(lanes.as_mut_ptr(), self.0);
            Self(_mm512_loadu_ps(lanes.map(function).as_ptr()))
        }
    }

    #[inline(always)]
    fn abs(self) -> Self {
        Self(in_registers!(_mm512_abs_ps(self.0)))
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(in_registers!(_mm512_sqrt_ps(self.0)))
    }

    #[inline(always)]
    fn floor(self) -> Self {
        Self(in_registers!(_mm512_roundscale_ps::<_MM_FROUND_TO_NEG_INF>(self.0)))
    }

    #[inline(always)]
    fn ceil(self) -> Self {
        Self(in_registers!(_mm512_roundscale_ps::<_MM_FROUND_TO_POS_INF>(self.0)))
    }

    #[inline(always)]
    fn round_ties_even(self) -> Self {
        Self(in_registers!(_mm512_roundscale_ps::<NEAREST>(self.0)))
    }

    #[inline(always)]
    fn copysign(self, sign: Self) -> Self {
        Self(in_registers!(_mm512_or_ps(self.abs().0, _mm512_and_ps(sign.0, _mm512_set1_ps(-0.0)))))
    }

    #[inline(always)]
    fn at_least(self, bound: Self) -> Self {
        // The instruction yields its second operand when either is NaN.
        Self(in_registers!(_mm512_max_ps(bound.0, self.0)))
    }

    #[inline(always)]
    fn at_most(self, bound: Self) -> Self {
        Self(in_registers!(_mm512_min_ps(bound.0, self.0)))
    }

    #[inline(always)]
    fn lt(self, other: Self) -> Mask16 {
        Mask16(in_registers!(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0)))
    }

    #[inline(always)]
    fn le(self, other: Self) -> Mask16 {
        Mask16(in_registers!(_mm512_cmp_ps_mask::<_CMP_LE_OQ>(self.0, other.0)))
    }

    #[inline(always)]
    fn eq(self, other: Self) -> Mask16 {
        Mask16(in_registers!(_mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0)))
    }

    #[inline(always)]
    fn select(mask: Mask16, yes: Self, no: Self) -> Self {
        Self(in_registers!(_mm512_mask_blend_ps(mask.0, no.0, yes.0)))
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        in_registers!(_mm512_reduce_add_ps(self.0))
    }
}

mask!(Mask16, |a, b| and => a & b, or => a | b, not => !a, bits => a.into());
