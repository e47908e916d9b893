//! Casts, activations and arithmetic, against the CPU kernels' references.

use halfwise_cuda::Stream;
use halfwise_cuda::ops::{self, Term};
use halfwise_graph::Tensor;
use halfwise_kernels::activation::Activation;
use halfwise_kernels::binary::{self, Arithmetic, Broadcast, Comparison};
use halfwise_kernels::{DType, Slice, cast};

use crate::listing::converted;
use crate::reference::{OTHER_PARAMETERS, reference, ulps};
use crate::rig::{Rig, on_each_gpu};
use crate::testing::{Array, FLOATS, Random};

const STREAM: Stream = Stream::DEFAULT;

/// Gives `judge` each input, with the GPU's value or slope there and which of the two that is.
fn judge_activations(rig: &Rig, inputs: &Tensor, judge: impl Fn(Activation, f64, f64, usize) -> bool) {
    let (dtype, shape, exact) = (inputs.dtype(), inputs.shape(), rig.floats(inputs));
    let (x, y) = (rig.upload(shape, inputs.data()), rig.unwritten(dtype, shape));
    let ones = rig.upload(shape, Array::new(dtype, &vec![1.0; inputs.len()]).slice());
    let mut failures = Vec::new();
    for (&activation, order) in
        Activation::DEFAULTS.iter().chain(OTHER_PARAMETERS).flat_map(|it| [(it, 0), (it, 1)])
    {
        let launched = match order {
            0 => ops::activation(STREAM, activation, &x.tensor, &y.tensor),
            _ => ops::gradient(STREAM, activation, [&ones.tensor, &x.tensor], &y.tensor),
        };
        if let Err(error) = launched {
            assert!(error.is_unsupported(), "{error}");
            continue;
        }
        let is_right = |&(&x, got): &(&f64, f64)| match x.is_nan() {
            true => got.is_nan() || (activation, order, got) == (Activation::Pow { exponent: 0.0 }, 0, 1.0),
            false => judge(activation, x, got, order),
        };
        let wrong = exact.iter().zip(rig.floats(&rig.download(&y.tensor))).find(|pair| !is_right(pair));
        failures
            .extend(wrong.map(|(x, got)| format!("{activation:?}, derivative {order}, is {got:e} at {x:e}")));
    }
    assert!(failures.is_empty(), "in {dtype}: {failures:#?}");
}

#[test]
fn every_half_input_gives_almost_the_nearest_value_and_slope() {
    on_each_gpu(|rig| {
        // No lane here meets another, so the second order of the warps needs only a sample.
        let bits: Vec<u16> = (0..=u16::MAX).step_by(1 + 100 * rig.ordinal).collect();
        for dtype in [DType::F16, DType::BF16] {
            let bytes = Slice::from(&bits[..]).bytes().to_vec();
            let inputs = Tensor::from_bytes(dtype, &[bits.len()], bytes.into()).unwrap().detached();
            judge_activations(rig, &inputs, |it, x, got, order| {
                ulps(dtype, got, reference(it, x)[order]) <= 0.51
            });
        }
    });
}

/// A formula rounds its argument, so its error may be that of moving the input by two units in the last place.
#[test]
fn float32_is_good_to_a_few_ulps_of_a_neighbouring_input() {
    let mut inputs: Vec<f32> = (0..=u32::MAX).step_by(2_000_003).map(f32::from_bits).collect();
    inputs.extend(Random(1).values(2000).iter().map(|x| x * x * x * 16.0));
    on_each_gpu(|rig| {
        judge_activations(rig, &Tensor::vector(&inputs), |activation, x, got, order| {
            let [exact, moved] = [x, x * (1.0 + 2f64.powi(-22))].map(|x| reference(activation, x)[order]);
            let is_tiny = got.abs() < 1e-35 && exact.abs() < 1e-35;
            is_tiny || ulps(DType::F32, got, exact) <= 10.0 + ulps(DType::F32, moved, exact)
        });
    });
}

#[test]
fn casts_among_all_types_give_the_cpu_s_bits() {
    use DType::*;
    let edges =
        [0.0, 0.5, 1.5, 127.5, 255.0, 65504.0, 65519.0, 65520.0, 2f64.powi(-25), 1e-40, 3.4e38, 1e300];
    let ties = [8, 11, 24].map(|bits| 1.0 + 2f64.powi(-bits) + 2f64.powi(-50));
    let powers = [15, 16, 31, 32, 63, 64, 1024].map(|exponent| 2f64.powi(exponent));
    let floats: Vec<f64> =
        [&edges[..], &ties, &powers, &[f64::NAN]].concat().iter().flat_map(|&x| [x, -x]).collect();
    let integers = [(1u64 << 62) + (1 << 54) + 1, (1 << 63) + (1 << 39) + 1, u64::MAX, 1 << 63, 2049, 257];
    let types = [Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64];
    on_each_gpu(|rig| {
        for from in types {
            let mut random = Random(from as u64);
            let mut bytes: Vec<u8> = (0..200 * from.size()).map(|_| random.bits() as u8).collect();
            for special in [Tensor::vector(&floats), Tensor::vector(&integers)] {
                bytes.extend(converted(&rig.cpu, &special, from).data().bytes());
            }
            let input =
                Tensor::from_bytes(from, &[bytes.len() / from.size()], bytes.into()).unwrap().detached();
            let x = rig.upload(input.shape(), input.data());
            for (to, saturates) in types.into_iter().flat_map(|to| [(to, false), (to, true)]) {
                let (y, mut expected) =
                    (rig.unwritten(to, input.shape()), Tensor::zeros(to, input.shape()).unwrap());
                ops::cast(STREAM, &x.tensor, saturates, &y.tensor).unwrap();
                cast::cast(&rig.cpu, input.data(), expected.data_mut(), saturates);
                let [got, expected] = [rig.download(&y.tensor), expected].map(|it| match to.is_float() {
                    true => format!("{:?}", rig.floats(&it)),
                    false => format!("{:?}", converted(&rig.cpu, &it, U64).to_vec::<u64>()),
                });
                assert_eq!(got, expected, "{from} to {to}, saturating: {saturates}");
            }
        }
    });
}

#[test]
fn arithmetic_and_comparisons_broadcast_as_on_the_cpu() {
    use Arithmetic::*;
    use Comparison::*;
    let shapes: [[&[usize]; 2]; 5] =
        [[&[2051], &[2051]], [&[3, 16], &[16]], [&[2, 1, 8], &[5, 1]], [&[3, 7], &[3, 1]], [&[], &[9]]];
    on_each_gpu(|rig| {
        let mut random = Random(1);
        for ([left, right], dtype) in shapes.into_iter().zip(FLOATS.into_iter().cycle()) {
            let walk = Broadcast::new(&[left, right]).unwrap();
            let [a, b] = [left, right].map(|shape| random.awkward_halves(shape.iter().product()));
            let (x, y) = (rig.upload(left, a.slice()), rig.upload(right, b.slice()));
            let terms = [Term::Tensor(&x.tensor), Term::Tensor(&y.tensor)];
            for op in [Add, Sub, Mul, Div, Pow, Min, Max, PRelu] {
                let (out, mut expected) =
                    (rig.unwritten(dtype, walk.shape()), Array::unwritten(dtype, walk.len()));
                ops::arithmetic(STREAM, op, terms, &out.tensor).unwrap();
                binary::arithmetic(
                    &rig.cpu,
                    op,
                    &walk,
                    a.slice().into(),
                    b.slice().into(),
                    expected.slice_mut(),
                );
                let bound = if op != Pow {
                    0.0
                } else if dtype.is_half() {
                    1.0
                } else {
                    8.0
                };
                for (got, want) in rig.floats(&rig.download(&out.tensor)).into_iter().zip(expected.to_f64()) {
                    assert!(
                        ulps(dtype, got, want) <= bound,
                        "{op:?} of {left:?} and {right:?} is {got}, not {want}"
                    );
                }
            }
            for relation in [Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual] {
                let (out, mut expected) = (
                    rig.unwritten(DType::Bool, walk.shape()),
                    Tensor::zeros(DType::Bool, walk.shape()).unwrap(),
                );
                ops::compare(STREAM, relation, terms, &out.tensor).unwrap();
                binary::compare(&rig.cpu, relation, &walk, a.slice(), b.slice(), expected.data_mut());
                assert_eq!(rig.download(&out.tensor), expected, "{relation:?}");
            }
        }
    });
}

#[test]
fn strided_unaligned_and_overlapping_tensors_give_the_same_results() {
    let values: Vec<f32> = (0..600).map(|index| index as f32).collect();
    type Place<'a> = (usize, &'a [isize]);
    let places: [Place; 6] =
        [(0, &[16, 1]), (1, &[16, 1]), (300, &[1, 17]), (8, &[32, 2]), (299, &[-16, -1]), (8, &[24, 1])];
    let at = |(offset, strides): Place, index: usize| {
        offset as isize + index as isize / 16 * strides[0] + index as isize % 16 * strides[1]
    };
    on_each_gpu(|rig| {
        for (from, to) in places.into_iter().flat_map(|from| places.map(|to| (from, to))) {
            let memory = rig.upload(&[600], Array::new(DType::F16, &values).slice());
            let [x, y] =
                [from, to].map(|(offset, strides)| rig.view(&memory.held, offset, &[17, 16], Some(strides)));
            ops::arithmetic(STREAM, Arithmetic::Sub, [Term::Number(0.5), Term::Tensor(&x)], &y).unwrap();
            let mut expected: Vec<f64> = values.iter().map(|&value| value.into()).collect();
            (0..17 * 16).for_each(|index| expected[at(to, index) as usize] = 0.5 - at(from, index) as f64);
            assert_eq!(rig.floats(&rig.download(&memory.tensor)), expected, "{from:?} to {to:?}");
        }
    });
}
