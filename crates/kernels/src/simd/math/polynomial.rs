//! Horner's rule.

use crate::simd::Vector;

/// The polynomial with these coefficients, lowest power first.
#[inline(always)]
pub fn polynomial<V: Vector, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let mut sum = x.splat(coefficients[N - 1]);
    for power in (0..N - 1).rev() {
        sum = sum.mul_add(x, x.splat(coefficients[power]));
    }
    sum
}
