"""Each activation as PyTorch computes it."""

import torch
import torch.nn.functional as F

PLAIN = """relu relu6 silu mish logsigmoid softsign sigmoid tanh exp log sqrt square reciprocal abs negative
ceil floor round sin cos"""
# Name: the reference, and parameters other than the defaults.
REFERENCES = {name: (getattr(torch, name, None) or getattr(F, name), {}) for name in PLAIN.split()} | {
    "brelu": (lambda x, t_min=0, t_max=24: F.hardtanh(x, t_min, t_max), {"t_min": -1.0, "t_max": 2.0}),
    "leaky_relu": (F.leaky_relu, {"negative_slope": 0.3}),
    "thresholded_relu": (lambda x, threshold=1: F.threshold(x, threshold, 0), {"threshold": 2.0}),
    "elu": (F.elu, {"alpha": 0.7}),
    "selu": (
        lambda x, scale=0, alpha=0: scale * F.elu(x, alpha) if scale else F.selu(x),
        {"scale": 2, "alpha": 3},
    ),
    "gelu": (F.gelu, {"approximate": "tanh"}),
    "gelu_tanh": (lambda x: F.gelu(x, approximate="tanh"), {}),
    "swish": (lambda x, beta=1: x * torch.sigmoid(beta * x), {"beta": 1.5}),
    "hard_sigmoid": (
        lambda x, slope=0, offset=0: F.hardtanh(slope * x + offset, 0, 1) if slope else F.hardsigmoid(x),
        {"slope": 0.25, "offset": 0.125},
    ),
    "hard_swish": (F.hardswish, {}),
    "stanh": (
        lambda x, scale_a=0.67, scale_b=1.7159: scale_b * torch.tanh(scale_a * x),
        {"scale_a": 2, "scale_b": 3},
    ),
    "tanh_shrink": (F.tanhshrink, {}),
    "softshrink": (F.softshrink, {"lambd": 1.5}),
    "hard_shrink": (F.hardshrink, {"lambd": 1.5}),
    "softplus": (F.softplus, {"beta": 2.0, "threshold": 3.0}),
    "soft_relu": (
        lambda x, threshold=40: F.hardtanh(x, -threshold, threshold).exp().log1p(),
        {"threshold": 2.0},
    ),
    "pow": (lambda x, exponent=1: x**exponent, {"exponent": 3.0}),
}
