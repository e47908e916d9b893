//! Vectors whose lanes each hold two int16 values, or one int32, in the place of a float.

use std::arch::asm;
use std::arch::x86_64::*;

use super::avx2::{Avx2, F32x8, Mask8};
use super::avx512::{Avx512, F32x16};
use super::token::Simd;
use super::vector::in_registers;

/// Rounding is to nearest, and is for values that fit.
pub trait PairSimd: Simd {
    /// The lanes of `first` and then those of `second`, rounded, with neighbours paired.
    fn round_in_order(self, first: Self::Vector, second: Self::Vector) -> Self::Vector;

    /// Each lane of `low` paired with that of `high`, rounded.
    fn round_across(self, low: Self::Vector, high: Self::Vector) -> Self::Vector;

    /// Undoes [`round_across`](Self::round_across).
    fn split(self, pairs: Self::Vector) -> [Self::Vector; 2];

    /// How many of the int16 values are further from zero than `bound`.
    fn count_beyond(self, pairs: Self::Vector, bound: i16) -> usize;

    /// Int32 values as floats.
    fn convert(self, integers: Self::Vector) -> Self::Vector;

    /// `BITS` bits of each int16 value, from bit `first` on.
    fn fields<const BITS: usize>(self, pairs: Self::Vector, first: i32) -> Self::Vector;

    /// Adds both products of each lane's pairs to its int32 sum.
    ///
    /// # Safety
    /// If `VNNI` is set, the CPU has it.
    unsafe fn add_products<const VNNI: bool>(
        self,
        sums: Self::Vector,
        a: Self::Vector,
        b: Self::Vector,
    ) -> Self::Vector;

    /// The sum of each of `LANES` vectors, each in the same order, as the lanes of one.
    fn sum_each(self, vectors: &[Self::Vector]) -> Self::Vector;

    /// The greatest lane of a vector of floats that has no NaN.
    fn greatest(self, values: Self::Vector) -> f32;
}

/// Evaluates `$body` with `$simd` bound to the token of `$isa`, which is one of those with pairs.
macro_rules! with_pairs {
    ($isa:expr, $simd:ident => $body:expr) => {
        match $isa {
            $crate::Isa::Avx2($simd) => $body,
            $crate::Isa::Avx512($simd) => $body,
            $crate::Isa::Portable(_) => unreachable!("portable code has no pairs"),
        }
    };
}
pub(crate) use with_pairs;

impl Avx2 {
    /// The lanes with any bit set. Comparing them as floats would miss some, if subnormals are flushed.
    #[inline(always)]
    pub(crate) fn nonzero_pairs(self, pairs: F32x8) -> Mask8 {
        let is_zero = in_registers!(_mm256_cmpeq_epi32(_mm256_castps_si256(pairs.0), _mm256_setzero_si256()));
        !Mask8(bytemuck::cast(is_zero))
    }
}

impl PairSimd for Avx2 {
    #[inline(always)]
    fn round_in_order(self, first: F32x8, second: F32x8) -> F32x8 {
        in_registers!({
            let by_halves = _mm256_packs_epi32(_mm256_cvtps_epi32(first.0), _mm256_cvtps_epi32(second.0));
            F32x8(_mm256_castsi256_ps(_mm256_permute4x64_epi64::<0b11_01_10_00>(by_halves)))
        })
    }

    #[inline(always)]
    fn round_across(self, low: F32x8, high: F32x8) -> F32x8 {
        in_registers!({
            let high = _mm256_slli_epi32::<16>(_mm256_cvtps_epi32(high.0));
            F32x8(_mm256_castsi256_ps(_mm256_blend_epi16::<0xaa>(_mm256_cvtps_epi32(low.0), high)))
        })
    }

    #[inline(always)]
    fn split(self, pairs: F32x8) -> [F32x8; 2] {
        in_registers!({
            let pairs = _mm256_castps_si256(pairs.0);
            let low = _mm256_madd_epi16(pairs, _mm256_set1_epi32(1));
            [F32x8(_mm256_cvtepi32_ps(low)), F32x8(_mm256_cvtepi32_ps(_mm256_srai_epi32::<16>(pairs)))]
        })
    }

    #[inline(always)]
    fn count_beyond(self, pairs: F32x8, bound: i16) -> usize {
        in_registers!({
            let sizes = _mm256_abs_epi16(_mm256_castps_si256(pairs.0));
            _mm256_movemask_epi8(_mm256_cmpgt_epi16(sizes, _mm256_set1_epi16(bound))).count_ones() as usize
                / 2
        })
    }

    #[inline(always)]
    fn convert(self, integers: F32x8) -> F32x8 {
        F32x8(in_registers!(_mm256_cvtepi32_ps(_mm256_castps_si256(integers.0))))
    }

    #[inline(always)]
    fn fields<const BITS: usize>(self, pairs: F32x8, first: i32) -> F32x8 {
        in_registers!({
            let shifted = _mm256_srl_epi16(_mm256_castps_si256(pairs.0), _mm_cvtsi32_si128(first));
            F32x8(_mm256_castsi256_ps(_mm256_and_si256(shifted, _mm256_set1_epi16((1 << BITS) - 1))))
        })
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn add_products<const VNNI: bool>(self, F32x8(mut sums): F32x8, a: F32x8, b: F32x8) -> F32x8 {
        if !VNNI {
            let terms = _mm256_madd_epi16(_mm256_castps_si256(a.0), _mm256_castps_si256(b.0));
            return F32x8(_mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(sums), terms)));
        }
        // SAFETY: the caller vouches for the instruction, which touches only these registers.
        unsafe {
            asm!("{{vex}} vpdpwssd {}, {}, {}", inout(ymm_reg) sums, in(ymm_reg) a.0, in(ymm_reg) b.0,
                options(pure, nomem, nostack, preserves_flags));
        }
        F32x8(sums)
    }

    #[inline(always)]
    fn sum_each(self, v: &[F32x8]) -> F32x8 {
        in_registers!({
            let low = _mm256_hadd_ps(_mm256_hadd_ps(v[0].0, v[1].0), _mm256_hadd_ps(v[2].0, v[3].0));
            let high = _mm256_hadd_ps(_mm256_hadd_ps(v[4].0, v[5].0), _mm256_hadd_ps(v[6].0, v[7].0));
            F32x8(_mm256_permute2f128_ps::<0x20>(low, high))
                + F32x8(_mm256_permute2f128_ps::<0x31>(low, high))
        })
    }

    #[inline(always)]
    fn greatest(self, values: F32x8) -> f32 {
        in_registers!({
            let four = _mm_max_ps(_mm256_castps256_ps128(values.0), _mm256_extractf128_ps::<1>(values.0));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        })
    }
}

impl PairSimd for Avx512 {
    #[inline(always)]
    fn round_in_order(self, first: F32x16, second: F32x16) -> F32x16 {
        in_registers!({
            let by_quarters = _mm512_packs_epi32(_mm512_cvtps_epi32(first.0), _mm512_cvtps_epi32(second.0));
            let order = _mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7);
            F32x16(_mm512_castsi512_ps(_mm512_permutexvar_epi64(order, by_quarters)))
        })
    }

    #[inline(always)]
    fn round_across(self, low: F32x16, high: F32x16) -> F32x16 {
        in_registers!({
            let high = _mm512_slli_epi32::<16>(_mm512_cvtps_epi32(high.0));
            F32x16(_mm512_castsi512_ps(_mm512_mask_blend_epi16(0xaaaa_aaaa, _mm512_cvtps_epi32(low.0), high)))
        })
    }

    #[inline(always)]
    fn split(self, pairs: F32x16) -> [F32x16; 2] {
        in_registers!({
            let pairs = _mm512_castps_si512(pairs.0);
            let low = _mm512_madd_epi16(pairs, _mm512_set1_epi32(1));
            [F32x16(_mm512_cvtepi32_ps(low)), F32x16(_mm512_cvtepi32_ps(_mm512_srai_epi32::<16>(pairs)))]
        })
    }

    #[inline(always)]
    fn count_beyond(self, pairs: F32x16, bound: i16) -> usize {
        in_registers!({
            let sizes = _mm512_abs_epi16(_mm512_castps_si512(pairs.0));
            _mm512_cmpgt_epi16_mask(sizes, _mm512_set1_epi16(bound)).count_ones() as usize
        })
    }

    #[inline(always)]
    fn convert(self, integers: F32x16) -> F32x16 {
        F32x16(in_registers!(_mm512_cvtepi32_ps(_mm512_castps_si512(integers.0))))
    }

    #[inline(always)]
    fn fields<const BITS: usize>(self, pairs: F32x16, first: i32) -> F32x16 {
        in_registers!({
            let shifted = _mm512_srl_epi16(_mm512_castps_si512(pairs.0), _mm_cvtsi32_si128(first));
            F32x16(_mm512_castsi512_ps(_mm512_and_si512(shifted, _mm512_set1_epi16((1 << BITS) - 1))))
        })
    }

    #[inline]
    #[target_feature(enable = "avx512f,avx512bw")]
    unsafe fn add_products<const VNNI: bool>(self, F32x16(mut sums): F32x16, a: F32x16, b: F32x16) -> F32x16 {
        if !VNNI {
            let terms = _mm512_madd_epi16(_mm512_castps_si512(a.0), _mm512_castps_si512(b.0));
            return F32x16(_mm512_castsi512_ps(_mm512_add_epi32(_mm512_castps_si512(sums), terms)));
        }
        // SAFETY: the caller vouches for the instruction, which touches only these registers.
        unsafe {
            asm!("vpdpwssd {}, {}, {}", inout(zmm_reg) sums, in(zmm_reg) a.0, in(zmm_reg) b.0,
                options(pure, nomem, nostack, preserves_flags));
        }
        F32x16(sums)
    }

    #[inline(always)]
    fn sum_each(self, vectors: &[F32x16]) -> F32x16 {
        let mut sums: [F32x16; 16] = vectors.try_into().expect("there is a vector for each lane");
        // These are the rounds of a transposition, with the two halves of each result added at once.
        macro_rules! rounds {
            ($($left:literal)*) => {$(
                for index in 0..$left {
                    let [low, high] = sums[index].interleave(sums[index + $left]);
                    sums[index] = low + high;
                }
            )*};
        }
        rounds!(8 4 2 1);
        sums[0]
    }

    #[inline(always)]
    fn greatest(self, values: F32x16) -> f32 {
        in_registers!(_mm512_reduce_max_ps(values.0))
    }
}
