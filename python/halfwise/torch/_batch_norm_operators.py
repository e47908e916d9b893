"""Batch norm and its gradient as PyTorch operators. Neither changes its arguments.

The channels lie along axis 1, and the tensors with a value for each channel are float32.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from halfwise import _native
from halfwise.ops._batch_norm import Settings
from halfwise.torch._memory import arrays, vector
from halfwise.torch._operator import Derivatives, Operator, batch_first, register

_Triple: TypeAlias = tuple[Tensor, Tensor, Tensor]


class _BatchNorm(Operator):
    """Given no statistics, it uses the batch's. It returns the result, and the statistics that it used."""

    schema = (
        "batch_norm(Tensor x, Tensor weight, Tensor bias, Tensor? mean, Tensor? var, float eps, bool relu)"
        " -> (Tensor, Tensor, Tensor)"
    )
    variable_inputs = 3

    def kernel(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        mean: Tensor | None,
        var: Tensor | None,
        eps: float,
        relu: bool,
    ) -> _Triple:
        y = torch.empty_like(x)
        data, settings = arrays(x, y, shape=_around_channels(y)), _settings(weight, bias, eps, relu)
        if mean is None or var is None:
            batch, _ = _native.batch_norm_train(settings, None, *data)
            return y, torch.from_numpy(batch[0]), torch.from_numpy(batch[1])
        _native.batch_norm(settings, vector("mean", mean), vector("var", var), *data)
        # Copies, since the running statistics may move on before the backward pass.
        return y, mean.clone(), var.clone()

    def fake(self, x: Tensor, *others: Any) -> _Triple:
        return _outputs_like(x)

    def vmap(self, info: Any, dims: tuple[int | None, ...], *inputs: Any) -> tuple[_Triple, tuple[int, ...]]:
        outputs = normalise(*_merge_into_channels(info.batch_size, dims, inputs, data=1))
        return _split_from_channels(info.batch_size, outputs)

    def save(self, inputs: tuple[Any, ...], outputs: tuple[Tensor, ...]) -> tuple[Any, ...]:
        x, weight, bias, mean, var, eps, relu = inputs
        return x, weight, bias, *outputs[1:], eps, mean is None or var is None, relu

    def backward(self, gradients: tuple[Tensor], *saved: Any) -> _Triple:
        found: _Triple = _normalise_backward(gradients[0], *saved)
        return found

    def jvp(self, tangents: Derivatives, *saved: Any) -> tuple[Tensor]:
        return (_Derivatives(*saved).of_output(tangents),)


class _BatchNormBackward(Operator):
    """The gradients of `x`, `weight` and `bias`. With `training`, the statistics must be those of `x`."""

    schema = (
        "batch_norm_backward(Tensor dy, Tensor x, Tensor weight, Tensor bias, Tensor mean, Tensor var,"
        " float eps, bool training, bool relu) -> (Tensor, Tensor, Tensor)"
    )
    variable_inputs = 4
    variable_outputs = 3

    def kernel(self, dy: Tensor, x: Tensor, *others: Any) -> _Triple:
        weight, bias, mean, var, eps, training, relu = others
        dx, statistics = torch.empty_like(x), (vector("mean", mean), vector("var", var))
        data = arrays(x, dy, dx, shape=_around_channels(dx))
        dweight, dbias = _native.batch_norm_backward(
            _settings(weight, bias, eps, relu), statistics, training, *data
        )
        return dx, torch.from_numpy(dweight), torch.from_numpy(dbias)

    def fake(self, dy: Tensor, x: Tensor, *others: Any) -> _Triple:
        return _outputs_like(x)

    def vmap(self, info: Any, dims: tuple[int | None, ...], *inputs: Any) -> tuple[_Triple, tuple[int, ...]]:
        outputs = _normalise_backward(*_merge_into_channels(info.batch_size, dims, inputs, data=2))
        return _split_from_channels(info.batch_size, outputs)

    # The operator is `dy` times the Jacobian, so it is linear in `dy`, and its derivative in the other
    # variables is a Hessian. That is symmetric, and serves both modes.

    def backward(self, gradients: Derivatives, dy: Tensor, *saved: Any) -> tuple[Tensor, ...]:
        derivatives = _Derivatives(*saved)
        return derivatives.of_output(gradients), *derivatives.of_gradients(dy, gradients)

    def jvp(self, tangents: Derivatives, dy: Tensor, *saved: Any) -> tuple[Tensor, ...]:
        of_dy, *direction = tangents
        curved = _Derivatives(*saved).of_gradients(dy, direction)
        if of_dy is None:
            return curved
        return tuple(map(torch.add, curved, _normalise_backward(of_dy.to(dy.dtype), *saved)))


normalise = register(_BatchNorm())
_normalise_backward = register(_BatchNormBackward())


class _Derivatives:
    """How batch norm and its gradients change along a direction in `x`, `weight` and `bias`.

    It is all in PyTorch's operators, so autograd can go on to higher orders.
    """

    def __init__(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        mean: Tensor,
        var: Tensor,
        eps: float,
        training: bool,
        relu: bool,
    ) -> None:
        self._variables, self._training = (x, weight, bias), training
        self._axes, self._channels = [0, *range(2, x.ndim)], [-1, *[1] * (x.ndim - 2)]
        self._weight = weight.reshape(self._channels)
        centred, spread = x.float() - mean.reshape(self._channels), var.reshape(self._channels)
        if training:
            # To autograd, the statistics that were saved are constants.
            centred = centred - self._mean(centred)
            spread = self._mean(centred.square())
        self._scale = (spread + eps).rsqrt()
        self._normal = centred * self._scale
        self._is_cut = self._normal * self._weight + bias.reshape(self._channels) <= 0 if relu else None

    def of_output(self, direction: Derivatives) -> Tensor:
        of_x, of_weight, of_bias = self._parts(direction)
        change = self._weight * self._of_normal(of_x) + of_weight * self._normal + of_bias
        return self._through_relu(change).to(self._variables[0].dtype)

    def of_gradients(self, dy: Tensor, direction: Derivatives) -> _Triple:
        # The gradient of `x` is `weight * of_normal(dy)`, and that of `weight` is `sum(dy * normal)`.
        x, _, bias = self._variables
        of_x, of_weight, _ = self._parts(direction)
        dy = self._through_relu(dy.float())
        pulled, pushed = self._of_normal(dy), self._of_normal(of_x)
        of_dx = of_weight * pulled
        if self._training:
            of_dx = of_dx - self._weight * self._scale * (
                pulled * self._mean(of_x * self._normal)
                + pushed * self._mean(dy * self._normal)
                + self._normal * self._mean(dy * pushed)
            )
        return of_dx.to(x.dtype), (dy * pushed).sum(self._axes), torch.zeros_like(bias)

    def _of_normal(self, of_x: Tensor) -> Tensor:
        """The product with the Jacobian of the normalised `x`, which is symmetric."""
        if self._training:
            of_x = of_x - self._mean(of_x) - self._normal * self._mean(of_x * self._normal)
        return self._scale * of_x

    def _parts(self, direction: Derivatives) -> _Triple:
        of_x, of_weight, of_bias = (
            (torch.zeros_like(variable) if part is None else part).float()
            for part, variable in zip(direction, self._variables, strict=True)
        )
        return of_x, of_weight.reshape(self._channels), of_bias.reshape(self._channels)

    def _through_relu(self, values: Tensor) -> Tensor:
        return values if self._is_cut is None else torch.where(self._is_cut, 0, values)

    def _mean(self, values: Tensor) -> Tensor:
        return values.mean(self._axes, keepdim=True)


def _settings(weight: Tensor, bias: Tensor, eps: float, relu: bool) -> Settings:
    return Settings(vector("weight", weight), vector("bias", bias), eps, 1, relu)


def _around_channels(dense: Tensor) -> tuple[int, int, int]:
    """The lengths before, of and after the channels, in the order of memory."""
    if dense.ndim < 2:
        raise ValueError(f"x has shape {list(dense.shape)}, which has no axis 1")
    size, channels = dense.numel(), dense.shape[1]
    if size == 0:
        return 0, channels, 1
    inner = dense.stride(1) if channels > 1 else size
    return size // (channels * inner), channels, inner


def _outputs_like(x: Tensor) -> _Triple:
    first, second = (x.new_empty(x.shape[1], dtype=torch.float32) for _ in range(2))
    return torch.empty_like(x), first, second


def _merge_into_channels(
    size: int, dims: Sequence[int | None], inputs: Sequence[Any], data: int
) -> list[Any]:
    """Channels are independent, so a mapped axis just makes more. The first `data` inputs are like `x`."""
    merged = list(inputs)
    for index, (value, dim) in enumerate(zip(inputs, dims, strict=True)):
        if isinstance(value, Tensor):
            stacked = batch_first(value, dim, size)
            merged[index] = stacked.transpose(0, 1).flatten(1, 2) if index < data else stacked.flatten(0, 1)
    return merged


def _split_from_channels(size: int, outputs: _Triple) -> tuple[_Triple, tuple[int, ...]]:
    data, first, second = outputs
    parts = size, -1
    return (data.unflatten(1, parts), first.unflatten(0, parts), second.unflatten(0, parts)), (1, 0, 0)
