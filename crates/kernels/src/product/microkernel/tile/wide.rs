//! Tiles of three rows by two panels, for pairs of int16 without VNNI.
//!
//! That loop is bound by the instructions that a core can issue, and this shape needs a tenth fewer.

use std::arch::asm;
use std::arch::x86_64::__m256;
use std::ops::Range;

use super::pairs::PairLoop;
use super::strip::store_tile;
use super::walk::{Scales, TileSums, TileWalk, width};
use crate::access::matrix::span;
use crate::product::microkernel::interface::{Rows, Strip};
use crate::product::microkernel::panels::{Panels, Prefetch, TURN_STEPS};
use crate::simd::Simd;
use crate::simd::avx2::{Avx2, F32x8};

const ROWS: usize = 3;
const WIDTH: usize = width::<Avx2>();

/// Gives the bits of [`multiply`](super::multiply), to which it leaves any odd rows and panel.
pub fn multiply(
    inner: PairLoop<Avx2, false>,
    rows: &Rows,
    panels: &Panels,
    strip: &mut Strip<f32>,
    prefetch: &mut Prefetch,
) {
    let (Range { start, end }, stride) = (strip.rows.clone(), strip.stride);
    let (height, paired) = ((end - start) / ROWS * ROWS, panels.count / 2 * 2);
    if height == 0 || paired == 0 || panels.depth == 0 {
        return super::multiply(inner, rows, panels, strip, prefetch);
    }
    let left = rows.values.typed::<f32>()[start * rows.stride..]
        [..span(height, rows.stride, panels.depth + 1)]
        .as_ptr();
    let (weights, scales) = (panels.weights::<f32>(WIDTH).as_ptr(), panels.scales(WIDTH));
    let sums = strip.sums[..span(height, stride, paired * WIDTH)].as_mut_ptr();
    let (left_stride, turns, panel_bytes, accumulate) =
        (rows.stride, panels.depth / TURN_STEPS, panels.stride, strip.accumulate);
    let mut walk =
        TileWalk { left, left_stride, weights, ahead: prefetch.address, ahead_step: prefetch.step(1) };
    prefetch.address = inner.0.vectorize(
        #[inline(always)]
        move || {
            for first in (0..paired / 2).map(|pair| 2 * pair) {
                for top in (0..height / ROWS).map(|tile| tile * ROWS) {
                    // SAFETY: the slicings above cover these rows with their scales, both panels and the sums.
                    unsafe {
                        (walk.left, walk.weights) =
                            (left.add(top * left_stride), weights.byte_add(first * panel_bytes));
                        let tiles = sum(&mut walk, panel_bytes, turns);
                        for (panel, &tile) in (first..).zip(&tiles) {
                            let scales =
                                Scales { row: walk.left, columns: scales.byte_add(panel * panel_bytes) };
                            let target = sums.add(top * stride + panel * WIDTH);
                            store_tile(inner, tile, (scales, left_stride), (target, stride), accumulate);
                        }
                    }
                }
            }
            walk.ahead
        },
    );
    if paired < panels.count {
        let sums = &mut strip.sums[paired * WIDTH..];
        let strip = &mut Strip { rows: start..start + height, sums, stride, accumulate };
        super::multiply(inner, rows, &panels.only(paired..panels.count), strip, prefetch);
    }
    if start + height < end {
        let sums = &mut strip.sums[height * stride..];
        super::multiply(
            inner,
            rows,
            panels,
            &mut Strip { rows: start + height..end, sums, stride, accumulate },
            prefetch,
        );
    }
}

/// One row's part of a step. The first step of all starts the sums, and the others add to them.
#[rustfmt::skip]
macro_rules! row {
    (start $address:literal, $a:literal $b:literal $c:literal $d:literal) => { concat!(
        "vbroadcastss ymm14, dword ptr [", $address, "]\n",
        "vpmaddwd ymm", $a, ", ymm14, ymm12\n",
        "vpmaddwd ymm", $b, ", ymm14, ymm13\n",
        "vpmaddwd ymm", $c, ", ymm14, ymmword ptr [{second}]\n",
        "vpmaddwd ymm", $d, ", ymm14, ymmword ptr [{second} + 32]",
    ) };
    ($address:literal, $a:literal $b:literal $c:literal $d:literal) => { concat!(
        "vbroadcastss ymm14, dword ptr [", $address, " + 4 * \\step]\n",
        "vpmaddwd ymm15, ymm14, ymm12\n",
        "vpaddd ymm", $a, ", ymm", $a, ", ymm15\n",
        "vpmaddwd ymm15, ymm14, ymm13\n",
        "vpaddd ymm", $b, ", ymm", $b, ", ymm15\n",
        "vpmaddwd ymm15, ymm14, ymmword ptr [{second} + 64 * \\step]\n",
        "vpmaddwd ymm14, ymm14, ymmword ptr [{second} + 64 * \\step + 32]\n",
        "vpaddd ymm", $c, ", ymm", $c, ", ymm15\n",
        "vpaddd ymm", $d, ", ymm", $d, ", ymm14",
    ) };
}

/// The sums of the walk's panel, and of the one that is `panel_bytes` after it.
///
/// # Safety
/// `turns` is not zero, and that many turns of three rows and of both panels are readable.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn sum(walk: &mut TileWalk<f32, f32>, panel_bytes: usize, turns: usize) -> [TileSums<Avx2, ROWS>; 2] {
    const { assert!(TURN_STEPS == 4 && WIDTH == 16) };
    let mut s: [__m256; 12] = bytemuck::Zeroable::zeroed();
    // SAFETY: the contract is the caller's.
    unsafe {
        asm!(
            "vmovups ymm12, ymmword ptr [{first}]",
            "vmovups ymm13, ymmword ptr [{first} + 32]",
            row!(start "{left}", 0 1 2 3),
            row!(start "{left} + {stride}", 4 5 6 7),
            row!(start "{left} + 2 * {stride}", 8 9 10 11),
            "jmp 3f",
            ".p2align 5",
            "2:",
            ".irp step, 0, 1, 2, 3",
            ".if \\step == 1",
            "3:",
            ".endif",
            ".if \\step % 2",
            "prefetcht1 [{ahead}]",
            "add {ahead}, {ahead_step}",
            ".endif",
            "vmovups ymm12, ymmword ptr [{first} + 64 * \\step]",
            "vmovups ymm13, ymmword ptr [{first} + 64 * \\step + 32]",
            row!("{left}", 0 1 2 3),
            row!("{left} + {stride}", 4 5 6 7),
            row!("{left} + 2 * {stride}", 8 9 10 11),
            ".endr",
            "add {first}, 256",
            "add {second}, 256",
            "add {left}, 16",
            "dec {turns}",
            "jnz 2b",
            turns = inout(reg) turns => _,
            left = inout(reg) walk.left,
            stride = in(reg) walk.left_stride * size_of::<f32>(),
            first = inout(reg) walk.weights => _,
            second = inout(reg) walk.weights.wrapping_byte_add(panel_bytes) => _,
            ahead = inout(reg) walk.ahead,
            ahead_step = in(reg) walk.ahead_step,
            out("ymm0") s[0], out("ymm1") s[1], out("ymm2") s[2], out("ymm3") s[3],
            out("ymm4") s[4], out("ymm5") s[5], out("ymm6") s[6], out("ymm7") s[7],
            out("ymm8") s[8], out("ymm9") s[9], out("ymm10") s[10], out("ymm11") s[11],
            out("ymm12") _, out("ymm13") _, out("ymm14") _, out("ymm15") _,
            options(nostack, readonly),
        );
    }
    let tile = |at: usize| std::array::from_fn(|row| [F32x8(s[4 * row + at]), F32x8(s[4 * row + at + 1])]);
    [tile(0), tile(2)]
}
