//! The product's inner loop in assembly: 24 sums in `zmm0` to `zmm23`, two vectors of weights in
//! `zmm24` and `zmm25`, and one row's value in `zmm26`.

use std::arch::asm;
use std::arch::x86_64::*;

use super::walk::{TILE_VECTORS, TileLoop, TileSums, TileWalk};
use crate::product::microkernel::panels::TURN_STEPS;
use crate::simd::avx512::{Avx512, F32x16};
use crate::{DType, Float};

/// One row's part of a step, if the tile has that row.
#[rustfmt::skip]
macro_rules! row {
    ($row:literal, $address:literal, $low:literal, $high:literal) => { concat!(
        ".if {rows} > ", $row, "\n",
        "vbroadcastss zmm26, dword ptr [", $address, " + 4 * \\step]\n",
        ".if {pairs}\n",
        "vpdpwssd zmm", $low, ", zmm26, zmm24\n",
        "vpdpwssd zmm", $high, ", zmm26, zmm25\n",
        ".else\n",
        "vfmadd231ps zmm", $low, ", zmm26, zmm24\n",
        "vfmadd231ps zmm", $high, ", zmm26, zmm25\n",
        ".endif\n",
        ".endif",
    ) };
}

impl<W: Float> TileLoop<f32, W> for Avx512 {
    type Simd = Self;

    const MOST_ROWS: usize = 12;

    fn simd(self) -> Self {
        self
    }

    #[inline(always)]
    unsafe fn sum<const ROWS: usize>(
        self,
        walk: &mut TileWalk<f32, W>,
        turns: usize,
    ) -> TileSums<Self, ROWS> {
        // SAFETY: `self` proves the instructions present, and the rest of the contract is the caller's.
        unsafe { sum_tile::<W, ROWS, false>(walk, turns) }
    }
}

/// With `PAIRS`, the values and the weights are pairs of int16, and the sums int32.
///
/// # Safety
/// As for [`TileLoop::sum`].
#[inline]
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,popcnt")]
pub(super) unsafe fn sum_tile<W: Float, const ROWS: usize, const PAIRS: bool>(
    walk: &mut TileWalk<f32, W>,
    turns: usize,
) -> TileSums<Avx512, ROWS> {
    const { assert!(TILE_VECTORS == 2 && TURN_STEPS == 4) };
    let mut s = [_mm512_setzero_ps(); 24];
    macro_rules! run {
        ($($widen:literal),*) => {
            asm!(
                ".p2align 5",
                "2:",
                ".irp step, 0, 1, 2, 3",
                ".if {pairs} || \\step == 0",
                "prefetcht1 [{ahead}]",
                "add {ahead}, {ahead_step}",
                ".endif",
                $($widen,)*
                row!(0, "{left}", 0, 1),
                row!(1, "{left} + {stride}", 2, 3),
                row!(2, "{left} + 2 * {stride}", 4, 5),
                row!(3, "{left} + {stride3}", 6, 7),
                row!(4, "{left} + 4 * {stride}", 8, 9),
                row!(5, "{left} + {stride5}", 10, 11),
                row!(6, "{lower}", 12, 13),
                row!(7, "{lower} + {stride}", 14, 15),
                row!(8, "{lower} + 2 * {stride}", 16, 17),
                row!(9, "{lower} + {stride3}", 18, 19),
                row!(10, "{lower} + 4 * {stride}", 20, 21),
                row!(11, "{lower} + {stride5}", 22, 23),
                ".endr",
                "add {weights}, {turn_bytes}",
                "add {left}, 16",
                "add {lower}, 16",
                "dec {turns}",
                "jnz 2b",
                rows = const ROWS,
                pairs = const PAIRS as u8,
                turn_bytes = const 128 * size_of::<W>(),
                turns = inout(reg) turns => _,
                left = inout(reg) walk.left,
                lower = inout(reg) walk.left.wrapping_add(6 * walk.left_stride) => _,
                stride = in(reg) walk.left_stride * size_of::<f32>(),
                stride3 = in(reg) 3 * walk.left_stride * size_of::<f32>(),
                stride5 = in(reg) 5 * walk.left_stride * size_of::<f32>(),
                weights = inout(reg) walk.weights,
                ahead = inout(reg) walk.ahead,
                ahead_step = in(reg) walk.ahead_step,
                inout("zmm0") s[0], inout("zmm1") s[1], inout("zmm2") s[2], inout("zmm3") s[3],
                inout("zmm4") s[4], inout("zmm5") s[5], inout("zmm6") s[6], inout("zmm7") s[7],
                inout("zmm8") s[8], inout("zmm9") s[9], inout("zmm10") s[10], inout("zmm11") s[11],
                inout("zmm12") s[12], inout("zmm13") s[13], inout("zmm14") s[14], inout("zmm15") s[15],
                inout("zmm16") s[16], inout("zmm17") s[17], inout("zmm18") s[18], inout("zmm19") s[19],
                inout("zmm20") s[20], inout("zmm21") s[21], inout("zmm22") s[22], inout("zmm23") s[23],
                out("zmm24") _, out("zmm25") _, out("zmm26") _, in("zmm27") _mm512_set1_epi32(-1 << 16),
                options(nostack, readonly),
            )
        };
    }
    // SAFETY: the loop reads `turns` turns of `ROWS` rows and of the panel, which the caller vouches for.
    unsafe {
        match W::DTYPE {
            _ if turns == 0 => {}
            DType::F16 => run!(
                "vcvtph2ps zmm24, ymmword ptr [{weights} + 64 * \\step]",
                "vcvtph2ps zmm25, ymmword ptr [{weights} + 64 * \\step + 32]"
            ),
            // Taking the even columns and the odd ones costs half of what keeping them in order would.
            DType::BF16 => run!(
                "vpslld zmm24, zmmword ptr [{weights} + 64 * \\step], 16",
                "vpandd zmm25, zmm27, zmmword ptr [{weights} + 64 * \\step]"
            ),
            _ => run!(
                "vmovups zmm24, zmmword ptr [{weights} + 128 * \\step]",
                "vmovups zmm25, zmmword ptr [{weights} + 128 * \\step + 64]"
            ),
        }
    }
    let mut tile = [[F32x16(s[0]); TILE_VECTORS]; ROWS];
    for (row, &[first, second]) in tile.iter_mut().zip(s.as_chunks().0) {
        let (first, second) = (F32x16(first), F32x16(second));
        *row = if W::DTYPE == DType::BF16 { first.interleave(second) } else { [first, second] };
    }
    tile
}
