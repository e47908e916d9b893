use super::*;
use crate::DType;
use crate::testing::{Array, FLOATS, Random, affordable, cpus, isas};

const REDUCERS: [Reducer; 10] = {
    use Reducer::*;
    [Sum, Mean, Max, Min, Product, L1, L2, SumSquare, LogSum, LogSumExp]
};

/// The values that go into each result.
fn groups(shape: &[usize], reduced: &[bool], values: &[f64]) -> Vec<Vec<f64>> {
    let (mut places, mut count) = (vec![0], 1);
    for (&len, &gone) in shape.iter().zip(reduced) {
        let place = |outer: usize, index: usize| if gone { outer } else { outer * len + index };
        places = places.iter().flat_map(|&outer| (0..len).map(move |index| place(outer, index))).collect();
        count *= if gone { 1 } else { len };
    }
    let mut groups = vec![Vec::new(); count];
    places.into_iter().zip(values).for_each(|(place, &value)| groups[place].push(value));
    groups
}

/// The result in float64, and the error that float32 accumulation may add.
fn reference(reducer: Reducer, values: &[f64]) -> (f64, f64) {
    let (sum, count) =
        (|term: fn(f64) -> f64| values.iter().copied().map(term).sum::<f64>(), values.len() as f64);
    let epsilon = f64::from(f32::EPSILON);
    let loss = (count.min(128.0) + 4.0) * epsilon;
    let relative = |value: f64, loss: f64| (value, value.abs() * loss);
    match reducer {
        Reducer::Sum => (sum(|x| x), sum(f64::abs) * loss),
        Reducer::Mean => (sum(|x| x) / count, sum(f64::abs) * loss / count),
        Reducer::Max => (values.iter().copied().fold(f64::NEG_INFINITY, f64::max), 0.0),
        Reducer::Min => (values.iter().copied().fold(f64::INFINITY, f64::min), 0.0),
        Reducer::Product => relative(values.iter().product(), count * epsilon),
        Reducer::L1 => relative(sum(f64::abs), loss),
        Reducer::L2 => relative(sum(|x| x * x).sqrt(), loss),
        Reducer::SumSquare => relative(sum(|x| x * x), loss),
        Reducer::LogSum => (sum(|x| x).ln(), 4.0 * loss),
        Reducer::LogSumExp => (sum(f64::exp).ln(), 4.0 * loss),
    }
}

fn reduce(cpu: &Cpu, reducer: Reducer, shape: &[usize], reduced: &[bool], input: &Array) -> Array {
    let reduction = Reduction::new(shape, reduced).unwrap();
    let mut output = Array::unwritten(input.slice().dtype(), reduction.spread().operand_len(1));
    reduction.run(cpu, reducer, input.slice(), output.slice_mut());
    output
}

fn check(shape: &[usize], reducer: Reducer, dtype: DType, random: &mut Random) {
    let near_one = matches!(reducer, Reducer::Product | Reducer::LogSum);
    let values = random.values(shape.iter().product()).into_iter();
    let values: Vec<f32> = values.map(|x| if near_one { 1.0 + x / 256.0 } else { x / 2.0 }).collect();
    let input = Array::new(dtype, &values);
    for mask in 0..1 << shape.len() {
        let reduced: Vec<bool> = (0..shape.len()).map(|axis| mask >> axis & 1 == 1).collect();
        let groups = groups(shape, &reduced, &input.to_f64());
        let expected: Vec<_> = groups.iter().map(|values| reference(reducer, values)).collect();
        for cpu in cpus() {
            let case = format!("{reducer:?} of {dtype} {shape:?} over {reduced:?} on {}", cpu.isa());
            reduce(&cpu, reducer, shape, &reduced, &input).assert_close(&expected, &case);
        }
    }
}

#[test]
fn every_reducer_matches_float64_over_every_set_of_axes() {
    let mut random = Random(1);
    for (reducer, dtype) in REDUCERS.into_iter().flat_map(|reducer| FLOATS.map(|dtype| (reducer, dtype))) {
        for shape in [&[][..], &[3, 2, 5, 4], &[9, 1, 35]] {
            check(shape, reducer, dtype, &mut random);
        }
    }
}

#[test]
fn sizes_around_each_limit_match_float64() {
    let mut random = Random(2);
    let small = [7, 8, 9, 16, 31, 32, 33].map(|len| [len, len]);
    for shape in
        small.iter().chain(&[[257, 3], [513, 17], [3, 4097], [5, 1027], affordable([70, 1024], [15, 17])])
    {
        for reducer in [Reducer::Sum, Reducer::Min, Reducer::L2] {
            check(shape, reducer, DType::F32, &mut random);
        }
    }
}

#[test]
fn a_long_sum_keeps_its_accuracy_and_its_bits_on_any_threads() {
    let len = affordable(1 << 21, 1 << 17);
    let input = Array::new(DType::F32, &vec![0.1; len]);
    for (isa, inner) in isas().into_iter().flat_map(|isa| [1, 2, 64].map(|inner| (isa, inner))) {
        let [alone, together] = [1, 3].map(|threads| {
            let shape = [len / inner, inner];
            reduce(&Cpu::with_isa(isa, threads), Reducer::Mean, &shape, &[true, false], &input).to_f64()
        });
        assert_eq!(alone, together);
        assert!(alone.iter().all(|mean| (mean - 0.1).abs() < 1e-6), "{alone:?}");
    }
}

#[test]
fn special_values_and_empty_axes_give_their_limits() {
    let infinity = f32::INFINITY;
    for cpu in cpus() {
        let of = |reducer, values: &[f32]| {
            reduce(&cpu, reducer, &[values.len()], &[true], &Array::new(DType::F32, values)).to_f64()[0]
                as f32
        };
        for place in 0..43 {
            let values: Vec<f32> = (0..43).map(|index| if index == place { f32::NAN } else { 1.0 }).collect();
            assert!(REDUCERS.iter().all(|&reducer| of(reducer, &values).is_nan()), "NaN at {place}");
        }
        let empty = [Reducer::Sum, Reducer::Product, Reducer::Min, Reducer::LogSumExp].map(|it| of(it, &[]));
        assert_eq!(empty, [0.0, 1.0, infinity, -infinity]);
        assert_eq!(of(Reducer::LogSumExp, &[1e30, -infinity]), 1e30);
        assert_eq!(of(Reducer::LogSumExp, &[infinity, 1.0]), infinity);
        assert_eq!(of(Reducer::LogSumExp, &[-infinity; 2]), -infinity);
    }
}
