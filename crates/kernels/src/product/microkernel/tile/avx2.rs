//! The product's inner loop in assembly. It needs 15 or 16 of the 16 registers, and the compiler,
//! given intrinsics, hoists loads until it spills sums and loses a fifth of the speed.

use std::arch::asm;
use std::arch::x86_64::*;

use super::walk::{TILE_VECTORS, TileLoop, TileSums, TileWalk};
use crate::product::microkernel::panels::TURN_STEPS;
use crate::simd::avx2::{Avx2, F32x8};
use crate::{DType, Float};

/// One row's part of a step, if the tile has that row.
#[rustfmt::skip]
macro_rules! row {
    ($row:literal, $address:literal, $low:literal, $high:literal) => { concat!(
        ".if {rows} > ", $row, "\n",
        "vbroadcastss ymm14, dword ptr [", $address, " + 4 * \\step]\n",
        ".if {vnni}\n",
        "{{vex}} vpdpwssd ", $low, ", ymm14, ymm12\n",
        "{{vex}} vpdpwssd ", $high, ", ymm14, ymm13\n",
        // Zen 3 spreads these over its four pipes best in this order.
        ".elseif {pairs}\n",
        "vpmaddwd ymm15, ymm14, ymm12\n",
        "vpmaddwd ymm14, ymm14, ymm13\n",
        "vpaddd ", $low, ", ", $low, ", ymm15\n",
        "vpaddd ", $high, ", ", $high, ", ymm14\n",
        ".else\n",
        "vfmadd231ps ", $low, ", ymm14, ymm12\n",
        "vfmadd231ps ", $high, ", ymm14, ymm13\n",
        ".endif\n",
        ".endif",
    ) };
}

impl<W: Float> TileLoop<f32, W> for Avx2 {
    type Simd = Self;

    const MOST_ROWS: usize = 6;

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
        unsafe { sum_tile::<W, ROWS, false, false>(walk, turns) }
    }
}

/// With `PAIRS`, the values and the weights are pairs of int16, and the sums int32.
///
/// # Safety
/// As for [`TileLoop::sum`].
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
pub(super) unsafe fn sum_tile<W: Float, const ROWS: usize, const PAIRS: bool, const VNNI: bool>(
    walk: &mut TileWalk<f32, W>,
    turns: usize,
) -> TileSums<Avx2, ROWS> {
    const { assert!(TILE_VECTORS == 2 && TURN_STEPS == 4) };
    let mut sums = [_mm256_setzero_ps(); 12];
    // Moves each bfloat16 of a vector that is in both halves to the top of a lane of its own.
    let spread = _mm256_setr_epi16(
        -1, 0x0100, -1, 0x0302, -1, 0x0504, -1, 0x0706, -1, 0x0908, -1, 0x0b0a, -1, 0x0d0c, -1, 0x0f0e,
    );
    macro_rules! run {
        ($($widen:literal),*) => {
            asm!(
                ".p2align 5",
                "2:",
                "prefetcht1 [{ahead}]",
                // A turn of pairs goes twice as deep.
                ".if {pairs}",
                "add {ahead}, {ahead_step}",
                "prefetcht1 [{ahead}]",
                ".endif",
                ".irp step, 0, 1, 2, 3",
                $($widen,)*
                row!(0, "{left}", "ymm0", "ymm1"),
                row!(1, "{left} + {stride}", "ymm2", "ymm3"),
                row!(2, "{left} + 2 * {stride}", "ymm4", "ymm5"),
                row!(3, "{lower}", "ymm6", "ymm7"),
                row!(4, "{lower} + {stride}", "ymm8", "ymm9"),
                row!(5, "{lower} + 2 * {stride}", "ymm10", "ymm11"),
                ".endr",
                "add {weights}, {turn_bytes}",
                "add {left}, 16",
                "add {lower}, 16",
                "add {ahead}, {ahead_step}",
                "dec {turns}",
                "jnz 2b",
                rows = const ROWS,
                pairs = const PAIRS as u8,
                vnni = const VNNI as u8,
                turn_bytes = const 64 * size_of::<W>(),
                turns = inout(reg) turns => _,
                left = inout(reg) walk.left,
                lower = inout(reg) walk.left.wrapping_add(3 * walk.left_stride) => _,
                stride = in(reg) walk.left_stride * size_of::<f32>(),
                weights = inout(reg) walk.weights,
                ahead = inout(reg) walk.ahead,
                ahead_step = in(reg) walk.ahead_step,
                inout("ymm0") sums[0], inout("ymm1") sums[1], inout("ymm2") sums[2], inout("ymm3") sums[3],
                inout("ymm4") sums[4], inout("ymm5") sums[5], inout("ymm6") sums[6], inout("ymm7") sums[7],
                inout("ymm8") sums[8], inout("ymm9") sums[9], inout("ymm10") sums[10], inout("ymm11") sums[11],
                out("ymm12") _, out("ymm13") _, out("ymm14") _, inout("ymm15") spread => _,
                options(nostack, readonly),
            )
        };
    }
    // SAFETY: the loop reads `turns` turns of `ROWS` rows and of the panel, which the caller vouches for.
    unsafe {
        match W::DTYPE {
            _ if turns == 0 => {}
            DType::F16 => run!(
                "vcvtph2ps ymm12, xmmword ptr [{weights} + 32 * \\step]",
                "vcvtph2ps ymm13, xmmword ptr [{weights} + 32 * \\step + 16]"
            ),
            DType::BF16 => run!(
                "vbroadcasti128 ymm12, xmmword ptr [{weights} + 32 * \\step]",
                "vbroadcasti128 ymm13, xmmword ptr [{weights} + 32 * \\step + 16]",
                "vpshufb ymm12, ymm12, ymm15",
                "vpshufb ymm13, ymm13, ymm15"
            ),
            _ => run!(
                "vmovups ymm12, ymmword ptr [{weights} + 64 * \\step]",
                "vmovups ymm13, ymmword ptr [{weights} + 64 * \\step + 32]"
            ),
        }
    }
    std::array::from_fn(|row| [F32x8(sums[2 * row]), F32x8(sums[2 * row + 1])])
}
