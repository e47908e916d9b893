"""The operators, where an argument is a CUDA tensor."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from halfwise import _native
from halfwise._cuda import Call
from halfwise.ops._operands import is_number, number_beside

_FLOAT32 = np.dtype(np.float32)
# `eps`, the axis, and whether a ReLU follows.
Settings: TypeAlias = tuple[float, int, bool]


def cast(call: Call, x: Any, dtype: np.dtype[Any], saturate: bool, out: Any) -> Any:
    x = call.share("x", x)
    out, target = call.output(out, dtype, x.shape)
    if target.dtype != dtype:
        raise TypeError(f"out is {target.dtype}, but must be {dtype}")
    call.stream.cast(saturate, x, target)
    return out


def activation(call: Call, name: str, parameters: tuple[float, ...], x: Any, dy: Any, out: Any) -> Any:
    x = call.share("x", x)
    out, target = call.output(out, x.dtype, x.shape)
    call.stream.activation(name, parameters, x, None if dy is None else call.share("dy", dy), target)
    return out


def binary(call: Call, name: str, a: Any, b: Any, out: Any) -> Any:
    a, b = (it if is_number(it) else call.share(label, it) for label, it in [("a", a), ("b", b)])
    a, b = _beside(name, a, b), _beside(name, b, a)
    out, target = call.output(out, *call.stream.binary_output(name, a, b))
    call.stream.binary(name, a, b, target)
    return out


def _beside(name: str, value: Any, other: Any) -> Any:
    if isinstance(value, _native.CudaTensor) or not isinstance(other, _native.CudaTensor):
        return value
    return float(number_beside(name, value, other.dtype))


def batch_norm(call: Call, x: Any, parameters: list[Any], settings: Settings, out: Any) -> Any:
    x = call.share("x", x)
    out, target = call.output(out, x.dtype, x.shape)
    call.stream.batch_norm((_per_channel(call, parameters), *settings), x, target)
    return out


def batch_norm_train(
    call: Call, x: Any, parameters: list[Any], settings: Settings, running: tuple[Any, ...] | None, out: Any
) -> tuple[Any, Any, Any]:
    x, shared = call.share("x", x), _per_channel(call, parameters)
    out, target = call.output(out, x.dtype, x.shape)
    (mean, first), (var, second) = (call.output(None, _FLOAT32, shared[0].shape) for _ in range(2))
    if running is not None:
        running = (
            [call.share_writable("running_mean", running[0]), call.share_writable("running_var", running[1])],
            *running[2:],
        )
    call.stream.batch_norm_train(([*shared, first, second], *settings), running, x, target)
    return out, mean, var


def batch_norm_backward(
    call: Call, dy: Any, x: Any, parameters: list[Any], settings: Settings, training: bool, out: Any
) -> tuple[Any, Any, Any]:
    x, shared = call.share("x", x), _per_channel(call, parameters)
    out, target = call.output(out, x.dtype, x.shape)
    (dscale, first), (dbias, second) = (call.output(None, _FLOAT32, shared[0].shape) for _ in range(2))
    inputs = [call.share("dy", dy), x]
    call.stream.batch_norm_backward((shared, *settings), training, inputs, [target, first, second])
    return out, dscale, dbias


def _per_channel(call: Call, parameters: list[Any]) -> list[_native.CudaTensor]:
    return [call.share(*named) for named in zip(["scale", "bias", "mean", "var"], parameters, strict=False)]
