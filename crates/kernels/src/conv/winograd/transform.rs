//! The one-dimensional transforms of Winograd's algorithm. A tile takes each along both axes.

use crate::simd::Vector;

/// F(`OUT`, 3): `OUT` outputs of a three-tap filter from `IN = OUT + 2` multiplications.
pub(super) trait Transform<const IN: usize, const OUT: usize> {
    fn filter<V: Vector>(taps: [V; 3]) -> [V; IN];
    fn input<V: Vector>(inputs: [V; IN]) -> [V; IN];
    fn output<V: Vector>(products: [V; IN]) -> [V; OUT];
}

/// Evaluates at 0, ±1 and ∞.
pub(super) struct Two;

impl Transform<4, 2> for Two {
    #[inline(always)]
    fn filter<V: Vector>([g0, g1, g2]: [V; 3]) -> [V; 4] {
        [g0, (g0 + g2 + g1) * 0.5, (g0 + g2 - g1) * 0.5, g2]
    }

    #[inline(always)]
    fn input<V: Vector>([d0, d1, d2, d3]: [V; 4]) -> [V; 4] {
        [d0 - d2, d2 + d1, d2 - d1, d3 - d1]
    }

    #[inline(always)]
    fn output<V: Vector>([m0, m1, m2, m3]: [V; 4]) -> [V; 2] {
        [m0 + m1 + m2, m1 - m2 + m3]
    }
}

/// Evaluates at 0, ±2/3, ±3/2 and ∞. With rounded weights, these reciprocal points give less than
/// half the error of the usual ±1 and ±2.
pub(super) struct Four;

const A: f64 = 2.0 / 3.0;
const B: f64 = 3.0 / 2.0;

/// `addend + value * factor`.
#[inline(always)]
fn plus<V: Vector>(addend: V, value: V, factor: f64) -> V {
    value.mul_add(value.splat(factor as f32), addend)
}

/// `even + odd * point` and `even - odd * point`.
#[inline(always)]
fn at_both_signs<V: Vector>(even: V, odd: V, point: f64) -> [V; 2] {
    [plus(even, odd, point), plus(even, -odd, point)]
}

impl Transform<6, 4> for Four {
    #[inline(always)]
    fn filter<V: Vector>([g0, g1, g2]: [V; 3]) -> [V; 6] {
        let [near, far] = [(A, B), (B, A)].map(|(p, other)| (0.5 / (p * p * (p * p - other * other))) as f32);
        let ([u1, u2], [u3, u4]) =
            (at_both_signs(plus(g0, g2, A * A), g1, A), at_both_signs(plus(g0, g2, B * B), g1, B));
        [g0, u1 * near, u2 * near, u3 * far, u4 * far, g2]
    }

    #[inline(always)]
    fn input<V: Vector>([d0, d1, d2, d3, d4, d5]: [V; 6]) -> [V; 6] {
        let [t1, t2] = at_both_signs(plus(d4, d2, -B * B), plus(d3, d1, -B * B), A);
        let [t3, t4] = at_both_signs(plus(d4, d2, -A * A), plus(d3, d1, -A * A), B);
        [plus(d0 + d4, d2, -(A * A + B * B)), t1, t2, t3, t4, plus(d1 + d5, d3, -(A * A + B * B))]
    }

    #[inline(always)]
    fn output<V: Vector>([m0, m1, m2, m3, m4, m5]: [V; 6]) -> [V; 4] {
        let (near_even, near_odd, far_even, far_odd) = (m1 + m2, m1 - m2, m3 + m4, m3 - m4);
        [
            m0 + near_even + far_even,
            plus(near_odd * A as f32, far_odd, B),
            plus(near_even * (A * A) as f32, far_even, B * B),
            plus(plus(m5, near_odd, A * A * A), far_odd, B * B * B),
        ]
    }
}

/// Applies `$transform`, from `$from` vectors to `$to`, down the columns and then along the rows of
/// a square. It is a macro because a closure would not be compiled for the caller's instruction set.
macro_rules! both_ways {
    ($simd:expr, $transform:path, $from:tt => $to:tt, |$y:ident, $x:ident| $read:expr, |$value:ident| $write:expr) => {{
        let mut half_done = [[$simd.splat(0.0); $from]; $to];
        for $x in 0..$from {
            let mut column = [$simd.splat(0.0); $from];
            for ($y, value) in column.iter_mut().enumerate() {
                *value = $read;
            }
            for (row, &value) in half_done.iter_mut().zip(&$transform(column)) {
                row[$x] = value;
            }
        }
        for ($y, row) in half_done.iter().enumerate() {
            for ($x, &$value) in $transform(*row).iter().enumerate() {
                $write;
            }
        }
    }};
}
pub(super) use both_ways;
