"""Linear layers and convolutions, and their gradients."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from halfwise import _native
from halfwise._arrays import Array, Input, Out, Result, as_array, as_dtype, as_writable, dense, staged
from halfwise.ops._batch_norm import per_channel

# One number for all spatial axes, or one for each.
Steps: TypeAlias = int | Sequence[int]
Padding: TypeAlias = Steps | Literal["same", "valid"]
Gradients: TypeAlias = tuple[Array, Array, Array]


class Window(NamedTuple):
    """A convolution's settings. The padding has two numbers for each axis: before it, and after it."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    groups: int

    def native(self, channels_last: Sequence[bool]) -> _native.Convolution:
        """Takes the layouts of `x`, the weight and the result."""
        padding = list(zip(self.padding[::2], self.padding[1::2], strict=True))
        return _native.Convolution(self.stride, padding, self.dilation, self.groups, channels_last)


# A linear layer is a convolution with no spatial axes.
LINEAR = Window((), (), (), 1)


def window_for(
    rank: int, weight: Sequence[int], stride: Steps, padding: Padding, dilation: Steps, groups: int
) -> Window:
    """Read the arguments of a convolution along `rank` axes, as PyTorch does. `weight` is a shape."""
    if len(weight) != rank + 2:
        raise ValueError(f"weight has shape {list(weight)}, but must have {rank + 2} axes")
    if groups < 1:
        raise ValueError(f"groups is {groups}, but must be at least 1")
    strides, dilations = (
        _for_each_axis("stride", stride, rank, 1),
        _for_each_axis("dilation", dilation, rank, 1),
    )
    if not isinstance(padding, str):
        totals = [2 * each for each in _for_each_axis("padding", padding, rank, 0)]
    elif padding == "valid":
        totals = [0] * rank
    elif padding != "same":
        raise ValueError(f'padding is {padding!r}, but must be "same", "valid" or numbers')
    elif strides != [1] * rank:
        raise ValueError(f'padding="same" needs a stride of 1, not {stride}')
    else:
        totals = [step * max(length - 1, 0) for step, length in zip(dilations, weight[2:], strict=True)]
    return Window(
        strides, [side for total in totals for side in (total // 2, total - total // 2)], dilations, groups
    )


def _for_each_axis(name: str, steps: Steps, rank: int, least: int) -> list[int]:
    values = list(steps) if isinstance(steps, Iterable) else [steps]
    if len(values) not in (1, rank) or min(values) < least:
        raise ValueError(
            f"{name} is {steps}, but must be a number of at least {least}, or one for each spatial axis"
        )
    return values * (rank // len(values))


def linear(x: Input, weight: Input, bias: Input | None = None, *, out: Out = None) -> Result:
    """`x @ weight.T + bias`, for `x` of shape `[..., inputs]` and `weight` of shape `[outputs, inputs]`."""
    x, weight, shape = _linear_operands(x, weight)
    y = np.empty(shape, as_dtype(x.dtype)) if out is None else _checked("out", as_writable("out", out), shape)
    with staged(y) as target:
        _forward(LINEAR, _rows(x), weight, bias, _rows(target))
    return y if out is None else out


def linear_backward(dy: Input, x: Input, weight: Input) -> Gradients:
    """Return the gradients of `x`, `weight` and the bias."""
    x, weight, shape = _linear_operands(x, weight)
    dx, dweight, dbias = _backward(LINEAR, _rows(_checked("dy", as_array(dy), shape)), _rows(x), weight)
    return dx.reshape(x.shape), dweight, dbias


def conv1d(
    x: Input,
    weight: Input,
    bias: Input | None = None,
    stride: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
    *,
    out: Out = None,
) -> Result:
    """Convolve `[batch, inputs, length]` with `[outputs, inputs / groups, length]`, as PyTorch does."""
    weight = as_array(weight)
    return _convolve(window_for(1, weight.shape, stride, padding, dilation, groups), x, weight, bias, out)


def conv2d(
    x: Input,
    weight: Input,
    bias: Input | None = None,
    stride: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
    *,
    out: Out = None,
) -> Result:
    """Convolve `[batch, inputs, height, width]` with `[outputs, inputs / groups, height, width]`."""
    weight = as_array(weight)
    return _convolve(window_for(2, weight.shape, stride, padding, dilation, groups), x, weight, bias, out)


def conv1d_backward(
    dy: Input,
    x: Input,
    weight: Input,
    stride: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
) -> Gradients:
    """Return the gradients of `x`, `weight` and the bias."""
    weight = as_array(weight)
    return _backward(
        window_for(1, weight.shape, stride, padding, dilation, groups), as_array(dy), as_array(x), weight
    )


def conv2d_backward(
    dy: Input,
    x: Input,
    weight: Input,
    stride: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
) -> Gradients:
    """Return the gradients of `x`, `weight` and the bias."""
    weight = as_array(weight)
    return _backward(
        window_for(2, weight.shape, stride, padding, dilation, groups), as_array(dy), as_array(x), weight
    )


def _convolve(window: Window, x: Input, weight: Array, bias: Input | None, out: Out) -> Result:
    x = as_array(x)
    shape = _output_shape(window, x, weight)
    y = _empty_like(x, shape) if out is None else _checked("out", as_writable("out", out), shape)
    _forward(window, x, weight, bias, y)
    return y if out is None else out


def _forward(window: Window, x: Array, weight: Array, bias: Input | None, y: Array) -> None:
    kernel = window.native([_is_channels_last(array) for array in (x, weight, y)])
    bias = None if bias is None else per_channel("bias", bias)
    with staged(_as_stored(y)) as target:
        kernel.forward(dense(_as_stored(x)), dense(_as_stored(weight)), target, bias)


def _backward(window: Window, dy: Array, x: Array, weight: Array) -> Gradients:
    _checked("dy", dy, _output_shape(window, x, weight))
    kernel = window.native([_is_channels_last(array) for array in (x, weight, dy)])
    stored_x, stored_weight, stored_dy = (dense(_as_stored(array)) for array in (x, weight, dy))
    dx, dweight = np.empty_like(stored_x), np.empty_like(stored_weight)
    kernel.input_gradient(dx, stored_weight, stored_dy)
    kernel.weight_gradient(stored_x, dweight, stored_dy)
    return _as_given(dx, x), _as_given(dweight, weight), kernel.bias_gradient(stored_dy)


def _output_shape(window: Window, x: Array, weight: Array) -> list[int]:
    return window.native([False] * 3).output_shape(x.shape, weight.shape)


def _linear_operands(x: Input, weight: Input) -> tuple[Array, Array, list[int]]:
    """Both as arrays, and the shape of the result."""
    x, weight = as_array(x), as_array(weight)
    check_linear(x.shape, weight.shape)
    return x, weight, [*x.shape[:-1], len(weight)]


def check_linear(x: Sequence[int], weight: Sequence[int]) -> None:
    if len(x) == 0 or len(weight) != 2 or x[-1] != weight[1]:
        raise ValueError(
            f"x has shape {list(x)} and weight {list(weight)}, "
            "but they must be [..., inputs] and [outputs, inputs]"
        )


def _rows(array: Array) -> Array:
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


def _checked(name: str, array: Array, shape: list[int]) -> Array:
    if list(array.shape) != shape:
        raise ValueError(f"{name} has shape {list(array.shape)}, but must have {shape}")
    return array


def _is_channels_last(array: Array) -> bool:
    """Whether its channels are neighbours in memory, although they are axis 1."""
    return not array.flags.c_contiguous and array.strides[1] == array.itemsize


def _as_stored(array: Array) -> Array:
    return np.moveaxis(array, 1, -1) if _is_channels_last(array) else array


def _as_given(stored: Array, original: Array) -> Array:
    """Undo what `_as_stored` did to `original`."""
    return np.moveaxis(stored, -1, 1) if _is_channels_last(original) else stored


def _empty_like(x: Array, shape: list[int]) -> Array:
    stored = [shape[0], *shape[2:], shape[1]] if _is_channels_last(x) else shape
    return _as_given(np.empty(stored, as_dtype(x.dtype)), x)
