//! The three storage types of vector kernels, and exact scalar conversions between them.

use half::{bf16, f16};

use super::dtype::Element;

/// A type that is stored as it is and computed as float32.
///
/// The scalar conversions give the same bits as every instruction set's vector ones, NaNs included.
pub trait Float: Element {
    /// Converts exactly.
    fn widen(self) -> f32;

    /// Rounds to nearest, ties to even.
    fn narrow(value: f32) -> Self;
}

const SIGN: u32 = 0x8000_0000;
const INFINITY: u32 = 0x7f80_0000;
const QUIET: u32 = 0x0040_0000;
/// Float32 has this many more fraction bits than float16.
const EXTRA_BITS: u32 = 13;
/// The difference of the two exponent biases, in float32's exponent field.
const REBIAS: u32 = (127 - 15) << 23;

impl Float for f32 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        value
    }
}

impl Float for f16 {
    #[inline]
    fn widen(self) -> f32 {
        const SMALLEST: f32 = 1.0 / (1 << 24) as f32;
        let bits = u32::from(self.to_bits());
        let magnitude = bits & 0x7fff;
        let wide = match magnitude {
            0..0x0400 => (magnitude as i32 as f32 * SMALLEST).to_bits(),
            0x0400..0x7c00 => (magnitude << EXTRA_BITS) + REBIAS,
            0x7c00 => INFINITY,
            _ => (magnitude << EXTRA_BITS) | INFINITY | QUIET,
        };
        f32::from_bits(wide | ((bits << 16) & SIGN))
    }

    #[inline]
    fn narrow(value: f32) -> Self {
        const FIRST_NORMAL: u32 = (127 - 14) << 23;
        const FIRST_OVERFLOW: u32 = 65520f32.to_bits();
        let magnitude = value.to_bits() & !SIGN;
        let narrow = match magnitude {
            // At 0.5 float32 steps by 2⁻²⁴ as subnormal float16 does, so the addition rounds for us.
            0..FIRST_NORMAL => (value.abs() + 0.5).to_bits() - 0.5f32.to_bits(),
            FIRST_NORMAL..FIRST_OVERFLOW => shift_rounding(magnitude - REBIAS, EXTRA_BITS),
            FIRST_OVERFLOW..=INFINITY => 0x7c00,
            _ => 0x7e00 | ((magnitude >> EXTRA_BITS) & 0x03ff),
        };
        Self::from_bits((narrow | ((value.to_bits() & SIGN) >> 16)) as u16)
    }
}

impl Float for bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        let bits = value.to_bits();
        Self::from_bits(if value.is_nan() { (bits | QUIET) >> 16 } else { shift_rounding(bits, 16) } as u16)
    }
}

/// Drops the low `count` bits, rounding to nearest, ties to even.
#[inline(always)]
fn shift_rounding(bits: u32, count: u32) -> u32 {
    (bits + (1 << (count - 1)) - 1 + ((bits >> count) & 1)) >> count
}
