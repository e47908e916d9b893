//! What the kernels take for granted in every instruction set.

use super::{Isa, MAX_LANES, Mask, Simd, Vector};
use crate::testing::{Array, FLOATS, Random, assert_same_on_every_set, isas};
use crate::{Float, vectorized, with_float};

#[test]
fn the_fastest_set_is_among_those_tested() {
    let (fastest, tested) = (Isa::available().pop().unwrap(), isas());
    println!(
        "instruction sets tested: {}",
        tested.iter().map(|isa| isa.name()).collect::<Vec<_>>().join(", ")
    );
    assert_eq!(tested.last(), Some(&fastest));
}

#[test]
fn exact_operations_give_the_same_bits_everywhere() {
    let special =
        [0.0, 1e-45, 0.5, 1.5, 2.5, 8388607.5, f32::INFINITY, f32::NAN].map(|value| [value, -value]);
    let special = special.as_flattened();
    let a: Vec<f32> = special.iter().flat_map(|&value| [value; 16]).collect();
    let b = special.repeat(16);
    assert_same_on_every_set("exact operations", |cpu| {
        let mut results = vec![0.0; 16 * a.len()];
        vectorized!(cpu.isa(), simd => exact_operations(simd, &a, &b, &mut results));
        results.into_iter().map(|value| (!value.is_nan()).then(|| value.to_bits())).collect()
    });
}

#[inline(always)]
fn exact_operations<S: Simd>(simd: S, left: &[f32], right: &[f32], results: &mut [f32]) {
    for at in (0..left.len()).step_by(S::LANES) {
        let (a, b) = (simd.load(&left[at..]), simd.load(&right[at..]));
        let rounded = [a.floor(), a.ceil(), a.round_ties_even(), a.sqrt(), a / b];
        let signed = [-a, a.abs(), a.copysign(b), a.at_least(b), a.at_most(b), a.maximum(b)];
        let masks = [a.lt(b), a.le(b), a.eq(b), a.lt(b) | b.is_nan(), !a.le(b) & a.eq(a)];
        for (index, result) in rounded.into_iter().chain(signed).enumerate() {
            simd.store(result, &mut results[index * left.len() + at..]);
        }
        for (index, mask) in (rounded.len() + signed.len()..).zip(masks) {
            simd.store(Vector::select(mask, simd.splat(1.0), a), &mut results[index * left.len() + at..]);
        }
    }
}

#[test]
fn lanes_move_to_their_places() {
    for isa in isas() {
        vectorized!(isa, simd => check_moves(simd));
    }
}

#[inline(always)]
fn check_moves<S: Simd>(simd: S) {
    let (numbers, mut lanes) = (Random(1).values(S::LANES * S::LANES), [0.0; MAX_LANES]);
    let mut square = [simd.splat(0.0); MAX_LANES];
    for (vector, row) in square.iter_mut().zip(numbers.chunks(S::LANES)) {
        *vector = simd.load(row);
        simd.store(simd.compress(*vector, vector.lt(simd.splat(0.0))), &mut lanes);
        let negative: Vec<f32> = row.iter().copied().filter(|&value| value < 0.0).collect();
        assert_eq!(lanes[..vector.lt(simd.splat(0.0)).bits().count_ones() as usize], negative);
    }
    simd.transpose(&mut square[..S::LANES]);
    for (column, &vector) in square[..S::LANES].iter().enumerate() {
        simd.store(vector, &mut lanes);
        assert!(lanes[..S::LANES].iter().eq(numbers[column..].iter().step_by(S::LANES)));
    }
}

#[test]
fn part_of_a_vector_touches_nothing_beyond_it() {
    for (isa, dtype) in isas().into_iter().flat_map(|isa| FLOATS.map(|dtype| (isa, dtype))) {
        for len in 0..=MAX_LANES {
            let (source, mut target) = (Random(2).array(dtype, len), Array::unwritten(dtype, len));
            let lanes = with_float!(dtype, T => vectorized!(isa, simd => {
                copy_first_vector::<_, T>(simd, source.slice().typed(), target.slice_mut().typed())
            }));
            let (source, moved) = (source.to_f64(), len.min(lanes.len()));
            assert_eq!(target.to_f64()[..moved], source[..moved], "{isa} {dtype}");
            let expected = source.into_iter().chain(std::iter::repeat(7.0));
            assert!(lanes.into_iter().zip(expected).all(|(lane, value)| f64::from(lane) == value));
        }
    }
}

/// Returns the vector's lanes, of which those past the end are 7.
#[inline(always)]
fn copy_first_vector<S: Simd, T: Float>(simd: S, source: &[T], target: &mut [T]) -> Vec<f32> {
    let (vector, mut lanes) = (simd.load_or(source, 7.0), vec![0.0; S::LANES]);
    simd.store_partial(vector, target);
    simd.store(vector, &mut lanes);
    lanes
}
