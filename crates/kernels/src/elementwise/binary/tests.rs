use super::Arithmetic::{self, *};
use super::Comparison::{self, *};
use super::{Broadcast, arithmetic, compare};
use crate::access::operand::{BLOCK, Stage};
use crate::testing::{Array, FLOATS, Random, affordable, assert_same_on_every_set, cpus};
use crate::{Bool, DType, Operand};

/// The index in an operand of `shape` for each element of the output, by NumPy's definition.
fn indices(shape: &[usize], output: &[usize]) -> Vec<usize> {
    let locate = |mut index: usize| {
        let (mut offset, mut stride) = (0, 1);
        for (&own, &extent) in shape.iter().rev().zip(output.iter().rev()) {
            offset += index % extent % own * stride;
            (index, stride) = (index / extent, stride * own);
        }
        offset
    };
    (0..output.iter().product()).map(locate).collect()
}

fn below(random: &mut Random, bound: usize) -> usize {
    random.bits() as usize % bound
}

#[test]
fn shapes_combine_as_in_numpy() {
    let shape = |shapes: &[&[usize]]| Broadcast::new(shapes).map(|plan| plan.shape().to_vec());
    assert_eq!(shape(&[&[8, 1, 6, 1], &[7, 1, 5], &[]]), Some(vec![8, 7, 6, 5]));
    assert_eq!(shape(&[&[], &[]]), Some(vec![]));
    assert_eq!(shape(&[&[0, 1], &[1, 3]]), Some(vec![0, 3]));
    assert_eq!(shape(&[&[0], &[2]]), None);
    assert_eq!(shape(&[&[2, 3], &[3, 2]]), None);
    assert_eq!(shape(&[&[usize::MAX, 1], &[2]]), None);
    assert_eq!(shape(&[&[usize::MAX, 2, 0], &[1]]), Some(vec![usize::MAX, 2, 0]));
}

#[test]
fn runs_and_blocks_find_every_element_from_any_start() {
    let mut random = Random(1);
    let mut stage = Stage::default();
    for _ in 0..affordable(2000, 100) {
        let full: Vec<_> =
            (0..below(&mut random, 6)).map(|_| [1, 2, 3, 3, 5, 17][below(&mut random, 6)]).collect();
        let shapes: [Vec<usize>; 3] = std::array::from_fn(|_| {
            let kept = &full[below(&mut random, 2).min(full.len())..];
            kept.iter().map(|&extent| [1, extent][below(&mut random, 2)]).collect()
        });
        let plan = Broadcast::new(&shapes.each_ref().map(Vec::as_slice)).unwrap();
        let start = below(&mut random, plan.len());
        let range = start..plan.len().min(start + below(&mut random, BLOCK + 1));
        let mut walked = [const { Vec::new() }; 3];
        plan.for_each_run::<3>(range.clone(), |run| {
            assert_eq!(run.start, start + walked[0].len());
            for (operand, walked) in walked.iter_mut().enumerate() {
                walked.extend((0..run.len).map(|step| run.offsets[operand] + step * run.steps[operand]));
            }
        });
        for (operand, shape) in shapes.iter().enumerate() {
            let expected = &indices(shape, plan.shape())[range.clone()];
            assert_eq!(walked[operand], expected, "{shapes:?} {range:?}");
            let source: Vec<u32> = (0..plan.operand_len(operand) as u32).collect();
            let block = plan.block(operand, source[..].into(), range.clone(), &mut stage).typed::<u32>();
            assert!(
                block.iter().map(|&index| index as usize).eq(expected.iter().copied()),
                "{shapes:?} {range:?}"
            );
        }
    }
}

#[test]
fn axes_that_every_operand_walks_alike_make_one_run() {
    let mut lengths = Vec::new();
    Broadcast::new(&[&[2, 3, 4, 5], &[3, 1, 1]])
        .unwrap()
        .for_each_run::<2>(0..120, |run| lengths.push(run.len));
    assert_eq!(lengths, [20; 6]);
}

#[test]
fn every_mix_of_types_and_shapes_is_rounded_once() {
    let cases: [[&[usize]; 2]; 8] = [
        [&[], &[]],
        [&[0, 3], &[3]],
        [&[1031], &[1031]],
        [&[], &[9]],
        [&[33_001, 3], &[3]],
        [&[700, 1], &[700, 16]],
        [&[2, 5, 33, 7], &[5, 1, 1]],
        [&[3, 1, 1500], &[2, 1]],
    ];
    let mut random = Random(2);
    for (cpu, types) in cpus().iter().flat_map(|cpu| {
        (0..27).step_by(affordable(1, 13)).map(move |i| (cpu, [i / 9, i / 3, i].map(|i| FLOATS[i % 3])))
    }) {
        for shapes in cases {
            let plan = Broadcast::new(&shapes).unwrap();
            let [a, b] = [0, 1].map(|operand| random.array(types[operand], plan.operand_len(operand)));
            let mut y = Array::unwritten(types[2], plan.len());
            arithmetic(cpu, Sub, &plan, a.slice().into(), b.slice().into(), y.slice_mut());
            let (a, b) = (a.to_f64(), b.to_f64());
            let pairs = indices(shapes[0], plan.shape()).into_iter().zip(indices(shapes[1], plan.shape()));
            let expected: Vec<_> = pairs.map(|(i, j)| (f64::from((a[i] - b[j]) as f32), 0.0)).collect();
            y.assert_close(&expected, &format!("{} {types:?} {shapes:?}", cpu.isa()));
        }
    }
}

#[test]
fn either_operand_may_be_the_output() {
    let plan = Broadcast::new(&[&[100_001], &[100_001]]).unwrap();
    for (cpu, dtype) in cpus().iter().flat_map(|cpu| FLOATS.map(|dtype| (cpu, dtype))) {
        let (other, own) = (Random(3).array(dtype, plan.len()), || Random(4).array(dtype, plan.len()));
        let (copy, other) = (own(), Operand::Slice(other.slice()));
        for [a, b] in [[Operand::Output, other], [other, Operand::Output], [Operand::Output; 2]] {
            let (mut in_place, mut apart) = (own(), Array::unwritten(dtype, plan.len()));
            arithmetic(cpu, Div, &plan, a, b, in_place.slice_mut());
            arithmetic(
                cpu,
                Div,
                &plan,
                a.or(copy.slice()).into(),
                b.or(copy.slice()).into(),
                apart.slice_mut(),
            );
            assert!(in_place.slice().bytes() == apart.slice().bytes());
        }
    }
}

/// Special and ordinary values, and the plan that pairs each with each.
fn all_pairs() -> (Vec<f32>, Broadcast) {
    let mut values = vec![
        0.0,
        1e-45,
        1e-20,
        0.5,
        1f32.next_down(),
        1.0,
        2.0,
        3.0,
        2.5,
        1e9,
        f32::MAX,
        f32::INFINITY,
        f32::NAN,
    ];
    values.extend(Random(5).values(40).iter().map(|value| value * 30.0));
    values.extend(values.clone().iter().map(|value| -value));
    let plan = Broadcast::new(&[&[values.len(), 1], &[values.len()]]).unwrap();
    (values, plan)
}

#[test]
fn arithmetic_follows_ieee_754_and_passes_nan() {
    let exact = |op: Arithmetic, a: f64, b: f64| match op {
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        Div => a / b,
        Pow => libm::pow(a, b),
        Min | Max if a.is_nan() || b.is_nan() => f64::NAN,
        Min => a.min(b),
        Max => a.max(b),
        PRelu => {
            if a < 0.0 {
                a * b
            } else {
                a
            }
        }
    };
    let (values, plan) = all_pairs();
    let x = Array::new(DType::F32, &values);
    for (cpu, op) in
        cpus().iter().flat_map(|cpu| [Add, Sub, Mul, Div, Pow, Min, Max, PRelu].map(|op| (cpu, op)))
    {
        let mut y = vec![0f32; plan.len()];
        arithmetic(cpu, op, &plan, x.slice().into(), x.slice().into(), y.as_mut_slice().into());
        for (index, got) in y.into_iter().enumerate() {
            let (a, b) = (values[index / values.len()], values[index % values.len()]);
            let want = exact(op, a.into(), b.into()) as f32;
            let same = if matches!(op, Min | Max) { got == want } else { got.to_bits() == want.to_bits() };
            assert!(same || (got.is_nan() && want.is_nan()), "{op:?}({a}, {b}) is {got}, not {want}");
        }
    }
}

#[test]
fn the_one_pass_operators_are_rounded_once_at_every_length() {
    let mut random = Random(6);
    for (cpu, dtype) in cpus().iter().flat_map(|cpu| FLOATS.map(|dtype| (cpu, dtype))) {
        for (len, op) in (0..=17).chain([1025, 1033]).flat_map(|len| [(len, Add), (len, Mul)]) {
            let (a, mut y) = (random.array(dtype, len), random.array(dtype, len));
            let exact =
                a.to_f64().into_iter().zip(y.to_f64()).map(|(a, b)| if op == Add { a + b } else { a * b });
            let expected: Vec<_> = exact.map(|exact| (exact, 0.0)).collect();
            let plan = Broadcast::new(&[&[len], &[len]]).unwrap();
            arithmetic(cpu, op, &plan, a.slice().into(), Operand::Output, y.slice_mut());
            y.assert_close(&expected, &format!("{op:?} {dtype}, {len} long"));
        }
    }
}

#[test]
fn a_single_exponent_gives_what_a_repeated_one_does() {
    let x = Array::new(DType::F32, &all_pairs().0);
    let len = x.slice().len();
    for (cpu, exponent) in
        cpus().iter().flat_map(|cpu| [0.0, 0.5, 1.0, 2.0, 3.0, -1.0].map(|value| (cpu, value)))
    {
        let [single, repeated] = [1, len].map(|count| {
            let (plan, mut y) =
                (Broadcast::new(&[&[len], &[count]]).unwrap(), Array::unwritten(DType::F32, len));
            let exponents = Array::new(DType::F16, &vec![exponent; count]);
            arithmetic(cpu, Pow, &plan, x.slice().into(), exponents.slice().into(), y.slice_mut());
            format!("{:?}", y.to_f64())
        });
        assert_eq!(single, repeated, "{exponent}");
    }
}

#[test]
fn comparison_follows_ieee_754_across_types() {
    let holds = |op: Comparison, a: f64, b: f64| match op {
        Equal => a == b,
        NotEqual => a != b,
        Less => a < b,
        LessEqual => a <= b,
        Greater => a > b,
        GreaterEqual => a >= b,
    };
    let (values, plan) = all_pairs();
    for (cpu, dtype) in cpus().iter().flat_map(|cpu| FLOATS.map(|dtype| (cpu, dtype))) {
        let (a, b) = (Array::new(dtype, &values), Array::new(DType::F16, &values));
        for op in [Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual] {
            let mut y = vec![Bool::default(); plan.len()];
            compare(cpu, op, &plan, a.slice(), b.slice(), y.as_mut_slice().into());
            let expected =
                a.to_f64().into_iter().flat_map(|a| b.to_f64().into_iter().map(move |b| holds(op, a, b)));
            assert!(y.into_iter().map(bool::from).eq(expected), "{op:?} {dtype}");
        }
    }
}

#[test]
fn float16_gives_the_same_bits_on_every_instruction_set() {
    let mut random = Random(7);
    for len in [7, 8, 9, 16, 31, 5000] {
        let (a, b) = (random.awkward_halves(len), random.awkward_halves(len));
        let plan = Broadcast::new(&[&[len], &[len]]).unwrap();
        for op in [Add, Sub, Mul, Div, Pow, Min, Max, PRelu] {
            assert_same_on_every_set(&format!("{op:?}, {len} long"), |cpu| {
                let mut y = Array::unwritten(DType::F16, len);
                arithmetic(cpu, op, &plan, a.slice().into(), b.slice().into(), y.slice_mut());
                y.bits_but_for_nan()
            });
        }
        for op in [Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual] {
            assert_same_on_every_set(&format!("{op:?}, {len} long"), |cpu| {
                let mut y = vec![Bool::default(); len];
                compare(cpu, op, &plan, a.slice(), b.slice(), y.as_mut_slice().into());
                bytemuck::cast_slice::<_, u8>(&y).to_vec()
            });
        }
    }
}
