"""Linear layers and convolutions as functions and as modules."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from halfwise.ops._products import LINEAR, Padding, Steps, Window, check_linear, window_for
from halfwise.torch._memory import is_channels_last
from halfwise.torch._product_operators import convolve
from halfwise.torch._routing import HALVES, OneNode, record_call, uses_kernels


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, on halfwise's kernels in half precision."""
    y: Tensor | None = record_call(linear, x, weight, bias)
    if y is not None:
        return y
    dtype = _half_type(x, weight, bias)
    if dtype is None or weight.ndim != 2 or (bias is not None and bias.shape != weight.shape[:1]):
        return nn.functional.linear(x, weight, bias)
    check_linear(x.shape, weight.shape)
    if x.ndim == 2:
        return _multiply(dtype, x, weight, bias, LINEAR, False)
    y = _multiply(dtype, x.reshape(math.prod(x.shape[:-1]), x.shape[-1]), weight, bias, LINEAR, False)
    return y.reshape(*x.shape[:-1], weight.shape[0])


def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
) -> Tensor:
    """`torch.nn.functional.conv1d`, on halfwise's kernels in half precision."""
    y: Tensor | None = record_call(conv1d, x, weight, bias, stride, padding, dilation, groups)
    return _convolution(1, x, weight, bias, stride, padding, dilation, groups) if y is None else y


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
) -> Tensor:
    """`torch.nn.functional.conv2d`, on halfwise's kernels in half precision."""
    y: Tensor | None = record_call(conv2d, x, weight, bias, stride, padding, dilation, groups)
    return _convolution(2, x, weight, bias, stride, padding, dilation, groups) if y is None else y


def _convolution(rank: int, x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    dtype = _half_type(x, weight, bias)
    if dtype is None:
        return (nn.functional.conv1d if rank == 1 else nn.functional.conv2d)(x, weight, bias, *settings)
    window, is_batched = window_for(rank, weight.shape, *settings), x.ndim != rank + 1
    x = x if is_batched else x.unsqueeze(0)
    # The result has the layout that PyTorch's would, since the caller may go on to `view` it.
    channels_last = rank == 2 and (is_channels_last(x) or is_channels_last(weight))
    y = _multiply(dtype, x, weight, bias, window, channels_last)
    return y if is_batched else y.squeeze(0)


def _half_type(x: Tensor, weight: Tensor, bias: Tensor | None) -> torch.dtype | None:
    """The type in which halfwise computes a product. With none, PyTorch computes it or says what is wrong."""
    if not uses_kernels(x):
        return None
    is_cast = torch.is_autocast_enabled("cpu")
    dtype = torch.get_autocast_dtype("cpu") if is_cast else x.dtype
    accepted = (torch.float32, *HALVES) if is_cast else (torch.float32, dtype)
    tensors = (x, weight) if bias is None else (x, weight, bias)
    return (
        dtype if dtype in HALVES and all(_is_plain(it) and it.dtype in accepted for it in tensors) else None
    )


def _is_plain(tensor: Tensor) -> bool:
    """A subclass, such as a quantised or a sharded weight, knows only PyTorch's operators."""
    is_ordinary = type(tensor) is Tensor or type(tensor) is nn.Parameter
    return is_ordinary and tensor.is_cpu and tensor.layout == torch.strided and not tensor.is_nested


def _multiply(
    dtype: torch.dtype, x: Tensor, weight: Tensor, bias: Tensor | None, window: Window, channels_last: bool
) -> Tensor:
    # The weight is cast at every call. Autocast's own cache would miss a change to it.
    return convolve(
        x.to(dtype), weight.to(dtype), None if bias is None else bias.float(), *window, channels_last
    )


class Linear(OneNode, nn.Linear):
    """`torch.nn.Linear`, on halfwise's kernels in half precision."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class _Convolution(OneNode, nn.modules.conv._ConvNd):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        function: Callable[..., Tensor] = conv1d if len(self.kernel_size) == 1 else conv2d
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = (
                nn.functional.pad(input, self._reversed_padding_repeated_twice, self.padding_mode),
                (0,),
            )
        return function(input, weight, bias, self.stride, padding, self.dilation, self.groups)


class Conv1d(_Convolution, nn.Conv1d):
    """`torch.nn.Conv1d`, on halfwise's kernels in half precision."""


class Conv2d(_Convolution, nn.Conv2d):
    """`torch.nn.Conv2d`, on halfwise's kernels in half precision."""
