"""That each name, default and parameter means what it does in PyTorch. The kernels' tests bound the error."""

import inspect

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import halfwise.torch
from halfwise import ops
from support.numerics import FLOATS, HALVES, every_value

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
RTOL = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 2e-5}


def value_and_gradient(function, x, dy):
    x = x.clone().requires_grad_()
    y = function(x)
    y.backward(dy)
    return y.detach(), x.grad


def test_every_activation_has_a_reference():
    gradients = {name.removesuffix("_backward") for name in ops.__all__ if name.endswith("_backward")}
    assert gradients == {*REFERENCES, "batch_norm"}


@pytest.mark.parametrize("dtype", RTOL)
@pytest.mark.parametrize("name", REFERENCES)
def test_agrees_with_pytorch_in_float64(name, dtype):
    reference, others = REFERENCES[name]
    x = torch.cat([torch.arange(-8, 8, 1 / 8), torch.tensor([-45, 25, 45])]).to(getattr(torch, dtype))
    dy = torch.linspace(0.5, 2, len(x)).to(x.dtype)
    for parameters in ({}, others):
        actual = value_and_gradient(lambda x, p=parameters: getattr(halfwise.torch, name)(x, **p), x, dy)
        exact = value_and_gradient(lambda x, p=parameters: reference(x, **p), x.double(), dy.double())
        for got, want in zip(actual, exact, strict=True):
            torch.testing.assert_close(got, want.to(x.dtype), rtol=RTOL[dtype], atol=2e-7, equal_nan=True)


@pytest.mark.parametrize("dtype", HALVES)
def test_tails_survive(dtype):
    x = every_value(dtype)
    x = x[x.view(np.uint16) & 0x7FFF < np.array(np.inf, dtype).view(np.uint16)]
    assert np.isfinite(ops.softplus(x)).all()
    tail = np.array([-12, -16], dtype)
    assert (ops.silu(tail) < 0).all()
    assert (ops.mish(tail) < 0).all()


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_gradient_may_overwrite_either_input(dtype):
    for which in range(2):
        arrays = [np.array([4, 5], dtype), np.array([-1, 1], dtype)]
        assert ops.leaky_relu_backward(*arrays, 0.5, out=arrays[which]).tolist() == [2, 5]


def test_gradients_have_real_signatures():
    assert list(inspect.signature(ops.softplus_backward).parameters) == [
        "dy",
        "x",
        "beta",
        "threshold",
        "out",
    ]


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("gelu", {"approximate": "erf"}),
        ("softshrink", {"lambd": -1}),
        ("brelu", {"t_min": 30}),
        ("softplus", {"beta": 0}),
    ],
)
def test_meaningless_parameters_are_refused(name, parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        getattr(ops, name)(np.ones(1, np.float16), **parameters)
