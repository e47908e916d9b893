//! Every activation and its slope in float64, by formulas that neither overflow nor cancel in the tails.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, PI};

use super::Activation;

/// The value and the slope at `x`, which is not NaN.
pub fn reference(activation: Activation, x: f64) -> [f64; 2] {
    let wide = f64::from;
    match activation {
        Activation::Relu => [x.max(0.0), (x > 0.0).into()],
        Activation::Relu6 => clip(x, 0.0, 6.0),
        Activation::Clip { min, max } => clip(x, wide(min), wide(max)),
        Activation::LeakyRelu { alpha } => {
            if x > 0.0 {
                [x, 1.0]
            } else {
                [x * wide(alpha), wide(alpha)]
            }
        }
        Activation::ThresholdedRelu { threshold } => {
            if x > wide(threshold) {
                [x, 1.0]
            } else {
                [0.0; 2]
            }
        }
        Activation::Elu { alpha } => elu(x, wide(alpha), 1.0),
        Activation::Selu { alpha, gamma } => elu(x, wide(alpha), 1.0).map(|y| y * wide(gamma)),
        Activation::Celu { alpha } => elu(x, wide(alpha), wide(alpha)),
        Activation::Gelu => {
            gate(x, [libm::erfc(-x * FRAC_1_SQRT_2) / 2.0, (-x * x / 2.0).exp() / (2.0 * PI).sqrt()])
        }
        Activation::GeluTanh => {
            let (scale, x_near) = ((8.0 / PI).sqrt(), x.clamp(-1e9, 1e9));
            let [value, slope] = sigmoid(scale * (x_near + 0.044715 * x_near.powi(3)));
            gate(x, [value, slope * scale * (1.0 + 3.0 * 0.044715 * x_near.powi(2))])
        }
        Activation::Silu => gate(x, sigmoid(x)),
        Activation::Swish { beta } => gate(x, scaled(sigmoid, x, wide(beta), 1.0)),
        Activation::Mish => {
            let [inner, inner_slope] = softplus(x);
            let [value, slope] = tanh(inner);
            gate(x, [value, slope * inner_slope])
        }
        Activation::Sigmoid => sigmoid(x),
        Activation::LogSigmoid => scaled(softplus, x, -1.0, -1.0),
        Activation::HardSigmoid { alpha, beta } => {
            scaled(|z| clip(z + wide(beta), 0.0, 1.0), x, wide(alpha), 1.0)
        }
        Activation::HardSwish => gate(x, clip(x + 3.0, 0.0, 6.0)).map(|y| y / 6.0),
        Activation::Tanh => tanh(x),
        Activation::STanh { scale_a, scale_b } => scaled(tanh, x, wide(scale_a), wide(scale_b)),
        Activation::TanhShrink => {
            let series = x.powi(3) / 3.0 - x.powi(5) * 2.0 / 15.0 + x.powi(7) * 17.0 / 315.0;
            [if x.abs() < 0.01 { series } else { x - x.tanh() }, x.tanh().powi(2)]
        }
        Activation::SoftShrink { lambda } => shrink(x, wide(lambda), wide(lambda)),
        Activation::HardShrink { lambda } => shrink(x, wide(lambda), 0.0),
        Activation::Shrink { lambda, bias } => shrink(x, wide(lambda), wide(bias)),
        Activation::Softplus { beta, threshold } if x * wide(beta) > wide(threshold) => [x, 1.0],
        Activation::Softplus { beta, .. } => scaled(softplus, x, wide(beta), 1.0 / wide(beta)),
        Activation::SoftRelu { threshold } => {
            let [inner, inner_slope] = clip(x, -wide(threshold), wide(threshold));
            [softplus(inner)[0], softplus(inner)[1] * inner_slope]
        }
        Activation::Softsign => [x.signum() / (1.0 + 1.0 / x.abs()), (1.0 + x.abs()).powi(-2)],
        Activation::Exp => [x.exp(); 2],
        Activation::Log => [x.ln(), 1.0 / x],
        Activation::Sqrt => [x.sqrt(), 0.5 / x.sqrt()],
        Activation::Square => [x * x, 2.0 * x],
        Activation::Reciprocal => [1.0 / x, -1.0 / (x * x)],
        Activation::Pow { exponent: 0.0 } => [1.0, 0.0],
        Activation::Pow { exponent } => {
            [x.powf(wide(exponent)), wide(exponent) * x.powf(wide(exponent) - 1.0)]
        }
        Activation::Abs => [x.abs(), sign(x)],
        Activation::Neg => [-x, -1.0],
        Activation::Sign => [sign(x), 0.0],
        Activation::Ceil => [x.ceil(), 0.0],
        Activation::Floor => [x.floor(), 0.0],
        Activation::Round => [x.round_ties_even(), 0.0],
        Activation::Sin => [libm::sin(x), libm::cos(x)],
        Activation::Cos => [libm::cos(x), -libm::sin(x)],
        Activation::Erf => [libm::erf(x), FRAC_2_SQRT_PI * (-x * x).exp()],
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
