"""Convolution and its gradients as PyTorch operators. With no spatial axes, they are a linear layer's.

`sum(dy * convolution(x, weight))` is linear in each of `x`, `weight` and `dy`. Each of the products takes
two of those and gives the derivative in the third. So the gradients of one product are the other two.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from halfwise._arrays import Array
from halfwise.ops._products import LINEAR, Window
from halfwise.torch._memory import is_channels_last, stored, vector
from halfwise.torch._operator import Derivatives, Operator, batch_first, register

# The roles of the three tensors. A gradient or a tangent has the role of its tensor.
_X, _WEIGHT, _Y = range(3)
_SETTINGS = "int[] stride, int[] padding, int[] dilation, int groups, bool channels_last"


class _Form(NamedTuple):
    """What the gradient of a tensor must be like, whether or not the tensor was saved."""

    size: Sequence[int]
    channels_last: bool

    @classmethod
    def of(cls, tensor: Tensor) -> _Form:
        return cls(tensor.shape, is_channels_last(tensor))


class _Product(Operator):
    """It takes two tensors, a bias or the size of its result, a `Window`, and the result's layout."""

    role: ClassVar[int]
    operands: ClassVar[tuple[int, int]]
    variable_inputs = 2

    def fake(self, first: Tensor, second: Tensor, size: Any, *settings: Any) -> Tensor:
        return _empty(second, _Form(size, settings[-1]))

    def vmap(self, info: Any, dims: Sequence[Any], *inputs: Any) -> tuple[Tensor, int]:
        """The mapped axis joins the batch if its elements share the weight, and otherwise the groups."""
        count, (*tensors, third), window = info.batch_size, inputs[:3], Window(*inputs[3:-1])
        is_bias = isinstance(third, Tensor)
        is_shared = self.role != _WEIGHT and dims[self.operands.index(_WEIGHT)] is None
        is_shared = is_shared and not (is_bias and dims[2] is not None)
        axes = {_X: 0, _WEIGHT: None, _Y: 0} if is_shared else {_X: 1, _WEIGHT: 0, _Y: 1}
        merged = [
            _merge(tensor, dim, count, axes[role])
            for tensor, dim, role in zip(tensors, dims[:2], self.operands, strict=True)
        ]
        axis = axes[self.role] or 0
        if is_bias:
            third = _merge(third, dims[2], count, axes[_WEIGHT])
        elif third is not None:
            third = [*third[:axis], third[axis] * count, *third[axis + 1 :]]
        window = window if is_shared else window._replace(groups=window.groups * count)
        result = _PRODUCTS[self.role](*merged, third, *window, inputs[-1])
        return result.unflatten(axis, (count, result.shape[axis] // count)), axis

    def save(self, inputs: tuple[Any, ...], outputs: tuple[Tensor, ...]) -> tuple[Any, ...]:
        first, second = inputs[:2]
        forms = dict(zip((*self.operands, self.role), map(_Form.of, (first, second, *outputs)), strict=True))
        return first, second, forms, Window(*inputs[3:-1])

    def keep(self, tensors: Sequence[Tensor], wanted: Sequence[bool]) -> Derivatives:
        """Each operand serves only the other's gradient, so a frozen layer does not keep its input."""
        return [tensors[0] if wanted[1] else None, tensors[1] if wanted[0] else None]

    def gradients(self, wanted: Sequence[bool], gradients: Derivatives, *saved: Any) -> Derivatives:
        *tensors, forms, window = saved
        known = {**dict(zip(self.operands, tensors, strict=True)), self.role: gradients[0]}
        return [
            _product(role, known, forms, window) if wanted[index] else None
            for index, role in enumerate(self.operands)
        ]

    def jvp(self, tangents: Derivatives, *saved: Any) -> tuple[Tensor]:
        *tensors, forms, window = saved
        known = dict(zip(self.operands, tensors, strict=True))
        # A tangent need not have the type of its tensor.
        terms = [
            _product(self.role, {**known, role: tangent.to(known[role].dtype)}, forms, window)
            for role, tangent in zip(self.operands, tangents[:2], strict=True)
            if tangent is not None
        ]
        return (sum(terms[1:], terms[0]) if terms else _empty(tensors[0], forms[self.role]).zero_(),)


class _Convolution(_Product):
    """The bias is float32."""

    schema = f"convolution(Tensor x, Tensor weight, Tensor? bias, {_SETTINGS}) -> Tensor"
    role, operands = _Y, (_X, _WEIGHT)
    variable_inputs = 3

    def kernel(self, x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
        window = Window(*settings[:-1])
        y = _empty(x, _Form(window.native([False] * 3).output_shape(x.shape, weight.shape), settings[-1]))
        kernel, data = _prepare(window, x, weight, y)
        kernel.forward(*data, None if bias is None else vector("bias", bias))
        return y

    def fake(self, x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
        stride, padding, dilation, _, channels_last = settings
        size = [x.shape[0], weight.shape[0]]
        for axis, (length, taps) in enumerate(zip(x.shape[2:], weight.shape[2:], strict=True)):
            room = length + padding[2 * axis] + padding[2 * axis + 1] - dilation[axis] * (taps - 1) - 1
            size.append(room // stride[axis] + 1)
        return _empty(x, _Form(size, channels_last))

    def gradients(self, wanted: Sequence[bool], gradients: Derivatives, *saved: Any) -> Derivatives:
        return *super().gradients(wanted, gradients, *saved), _channel_sums(gradients[0]) if wanted[
            2
        ] else None

    def jvp(self, tangents: Derivatives, *saved: Any) -> tuple[Tensor]:
        (tangent,), of_bias = super().jvp(tangents, *saved), tangents[2]
        return (tangent if of_bias is None else tangent + _spread(of_bias, tangent.shape, tangent.dtype),)


class _InputGradient(_Product):
    schema = f"convolution_input_gradient(Tensor weight, Tensor dy, SymInt[] size, {_SETTINGS}) -> Tensor"
    role, operands = _X, (_WEIGHT, _Y)

    def kernel(self, weight: Tensor, dy: Tensor, size: list[int], *settings: Any) -> Tensor:
        dx = self.fake(weight, dy, size, *settings)
        kernel, data = _prepare(Window(*settings[:-1]), dx, weight, dy)
        kernel.input_gradient(*data)
        return dx


class _WeightGradient(_Product):
    schema = f"convolution_weight_gradient(Tensor x, Tensor dy, SymInt[] size, {_SETTINGS}) -> Tensor"
    role, operands = _WEIGHT, (_X, _Y)

    def kernel(self, x: Tensor, dy: Tensor, size: list[int], *settings: Any) -> Tensor:
        dweight = self.fake(x, dy, size, *settings)
        kernel, data = _prepare(Window(*settings[:-1]), x, dweight, dy)
        kernel.weight_gradient(*data)
        return dweight


class _ChannelSums(Operator):
    """The gradient of a bias, in float32. PyTorch's `sum` would first copy all of `dy` to that type."""

    schema = "channel_sums(Tensor dy) -> Tensor"

    def kernel(self, dy: Tensor) -> Tensor:
        data, channels_last = stored(dy)
        return torch.from_numpy(LINEAR.native([channels_last] * 3).bias_gradient(data))

    def fake(self, dy: Tensor) -> Tensor:
        return dy.new_empty(dy.shape[1], dtype=torch.float32)

    def vmap(self, info: Any, dims: tuple[int], dy: Tensor) -> tuple[Tensor, int]:
        sums = _channel_sums(_merge(dy, dims[0], info.batch_size, 1))
        return sums.reshape(info.batch_size, len(sums) // info.batch_size), 0

    def save(self, inputs: tuple[Any, ...], outputs: tuple[Tensor, ...]) -> tuple[Any, ...]:
        return inputs[0].shape, inputs[0].dtype

    def backward(self, gradients: tuple[Tensor], *saved: Any) -> tuple[Tensor]:
        return (_spread(gradients[0], *saved),)

    def jvp(self, tangents: tuple[Tensor], *saved: Any) -> tuple[Tensor]:
        return (_channel_sums(tangents[0]),)


convolve: Callable[..., Tensor] = register(_Convolution())
_PRODUCTS: dict[int, Callable[..., Tensor]] = {
    _X: register(_InputGradient()),
    _WEIGHT: register(_WeightGradient()),
    _Y: convolve,
}
_channel_sums = register(_ChannelSums())


def _product(role: int, known: dict[int, Any], forms: dict[int, _Form], window: Window) -> Tensor:
    """The tensor of one role, from those of the other two."""
    size, channels_last = forms[role]
    operands = [known[other] for other in (_X, _WEIGHT, _Y) if other != role]
    return _PRODUCTS[role](*operands, None if role == _Y else size, *window, channels_last)


def _prepare(window: Window, x: Tensor, weight: Tensor, y: Tensor) -> tuple[Any, list[Array]]:
    """The native convolution for the layouts of these tensors, and their memory."""
    data, channels_last = zip(*map(stored, (x, weight, y)), strict=True)
    return window.native(channels_last), list(data)


def _empty(like: Tensor, form: _Form) -> Tensor:
    if not form.channels_last:
        return like.new_empty(form.size)
    return torch.empty_permuted(
        form.size, [0, *range(2, len(form.size)), 1], dtype=like.dtype, device=like.device
    )


def _merge(tensor: Tensor, dim: int | None, count: int, axis: int | None) -> Tensor:
    """Join the mapped axis to the front of `axis`, if one is given."""
    return (
        tensor if axis is None else batch_first(tensor, dim, count).movedim(0, axis).flatten(axis, axis + 1)
    )


def _spread(values: Tensor, size: Sequence[int], dtype: torch.dtype) -> Tensor:
    """One value for each channel, in every position."""
    return values.to(dtype).reshape(size[1], *[1] * (len(size) - 2)).expand(size)
