"""Batch norm, its statistics and its gradients."""

from __future__ import annotations

from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from halfwise import _native
from halfwise._arrays import Array, Input, Out, Result, as_array, as_dtype, as_writable, dense
from halfwise._cuda import Call
from halfwise.ops import _on_cuda
from halfwise.ops._casts import cast
from halfwise.ops._operands import Operands

Fused: TypeAlias = Literal["relu"] | None


class Settings(NamedTuple):
    scale: Array
    bias: Array
    eps: float
    axis: int
    relu: bool


class Running(NamedTuple):
    mean: Array
    var: Array
    momentum: float
    unbiased: bool


def batch_norm(
    x: Input,
    scale: Input,
    bias: Input,
    mean: Input,
    var: Input,
    eps: float = 1e-5,
    axis: int = 1,
    activation: Fused = None,
    *,
    out: Out = None,
) -> Result:
    """Normalise with known statistics: `(x - mean) / sqrt(var + eps) * scale + bias`.

    The channels lie along `axis`, and the other four arrays have one float32 value for each.
    `activation="relu"` fuses a ReLU into the same pass.
    """
    if call := Call.among([x, out]):
        return _on_cuda.batch_norm(call, x, [scale, bias, mean, var], (eps, axis, is_relu(activation)), out)
    operands = Operands(x, out=out)
    settings = _settings(scale, bias, eps, operands.axis(axis), activation)
    return operands.run(partial(_native.batch_norm, settings, *_statistics(mean, var)))[0]


def batch_norm_train(
    x: Input,
    scale: Input,
    bias: Input,
    eps: float = 1e-5,
    axis: int = 1,
    activation: Fused = None,
    running_mean: Out = None,
    running_var: Out = None,
    momentum: float = 0.1,
    unbiased: bool = True,
    *,
    out: Out = None,
) -> tuple[Result, Array, Array]:
    """Normalise with the batch's statistics. Return the result, the mean and the biased variance.

    The float32 running statistics become `(1 - momentum) * old + momentum * batch` in place. With
    `unbiased`, the variance of `n` values is first multiplied by `n / max(n - 1, 1)`. A batch that is
    empty or holds an infinity or NaN leaves them untouched.
    """
    if (running_mean is None) != (running_var is None):
        raise ValueError("running_mean and running_var must be given together")
    if call := Call.among([x, out]):
        update = None if running_mean is None else (running_mean, running_var, momentum, bool(unbiased))
        return _on_cuda.batch_norm_train(
            call, x, [scale, bias], (eps, axis, is_relu(activation)), update, out
        )
    operands = Operands(x, out=out)
    settings = _settings(scale, bias, eps, operands.axis(axis), activation)
    running = None
    if running_mean is not None:
        old_mean, old_var = _running("running_mean", running_mean), _running("running_var", running_var)
        running = Running(dense(old_mean), dense(old_var), momentum, bool(unbiased))
    y, (batch, updated) = operands.run(partial(_native.batch_norm_train, settings, running))
    if updated is not None:
        old_mean[...], old_var[...] = updated
    return y, *batch


def batch_norm_backward(
    dy: Input,
    x: Input,
    scale: Input,
    mean: Input,
    var: Input,
    eps: float = 1e-5,
    axis: int = 1,
    training: bool = True,
    activation: Fused = None,
    bias: Input | None = None,
    *,
    out: Out = None,
) -> tuple[Result, Array, Array]:
    """Return the gradients of `x`, `scale` and `bias`. `out` takes the first.

    `mean` and `var` are those that `batch_norm_train` returned or, with `training=False`, the frozen ones
    that `batch_norm` was given. `activation="relu"` needs `bias`, to compute the ReLU's input again.
    """
    if bias is None:
        if activation == "relu":
            raise ValueError('the gradient of activation="relu" needs bias')
        # With no ReLU, any values of the right shape will do.
        bias = scale
    if call := Call.among([x, dy, out]):
        parameters, relu = [scale, bias, mean, var], is_relu(activation)
        return _on_cuda.batch_norm_backward(call, dy, x, parameters, (eps, axis, relu), bool(training), out)
    operands = Operands(x, dy, out=out)
    settings = _settings(scale, bias, eps, operands.axis(axis), activation)
    kernel = partial(_native.batch_norm_backward, settings, _statistics(mean, var), bool(training))
    dx, (dscale, dbias) = operands.run(kernel)
    return dx, dscale, dbias


def _settings(scale: Input, bias: Input, eps: float, axis: int, activation: Fused) -> Settings:
    relu = is_relu(activation)
    return Settings(per_channel("scale", scale), per_channel("bias", bias), eps, axis, relu)


def is_relu(activation: Fused) -> bool:
    if activation not in (None, "relu"):
        raise ValueError(f'activation is {activation!r}, but must be "relu" or None')
    return activation == "relu"


def _statistics(mean: Input, var: Input) -> tuple[Array, Array]:
    return per_channel("mean", mean), per_channel("var", var)


def per_channel(name: str, values: Input) -> Array:
    array = _vector(name, as_array(values))
    return dense(array) if array.dtype == np.float32 else cast(array, np.float32)


def _running(name: str, values: Out) -> Array:
    array = _vector(name, as_writable(name, values))
    if as_dtype(array.dtype) != np.float32:
        raise TypeError(f"{name} is {array.dtype}, but must be float32")
    return array


def _vector(name: str, array: Array) -> Array:
    if array.ndim != 1:
        raise ValueError(f"{name} has shape {list(array.shape)}, but must have one value for each channel")
    return array
