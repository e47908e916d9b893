//! The product's inner loops in assembly, for a tile of 12 rows by 8 columns.
//!
//! Weights are in `v0` to `v3`, eight bytes of each of four rows in `v4` to `v7`, and the sums in
//! `v8` to `v31`. The tile is tall because widening weights takes as long as two multiply-adds on
//! many cores, so each widened weight must meet many rows.

use std::arch::asm;

use super::walk::{TILE_VECTORS, TileLoop, TileSums, TileWalk};
use crate::product::microkernel::panels::TURN_STEPS;
use crate::simd::fp16::Fp16;
use crate::simd::neon::{F32x4, Fmlal, Mask4, Neon};
use crate::simd::{Mask, Simd, Vector};
use crate::{DType, Float, f16};

/// Turns in a run that is summed in float16. Its even steps and its odd steps are summed apart, so a
/// float16 sum has 32 terms.
const RUN_TURNS: usize = 16;

/// For each of four rows that the tile has, `$op!` of its arguments, the register of the row's values,
/// the two of its sums, and its address.
#[rustfmt::skip]
macro_rules! four_rows {
    (top $($rest:tt)*) => { four_rows!("{left}", [0 8 9] [1 10 11] [2 12 13] [3 14 15] $($rest)*) };
    (middle $($rest:tt)*) => { four_rows!("{middle}", [4 16 17] [5 18 19] [6 20 21] [7 22 23] $($rest)*) };
    (bottom $($rest:tt)*) => { four_rows!("{bottom}", [8 24 25] [9 26 27] [10 28 29] [11 30 31] $($rest)*) };
    ($base:literal, $a:tt $b:tt $c:tt $d:tt $op:ident $arguments:tt) => { concat!(
        four_rows!(@ $op $arguments $a 4 [$base "xzr"]),
        four_rows!(@ $op $arguments $b 5 [$base "{stride}"]),
        four_rows!(@ $op $arguments $c 6 [$base "{stride2}"]),
        four_rows!(@ $op $arguments $d 7 [$base "{stride3}"]),
    ) };
    (@ $op:ident $arguments:tt [$row:literal $low:literal $high:literal] $left:literal $address:tt) => {
        concat!(".if {rows} > ", $row, "\n", $op!($arguments $left $low $high $address), "\n.endif\n")
    };
}

/// Loads the next eight bytes of every row, and does the given steps with them.
#[rustfmt::skip]
macro_rules! steps {
    ($($op:ident $arguments:tt),*) => { concat!(
        four_rows!(top load()), $(four_rows!(top $op $arguments),)* "add {left}, {left}, 8\n",
        four_rows!(middle load()), $(four_rows!(middle $op $arguments),)* "add {middle}, {middle}, 8\n",
        four_rows!(bottom load()), $(four_rows!(bottom $op $arguments),)* "add {bottom}, {bottom}, 8\n",
    ) };
}

#[rustfmt::skip]
macro_rules! load {
    (() $left:literal $low:literal $high:literal [$base:literal $offset:literal]) => {
        concat!("ldr d", $left, ", [", $base, ", ", $offset, "]")
    };
}

/// A step of float32 values, whose weights are in two registers.
#[rustfmt::skip]
macro_rules! wide_step {
    (($step:literal, $first:literal, $second:literal) $left:literal $low:literal $high:literal $_:tt) => { concat!(
        "fmla v", $low, ".4s, v", $first, ".4s, v", $left, ".s[", $step, "]\n",
        "fmla v", $high, ".4s, v", $second, ".4s, v", $left, ".s[", $step, "]",
    ) };
}

/// A step of float16 values into float32 sums.
#[rustfmt::skip]
macro_rules! long_step {
    (($step:literal) $left:literal $low:literal $high:literal $_:tt) => { concat!(
        "fmlal v", $low, ".4s, v", $step, ".4h, v", $left, ".h[", $step, "]\n",
        "fmlal2 v", $high, ".4s, v", $step, ".4h, v", $left, ".h[", $step, "]",
    ) };
}

/// Two steps in float16, each into a register of its own.
#[rustfmt::skip]
macro_rules! half_steps {
    (($op:literal, $even:literal, $odd:literal) $left:literal $low:literal $high:literal $_:tt) => { concat!(
        $op, " v", $low, ".8h, v", $even, ".8h, v", $left, ".h[", $even, "]\n",
        $op, " v", $high, ".8h, v", $odd, ".8h, v", $left, ".h[", $odd, "]",
    ) };
}

/// Adds a row's two float16 sums to its float32 totals, which lie in the order of the registers.
#[rustfmt::skip]
macro_rules! end_run {
    (() $left:literal $low:literal $high:literal $_:tt) => { concat!(
        "ldp q0, q1, [{totals}, 16 * (", $low, " - 8)]\n",
        "fadd v2.8h, v", $low, ".8h, v", $high, ".8h\n",
        "fcvtl2 v3.4s, v2.8h\n",
        "fcvtl v2.4s, v2.4h\n",
        "fadd v1.4s, v1.4s, v3.4s\n",
        "fadd v0.4s, v0.4s, v2.4s\n",
        "stp q0, q1, [{totals}, 16 * (", $low, " - 8)]",
    ) };
}

/// The start of every turn.
macro_rules! prefetch {
    () => {
        "prfm pldl2keep, [{ahead}]\n add {ahead}, {ahead}, {ahead_step}\n"
    };
}

/// Loads the four steps of float16 weights that a turn has.
macro_rules! half_weights {
    () => {
        "ldp q2, q3, [{weights}, 32]\n ldp q0, q1, [{weights}], 64\n"
    };
}

/// Runs `$code` with the operands that every loop has, and `$sums` in the registers of the sums.
#[rustfmt::skip]
macro_rules! run {
    ($walk:ident, $turns:ident, $rows:ident, $sums:ident, [$($code:tt)*], $($operands:tt)*) => {{
        const { assert!(TILE_VECTORS == 2 && TURN_STEPS == 4) };
        let (s, stride) = (&mut $sums, $walk.left.wrapping_add($walk.left_stride).addr() - $walk.left.addr());
        asm!(
            $($code)*
            rows = const $rows,
            turns = inout(reg) $turns => _,
            left = inout(reg) $walk.left,
            middle = inout(reg) $walk.left.wrapping_byte_add(4 * stride) => _,
            bottom = inout(reg) $walk.left.wrapping_byte_add(8 * stride) => _,
            stride = in(reg) stride,
            stride2 = in(reg) 2 * stride,
            stride3 = in(reg) 3 * stride,
            weights = inout(reg) $walk.weights,
            ahead = inout(reg) $walk.ahead,
            ahead_step = in(reg) $walk.ahead_step,
            $($operands)*
            out("v0") _, out("v1") _, out("v2") _, out("v3") _,
            out("v4") _, out("v5") _, out("v6") _, out("v7") _,
            inout("v8") s[0].0, inout("v9") s[1].0, inout("v10") s[2].0, inout("v11") s[3].0,
            inout("v12") s[4].0, inout("v13") s[5].0, inout("v14") s[6].0, inout("v15") s[7].0,
            inout("v16") s[8].0, inout("v17") s[9].0, inout("v18") s[10].0, inout("v19") s[11].0,
            inout("v20") s[12].0, inout("v21") s[13].0, inout("v22") s[14].0, inout("v23") s[15].0,
            inout("v24") s[16].0, inout("v25") s[17].0, inout("v26") s[18].0, inout("v27") s[19].0,
            inout("v28") s[20].0, inout("v29") s[21].0, inout("v30") s[22].0, inout("v31") s[23].0,
            options(nostack),
        )
    }};
}

#[inline(always)]
fn first_rows<const ROWS: usize>(sums: [F32x4; 24]) -> TileSums<Neon, ROWS> {
    *sums.as_chunks().0.first_chunk().expect("a tile has 12 rows at most")
}

impl<W: Float> TileLoop<f32, W> for Neon {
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
        let mut sums = [self.splat(0.0); 24];
        macro_rules! with_weights {
            ($($two_steps:literal),*) => {
                run!(walk, turns, ROWS, sums, [
                    "2:",
                    prefetch!(),
                    ".rept 2",
                    $($two_steps,)*
                    steps!(wide_step(0, 0, 1), wide_step(1, 2, 3)),
                    ".endr",
                    "subs {turns}, {turns}, 1",
                    "b.ne 2b",
                ],)
            };
        }
        // SAFETY: the loop reads `turns` turns of `ROWS` rows and of the panel, which the caller vouches for.
        unsafe {
            match W::DTYPE {
                _ if turns == 0 => {}
                DType::F16 => with_weights!(
                    "ldp q1, q3, [{weights}], 32",
                    "fcvtl v0.4s, v1.4h\n fcvtl2 v1.4s, v1.8h",
                    "fcvtl v2.4s, v3.4h\n fcvtl2 v3.4s, v3.8h"
                ),
                DType::BF16 => with_weights!(
                    "ldp q1, q3, [{weights}], 32",
                    "shll v0.4s, v1.4h, 16\n shll2 v1.4s, v1.8h, 16",
                    "shll v2.4s, v3.4h, 16\n shll2 v3.4s, v3.8h, 16"
                ),
                _ => with_weights!("ldp q2, q3, [{weights}, 32]", "ldp q0, q1, [{weights}], 64"),
            }
        }
        first_rows(sums)
    }
}

impl TileLoop<f16, f16> for Fmlal {
    type Simd = Neon;

    const MOST_ROWS: usize = 12;

    #[inline(always)]
    fn simd(self) -> Neon {
        self.neon()
    }

    #[inline(always)]
    unsafe fn sum<const ROWS: usize>(
        self,
        walk: &mut TileWalk<f16, f16>,
        turns: usize,
    ) -> TileSums<Neon, ROWS> {
        let mut sums = [self.neon().splat(0.0); 24];
        if turns > 0 {
            // SAFETY: `self` proves the instructions present, and the caller vouches for what they read.
            unsafe {
                run!(
                    walk,
                    turns,
                    ROWS,
                    sums,
                    [
                        ".arch_extension fp16fml",
                        "2:",
                        prefetch!(),
                        half_weights!(),
                        steps!(long_step(0), long_step(1), long_step(2), long_step(3)),
                        "subs {turns}, {turns}, 1",
                        "b.ne 2b",
                    ],
                );
            }
        }
        first_rows(sums)
    }
}

/// Sums runs in float16, and the runs in float32. A sum that overflows on the way is made again in
/// float32, so no activation can hide the overflow and the guard sees only true ones.
impl TileLoop<f16, f16> for Fp16 {
    type Simd = Neon;

    const MOST_ROWS: usize = 12;

    #[inline(always)]
    fn simd(self) -> Neon {
        self.neon()
    }

    #[inline(always)]
    unsafe fn sum<const ROWS: usize>(
        self,
        walk: &mut TileWalk<f16, f16>,
        turns: usize,
    ) -> TileSums<Neon, ROWS> {
        let (zero, start) = (self.neon().splat(0.0), *walk);
        let (mut totals, mut runs) = ([[zero; TILE_VECTORS]; ROWS], [zero; 24]);
        if turns == 0 {
            return totals;
        }
        // SAFETY: as for `Fmlal`. The loop also writes the `ROWS` rows of `totals`.
        unsafe {
            run!(walk, turns, ROWS, runs, [
                ".arch_extension fp16",
                "2:",
                "cmp {turns}, {run}",
                "csel {rest}, {turns}, {run}, lo",
                "sub {turns}, {turns}, {rest}",
                // A run starts with products rather than with zeros.
                prefetch!(),
                half_weights!(),
                steps!(half_steps("fmul", 0, 1), half_steps("fmla", 2, 3)),
                "subs {rest}, {rest}, 1",
                "b.eq 4f",
                "3:",
                prefetch!(),
                half_weights!(),
                steps!(half_steps("fmla", 0, 1), half_steps("fmla", 2, 3)),
                "subs {rest}, {rest}, 1",
                "b.ne 3b",
                "4:",
                four_rows!(top end_run()),
                four_rows!(middle end_run()),
                four_rows!(bottom end_run()),
                "cbnz {turns}, 2b",
            ], run = in(reg) RUN_TURNS, rest = out(reg) _, totals = in(reg) totals.as_mut_ptr(),);
        }
        // Finite totals are far too small for their sum to overflow.
        let [low, high] = totals.iter().fold([zero; 2], |[low, high], row| [low + row[0], high + row[1]]);
        if is_spoilt(low + high).any() {
            // SAFETY: it reads what the loop has read.
            unsafe { repair(self.neon(), start, turns * TURN_STEPS, &mut totals) };
        }
        totals
    }
}

/// The lanes that are infinite or NaN.
#[inline(always)]
fn is_spoilt(values: F32x4) -> Mask4 {
    !values.abs().lt(values.splat(f32::INFINITY))
}

/// Replaces each total that is not finite with its float32 sum. The others keep their bits, which
/// must not depend on the rows that share their tile.
///
/// # Safety
/// `start` may step `steps` times, in as many rows as `totals` has.
#[cold]
unsafe fn repair(neon: Neon, start: TileWalk<f16, f16>, steps: usize, totals: &mut [[F32x4; TILE_VECTORS]]) {
    for (row, totals) in totals.iter_mut().enumerate() {
        if !is_spoilt(totals[0] + totals[1]).any() {
            continue;
        }
        let mut walk = TileWalk { left: start.left.wrapping_add(row * start.left_stride), ..start };
        let mut sums = [[neon.splat(0.0); TILE_VECTORS]];
        for _ in 0..steps {
            // SAFETY: the contract is the caller's.
            unsafe { walk.step(neon, &mut sums) };
        }
        for (total, sum) in totals.iter_mut().zip(sums[0]) {
            *total = F32x4::select(is_spoilt(*total), sum, *total);
        }
    }
}
