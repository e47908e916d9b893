//! The inner loops for bytes. All are one macro, and differ in how a vector of quads is multiplied.

use bytemuck::{Zeroable, cast, pod_read_unaligned};

use super::panel::{QUAD, Weights};
use crate::Isa;
use crate::access::matrix::span;
use crate::product::microkernel::interface::Strip;

/// Multiplies a strip's rows by one panel.
#[derive(Clone, Copy, Debug)]
pub struct Loop {
    /// The CPU must have its instructions.
    pub multiply: unsafe fn(&Operands, Strip<i32>),
    /// Whether it takes each quad of a row in 16 bits: the two even steps, and then the two odd ones.
    pub takes_words: bool,
}

pub struct Operands<'a> {
    /// From the strip's first row on. Each has a quad for every line of weights.
    pub left: &'a [u8],
    pub stride: usize,
    pub weights: Weights<'a>,
}

/// What an instruction set has.
#[derive(Clone, Copy, Debug)]
pub struct Loops {
    pub tile_rows: usize,
    pub panel_width: usize,
    pub exact: Loop,
    /// A faster loop, for weights that cannot make it saturate.
    pub saturating: Option<Loop>,
}

impl Loops {
    pub fn of(isa: Isa) -> Self {
        match isa {
            Isa::Portable(_) => portable::LOOPS,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(avx2) if avx2.has_vnni() => avx_vnni::LOOPS,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(_) => Self { saturating: Some(avx2_bytes::LOOP), ..avx2_words::LOOPS },
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(avx512) if avx512.has_vnni() => avx512_vnni::LOOPS,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(_) => Self { saturating: Some(avx512_bytes::LOOP), ..avx512_words::LOOPS },
            #[cfg(target_arch = "aarch64")]
            Isa::Neon(_) => neon::LOOPS,
        }
    }
}

/// Defines a module of [`Loops`] whose tiles are `$rows` by two vectors. `$dot` adds to each lane of
/// `$sums` the products of that lane's four signed `$weights` and a row's quad, which is in every
/// lane of one vector of bytes, or of two of [words](Loop::takes_words).
macro_rules! tile_loops {
    ($(
        $(#[$cfg:meta])*
        mod $name:ident: $rows:literal rows of $vector:ty $(, with $features:literal from $arch:ident)?,
            |$sums:ident, [$($part:ident),*], $weights:ident| $dot:expr;
    )*) => {$(
        $(#[$cfg])*
        mod $name {
            $(use std::arch::$arch::*;)?

            use super::*;

            const LANES: usize = size_of::<$vector>() / size_of::<i32>();
            const PARTS: usize = [$(stringify!($part)),*].len();
            type Line = [$vector; 2];

            pub const LOOP: Loop = Loop { multiply, takes_words: PARTS == 2 };
            #[allow(dead_code, reason = "a loop that saturates is never used alone")]
            pub const LOOPS: Loops =
                Loops { tile_rows: $rows, panel_width: 2 * LANES, exact: LOOP, saturating: None };

            $(#[target_feature(enable = $features)])?
            fn multiply(operands: &Operands, mut strip: Strip<i32>) {
                while !strip.rows.is_empty() {
                    strip.rows.start += match strip.rows.len() {
                        $rows.. => tile::<$rows>(operands, &mut strip),
                        1 => tile::<1>(operands, &mut strip),
                        2 | 3 => tile::<2>(operands, &mut strip),
                        #[allow(unreachable_patterns, reason = "tiles may be four rows tall")]
                        _ => tile::<4>(operands, &mut strip),
                    };
                }
            }

            /// Computes the strip's first `ROWS` rows, and returns that number.
            $(#[target_feature(enable = $features)])?
            fn tile<const ROWS: usize>(&Operands { left, stride, ref weights }: &Operands, strip: &mut Strip<i32>) -> usize {
                let count = weights.lines.len() / size_of::<Line>();
                let left = left[strip.rows.start * stride..][..span(ROWS, stride, count * PARTS * QUAD)].as_ptr();
                let mut totals = [Line::zeroed(); ROWS];
                for (quad, line) in weights.lines.chunks_exact(size_of::<Line>()).enumerate() {
                    // SAFETY: `left` was sliced for `ROWS` rows of `count` quads.
                    unsafe { add_line(&mut totals, left.add(quad * PARTS * QUAD), stride, line) };
                }
                for (&quad, line) in weights.extra_quads.iter().zip(weights.extra_lines.chunks_exact(size_of::<Line>())) {
                    let quad = quad as usize - weights.first_quad;
                    assert!(quad < count);
                    // SAFETY: as above.
                    unsafe { add_line(&mut totals, left.add(quad * PARTS * QUAD), stride, line) };
                }
                for (row, totals) in totals.into_iter().enumerate() {
                    store::<{ 2 * LANES }>(strip, strip.rows.start + row, cast(totals));
                }
                ROWS
            }

            /// Unless it is inlined, the totals go through memory, which takes four times as long.
            ///
            /// # Safety
            /// A quad can be read from `left` in each row, and the CPU has the loop's instructions.
            #[inline(always)]
            unsafe fn add_line<const ROWS: usize>(totals: &mut [Line; ROWS], left: *const u8, stride: usize, line: &[u8]) {
                let line: Line = pod_read_unaligned(line);
                for (row, totals) in totals.iter_mut().enumerate() {
                    // SAFETY: the contract is the caller's.
                    unsafe {
                        let [$($part),*] = left.add(row * stride).cast::<[u32; PARTS]>().read_unaligned();
                        $(let $part: $vector = cast([$part; LANES]);)*
                        for (total, $weights) in totals.iter_mut().zip(line) {
                            let $sums = *total;
                            *total = $dot;
                        }
                    }
                }
            }
        }
    )*};
}

#[inline(always)]
fn store<const WIDTH: usize>(strip: &mut Strip<i32>, row: usize, mut totals: [i32; WIDTH]) {
    let target = &mut strip.sums[row * strip.stride..][..WIDTH];
    if strip.accumulate {
        for (total, before) in totals.iter_mut().zip(&*target) {
            *total = total.wrapping_add(*before);
        }
    }
    target.copy_from_slice(&totals);
}

#[inline(always)]
fn dot_lanes(mut sums: [i32; 4], bytes: [i32; 4], weights: [i32; 4]) -> [i32; 4] {
    let (bytes, weights): ([u8; 16], [i8; 16]) = (cast(bytes), cast(weights));
    for index in 0..16 {
        sums[index / QUAD] =
            sums[index / QUAD].wrapping_add(i32::from(bytes[index]) * i32::from(weights[index]));
    }
    sums
}

tile_loops! {
    mod portable: 4 rows of [i32; 4], |sums, [bytes], weights| dot_lanes(sums, bytes, weights);

    #[cfg(target_arch = "x86_64")]
    mod avx_vnni: 6 rows of __m256i, with "avx2,avxvnni" from x86_64,
        |sums, [bytes], weights| _mm256_dpbusd_avx_epi32(sums, bytes, weights);

    #[cfg(target_arch = "x86_64")]
    mod avx512_vnni: 8 rows of __m512i, with "avx512f,avx512vnni" from x86_64,
        |sums, [bytes], weights| _mm512_dpbusd_epi32(sums, bytes, weights);

    #[cfg(target_arch = "x86_64")]
    mod avx2_bytes: 4 rows of __m256i, with "avx2" from x86_64, |sums, [bytes], weights| {
        _mm256_add_epi32(sums, _mm256_madd_epi16(_mm256_maddubs_epi16(bytes, weights), _mm256_set1_epi16(1)))
    };

    #[cfg(target_arch = "x86_64")]
    mod avx512_bytes: 8 rows of __m512i, with "avx512bw" from x86_64, |sums, [bytes], weights| {
        _mm512_add_epi32(sums, _mm512_madd_epi16(_mm512_maddubs_epi16(bytes, weights), _mm512_set1_epi16(1)))
    };

    // These widen the even and the odd weights in place. The compiler does that once for all of a tile's rows.
    #[cfg(target_arch = "x86_64")]
    mod avx2_words: 4 rows of __m256i, with "avx2" from x86_64, |sums, [even, odd], weights| {
        let even = _mm256_madd_epi16(even, _mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(weights)));
        _mm256_add_epi32(_mm256_add_epi32(sums, even), _mm256_madd_epi16(odd, _mm256_srai_epi16::<8>(weights)))
    };

    #[cfg(target_arch = "x86_64")]
    mod avx512_words: 8 rows of __m512i, with "avx512bw" from x86_64, |sums, [even, odd], weights| {
        let even = _mm512_madd_epi16(even, _mm512_srai_epi16::<8>(_mm512_slli_epi16::<8>(weights)));
        _mm512_add_epi32(_mm512_add_epi32(sums, even), _mm512_madd_epi16(odd, _mm512_srai_epi16::<8>(weights)))
    };

    #[cfg(target_arch = "aarch64")]
    mod neon: 8 rows of int32x4_t, with "neon" from aarch64, |sums, [even, odd], weights| {
        let even = vmulq_s16(cast(even), vshrq_n_s16::<8>(vshlq_n_s16::<8>(cast(weights))));
        vpadalq_s16(vpadalq_s16(sums, even), vmulq_s16(cast(odd), vshrq_n_s16::<8>(cast(weights))))
    };
}
