use super::*;
use crate::access::operand::Operand;
use crate::testing::{Array, FLOATS, Random, affordable, cpus, unit_roundoff};
use crate::{Cpu, DType};

/// Sizes below, at and above a vector, a run, a row and a task, and one that splits into groups of channels.
fn layouts() -> impl Iterator<Item = ChannelShape> {
    let short = [1, 3, 8, 17].into_iter().flat_map(|channels| {
        [1, 2, 7, 31, 32, 33, 49]
            .into_iter()
            .flat_map(move |inner| [1, 5].map(|outer| [outer, channels, inner]))
    });
    let long = [
        [300, 255, 1],
        [129, 256, 1],
        [40, 1025, 1],
        [30_000, 3, 1],
        [2, 2, 40_001],
        [700, 3, 40],
        [9, 300, 9],
        [2, 49, 2731],
    ];
    short
        .step_by(affordable(1, 3))
        .chain(long.into_iter().take(affordable(long.len(), 0)))
        .map(|[outer, channels, inner]| ChannelShape { outer, channels, inner })
}

fn channel_of(shape: ChannelShape, index: usize) -> usize {
    index / shape.inner % shape.channels
}

#[test]
fn affine_rounds_once_even_far_from_zero() {
    let mut random = Random(1);
    for (shape, dtype) in layouts().flat_map(|shape| FLOATS.map(|dtype| (shape, dtype))) {
        let relu = random.bits().is_multiple_of(2);
        let [scale, bias, mean] = [0.0, 0.0, 1e4].map(|offset| {
            random.values(shape.channels).iter().map(|value| value + offset).collect::<Vec<_>>()
        });
        let var = vec![64.0; shape.channels];
        let values: Vec<_> = random.values(shape.len()).iter().map(|value| 1e4 + 64.0 * value).collect();
        let x = Array::new(dtype, &values);
        let exact = |(index, x): (usize, f64)| {
            let [scale, bias, mean] =
                [&scale, &bias, &mean].map(|values| f64::from(values[channel_of(shape, index)]));
            let scaled = (x - mean) * scale / 64.5f64.sqrt();
            (if relu { (scaled + bias).max(0.0) } else { scaled + bias }, 2e-7 * (scaled.abs() + bias.abs()))
        };
        let expected: Vec<_> = x.to_f64().into_iter().enumerate().map(exact).collect();
        let coefficients = Affine::new(&scale, &bias, &mean, &var, 0.5).with_relu(relu);
        for cpu in cpus() {
            let (mut y, mut in_place) = (Array::unwritten(dtype, shape.len()), Array::new(dtype, &values));
            affine(&cpu, shape, x.slice(), &coefficients, y.slice_mut());
            affine_in_place(&cpu, shape, &coefficients, in_place.slice_mut());
            y.assert_close(&expected, &format!("{shape:?} {dtype} {}", cpu.isa()));
            assert_eq!(y.to_f64(), in_place.to_f64());
        }
    }
}

const EPS: f32 = 1e-5;

fn channel_sums(shape: ChannelShape, term: impl Fn(usize, usize) -> f64) -> Vec<f64> {
    let mut sums = vec![0.0; shape.channels];
    for index in 0..shape.len() {
        let channel = channel_of(shape, index);
        sums[channel] += term(index, channel);
    }
    sums
}

fn exact_statistics(shape: ChannelShape, x: &[f64]) -> (Vec<f64>, Vec<f64>) {
    let count = shape.count() as f64;
    let mean: Vec<_> = channel_sums(shape, |index, _| x[index]).iter().map(|sum| sum / count).collect();
    let var = channel_sums(shape, |index, channel| (x[index] - mean[channel]).powi(2) / count);
    (mean, var)
}

#[track_caller]
fn assert_near(actual: &[f32], exact: &[f64], tolerance: f64, case: &str) {
    let error: f64 = actual.iter().zip(exact).map(|(&got, want)| (f64::from(got) - want).powi(2)).sum();
    let norm: f64 = exact.iter().map(|want| want * want).sum();
    assert!(error <= tolerance * tolerance * norm, "{case}: relative error {:e}", (error / norm).sqrt());
}

#[track_caller]
fn check_statistics(shape: ChannelShape, x: &Array) {
    let (mean, var) = exact_statistics(shape, &x.to_f64());
    for cpu in cpus() {
        let case = format!("{shape:?} {} {}", x.slice().dtype(), cpu.isa());
        let measured = statistics(&cpu, shape, x.slice());
        assert_near(&measured.mean, &mean, 1e-5, &case);
        assert_near(&measured.var, &var, 1e-5, &case);
        assert_eq!(measured, statistics(&Cpu::with_isa(cpu.isa(), 1), shape, x.slice()), "{case}");
    }
}

fn spread(random: &mut Random, dtype: DType, len: usize, mean: f32, width: f32) -> Array {
    Array::new(dtype, &random.values(len).iter().map(|value| mean + width * value).collect::<Vec<_>>())
}

#[test]
fn statistics_hold_near_zero_far_from_it_and_beyond_float16() {
    let mut random = Random(2);
    for (shape, dtype) in layouts().flat_map(|shape| FLOATS.map(|dtype| (shape, dtype))) {
        let far = if dtype == DType::BF16 { (256.0, 7.0) } else { (1e4, 14.0) };
        for (mean, width) in [(0.0, 1.0), far, (0.0, 6e4)] {
            check_statistics(shape, &spread(&mut random, dtype, shape.len(), mean, width));
        }
    }
}

#[test]
fn statistics_recover_from_a_misleading_sample() {
    for shape in [
        ChannelShape { outer: 100_000, channels: 2, inner: 1 },
        ChannelShape { outer: 1, channels: 2, inner: 100_000 },
    ] {
        let mut values: Vec<_> =
            Random(3).values(shape.len()).iter().map(|value| 1e4 + 14.0 * value).collect();
        values[shape.inner / 16] = 0.0;
        check_statistics(shape, &Array::new(DType::F16, &values));
    }
}

#[test]
fn statistics_count_past_the_integers_of_float32() {
    let count = affordable(1 << 24, 1 << 16) + 1001;
    let x: Vec<_> = [1.0, 3.0].map(crate::f16::from_f32).repeat(count);
    let cpu = cpus().pop().unwrap();
    let rows = statistics(&cpu, ChannelShape { outer: 2 * count, channels: 1, inner: 1 }, x[..].into());
    let run = statistics(&cpu, ChannelShape { outer: 1, channels: 1, inner: 2 * count }, x[..].into());
    assert_eq!(rows, Statistics { mean: vec![2.0], var: vec![1.0] });
    assert_eq!(rows, run);
}

#[test]
fn an_infinity_spoils_only_its_own_channel() {
    for (cpu, inner) in cpus().iter().flat_map(|cpu| [(cpu, 1), (cpu, 33)]) {
        let shape = ChannelShape { outer: 101, channels: 3, inner };
        let mut values = vec![2.0; shape.len()];
        values[inner] = f32::INFINITY;
        let Statistics { mean, var } = statistics(cpu, shape, values[..].into());
        assert_eq!([mean[0], var[0], mean[2], var[2]], [2.0, 0.0, 2.0, 0.0]);
        assert!(!mean[1].is_finite() && var[1].is_nan());
    }
}

#[test]
fn an_empty_batch_has_zero_statistics_and_gradients() {
    let (cpu, shape) = (cpus().pop().unwrap(), ChannelShape { outer: 0, channels: 2, inner: 5 });
    let (x, mut dx) = (Array::unwritten(DType::F16, 0), Array::unwritten(DType::F16, 0));
    let Statistics { mean, var } = statistics(&cpu, shape, x.slice());
    let forward =
        Forward { scale: &[1.0; 2], mean: &mean, var: &var, eps: 0.0, training: true, relu_bias: None };
    let gradients = backward(&cpu, shape, &forward, x.slice().into(), x.slice().into(), dx.slice_mut());
    assert_eq!([mean, var, gradients.scale, gradients.bias], [[0.0; 2]; 4]);
}

/// The exact `dx` with its slack, `dscale` and `dbias`.
fn exact_backward(
    shape: ChannelShape,
    forward: &Forward,
    dy: &[f64],
    x: &[f64],
) -> (Vec<(f64, f64)>, Vec<f64>, Vec<f64>) {
    let widen = |values: &[f32]| values.iter().copied().map(f64::from).collect::<Vec<_>>();
    let (mean, var) =
        if forward.training { exact_statistics(shape, x) } else { (widen(forward.mean), widen(forward.var)) };
    let deviation = |channel: usize| (var[channel] + f64::from(EPS)).sqrt();
    let factor = |channel: usize| f64::from(forward.scale[channel]) / deviation(channel);
    let normal = |index: usize, channel: usize| (x[index] - mean[channel]) / deviation(channel);
    let gated = |index: usize, channel: usize| {
        let scaled = (x[index] - f64::from(forward.mean[channel])) * factor(channel);
        if forward.relu_bias.is_some_and(|bias| scaled <= -f64::from(bias[channel])) {
            0.0
        } else {
            dy[index]
        }
    };
    let dbias = channel_sums(shape, gated);
    let dscale = channel_sums(shape, |index, channel| gated(index, channel) * normal(index, channel));
    let share = if forward.training { 1.0 / shape.count() as f64 } else { 0.0 };
    let dx = (0..shape.len()).map(|index| {
        let channel = channel_of(shape, index);
        let absorbed = share * (dbias[channel] + dscale[channel] * normal(index, channel));
        let slack = 64.0 * unit_roundoff(DType::F32) * factor(channel).abs();
        ((gated(index, channel) - absorbed) * factor(channel), slack)
    });
    (dx.collect(), dscale, dbias)
}

#[test]
fn gradients_match_float64() {
    let mut random = Random(4);
    for (shape, dtype) in layouts().flat_map(|shape| FLOATS.map(|dtype| (shape, dtype))) {
        let [training, relu, far] = [(); 3].map(|()| random.bits().is_multiple_of(2));
        let x = spread(&mut random, dtype, shape.len(), if far { 1e4 } else { 0.0 }, 100.0);
        // A `dy` that is not centred exposes any error in the mean.
        let dy_values: Vec<_> = random.values(shape.len()).iter().map(|value| value + 0.5).collect();
        let dy = Array::new(dtype, &dy_values);
        let (scale, bias) = (random.values(shape.channels), random.values(shape.channels));
        let Statistics { mean, var } = statistics(&cpus()[0], shape, x.slice());
        let relu_bias = relu.then_some(&bias[..]);
        let forward = Forward { scale: &scale, mean: &mean, var: &var, eps: EPS, training, relu_bias };
        let (exact_dx, dscale, dbias) = exact_backward(shape, &forward, &dy.to_f64(), &x.to_f64());
        for cpu in cpus() {
            let case = format!("{shape:?} {dtype} {} {training} {relu} {far}", cpu.isa());
            let (mut dx, mut in_place) =
                (Array::unwritten(dtype, shape.len()), Array::new(dtype, &dy_values));
            let gradients =
                backward(&cpu, shape, &forward, dy.slice().into(), x.slice().into(), dx.slice_mut());
            dx.assert_close(&exact_dx, &case);
            assert_near(&gradients.scale, &dscale, 2e-5, &case);
            assert_near(&gradients.bias, &dbias, 2e-5, &case);
            let alone = Cpu::with_isa(cpu.isa(), 1);
            assert_eq!(
                gradients,
                backward(&alone, shape, &forward, Operand::Output, x.slice().into(), in_place.slice_mut())
            );
            assert_eq!(dx.to_f64(), in_place.to_f64(), "{case}");
        }
    }
}
