use super::Activation::{self, *};
use super::reference::{OTHER_PARAMETERS, reference, ulps};
use super::{backward, forward};
use crate::access::staging::widen;
use crate::testing::{Array, FLOATS, Random, affordable, cpus, isas};
use crate::{Cpu, DType, Float, Operand, Slice, SliceMut, bf16, f16};

/// The largest errors of the value and the slope on any instruction set, each with its input.
/// Where both the result and the exact one are below `smallest`, the error does not count.
fn worst_errors(activation: Activation, x: &Array, smallest: f64) -> [(f64, f64); 2] {
    let (dtype, inputs) = (x.slice().dtype(), x.to_f64());
    let at_nan = [if activation == (Pow { exponent: 0.0 }) { 1.0 } else { f64::NAN }, f64::NAN];
    let exact: Vec<_> =
        inputs.iter().map(|&x| if x.is_nan() { at_nan } else { reference(activation, x) }).collect();
    let mut worst = [(0.0, 0.0); 2];
    for cpu in cpus() {
        let mut results =
            [Array::unwritten(dtype, inputs.len()), Array::new(dtype, &vec![1.0; inputs.len()])];
        forward(&cpu, activation, x.slice().into(), results[0].slice_mut());
        backward(&cpu, activation, Operand::Output, x.slice().into(), results[1].slice_mut());
        for (order, results) in results.iter().enumerate() {
            for ((got, exact), &x) in results.to_f64().into_iter().zip(&exact).zip(&inputs) {
                let error = ulps(dtype, got, exact[order]);
                if error > worst[order].0 && !(got.abs() < smallest && exact[order].abs() < smallest) {
                    worst[order] = (error, x);
                }
            }
        }
    }
    worst
}

fn every_value(dtype: DType) -> Array {
    let widen =
        |bits| if dtype == DType::F16 { f16::from_bits(bits).widen() } else { bf16::from_bits(bits).widen() };
    Array::new(dtype, &(0..=u16::MAX).step_by(affordable(1, 128)).map(widen).collect::<Vec<_>>())
}

#[test]
fn every_half_input_gives_almost_the_nearest_value_and_slope() {
    let mut failures = Vec::new();
    for dtype in [DType::F16, DType::BF16] {
        let x = every_value(dtype);
        for &activation in Activation::DEFAULTS.iter().chain(OTHER_PARAMETERS) {
            let worst = worst_errors(activation, &x, 0.0);
            if worst.iter().any(|&(error, _)| error > 0.51) {
                failures.push(format!("{activation:?} in {dtype}: (ulps, x) = {worst:?}"));
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

/// Checks every `stride`th float32, and as many again from -16 to 16, where the formulas change.
fn check_float32(stride: usize) {
    let mut inputs: Vec<_> = (0..=u32::MAX).step_by(stride).map(f32::from_bits).collect();
    inputs.extend(Random(1).values(inputs.len()).iter().map(|x| x * x * x * 16.0));
    let x = Array::new(DType::F32, &inputs);
    let mut failures = Vec::new();
    for &activation in Activation::DEFAULTS.iter().chain(&[Pow { exponent: 2.7 }]) {
        let [(value, value_at), (slope, slope_at)] = worst_errors(activation, &x, 1e-35);
        println!(
            "{activation:?}: value {value:.1} ulp at {value_at:e}, slope {slope:.1} ulp at {slope_at:e}"
        );
        // The exponential magnifies the rounding of `scale_a · x`.
        let slope_bound = if matches!(activation, STanh { .. }) { 70.0 } else { 10.0 };
        if value > 8.0 || slope > slope_bound {
            failures.push(activation);
        }
    }
    assert_eq!(failures, []);
}

#[test]
fn float32_is_good_to_a_few_ulps() {
    check_float32(affordable(65_521, 8_388_593));
}

#[test]
#[ignore = "slow: prints the accuracy table of docs/activations.md"]
fn float32_is_good_to_a_few_ulps_on_a_dense_sweep() {
    check_float32(1021);
}

#[test]
fn slopes_at_kinks_are_those_of_pytorch() {
    let hard_sigmoid = HardSigmoid { alpha: 1.0 / 6.0, beta: 0.5 };
    let cases = [
        (Relu, 0.0, 0.0),
        (Relu6, 6.0, 0.0),
        (LeakyRelu { alpha: 0.25 }, 0.0, 0.25),
        (Elu { alpha: 0.5 }, 0.0, 0.5),
        (hard_sigmoid, -3.0, 0.0),
        (hard_sigmoid, 3.0, 0.0),
        (HardSwish, -3.0, 0.0),
        (HardSwish, 3.0, 1.0),
        (SoftShrink { lambda: 0.5 }, 0.5, 0.0),
        (HardShrink { lambda: 0.5 }, -0.5, 0.0),
        (Abs, 0.0, 0.0),
    ];
    for cpu in cpus() {
        for (activation, x, slope) in cases {
            assert_eq!(gradient(&cpu, activation, 2.0, x), 2.0 * slope, "{activation:?} at {x}");
        }
    }
}

fn gradient(cpu: &Cpu, activation: Activation, dy: f32, x: f32) -> f32 {
    let (mut values, x) = ([dy], Array::new(DType::F32, &[x]));
    backward(cpu, activation, Operand::Output, x.slice().into(), values[..].as_mut().into());
    values[0]
}

#[test]
fn only_a_closed_gate_stops_an_overflowed_gradient() {
    for cpu in cpus() {
        assert_eq!(gradient(&cpu, Relu, f32::INFINITY, -1.0), 0.0);
        assert_eq!(gradient(&cpu, Relu, f32::INFINITY, 1.0), f32::INFINITY);
        assert!(gradient(&cpu, Sigmoid, f32::NAN, 1.0).is_nan());
    }
}

#[test]
fn odd_functions_and_gates_keep_the_sign_of_zero() {
    for cpu in cpus() {
        for activation in [Gelu, GeluTanh, Silu, Mish, HardSwish, Tanh, Softsign, Sin, Erf, Sqrt, Round] {
            let mut zeros = [0.0, -0.0];
            activation.apply(cpu.isa(), &mut zeros);
            assert_eq!(zeros.map(f32::is_sign_negative), [false, true], "{activation:?}");
        }
    }
}

#[test]
fn every_length_and_mix_of_types_is_rounded_once() {
    let mut random = Random(2);
    for (cpu, from, to) in
        cpus().iter().flat_map(|cpu| (0..9).map(move |i| (cpu, FLOATS[i / 3], FLOATS[i % 3])))
    {
        for len in (0..=17).chain([1023, 1024, 1025, affordable(100_001, 33)]) {
            let case = format!("{} {from} to {to}, {len} long", cpu.isa());
            let (x, dy, mut y) = (random.array(from, len), random.array(to, len), Array::unwritten(to, len));
            let exact: Vec<_> = x.to_f64().into_iter().map(|x| reference(Silu, x)).collect();
            let with_slack = |exact: f64| (exact, exact.abs() * 1e-6);
            forward(cpu, Silu, x.slice().into(), y.slice_mut());
            y.assert_close(&exact.iter().map(|exact| with_slack(exact[0])).collect::<Vec<_>>(), &case);
            backward(cpu, Silu, dy.slice().into(), x.slice().into(), y.slice_mut());
            let products = exact.iter().zip(dy.to_f64()).map(|(exact, dy)| with_slack(exact[1] * dy));
            y.assert_close(&products.collect::<Vec<_>>(), &case);
        }
    }
}

/// Tables and the integer ReLU against plain arithmetic on a float32 copy, signalling NaNs included.
#[test]
fn every_shortcut_gives_the_bits_of_arithmetic() {
    const LEN: usize = (1 << 19) + 5;
    let patterns: Vec<_> = (0..LEN).map(|index| (index * 3) as u16).collect();
    let pairs = [DType::F16, DType::BF16].into_iter().flat_map(|from| FLOATS.map(|to| (from, to)));
    for ((from, to), activation) in
        pairs.flat_map(|pair| [(pair, Relu), (pair, Gelu)]).take(affordable(12, 1))
    {
        let (x, dy) = (Slice::from_bytes(from, bytemuck::cast_slice(&patterns)), Random(3).array(to, LEN));
        for cpu in cpus() {
            let mut wide = vec![0.0; LEN];
            widen(cpu.isa(), x, &mut wide);
            let results = |cpu: &Cpu, x: Slice| {
                let [mut y, mut dx] = [(); 2].map(|()| Array::unwritten(to, LEN));
                forward(cpu, activation, x.into(), y.slice_mut());
                backward(cpu, activation, dy.slice().into(), x.into(), dx.slice_mut());
                [y, dx].map(|result| result.slice().bytes().to_vec())
            };
            let expected = results(&Cpu::with_isa(cpu.isa(), 1), wide[..].into());
            assert!(results(&cpu, x) == expected, "{activation:?} {from} to {to}");
            if from == to {
                let mut values = patterns.clone();
                let values = bytemuck::cast_slice_mut(&mut values);
                forward(&cpu, activation, Operand::Output, SliceMut::from_bytes(to, values));
                assert!(*values == expected[0], "{activation:?} {to} in place");
            }
        }
    }
}

#[test]
fn a_result_depends_on_neither_its_place_nor_its_neighbours() {
    let mut inputs: Vec<_> = Random(4).values(77).iter().map(|x| x * 9.0).collect();
    inputs[5] = 1e30;
    for isa in isas() {
        for &activation in Activation::DEFAULTS {
            let (mut together, mut alone) = (inputs.clone(), inputs.clone());
            activation.apply(isa, &mut together);
            alone.chunks_mut(1).for_each(|value| activation.apply(isa, value));
            assert_eq!(format!("{together:?}"), format!("{alone:?}"), "{activation:?}");
        }
    }
}
