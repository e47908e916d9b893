//! Every activation and its slope in float64, by formulas that neither overflow nor cancel in the tails.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, PI};

use super::Activation::{self, *};
use crate::DType;
use crate::testing::unit_roundoff;

pub const OTHER_PARAMETERS: &[Activation] = &[
    Clip { min: -1.0, max: f32::INFINITY },
    Clip { min: 2.0, max: 1.0 },
    LeakyRelu { alpha: -2.5 },
    ThresholdedRelu { threshold: -0.3 },
    Elu { alpha: 0.3 },
    Selu { alpha: 2.0, gamma: 3.0 },
    Celu { alpha: 2.5 },
    Celu { alpha: -1.0 },
    Swish { beta: 1.702 },
    Swish { beta: -0.25 },
    HardSigmoid { alpha: 0.2, beta: 0.5 },
    STanh { scale_a: -3.0, scale_b: 0.1 },
    SoftShrink { lambda: 0.1 },
    HardShrink { lambda: 0.0 },
    Shrink { lambda: 1.5, bias: 0.7 },
    Softplus { beta: 0.3, threshold: 5.0 },
    Softplus { beta: -2.0, threshold: f32::INFINITY },
    SoftRelu { threshold: 3.0 },
    Pow { exponent: 0.0 },
    Pow { exponent: 0.1 },
    Pow { exponent: 0.5 },
    Pow { exponent: 2.0 },
    Pow { exponent: 3.0 },
    Pow { exponent: -2.0 },
    Pow { exponent: -1.5 },
    Pow { exponent: 41.0 },
];

/// How far `got` is from `exact`, in units in the last place of `dtype`.
pub fn ulps(dtype: DType, got: f64, exact: f64) -> f64 {
    if got.is_nan() || exact.is_nan() {
        return if got.is_nan() == exact.is_nan() { 0.0 } else { f64::INFINITY };
    }
    // Infinity counts as the number that would follow the largest.
    let (lowest, beyond) = if dtype == DType::F16 { (-14, 65536.0) } else { (-126, 2f64.powi(128)) };
    let [got, exact] = [got, exact].map(|value| value.clamp(-beyond, beyond));
    (got - exact).abs() / libm::ldexp(2.0 * unit_roundoff(dtype), libm::ilogb(exact).max(lowest))
}

/// The value and the slope at `x`, which is not NaN.
pub fn reference(activation: Activation, x: f64) -> [f64; 2] {
    let wide = f64::from;
    match activation {
        Relu => [x.max(0.0), (x > 0.0).into()],
        Relu6 => clip(x, 0.0, 6.0),
        Clip { min, max } => clip(x, wide(min), wide(max)),
        LeakyRelu { alpha } => {
            if x > 0.0 {
                [x, 1.0]
            } else {
                [x * wide(alpha), wide(alpha)]
            }
        }
        ThresholdedRelu { threshold } => {
            if x > wide(threshold) {
                [x, 1.0]
            } else {
                [0.0; 2]
            }
        }
        Elu { alpha } => elu(x, wide(alpha), 1.0),
        Selu { alpha, gamma } => elu(x, wide(alpha), 1.0).map(|y| y * wide(gamma)),
        Celu { alpha } => elu(x, wide(alpha), wide(alpha)),
        Gelu => gate(x, [libm::erfc(-x * FRAC_1_SQRT_2) / 2.0, (-x * x / 2.0).exp() / (2.0 * PI).sqrt()]),
        GeluTanh => {
            let (scale, x_near) = ((8.0 / PI).sqrt(), x.clamp(-1e9, 1e9));
            let [value, slope] = sigmoid(scale * (x_near + 0.044715 * x_near.powi(3)));
            gate(x, [value, slope * scale * (1.0 + 3.0 * 0.044715 * x_near.powi(2))])
        }
        Silu => gate(x, sigmoid(x)),
        Swish { beta } => gate(x, scaled(sigmoid, x, wide(beta), 1.0)),
        Mish => {
            let [inner, inner_slope] = softplus(x);
            let [value, slope] = tanh(inner);
            gate(x, [value, slope * inner_slope])
        }
        Sigmoid => sigmoid(x),
        LogSigmoid => scaled(softplus, x, -1.0, -1.0),
        HardSigmoid { alpha, beta } => scaled(|z| clip(z + wide(beta), 0.0, 1.0), x, wide(alpha), 1.0),
        HardSwish => gate(x, clip(x + 3.0, 0.0, 6.0)).map(|y| y / 6.0),
        Tanh => tanh(x),
        STanh { scale_a, scale_b } => scaled(tanh, x, wide(scale_a), wide(scale_b)),
        TanhShrink => {
            let series = x.powi(3) / 3.0 - x.powi(5) * 2.0 / 15.0 + x.powi(7) * 17.0 / 315.0;
            [if x.abs() < 0.01 { series } else { x - x.tanh() }, x.tanh().powi(2)]
        }
        SoftShrink { lambda } => shrink(x, wide(lambda), wide(lambda)),
        HardShrink { lambda } => shrink(x, wide(lambda), 0.0),
        Shrink { lambda, bias } => shrink(x, wide(lambda), wide(bias)),
        Softplus { beta, threshold } if x * wide(beta) > wide(threshold) => [x, 1.0],
        Softplus { beta, .. } => scaled(softplus, x, wide(beta), 1.0 / wide(beta)),
        SoftRelu { threshold } => {
            let [inner, inner_slope] = clip(x, -wide(threshold), wide(threshold));
            [softplus(inner)[0], softplus(inner)[1] * inner_slope]
        }
        Softsign => [x.signum() / (1.0 + 1.0 / x.abs()), (1.0 + x.abs()).powi(-2)],
        Exp => [x.exp(); 2],
        Log => [x.ln(), 1.0 / x],
        Sqrt => [x.sqrt(), 0.5 / x.sqrt()],
        Square => [x * x, 2.0 * x],
        Reciprocal => [1.0 / x, -1.0 / (x * x)],
        Pow { exponent: 0.0 } => [1.0, 0.0],
        Pow { exponent } => [x.powf(wide(exponent)), wide(exponent) * x.powf(wide(exponent) - 1.0)],
        Abs => [x.abs(), sign(x)],
        Neg => [-x, -1.0],
        Sign => [sign(x), 0.0],
        Ceil => [x.ceil(), 0.0],
        Floor => [x.floor(), 0.0],
        Round => [x.round_ties_even(), 0.0],
        Sin => [libm::sin(x), libm::cos(x)],
        Cos => [libm::cos(x), -libm::sin(x)],
        Erf => [libm::erf(x), FRAC_2_SQRT_PI * (-x * x).exp()],
    }
}

/// `outer · function(inner · x)`
fn scaled(function: impl Fn(f64) -> [f64; 2], x: f64, inner: f64, outer: f64) -> [f64; 2] {
    let [value, slope] = function(inner * x);
    [outer * value, outer * inner * slope]
}

/// `x` times a gate, with the limits at infinity.
fn gate(x: f64, [value, slope]: [f64; 2]) -> [f64; 2] {
    let times_x = |factor: f64| if factor == 0.0 { 0.0 } else { x * factor };
    [times_x(value), value + times_x(slope)]
}

fn clip(x: f64, min: f64, max: f64) -> [f64; 2] {
    [x.max(min).min(max), (min < x && x < max).into()]
}

fn elu(x: f64, alpha: f64, width: f64) -> [f64; 2] {
    if x > 0.0 { [x, 1.0] } else { [alpha * (x / width).exp_m1(), alpha / width * (x / width).exp()] }
}

fn sigmoid(x: f64) -> [f64; 2] {
    [1.0 / (1.0 + (-x).exp()), 0.25 / (x / 2.0).cosh().powi(2)]
}

fn softplus(x: f64) -> [f64; 2] {
    [x.max(0.0) + (-x.abs()).exp().ln_1p(), sigmoid(x)[0]]
}

fn tanh(x: f64) -> [f64; 2] {
    [x.tanh(), x.cosh().powi(-2)]
}

fn shrink(x: f64, lambda: f64, bias: f64) -> [f64; 2] {
    if x.abs() > lambda { [x - bias * x.signum(), 1.0] } else { [0.0; 2] }
}

fn sign(x: f64) -> f64 {
    if x == 0.0 { 0.0 } else { x.signum() }
}
