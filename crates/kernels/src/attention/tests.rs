use std::ops::Range;

use super::*;
use crate::access::strided::Matrices;
use crate::testing::{Array, FLOATS, Random, affordable, cpus, int16_cpus};
use crate::{Bool, DType};

type Visible = fn(usize, usize, usize) -> Range<usize>;

/// Everything, a causal triangle, and a band that leaves some queries with no key.
const VISIBLE: [Visible; 3] = [
    |_, _, keys| 0..keys,
    |head, query, keys| 0..keys.min(query + head + 1),
    |_, query, keys| keys.min(19 * query)..keys.min(40 * query),
];

/// Four heads side by side in each token, of which each pair shares its keys and values.
fn grouped_heads(queries: usize, keys: usize, depth: usize, value_depth: usize) -> Attention {
    let shared = |depth: usize| Matrices::new(0, &[(2, depth), (2, 0)], [2 * depth, 1]);
    let own = |depth: usize| Matrices::new(0, &[(4, depth)], [4 * depth, 1]);
    let mask = |input, strides| Source { input, matrices: Matrices::new(0, &[(4, 0)], strides) };
    Attention {
        sizes: HeadSizes { heads: 4, queries, keys, depth, value_depth },
        query: Source { input: 0, matrices: own(depth) },
        key: Source { input: 1, matrices: shared(depth).transposed() },
        value: Source { input: 2, matrices: shared(value_depth) },
        past: None,
        rounded: [None; 2],
        sinks: None,
        output: own(value_depth),
        scale: (depth as f64).sqrt().recip(),
        adjustments: vec![
            Adjustment::Tanh,
            Adjustment::Scale(4.0),
            Adjustment::Multiply(mask(3, [1, 0])),
            Adjustment::Add(mask(3, [keys, 1])),
            Adjustment::Replace { mask: mask(4, [0, 1]), when: false, fill: f32::NEG_INFINITY },
        ],
        zeroed: Zeroed::WhenMasked,
    }
}

fn compute(cpu: &Cpu, attention: &Attention, stage: Option<Scores>, inputs: Inputs, output: SliceMut) {
    match stage {
        Some(stage) => attention.scores(cpu, inputs, stage, output),
        None => attention.run(cpu, inputs, output),
    }
}

#[test]
fn matches_float64_on_any_number_of_threads() {
    let mut random = Random(21);
    let sizes = [
        (1, 1, 1, 1),
        (5, 15, 7, 9),
        (6, 16, 8, 16),
        (7, 17, 33, 17),
        affordable((13, 530, 4, 3), (2, 530, 1, 1)),
        affordable((110, 130, 20, 300), (13, 33, 5, 33)),
    ];
    for (case, (queries, keys, depth, value_depth)) in sizes.into_iter().cycle().take(18).enumerate() {
        let (attention, dtype) =
            (grouped_heads(queries, keys, depth, value_depth), FLOATS[(case + case / 6) % 3]);
        let lens = [4 * queries * depth, 2 * keys * depth, 2 * keys * value_depth, queries * keys];
        let arrays = lens.map(|len| random.array(dtype, len));
        let wide = arrays.each_ref().map(Array::to_f64);
        let mask: Vec<Bool> = (0..keys).map(|_| (!random.bits().is_multiple_of(4)).into()).collect();
        let slices: Vec<_> = arrays.iter().map(Array::slice).chain([mask[..].into()]).map(Some).collect();
        let exact: Vec<_> =
            wide.iter().map(|wide| wide[..].into()).chain([mask[..].into()]).map(Some).collect();
        let visible = &|head, query| VISIBLE[case / 6](head, query, keys);
        for stage in [None, Some(Scores::Adjusted), Some(Scores::Normalised)] {
            let mut expected = vec![0.0; 4 * queries * if stage.is_some() { keys } else { value_depth }];
            compute(
                &cpus()[0],
                &attention,
                stage,
                Inputs { slices: &exact, visible },
                (&mut expected[..]).into(),
            );
            // Scores stretch a sum's error fourfold, and the weights of values below 1 add up to 1.
            let slack = (4.0 * depth as f64 + (keys as f64).sqrt() + 16.0) * f64::from(f32::EPSILON);
            let expected: Vec<_> = expected.into_iter().map(|value| (value, slack)).collect();
            for cpu in cpus() {
                let [many, one] = [cpu.clone(), Cpu::with_isa(cpu.isa(), 1).without_int16()].map(|cpu| {
                    let mut output = Array::unwritten(dtype, expected.len());
                    compute(&cpu, &attention, stage, Inputs { slices: &slices, visible }, output.slice_mut());
                    output
                });
                many.assert_close(&expected, &format!("{} case {case} {stage:?}", cpu.isa()));
                assert_eq!(many.slice().bytes(), one.slice().bytes());
            }
        }
    }
}

#[test]
fn a_past_that_lies_apart_changes_no_bit() {
    let mut random = Random(23);
    for (queries, past, keys) in
        [(1, 1, 2), (1, 32, 33), (FEW_QUERIES, 45, 53), (2, affordable(600, 70), 610)]
    {
        let sinks = Some(Source { input: 0, matrices: Matrices::new(0, &[(4, 1)], [1, 1]) });
        let joined = Attention { adjustments: Vec::new(), sinks, ..grouped_heads(queries, keys, 5, 3) };
        let first = Past { keys: past, key: joined.key.clone(), value: joined.value.clone() };
        let mut apart = Attention { past: Some(first), ..joined.clone() };
        (apart.key.input, apart.value.input) = (3, 4);
        let arrays = [20 * queries, 10 * keys, 6 * keys].map(|len| random.array(DType::F16, len));
        let ([query, key, value], wide) =
            (arrays.each_ref().map(Array::slice), arrays.each_ref().map(Array::to_f64));
        let slices =
            &[query, key, value, key.range(10 * past..10 * keys), value.range(6 * past..6 * keys)].map(Some);
        let (visible, mut exact) = (&|_, query| 0..keys - queries + query + 1, vec![0.0; 12 * queries]);
        let inputs = Inputs { slices: &wide.each_ref().map(|it| Some(it[..].into())), visible };
        joined.run(&cpus()[0], inputs, (&mut exact[..]).into());
        let expected = Vec::from_iter(exact.into_iter().map(|value| (value, 64.0 * f64::from(f32::EPSILON))));
        for cpu in cpus() {
            let [joined, apart] = [&joined, &apart].map(|attention| {
                let mut output = Array::unwritten(DType::F32, expected.len());
                attention.run(&cpu, Inputs { slices, visible }, output.slice_mut());
                output
            });
            joined.assert_close(&expected, cpu.isa().name());
            assert_eq!(joined.slice().bytes(), apart.slice().bytes());
        }
    }
}

#[test]
fn int16_keeps_what_lies_beside_a_sink_and_behind_a_mask() {
    let (queries, keys, depth) = (affordable(200, 130), affordable(300, 130), 64);
    let attention = Attention { adjustments: Vec::new(), ..grouped_heads(queries, keys, depth, depth) };
    let mut random = Random(22);
    let [mut query, mut key, mut value] =
        [4 * queries, 2 * keys, 2 * keys].map(|rows| random.values(rows * depth));
    // The first key takes nearly all the weight and has a tiny value. The last takes none and has a huge one.
    query.chunks_mut(depth).for_each(|query| query[0] = 8.0);
    (key[0], key[depth], key[2 * (keys - 1) * depth], key[(2 * keys - 1) * depth]) =
        (12.0, 12.0, -99.0, -99.0);
    value[..2 * depth].iter_mut().for_each(|value| *value *= 1e-4);
    value[2 * (keys - 1) * depth..].iter_mut().for_each(|value| *value *= 1e4);
    let arrays = [query, key, value].map(|values| Array::new(DType::F16, &values));
    let (slices, wide) = (arrays.each_ref().map(|it| Some(it.slice())), arrays.each_ref().map(Array::to_f64));
    for visible in &VISIBLE[..affordable(3, 1)] {
        let (visible, mut exact) =
            (&|head, query| visible(head, query, keys), vec![0.0; 4 * queries * depth]);
        let inputs = Inputs { slices: &wide.each_ref().map(|it| Some(it[..].into())), visible };
        attention.run(&cpus()[0], inputs, (&mut exact[..]).into());
        for cpu in int16_cpus() {
            let [many, one] = [16, 1].map(|threads| {
                let mut output = Array::unwritten(DType::F16, exact.len());
                attention.run(
                    &Cpu::with_isa(cpu.isa(), threads),
                    Inputs { slices: &slices, visible },
                    output.slice_mut(),
                );
                output.to_f64()
            });
            assert_eq!(many, one);
            for (got, exact) in many.chunks(depth).zip(exact.chunks(depth)) {
                let wrong: f64 = got.iter().zip(exact).map(|(got, exact)| (got - exact).powi(2)).sum();
                // Rounding the result may lose 2⁻¹¹, and rounding the queries and keys before would lose more.
                let error = (wrong / exact.iter().map(|exact| exact * exact).sum::<f64>().max(1e-30)).sqrt();
                assert!(error <= 2f64.powi(-9), "{}: {error:e}", cpu.isa());
            }
        }
    }
}

#[test]
fn only_the_chosen_undefined_rows_become_zeros() {
    let dense = |input, columns| Source { input, matrices: Matrices::new(0, &[], [columns, 1]) };
    let (ones, values, nan) = ([1.0f32; 4], [2.0f32, 4.0], f64::NAN);
    let (masked, lowest) = (f32::NEG_INFINITY, f32::MIN);
    let bias = [masked, 0.0, lowest, lowest, masked, masked, f32::NAN, 0.0];
    let slices = [&ones[..], &values, &bias].map(|values| Some(values.into()));
    for (zeroed, rest) in
        [(Zeroed::Never, [nan, nan]), (Zeroed::WhenMasked, [0.0, nan]), (Zeroed::WhenNan, [0.0; 2])]
    {
        let attention = Attention {
            sizes: HeadSizes { heads: 1, queries: 4, keys: 2, depth: 1, value_depth: 1 },
            query: dense(0, 1),
            key: dense(0, 2),
            value: dense(1, 1),
            past: None,
            rounded: [None; 2],
            sinks: None,
            output: dense(0, 1).matrices,
            scale: 1.0,
            adjustments: vec![Adjustment::Add(dense(2, 2))],
            zeroed,
        };
        for cpu in cpus() {
            let mut output = Array::new(DType::F32, &[9.0; 4]);
            attention.run(&cpu, Inputs { slices: &slices, visible: &|_, _| 0..2 }, output.slice_mut());
            output.assert_close(&[4.0, 3.0, rest[0], rest[1]].map(|value| (value, 0.0)), cpu.isa().name());
        }
    }
}
