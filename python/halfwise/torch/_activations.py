"""The activations as PyTorch operators."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from halfwise import _native, ops
from halfwise.ops._activations import native_form
from halfwise.torch._formulas import FORMULAS
from halfwise.torch._memory import arrays
from halfwise.torch._operator import Derivatives, Operator, batch_first, register
from halfwise.torch._routing import record_call, rounded, uses_kernels, widened


class _Activation(Operator):
    schema = "activation(Tensor x, str name, float[] parameters) -> Tensor"

    def kernel(self, x: Tensor, name: str, parameters: list[float]) -> Tensor:
        y = torch.empty_like(x)
        _native.activation(name, parameters, *arrays(x, y))
        return y

    def fake(self, x: Tensor, *settings: Any) -> Tensor:
        return torch.empty_like(x)

    def vmap(self, info: Any, dims: tuple[int, ...], x: Tensor, *settings: Any) -> tuple[Tensor, int]:
        return _activation(x, *settings), dims[0]

    def backward(self, gradients: tuple[Tensor], x: Tensor, *settings: Any) -> tuple[Tensor]:
        return (_times_slope(gradients[0], x, *settings),)

    # The Jacobian is diagonal, and so its own transpose.
    jvp = backward


class _ActivationBackward(Operator):
    schema = "activation_backward(Tensor dy, Tensor x, str name, float[] parameters) -> Tensor"
    variable_inputs = 2

    def kernel(self, dy: Tensor, x: Tensor, name: str, parameters: list[float]) -> Tensor:
        dx = torch.empty_like(x)
        _native.activation_backward(name, parameters, *arrays(x, dy, dx))
        return dx

    def fake(self, dy: Tensor, x: Tensor, *settings: Any) -> Tensor:
        return torch.empty_like(x)

    def vmap(
        self, info: Any, dims: tuple[int | None, ...], dy: Tensor, x: Tensor, *settings: Any
    ) -> tuple[Tensor, int]:
        dy, x = batch_first(dy, dims[0], info.batch_size), batch_first(x, dims[1], info.batch_size)
        return _activation_backward(dy, x, *settings), 0

    def backward(
        self, gradients: tuple[Tensor], dy: Tensor, x: Tensor, *settings: Any
    ) -> tuple[Tensor, Tensor]:
        return _times_slope(gradients[0], x, *settings), _times_curvature(gradients[0], dy, x, *settings)

    def jvp(self, tangents: Derivatives, dy: Tensor, x: Tensor, *settings: Any) -> tuple[Tensor]:
        of_dy, of_x = tangents
        tangent = torch.zeros_like(x) if of_x is None else _times_curvature(of_x, dy, x, *settings)
        return (tangent if of_dy is None else tangent + _times_slope(of_dy, x, *settings),)


_activation = register(_Activation())
_activation_backward = register(_ActivationBackward())


def _times_slope(factor: Tensor, x: Tensor, *settings: Any) -> Tensor:
    # A tangent need not have the type of its tensor.
    factor = factor if factor.dtype == x.dtype else factor.to(x.dtype)
    product: Tensor = _activation_backward(factor, x, *settings)
    return product


def _times_curvature(first: Tensor, second: Tensor, x: Tensor, name: str, parameters: list[float]) -> Tensor:
    curvature = FORMULAS[name].curvature
    if curvature is None:
        return torch.zeros_like(x)
    return (curvature(x.float(), *parameters) * first * second).to(x.dtype)


def _differentiable(forward: Callable[..., Any]) -> Callable[..., Tensor]:
    """The function of `halfwise.ops` on tensors, with the same parameters but no `out`."""
    name = forward.__name__
    x, *parameters, _ = inspect.signature(forward).parameters.values()
    defaults = {parameter.name: parameter.default for parameter in parameters}

    def function(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        y: Tensor | None = record_call(function, x, *args, **kwargs)
        return _activate(x, *native_form(name, *_bind(name, defaults, args, kwargs))) if y is None else y

    # `torch.compile` limits how often it compiles one code object, so each activation gets its own.
    function.__code__ = function.__code__.replace(co_name=name)
    function.__name__ = function.__qualname__ = name
    function.__doc__ = forward.__doc__
    function.__signature__ = inspect.Signature([x.replace(annotation="Tensor"), *parameters])  # type: ignore[attr-defined]
    return function


def _bind(name: str, defaults: dict[str, Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """The value of each parameter. `Signature.bind` would take longer than a small kernel does."""
    unbound = list(defaults)[len(args) :]
    if len(args) > len(defaults) or any(key not in unbound for key in kwargs):
        raise TypeError(f"{name} takes the arguments {['x', *defaults]}, each at most once")
    return [*args, *[kwargs.get(key, defaults[key]) for key in unbound]]


def _activate(x: Tensor, name: str, parameters: tuple[Any, ...]) -> Tensor:
    if any(isinstance(parameter, Tensor) and parameter.requires_grad for parameter in parameters):
        raise TypeError(f"{name} has no gradient for its parameters, so they must be numbers")
    numbers = [float(parameter) for parameter in parameters]
    if not uses_kernels(x):
        return rounded(FORMULAS[name].value(widened(x), *numbers), x.dtype)
    y: Tensor = _activation(x, name, numbers)
    return y


relu = _differentiable(ops.relu)
relu6 = _differentiable(ops.relu6)
brelu = _differentiable(ops.brelu)
leaky_relu = _differentiable(ops.leaky_relu)
thresholded_relu = _differentiable(ops.thresholded_relu)
elu = _differentiable(ops.elu)
selu = _differentiable(ops.selu)
gelu = _differentiable(ops.gelu)
gelu_tanh = _differentiable(ops.gelu_tanh)
silu = _differentiable(ops.silu)
swish = _differentiable(ops.swish)
mish = _differentiable(ops.mish)
sigmoid = _differentiable(ops.sigmoid)
logsigmoid = _differentiable(ops.logsigmoid)
hard_sigmoid = _differentiable(ops.hard_sigmoid)
hard_swish = _differentiable(ops.hard_swish)
tanh = _differentiable(ops.tanh)
stanh = _differentiable(ops.stanh)
tanh_shrink = _differentiable(ops.tanh_shrink)
softshrink = _differentiable(ops.softshrink)
hard_shrink = _differentiable(ops.hard_shrink)
softplus = _differentiable(ops.softplus)
soft_relu = _differentiable(ops.soft_relu)
softsign = _differentiable(ops.softsign)
exp = _differentiable(ops.exp)
log = _differentiable(ops.log)
sqrt = _differentiable(ops.sqrt)
square = _differentiable(ops.square)
reciprocal = _differentiable(ops.reciprocal)
pow = _differentiable(ops.pow)
abs = _differentiable(ops.abs)
negative = _differentiable(ops.negative)
ceil = _differentiable(ops.ceil)
floor = _differentiable(ops.floor)
round = _differentiable(ops.round)
sin = _differentiable(ops.sin)
cos = _differentiable(ops.cos)
