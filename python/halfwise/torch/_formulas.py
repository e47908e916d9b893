"""Each activation in PyTorch's operators: its value, and its second derivative.

The values stand in for the kernels in exported graphs, so both ONNX exporters must translate them faithfully.
The kernels give the first derivatives, and autograd finds the third and later ones from the second.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Formula(NamedTuple):
    """Functions of `x` and the activation's parameters. A piecewise linear one has no curvature."""

    value: Callable[..., Tensor]
    curvature: Callable[..., Tensor] | None = None


def _bell(x: Tensor) -> Tensor:
    """The slope of the sigmoid, in a form that does not cancel in either tail."""
    return x.sigmoid() * (-x).sigmoid()


def _bounded(x: Tensor) -> Tensor:
    """Beyond this a curvature has decayed to 0, and a power of `x` might overflow and make it NaN."""
    return x.clamp(-200, 200)


def _softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    # ONNX's Softplus has no threshold, and an exporter drops it.
    return torch.where(x * beta > threshold, x, _log_1p_exp(x * beta) / beta)


def _log_1p_exp(x: Tensor) -> Tensor:
    # Above 40 it equals `x` even in float64.
    return functional.softplus(x, threshold=40)


def _elu_curvature(x: Tensor, alpha: float) -> Tensor:
    return torch.where(x >= 0, 0, alpha * x.clamp(max=0).exp())


def _gelu_curvature(x: Tensor) -> Tensor:
    square = _bounded(x).square()
    return (2 - square) * (-square / 2).exp() / math.sqrt(2 * math.pi)


def _gelu_tanh_curvature(x: Tensor) -> Tensor:
    # The function is `x * sigmoid(z)`.
    x, linear = _bounded(x), math.sqrt(8 / math.pi)
    cubic = 0.044715 * linear
    z, slope, bend = linear * x + cubic * x**3, linear + 3 * cubic * x**2, 6 * cubic * x
    return _bell(z) * (2 * slope + x * (bend - slope**2 * (z / 2).tanh()))


def _silu_curvature(x: Tensor) -> Tensor:
    return _bell(x) * (2 - _bounded(x) * (x / 2).tanh())


def _mish_curvature(x: Tensor) -> Tensor:
    x = _bounded(x)
    soft, gate = _log_1p_exp(x), x.sigmoid()
    return 4 * _bell(2 * soft) * gate * (2 + x * ((-x).sigmoid() - 2 * soft.tanh() * gate))


def _tanh_curvature(x: Tensor) -> Tensor:
    return -8 * _bell(2 * x) * x.tanh()


def _pow_curvature(x: Tensor, exponent: float) -> Tensor:
    factor = exponent * (exponent - 1)
    return factor * x ** (exponent - 2) if factor else torch.zeros_like(x)


FORMULAS = {
    "relu": Formula(torch.relu),
    "relu6": Formula(functional.relu6),
    "brelu": Formula(functional.hardtanh),
    "leaky_relu": Formula(functional.leaky_relu),
    "thresholded_relu": Formula(lambda x, threshold: x.masked_fill(x <= threshold, 0)),
    "elu": Formula(functional.elu, _elu_curvature),
    "selu": Formula(
        lambda x, scale, alpha: scale * functional.elu(x, alpha),
        lambda x, scale, alpha: _elu_curvature(x, scale * alpha),
    ),
    "gelu": Formula(functional.gelu, _gelu_curvature),
    "gelu_tanh": Formula(lambda x: functional.gelu(x, approximate="tanh"), _gelu_tanh_curvature),
    "silu": Formula(functional.silu, _silu_curvature),
    "swish": Formula(
        lambda x, beta: x * (beta * x).sigmoid(), lambda x, beta: beta * _silu_curvature(beta * x)
    ),
    "mish": Formula(functional.mish, _mish_curvature),
    "sigmoid": Formula(torch.sigmoid, lambda x: -_bell(x) * (x / 2).tanh()),
    # PyTorch's own is exported as `log(sigmoid(x))`, which underflows.
    "logsigmoid": Formula(lambda x: -_log_1p_exp(-x), lambda x: -_bell(x)),
    "hard_sigmoid": Formula(lambda x, slope, offset: functional.hardtanh(slope * x + offset, 0.0, 1.0)),
    "hard_swish": Formula(functional.hardswish, lambda x: (x.abs() < 3).to(x.dtype) / 3),
    "tanh": Formula(torch.tanh, _tanh_curvature),
    "stanh": Formula(lambda x, a, b: b * (a * x).tanh(), lambda x, a, b: a * a * b * _tanh_curvature(a * x)),
    "tanh_shrink": Formula(functional.tanhshrink, lambda x: -_tanh_curvature(x)),
    "softshrink": Formula(functional.softshrink),
    "hard_shrink": Formula(functional.hardshrink),
    "softplus": Formula(
        _softplus, lambda x, beta, threshold: torch.where(x * beta >= threshold, 0, beta * _bell(x * beta))
    ),
    "soft_relu": Formula(
        lambda x, threshold: _log_1p_exp(functional.hardtanh(x, -threshold, threshold)),
        lambda x, threshold: torch.where(x.abs() >= threshold, 0, _bell(x)),
    ),
    "softsign": Formula(functional.softsign, lambda x: -2 * x.sign() * (1 + x.abs()) ** -3),
    "exp": Formula(torch.exp, torch.exp),
    "log": Formula(torch.log, lambda x: -(x**-2)),
    "sqrt": Formula(torch.sqrt, lambda x: _pow_curvature(x, 0.5)),
    "square": Formula(lambda x: x * x, lambda x: torch.full_like(x, 2)),
    "reciprocal": Formula(torch.reciprocal, lambda x: _pow_curvature(x, -1)),
    "pow": Formula(torch.pow, _pow_curvature),
    "abs": Formula(torch.abs),
    "negative": Formula(torch.neg),
    "ceil": Formula(torch.ceil),
    "floor": Formula(torch.floor),
    "round": Formula(torch.round),
    "sin": Formula(torch.sin, lambda x: -x.sin()),
    "cos": Formula(torch.cos, lambda x: -x.cos()),
}
