//! The activations' tests sweep these functions. Here is what only other kernels rely on.

use super::{exp, exp_nonpositive, pow};
use crate::Isa;
use crate::simd::map::map_vectors;
use crate::testing::Random;

#[test]
fn exp_is_exact_at_zero_and_at_the_ends_of_its_range() {
    for isa in Isa::available() {
        let mut values =
            [0.0, -0.0, f32::NEG_INFINITY, f32::MIN, -104.0, -103.9, 88.73, f32::INFINITY].repeat(4);
        map_vectors!(isa, &mut values, |x| exp(x));
        assert_eq!(values[..8], [1.0, 1.0, 0.0, 0.0, 0.0, 1e-45, f32::INFINITY, f32::INFINITY]);
    }
}

#[test]
fn exp_nonpositive_gives_the_bits_of_exp() {
    let mut inputs: Vec<_> = Random(1).values(4096).iter().map(|x| x.abs() * -120.0).collect();
    inputs[..3].copy_from_slice(&[0.0, f32::NEG_INFINITY, f32::MIN]);
    for isa in Isa::available() {
        let (mut general, mut special) = (inputs.clone(), inputs.clone());
        map_vectors!(isa, &mut general, |x| exp(x));
        map_vectors!(isa, &mut special, |x| exp_nonpositive(x));
        assert_eq!(general, special);
    }
}

#[test]
fn pow_is_exact_where_float32_holds_the_result() {
    for base in -40..=40 {
        for exponent in 0..=4 {
            assert_eq!(pow(base as f32, f64::from(exponent)) as f32, i32::pow(base, exponent) as f32);
        }
        assert_eq!(pow((base * base) as f32, 0.5) as f32, base.abs() as f32);
    }
}
