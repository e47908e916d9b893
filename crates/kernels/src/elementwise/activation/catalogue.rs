//! Every activation, defined once: its name, parameters, defaults, value and slope.
//!
//! Those whose plain formulas would overflow or cancel have functions below the list.

use std::f32::consts::FRAC_2_SQRT_PI;

use super::define::{activations, is_cheap, map_slopes};
use crate::Isa;
use crate::simd::Vector;
use crate::simd::map::map_vectors;
use crate::simd::math::{self, Decay, NORMAL_LIMIT, Piecewise, gaussian, ln_1p, polynomial, tail_ratio};

activations! {
    /// `max(x, 0)`
    "relu": Relu is cheap,
    |x| x.no_less_than(0.0), x.choose(x.above(0.0), 1.0, 0.0);

    /// `min(max(x, 0), 6)`
    "relu6": Relu6 is cheap,
    |x| x.clamp(0.0, 6.0), x.choose(x.within(0.0, 6.0), 1.0, 0.0);

    /// `min(max(x, min), max)`: ONNX's Clip, PyTorch's hardtanh and PaddlePaddle's brelu, whose defaults it has.
    "clip": Clip { min = 0.0, max = 24.0 } is cheap,
    |x| x.clamp(min, max), x.choose(x.within(min, max), 1.0, 0.0);

    /// `x` if it is positive, else `alpha · x`
    "leaky_relu": LeakyRelu { alpha = 0.01 } is cheap,
    |x| Vector::select(x.below(0.0), x * alpha, x), x.choose(x.above(0.0), 1.0, alpha);

    /// `x` if it is above `threshold`, else 0
    "thresholded_relu": ThresholdedRelu { threshold = 1.0 } is cheap,
    |x| x.unless(x.le(x.splat(threshold)), 0.0), x.choose(x.above(threshold), 1.0, 0.0);

    /// `x` if it is positive, else `alpha (eˣ − 1)`
    "elu": Elu { alpha = 1.0 },
    |x| elu(x, alpha, 1.0), elu_slope(x, alpha, 1.0);

    /// `gamma · elu(x, alpha)`
    "selu": Selu { alpha = 1.6732632, gamma = 1.050701 },
    |x| elu(x, alpha, gamma), elu_slope(x, alpha, gamma);

    /// `x` if it is positive, else `alpha (exp(x / alpha) − 1)`
    "celu": Celu { alpha = 1.0 },
    |x| celu(x, alpha), math::exp(x / alpha).unless(x.above(0.0), 1.0);

    /// `x Φ(x)`
    "gelu": Gelu,
    |x| gelu(x), gelu_slope(x);

    /// `x/2 · (1 + tanh(√(2/π) (x + 0.044715 x³)))`
    "gelu_tanh": GeluTanh,
    |x| gelu_tanh(x), gelu_tanh_slope(x);

    /// `x σ(x)`
    "silu": Silu,
    |x| silu(x), silu_slope(x);

    /// `x σ(beta · x)`
    "swish": Swish { beta = 1.0 },
    |x| x.gated(math::sigmoid(x * beta)), silu_slope(x * beta);

    /// `x tanh(softplus(x))`
    "mish": Mish,
    |x| mish(x), mish_slope(x);

    /// `σ(x) = 1 / (1 + e⁻ˣ)`
    "sigmoid": Sigmoid,
    |x| math::sigmoid(x), sigmoid_slope(x, 1.0);

    /// `ln σ(x)`
    "logsigmoid": LogSigmoid,
    |x| -softplus(-x), math::sigmoid(-x);

    /// `min(max(alpha · x + beta, 0), 1)`
    "hard_sigmoid": HardSigmoid { alpha = 1.0 / 6.0, beta = 0.5 } is cheap,
    |x| line(x, alpha, beta).clamp(0.0, 1.0), x.choose(line(x, alpha, beta).within(0.0, 1.0), alpha, 0.0);

    /// `x · relu6(x + 3) / 6`
    "hard_swish": HardSwish is cheap,
    |x| math::hard_swish(x),
    Vector::select(x.within(-3.0, 3.0), (x + 1.5) * (1.0 / 3.0), x.choose(x.above(0.0), 1.0, 0.0));

    "tanh": Tanh,
    |x| math::tanh(x), sigmoid_slope(x + x, 4.0);

    /// `scale_b · tanh(scale_a · x)`
    "stanh": STanh { scale_a = 0.67, scale_b = 1.7159 },
    |x| math::tanh(x * scale_a) * scale_b, sigmoid_slope(x * (2.0 * scale_a), 4.0 * scale_a * scale_b);

    /// `x − tanh(x)`
    "tanh_shrink": TanhShrink,
    |x| tanh_shrink(x), math::tanh(x) * math::tanh(x);

    /// 0 if `|x| ≤ lambda`, else `x` moved towards 0 by `lambda`
    "softshrink": SoftShrink { lambda = 0.5 } is cheap,
    |x| x - x.clamp(-lambda, lambda), x.choose(x.abs().above(lambda), 1.0, 0.0);

    /// 0 if `|x| ≤ lambda`, else `x`
    "hard_shrink": HardShrink { lambda = 0.5 } is cheap,
    |x| x.unless(x.abs().le(x.splat(lambda)), 0.0), x.choose(x.abs().above(lambda), 1.0, 0.0);

    /// 0 if `|x| ≤ lambda`, else `x` moved towards 0 by `bias`
    "shrink": Shrink { lambda = 0.5, bias = 0.0 } is cheap,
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

    "square": Square is cheap,
    |x| x * x, x + x;

    "reciprocal": Reciprocal,
    |x| x.splat(1.0) / x, x.splat(-1.0) / x / x;

    /// With the special cases of C's `pow`, so that even NaN to the power of 0 is 1.
    "pow": Pow { exponent = 1.0 },
    slice |x| pow(x, exponent), pow_slope(x, exponent);

    "abs": Abs is cheap,
    |x| x.abs(), sign(x);

    "neg": Neg is cheap,
    |x| -x, x.splat(-1.0);

    "sign": Sign is cheap,
    |x| sign(x), x.splat(0.0);

    "ceil": Ceil is cheap,
    |x| x.ceil(), x.splat(0.0);

    "floor": Floor is cheap,
    |x| x.floor(), x.splat(0.0);

    /// To the nearest integer, ties to even.
    "round": Round is cheap,
    |x| x.round_ties_even(), x.splat(0.0);

    "sin": Sin,
    |x| math::sin(x), math::cos(x);

    "cos": Cos,
    |x| math::cos(x), -math::sin(x);

    /// The error function.
    "erf": Erf,
    |x| math::erf(x), erf_slope(x);
}

/// A function within 0.5 of a zero, as the distance from it times a polynomial in that distance.
///
/// GELU, SiLU and Mish each have a minimum, where the terms of the slope cancel. One of these covers it.
struct Root<const N: usize> {
    /// The zero, in two parts.
    at: [f32; 2],
    quotient: [f32; N],
}

impl<const N: usize> Root<N> {
    #[inline(always)]
    fn or<V: Vector>(self, x: V, elsewhere: V) -> V {
        let distance = x - self.at[0] - self.at[1];
        V::select(distance.abs().below(0.5), distance * polynomial(distance, self.quotient), elsewhere)
    }
}

/// `x P(x)` for a symmetric distribution `P`, given `|x| P(−|x|)`.
#[inline(always)]
fn mirror<V: Vector>(x: V, tail: V) -> V {
    x.no_less_than(-0.0) - tail
}

/// The slope of such a function, given its slope at `−|x|`.
#[inline(always)]
fn mirror_slope<V: Vector>(x: V, left: V) -> V {
    V::select(x.below(0.0), left, x.splat(1.0) - left)
}

#[inline(always)]
fn gelu<V: Vector>(x: V) -> V {
    let size = x.abs().no_more_than(NORMAL_LIMIT);
    mirror(x, gaussian(size, 0.5).times(tail_ratio(size)) * size)
}

#[inline(always)]
fn gelu_slope<V: Vector>(x: V) -> V {
    const PEAK_DENSITY: f32 = 0.3989423;
    const MINIMUM: Root<9> = Root {
        at: [-0.75179154, 1.211445e-8],
        quotient: [
            0.431494,
            0.38828498,
            -0.018200155,
            -0.114007995,
            -0.01476431,
            0.01941253,
            0.0044995574,
            -0.002161413,
            -0.0006517099,
        ],
    };
    let size = x.abs().no_more_than(NORMAL_LIMIT);
    let left = gaussian(size, 0.5).times(size.mul_add(x.splat(-PEAK_DENSITY), tail_ratio(size)));
    MINIMUM.or(x, mirror_slope(x, left))
}

/// GELU's tanh form is `x σ(z)`, with `z = CUBIC · x (x² + RATIO)`. Both constants are in two parts.
const CUBIC: [f32; 2] = [0.071354814, 2.3988325e-9];
const RATIO: [f32; 2] = [22.375, -0.011139998];
const CUBIC_LIMIT: f32 = 11.0;

/// `exp(−z)`, carrying the rounding errors of `z`, which the exponential would magnify a hundredfold.
#[inline(always)]
fn cubic_decay<V: Vector>(x: V) -> Decay<V> {
    let sum = x.mul_add(x, x.splat(RATIO[0] + RATIO[1]));
    let sum_error = x.fused_mul_add(x, x.splat(RATIO[0]) - sum) + RATIO[1];
    let scaled = x * -CUBIC[0];
    let scaled_error = x.mul_add(x.splat(-CUBIC[1]), x.fused_mul_add(x.splat(-CUBIC[0]), -scaled));
    let product = scaled * sum;
    let error = scaled.mul_add(sum_error, scaled_error.mul_add(sum, scaled.fused_mul_add(sum, -product)));
    Decay::corrected(product, error)
}

#[inline(always)]
fn gelu_tanh<V: Vector>(x: V) -> V {
    let size = x.abs().no_more_than(CUBIC_LIMIT);
    mirror(x, cubic_decay(size).logistic(size))
}

#[inline(always)]
fn gelu_tanh_slope<V: Vector>(x: V) -> V {
    const MINIMUM: Root<9> = Root {
        at: [-0.75246143, 1.1339628e-8],
        quotient: [
            0.4304001,
            0.38751847,
            -0.015784036,
            -0.1139451,
            -0.016600821,
            0.019678658,
            0.0051606633,
            -0.002337096,
            -0.0007203994,
        ],
    };
    let size = x.abs().no_more_than(CUBIC_LIMIT);
    let rise = size * polynomial(size * size, [1.5957692, 0.21406445]);
    MINIMUM.or(x, mirror_slope(x, left_logistic_slope(cubic_decay(size), rise)))
}

/// The slope of `x σ(z)` at a negative `x`, given `exp(z)` and `|x| z′`.
#[inline(always)]
fn left_logistic_slope<V: Vector>(decay: Decay<V>, rise: V) -> V {
    decay.logistic_slope(rise.splat(1.0) - rise + decay.get())
}

#[inline(always)]
fn silu<V: Vector>(x: V) -> V {
    x.no_less_than(-Decay::<V>::LIMIT) * math::sigmoid(x)
}

#[inline(always)]
fn silu_slope<V: Vector>(x: V) -> V {
    const MINIMUM: Root<8> = Root {
        at: [-1.2784646, 1.29792825e-8],
        quotient: [
            0.2178117,
            0.1466488,
            0.01887479,
            -0.015222652,
            -0.006604555,
            0.00012792615,
            0.00078064133,
            0.00017342971,
        ],
    };
    let size = x.abs().no_more_than(Decay::<V>::LIMIT);
    MINIMUM.or(x, mirror_slope(x, left_logistic_slope(Decay::new(-size), size)))
}

/// From here on Mish is the identity in float32, and `e⁴ˣ` is still finite.
const MISH_LIMIT: f32 = 20.0;

#[inline(always)]
fn mish<V: Vector>(x: V) -> V {
    // `tanh(ln(1 + e))` is `n / (n + 2)`, with `n = e (e + 2)`.
    let e = math::exp(x.no_more_than(MISH_LIMIT));
    let n = e.mul_add(e, e + e);
    x.no_less_than(f32::MIN) * (n / (n + 2.0))
}

#[inline(always)]
fn mish_slope<V: Vector>(x: V) -> V {
    const MINIMUM: Root<9> = Root {
        at: [-1.1924312, -3.0439375e-9],
        quotient: [
            0.26694793,
            0.20473127,
            0.041906543,
            -0.020272551,
            -0.015798038,
            -0.003350093,
            0.0009599259,
            0.0009460764,
            0.00047935185,
        ],
    };
    let x = x.clamp(-Decay::<V>::LIMIT, MISH_LIMIT);
    let e = math::exp(x);
    let root = e.mul_add(e + 2.0, x.splat(2.0));
    let cubic = e.mul_add(e.mul_add(e + 4.0, x.mul_add(x.splat(4.0), x.splat(6.0))), (x + 1.0) * 4.0);
    MINIMUM.or(x, e * (cubic / (root * root))).unless(x.equals(MISH_LIMIT), 1.0)
}

/// `ln(1 + eˣ)`
#[inline(always)]
fn softplus<V: Vector>(x: V) -> V {
    x.no_less_than(0.0) + ln_1p(math::exp_nonpositive(-x.abs()))
}

/// `factor · σ′(x)`
#[inline(always)]
fn sigmoid_slope<V: Vector>(x: V, factor: f32) -> V {
    Decay::new(-x.abs()).logistic_slope(x.splat(factor))
}

#[inline(always)]
fn tanh_shrink<V: Vector>(x: V) -> V {
    let square = x * x;
    let ratio = polynomial(square, [0.33333334, 0.016169194, 6.3376237e-6])
        / polynomial(square, [1.0, 0.44850788, 0.017516905]);
    V::select(x.abs().below(2.0), x * (square * ratio), x - math::tanh(x))
}

#[inline(always)]
fn elu<V: Vector>(x: V, alpha: f32, gamma: f32) -> V {
    V::select(x.below(0.0), math::exp_m1(x) * (alpha * gamma), x * gamma)
}

#[inline(always)]
fn elu_slope<V: Vector>(x: V, alpha: f32, gamma: f32) -> V {
    Decay::new(x).times(x.splat(alpha * gamma)).unless(x.above(0.0), gamma)
}

#[inline(always)]
fn celu<V: Vector>(x: V, alpha: f32) -> V {
    // A negative `alpha` makes the exponent positive, and then it may pass the limit of `exp_m1`.
    let scaled = x / alpha;
    let drop = V::select(scaled.above(20.0), math::exp(scaled), math::exp_m1(scaled));
    V::select(x.below(0.0), drop * alpha, x)
}

#[inline(always)]
fn erf_slope<V: Vector>(x: V) -> V {
    gaussian(x.abs().no_more_than(NORMAL_LIMIT), 1.0).times(x.splat(FRAC_2_SQRT_PI))
}

#[inline(always)]
fn sign<V: Vector>(x: V) -> V {
    x.abs().unless(x.above(0.0), 1.0).unless(x.below(0.0), -1.0)
}

/// `alpha · x + beta`, in one rounding, because the two cancel at the lower kink of a hard sigmoid.
#[inline(always)]
fn line<V: Vector>(x: V, alpha: f32, beta: f32) -> V {
    x.fused_mul_add(x.splat(alpha), x.splat(beta))
}

#[inline(always)]
fn pow(values: &mut [f32], exponent: f32) {
    match f64::from(exponent) {
        1.0 => {}
        2.0 => in_float64(values, |x| f64::from(x).powi(2)),
        3.0 => in_float64(values, |x| f64::from(x).powi(3)),
        exponent => in_float64(
            values,
            #[inline(always)]
            |x| math::pow(x, exponent),
        ),
    }
}

#[inline(always)]
fn pow_slope(values: &mut [f32], exponent: f32) {
    let exponent = f64::from(exponent);
    in_float64(
        values,
        #[inline(always)]
        |x| {
            let slope = if exponent == 0.0 { 0.0 } else { exponent * math::pow(x, exponent - 1.0) };
            if x.is_nan() { f64::NAN } else { slope }
        },
    );
}

/// The compiler vectorises this loop.
#[inline(always)]
fn in_float64(values: &mut [f32], function: impl Fn(f32) -> f64) {
    for value in values {
        *value = function(*value) as f32;
    }
}
