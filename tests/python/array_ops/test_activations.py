"""That each name, default and parameter means what it does in PyTorch. The kernels' tests bound the error."""

import inspect

import numpy as np
import pytest
import torch

import halfwise.torch
from halfwise import ops
from support.activations import REFERENCES
from support.numerics import FLOATS, HALVES, every_value

RTOL = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 2e-5}


def value_and_gradient(function, x, dy):
    x = x.clone().requires_grad_()
    y = function(x)
    y.backward(dy)
    return y.detach(), x.grad


def test_every_activation_has_a_reference():
    gradients = {name.removesuffix("_backward") for name in ops.__all__ if name.endswith("_backward")}
    assert gradients == {*REFERENCES, "batch_norm", "conv1d", "conv2d", "linear"}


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
