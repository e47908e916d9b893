//! Every activation, defined once: its name, parameters, defaults, value and slope.

use super::formulas::{self, line, sigmoid_slope, softplus};
use crate::Isa;
use crate::simd::Vector;
use crate::simd::map::map_vectors;
use crate::simd::math::{self, Piecewise};

/// Like `map_vectors`, but NaN passes through whatever a formula on vectors makes of it.
macro_rules! map_slopes {
    ($isa:expr, $lanes:expr, slice |$x:ident| $slope:expr) => {
        map_vectors!($isa, $lanes, slice | $x | $slope)
    };
    ($isa:expr, $lanes:expr, |$x:ident| $slope:expr) => {
        map_vectors!($isa, $lanes, |$x| Vector::select($x.is_nan(), $x, $slope))
    };
}

macro_rules! activations {
    ($(
        $(#[$doc:meta])*
        $name:literal: $variant:ident $({ $($parameter:ident = $default:expr),* })?,
        $($mode:ident)? |$x:ident| $value:expr, $slope:expr;
    )*) => {
        /// A function of one number. NaN passes through it and its slope.
        ///
        /// The slope at a kink is PyTorch's.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Activation {
            $($(#[$doc])* $variant $({ $($parameter: f32),* })?,)*
        }

        impl Activation {
            /// Every activation, with the default parameters of PyTorch, or else of PaddlePaddle or ONNX.
            pub const DEFAULTS: &[Self] = &[$(Self::$variant $({ $($parameter: $default),* })?),*];

            /// The name in snake case.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant { .. } => $name,)*
                }
            }

            /// Replaces whole vectors of inputs with their values.
            pub(super) fn values(self, isa: Isa, lanes: &mut [f32]) {
                match self {
                    $(Self::$variant $({ $($parameter),* })? => map_vectors!(isa, lanes, $($mode)? |$x| $value),)*
                }
            }

            /// Replaces whole vectors of inputs with their slopes.
            #[expect(unused_variables, reason = "a slope need not depend on every parameter")]
            pub(super) fn slopes(self, isa: Isa, lanes: &mut [f32]) {
                match self {
                    $(Self::$variant $({ $($parameter),* })? => map_slopes!(isa, lanes, $($mode)? |$x| $slope),)*
                }
            }
        }
    };
}

activations! {
    /// `max(x, 0)`
    "relu": Relu,
    |x| x.no_less_than(0.0), x.choose(x.above(0.0), 1.0, 0.0);

    /// `min(max(x, 0), 6)`
    "relu6": Relu6,
    |x| x.clamp(0.0, 6.0), x.choose(x.within(0.0, 6.0), 1.0, 0.0);

    /// `min(max(x, min), max)`: ONNX's Clip, PyTorch's hardtanh and PaddlePaddle's brelu, whose defaults it has.
    "clip": Clip { min = 0.0, max = 24.0 },
    |x| x.clamp(min, max), x.choose(x.within(min, max), 1.0, 0.0);

    /// `x` if it is positive, else `alpha · x`
    "leaky_relu": LeakyRelu { alpha = 0.01 },
    |x| Vector::select(x.below(0.0), x * alpha, x), x.choose(x.above(0.0), 1.0, alpha);

    /// `x` if it is above `threshold`, else 0
    "thresholded_relu": ThresholdedRelu { threshold = 1.0 },
    |x| x.unless(x.le(x.splat(threshold)), 0.0), x.choose(x.above(threshold), 1.0, 0.0);

    /// `x` if it is positive, else `alpha (eˣ − 1)`
    "elu": Elu { alpha = 1.0 },
    |x| formulas::elu(x, alpha, 1.0), formulas::elu_slope(x, alpha, 1.0);

    /// `gamma · elu(x, alpha)`
    "selu": Selu { alpha = 1.6732632, gamma = 1.050701 },
    |x| formulas::elu(x, alpha, gamma), formulas::elu_slope(x, alpha, gamma);

    /// `x` if it is positive, else `alpha (exp(x / alpha) − 1)`
    "celu": Celu { alpha = 1.0 },
    |x| formulas::celu(x, alpha), math::exp(x / alpha).unless(x.above(0.0), 1.0);

    /// `x Φ(x)`
    "gelu": Gelu,
    |x| formulas::gelu(x), formulas::gelu_slope(x);

    /// `x/2 · (1 + tanh(√(2/π) (x + 0.044715 x³)))`
    "gelu_tanh": GeluTanh,
    |x| formulas::gelu_tanh(x), formulas::gelu_tanh_slope(x);

    /// `x σ(x)`
    "silu": Silu,
    |x| formulas::silu(x), formulas::silu_slope(x);

    /// `x σ(beta · x)`
    "swish": Swish { beta = 1.0 },
    |x| x.gated(math::sigmoid(x * beta)), formulas::silu_slope(x * beta);

    /// `x tanh(softplus(x))`
    "mish": Mish,
    |x| formulas::mish(x), formulas::mish_slope(x);

    /// `σ(x) = 1 / (1 + e⁻ˣ)`
    "sigmoid": Sigmoid,
    |x| math::sigmoid(x), sigmoid_slope(x, 1.0);

    /// `ln σ(x)`
    "logsigmoid": LogSigmoid,
    |x| -softplus(-x), math::sigmoid(-x);

    /// `min(max(alpha · x + beta, 0), 1)`
    "hard_sigmoid": HardSigmoid { alpha = 1.0 / 6.0, beta = 0.5 },
    |x| line(x, alpha, beta).clamp(0.0, 1.0), x.choose(line(x, alpha, beta).within(0.0, 1.0), alpha, 0.0);

    /// `x · relu6(x + 3) / 6`
    "hard_swish": HardSwish,
    |x| x.no_less_than(-3.0) * ((x + 3.0).clamp(0.0, 6.0) * (1.0 / 6.0)),
    Vector::select(x.within(-3.0, 3.0), (x + 1.5) * (1.0 / 3.0), x.choose(x.above(0.0), 1.0, 0.0));

    "tanh": Tanh,
    |x| math::tanh(x), sigmoid_slope(x + x, 4.0);

    /// `scale_b · tanh(scale_a · x)`
    "stanh": STanh { scale_a = 0.67, scale_b = 1.7159 },
    |x| math::tanh(x * scale_a) * scale_b, sigmoid_slope(x * (2.0 * scale_a), 4.0 * scale_a * scale_b);

    /// `x − tanh(x)`
    "tanh_shrink": TanhShrink,
    |x| formulas::tanh_shrink(x), math::tanh(x) * math::tanh(x);

    /// 0 if `|x| ≤ lambda`, else `x` moved towards 0 by `lambda`
    "softshrink": SoftShrink { lambda = 0.5 },
    |x| x - x.clamp(-lambda, lambda), x.choose(x.abs().above(lambda), 1.0, 0.0);

    /// 0 if `|x| ≤ lambda`, else `x`
    "hard_shrink": HardShrink { lambda = 0.5 },
    |x| x.unless(x.abs().le(x.splat(lambda)), 0.0), x.choose(x.abs().above(lambda), 1.0, 0.0);

    /// 0 if `|x| ≤ lambda`, else `x` moved towards 0 by `bias`
    "shrink": Shrink { lambda = 0.5, bias = 0.0 },
    |x| (x + x.choose(x.below(-lambda), bias, -bias)).unless(x.abs().le(x.splat(lambda)), 0.0),
    x.choose(x.abs().above(lambda), 1.0, 0.0);

    /// `ln(1 + exp(beta · x)) / beta`, or `x` where `beta · x` is above `threshold`
    "softplus": Softplus { beta = 1.0, threshold = 20.0 },
    |x| Vector::select((x * beta).above(threshold.min(f32::MAX)), x, softplus(x * beta) / beta),
    math::sigmoid(x * beta).unless((x * beta).above(threshold), 1.0);

    /// `ln(1 + eˣ)`, with `x` clipped to `±threshold`
    "soft_relu": SoftRelu { threshold = 40.0 },
    |x| softplus(x.clamp(-threshold, threshold)), math::sigmoid(x).unless(!x.abs().below(threshold), 0.0);

    /// `x / (1 + |x|)`
    "softsign": Softsign,
    |x| x.clamp(-1e9, 1e9) / (x.abs().no_more_than(1e9) + 1.0),
    x.splat(1.0) / (x.abs() + 1.0) / (x.abs() + 1.0);

    "exp": Exp,
    |x| math::exp(x), math::exp(x);

    /// The natural logarithm.
    "log": Log,
    |x| math::ln(x), x.splat(1.0) / x;

    "sqrt": Sqrt,
    |x| x.sqrt(), x.splat(0.5) / x.sqrt();

    "square": Square,
    |x| x * x, x + x;

    "reciprocal": Reciprocal,
    |x| x.splat(1.0) / x, x.splat(-1.0) / x / x;

    /// With the special cases of C's `pow`, so that even NaN to the power of 0 is 1.
    "pow": Pow { exponent = 1.0 },
    slice |x| formulas::pow(x, exponent), formulas::pow_slope(x, exponent);

    "abs": Abs,
    |x| x.abs(), formulas::sign(x);

    "neg": Neg,
    |x| -x, x.splat(-1.0);

    "sign": Sign,
    |x| formulas::sign(x), x.splat(0.0);

    "ceil": Ceil,
    |x| x.ceil(), x.splat(0.0);

    "floor": Floor,
    |x| x.floor(), x.splat(0.0);

    /// To the nearest integer, ties to even.
    "round": Round,
    |x| x.round_ties_even(), x.splat(0.0);

    "sin": Sin,
    |x| math::sin(x), math::cos(x);

    "cos": Cos,
    |x| math::cos(x), -math::sin(x);

    /// The error function.
    "erf": Erf,
    |x| math::erf(x), formulas::erf_slope(x);
}
