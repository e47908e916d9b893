"""The activations under autograd."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from halfwise import ops


class _Activation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
        ctx.save_for_backward(x)
        ctx.call = name, args, kwargs
        y: Tensor = getattr(ops, name)(x.detach(), *args, **kwargs, out=torch.empty_like(x))
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None, None, None]:
        (x,), (name, args, kwargs) = ctx.saved_tensors, ctx.call
        dx = getattr(ops, f"{name}_backward")(
            dy.detach(), x.detach(), *args, **kwargs, out=torch.empty_like(x)
        )
        return dx, None, None, None


def _differentiable(forward: Callable[..., Any]) -> Callable[..., Tensor]:
    """The function of `halfwise.ops` on tensors, with the same parameters but no `out`."""

    def function(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        y: Tensor = _Activation.apply(x, forward.__name__, args, kwargs)
        return y

    x, *parameters, _ = inspect.signature(forward).parameters.values()
    function.__name__ = function.__qualname__ = forward.__name__
    function.__doc__ = forward.__doc__
    function.__signature__ = inspect.Signature([x.replace(annotation="Tensor"), *parameters])  # type: ignore[attr-defined]
    return function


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
