//! Powers, in float64 and without branches, so that the compiler vectorises a loop over lanes.
//!
//! Float32 would not do: the exponential magnifies the logarithm's error up to 128 times, and a power
//! that float32 holds exactly must come out exactly, or a tie in a half type would round either way.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
const EXPONENT_BIAS: f64 = 1023.0;
/// Adding this to a small number that is not negative leaves the nearest integer in the low bits.
const ROUNDER: f64 = (1u64 << FRACTION_BITS) as f64;

/// `base` to the power of `exponent`, with the special cases of C's `pow`.
///
/// The relative error is about 1e-12 wherever the result is within float32's range.
#[inline(always)]
pub fn pow(base: f32, exponent: f64) -> f64 {
    let size = f64::from(base.abs());
    let trivial = (exponent == 0.0) | (size == 1.0);
    let power = exp2(if trivial { 0.0 } else { exponent * log2(size) });

    let whole = exponent.floor() == exponent;
    let odd = whole & ((exponent * 0.5).floor() != exponent * 0.5);
    let signed = if odd & base.is_sign_negative() { -power } else { power };
    if (base < 0.0) & (base > f32::NEG_INFINITY) & !whole { f64::NAN } else { signed }
}

/// For the magnitude of a float32, which float64 never holds as a subnormal.
#[inline(always)]
fn log2(x: f64) -> f64 {
    // The offset makes the exponent step at √½ rather than at 1.
    let field = (x.to_bits() + (1f64.to_bits() - FRAC_1_SQRT_2.to_bits())) >> FRACTION_BITS;
    let exponent = f64::from_bits(ROUNDER.to_bits() | field) - (ROUNDER + EXPONENT_BIAS);
    let mantissa =
        f64::from_bits(x.to_bits().wrapping_sub(field << FRACTION_BITS).wrapping_add(1f64.to_bits()));

    let s = (mantissa - 1.0) / (mantissa + 1.0);
    let mut series = 0.0;
    for odd in [17.0, 15.0, 13.0, 11.0, 9.0, 7.0, 5.0, 3.0] {
        series = (series + 2.0 * LOG2_E / odd) * (s * s);
    }
    let ordinary = exponent + s * (series + 2.0 * LOG2_E);
    let special = if x == 0.0 { f64::NEG_INFINITY } else { x };
    if (x > 0.0) & (x < f64::INFINITY) { ordinary } else { special }
}

/// `2ˣ`, or a number as far outside float32's range as makes no difference.
#[inline(always)]
fn exp2(x: f64) -> f64 {
    let x = x.clamp(-400.0, 400.0);
    let field = x + (ROUNDER + EXPONENT_BIAS);
    let rest = (x - (field - (ROUNDER + EXPONENT_BIAS))) * LN_2;
    let mut series = 0.0;
    for factorial in [3628800.0, 362880.0, 40320.0, 5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0] {
        series = (series + 1.0 / factorial) * rest;
    }
    (series + 1.0) * f64::from_bits(field.to_bits() << FRACTION_BITS)
}
