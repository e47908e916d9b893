//! Sine and cosine.

use std::f32::consts::{FRAC_2_PI, FRAC_PI_2};

use super::piecewise::Piecewise;
use super::polynomial::polynomial;
use crate::simd::{Mask, Vector};

/// Beyond this, three parts of π/2 are too few, and the standard library takes over lane by lane.
const REDUCTION_LIMIT: f32 = 100_000.0;

#[inline(always)]
pub fn sin<V: Vector>(x: V) -> V {
    // The reduction loses the sign of zero.
    V::select(x.equals(0.0), x, turned_sine(x, 0.0, f64::sin))
}

#[inline(always)]
pub fn cos<V: Vector>(x: V) -> V {
    turned_sine(x, 1.0, f64::cos)
}

/// `sin(x + quarter_turns · π/2)`, which `exact` computes too.
#[inline(always)]
fn turned_sine<V: Vector>(x: V, quarter_turns: f32, exact: fn(f64) -> f64) -> V {
    let quarters = (x * FRAC_2_PI).round_ties_even();
    let mut rest = x;
    for part in [FRAC_PI_2, -4.371139e-8, -1.7151245e-15] {
        rest = quarters.fused_mul_add(x.splat(-part), rest);
    }
    let square = rest * rest;
    let sine = (rest * square).mul_add(polynomial(square, [-0.16666652, 0.0083320085, -0.00019494416]), rest);
    let cosine = polynomial(square, [1.0, -0.5, 0.04166664, -0.001388712, 2.441006e-5]);

    let turns = (quarters + quarter_turns) * 0.25;
    let phase = turns - turns.floor();
    let size = V::select(phase.equals(0.25) | phase.equals(0.75), cosine, sine);
    let reduced = V::select(phase.below(0.5), size, -size);

    let huge = x.abs().above(REDUCTION_LIMIT);
    if huge.any() { V::select(huge, x.lanewise(|x| exact(x.into()) as f32), reduced) } else { reduced }
}
