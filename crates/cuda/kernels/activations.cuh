// Every activation's value and slope, by formulas that neither overflow nor cancel. NaN passes through.
#pragma once
#include "common.cuh"

// By each `Activation`'s name. A step with one that is not here runs on the CPU.
enum Function {
    RELU,
    RELU6,
    CLIP,
    LEAKY_RELU,
    THRESHOLDED_RELU,
    ELU,
    SELU,
    CELU,
    GELU,
    GELU_TANH,
    SILU,
    SWISH,
    MISH,
    SIGMOID,
    LOG_SIGMOID,
    HARD_SIGMOID,
    HARD_SWISH,
    TANH,
    STANH,
    TANH_SHRINK,
    SOFT_SHRINK,
    HARD_SHRINK,
    SHRINK,
    SOFTPLUS,
    SOFT_RELU,
    SOFTSIGN,
    EXP,
    LOG,
    SQRT,
    SQUARE,
    RECIPROCAL,
    POW,
    ABS,
    NEG,
    SIGN,
    CEIL,
    FLOOR,
    ROUND,
    SIN,
    COS,
    ERF,
    IDENTITY = -1
};

// In the order in which the `Activation` declares them.
struct Parameters {
    float a, b;
};

// `x · gate`, where a shut gate stops even infinity.
INLINE float gated(float x, float gate) { return gate == 0 ? copysignf(0, x) : x * gate; }
INLINE float sign(float x) { return x > 0 ? 1 : x < 0 ? -1 : fabsf(x); }
INLINE float softplus(float x) { return greater(x, 0) + log1pf(expf(-fabsf(x))); }
INLINE float gelu_argument(float x) { return x * fmaf(x * x, 0.071354816f, 1.5957691f); }

INLINE float sigmoid(float x) {
    float decay = expf(-fabsf(x));
    return (x < 0 ? decay : 1) / (1 + decay);
}

INLINE float sigmoid_slope(float x) {
    float decay = expf(-fabsf(x));
    return decay / ((1 + decay) * (1 + decay));
}

INLINE float polynomial(float, float last) { return last; }

template <class... Rest> INLINE float polynomial(float x, float first, Rest... rest) {
    return fmaf(polynomial(x, rest...), x, first);
}

// The terms of a gate's slope cancel at its minimum, so a series in the distance from there takes over.
template <class... Terms> INLINE float near_root(float distance, float elsewhere, Terms... terms) {
    return fabsf(distance) < 0.125f ? distance * polynomial(distance, terms...) : elsewhere;
}

INLINE float gelu_slope(float x) {
    float plain = normcdff(x) + gated(x, 0.39894228f * expf(-0.5f * x * x));
    return near_root(x + 0.75179154f - 1.211445e-8f, plain, 0.431494f, 0.38828498f, -0.018200155f,
                     -0.114007995f, -0.01476431f, 0.01941253f);
}

INLINE float gelu_tanh_slope(float x) {
    float z = gelu_argument(x);
    float plain = sigmoid(z) + gated(x * fmaf(x * x, 0.21406445f, 1.5957691f), sigmoid_slope(z));
    return near_root(x + 0.75246143f - 1.1339628e-8f, plain, 0.4304001f, 0.38751847f, -0.015784036f,
                     -0.1139451f, -0.016600821f, 0.019678658f);
}

INLINE float silu_slope(float x) {
    return near_root(x + 1.2784646f - 1.29792825e-8f, sigmoid(x) + gated(x, sigmoid_slope(x)), 0.2178117f,
                     0.1466488f, 0.01887479f, -0.015222652f, -0.006604555f);
}

// `tanh(softplus(x))`, which is 1 in float32 from 20 on.
INLINE float mish_gate(float x) {
    float e = expf(lesser(x, 20)), n = e * (e + 2);
    return n / (n + 2);
}

INLINE float mish_slope(float x) {
    float e = expf(lesser(x, 20)), root = fmaf(e, e + 2, 2);
    float plain = x > 20 ? 1 : mish_gate(x) + gated(x, 4 * e * (e + 1) / (root * root));
    return near_root(x + 1.1924312f + 3.0439375e-9f, plain, 0.26694793f, 0.20473127f, 0.041906543f,
                     -0.020272551f, -0.015798038f, -0.003350093f);
}

INLINE float tanh_shrink(float x) {
    float square = x * x;
    float ratio = polynomial(square, 0.33333334f, 0.016169194f, 6.3376237e-6f) /
                  polynomial(square, 1.0f, 0.44850788f, 0.017516905f);
    return fabsf(x) < 2 ? x * (square * ratio) : x - tanhf(x);
}

INLINE float activate(int function, Parameters parameters, float x) {
    float a = parameters.a, b = parameters.b;
    switch (function) {
    case RELU: return greater(x, 0);
    case RELU6: return clamp(x, 0, 6);
    case CLIP: return clamp(x, a, b);
    case LEAKY_RELU: return x < 0 ? x * a : x;
    case THRESHOLDED_RELU: return x <= a ? 0 : x;
    case ELU: return x < 0 ? a * expm1f(x) : x;
    case SELU: return x < 0 ? a * b * expm1f(x) : x * b;
    case CELU: return x < 0 ? a * expm1f(x / a) : x;
    case GELU: return gated(x, normcdff(x));
    case GELU_TANH: return gated(x, sigmoid(gelu_argument(x)));
    case SILU: return gated(x, sigmoid(x));
    case SWISH: return gated(x, sigmoid(x * a));
    case MISH: return gated(x, mish_gate(x));
    case SIGMOID: return sigmoid(x);
    case LOG_SIGMOID: return -softplus(-x);
    case HARD_SIGMOID: return clamp(fmaf(x, a, b), 0, 1);
    case HARD_SWISH: return gated(x, clamp(x + 3, 0, 6) * (1.0f / 6));
    case TANH: return tanhf(x);
    case STANH: return b * tanhf(a * x);
    case TANH_SHRINK: return tanh_shrink(x);
    case SOFT_SHRINK: return x - clamp(x, -a, a);
    case HARD_SHRINK: return fabsf(x) <= a ? 0 : x;
    case SHRINK: return fabsf(x) <= a ? 0 : x < -a ? x + b : x - b;
    case SOFTPLUS: return x * a > fminf(b, largest_finite(F32)) ? x : softplus(x * a) / a;
    case SOFT_RELU: return softplus(clamp(x, -a, a));
    case SOFTSIGN: return is_infinite(x) ? sign(x) : x / (1 + fabsf(x));
    case EXP: return expf(x);
    case LOG: return logf(x);
    case SQRT: return sqrtf(x);
    case SQUARE: return x * x;
    case RECIPROCAL: return 1 / x;
    case POW: return powf(x, a);
    case ABS: return fabsf(x);
    case NEG: return -x;
    case SIGN: return sign(x);
    case CEIL: return ceilf(x);
    case FLOOR: return floorf(x);
    case ROUND: return rintf(x);
    case SIN: return sinf(x);
    case COS: return cosf(x);
    case ERF: return erff(x);
    default: return x;
    }
}

// At a kink it is PyTorch's.
INLINE float slope(int function, Parameters parameters, float x) {
    float a = parameters.a, b = parameters.b;
    if (is_nan(x)) return x;
    switch (function) {
    case RELU: return x > 0;
    case RELU6: return 0 < x && x < 6;
    case CLIP: return a < x && x < b;
    case LEAKY_RELU: return x > 0 ? 1 : a;
    case THRESHOLDED_RELU: return x > a;
    case ELU: return x > 0 ? 1 : a * expf(x);
    case SELU: return x > 0 ? b : a * b * expf(x);
    case CELU: return x > 0 ? 1 : expf(x / a);
    case GELU: return gelu_slope(x);
    case GELU_TANH: return gelu_tanh_slope(x);
    case SILU: return silu_slope(x);
    case SWISH: return silu_slope(x * a);
    case MISH: return mish_slope(x);
    case SIGMOID: return sigmoid_slope(x);
    case LOG_SIGMOID: return sigmoid(-x);
    case HARD_SIGMOID: return 0 < fmaf(x, a, b) && fmaf(x, a, b) < 1 ? a : 0;
    case HARD_SWISH: return fabsf(x) < 3 ? (x + 1.5f) * (1.0f / 3) : x > 0;
    case TANH: return 4 * sigmoid_slope(x + x);
    case STANH: return 4 * a * b * sigmoid_slope(2 * a * x);
    case TANH_SHRINK: return tanhf(x) * tanhf(x);
    case SOFT_SHRINK:
    case HARD_SHRINK:
    case SHRINK: return fabsf(x) > a;
    case SOFTPLUS: return x * a > b ? 1 : sigmoid(x * a);
    case SOFT_RELU: return fabsf(x) < a ? sigmoid(x) : 0;
    case SOFTSIGN: return 1 / (1 + fabsf(x)) / (1 + fabsf(x));
    case EXP: return expf(x);
    case LOG: return 1 / x;
    case SQRT: return 0.5f / sqrtf(x);
    case SQUARE: return x + x;
    case RECIPROCAL: return -1 / x / x;
    case POW: return a == 0 ? 0 : a * pow(double(x), double(a) - 1);
    case ABS: return sign(x);
    case NEG: return -1;
    case SIN: return cosf(x);
    case COS: return -sinf(x);
    case ERF: return 1.1283792f * expf(-x * x);
    default: return 0;
    }
}
