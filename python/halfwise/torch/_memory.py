"""A tensor's memory as a NumPy array for a kernel.

DLPack would take longer than a small kernel does. `Tensor.numpy` lacks bfloat16, and forbids resizing the
storage ever after. The dispatcher has already resolved negated views and unwrapped subclasses.
"""

from __future__ import annotations

from functools import cache
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor

from halfwise._arrays import Array, as_dtype

_numpy_type = cache(as_dtype)


def arrays(*tensors: Tensor, shape: tuple[int, ...] | None = None) -> list[Array]:
    """The elements of tensors of one shape, flat or in `shape`, in the order that the last one stores them.

    The last is the output, which `torch.empty_like` made. An input with another layout is copied.
    """
    output = tensors[-1]
    shape = shape or (output.numel(),)
    return [_view(_laid_out_as(output, tensor), shape) for tensor in tensors]


def stored(tensor: Tensor) -> tuple[Array, bool]:
    """The elements, with the channels last unless the tensor is contiguous; and whether they are last."""
    channels_last = not tensor.is_contiguous()
    dense = tensor.movedim(1, -1).contiguous() if channels_last else tensor
    return _view(dense, tuple(dense.shape)), channels_last


def is_channels_last(tensor: Tensor) -> bool:
    """Whether the channels vary fastest in memory. Unlike `is_contiguous`, this works under `vmap`."""
    strides = tensor.stride()
    return len(strides) > 2 and 0 < strides[1] < strides[2] and strides[1] <= strides[-1]


def vector(name: str, tensor: Tensor) -> Array:
    """A float32 value for each channel."""
    if tensor.dtype != torch.float32:
        raise TypeError(f"{name} is {tensor.dtype}, but must be float32")
    if tensor.ndim != 1:
        raise ValueError(f"{name} has shape {list(tensor.shape)}, but must have one value for each channel")
    return _view(tensor.contiguous(), (tensor.numel(),))


def _laid_out_as(output: Tensor, tensor: Tensor) -> Tensor:
    if tensor.shape != output.shape:
        raise ValueError(f"a tensor has shape {list(tensor.shape)}, but must have {list(output.shape)}")
    if tensor.stride() == output.stride():
        return tensor
    # An axis of length 1 may have any stride.
    axes = zip(tensor.shape, tensor.stride(), output.stride(), strict=True)
    if all(length == 1 or ours == theirs for length, ours, theirs in axes):
        return tensor
    return torch.empty_like(output, dtype=tensor.dtype).copy_(tensor)


def _view(dense: Tensor, shape: tuple[int, ...]) -> Array:
    dtype, address = _numpy_type(dense.dtype), dense.data_ptr()
    if not address and dense.numel():
        raise ValueError("a tensor's storage has been freed")
    interface = {"version": 3, "data": (address, False), "shape": shape, "typestr": f"|V{dtype.itemsize}"}
    # The array keeps this object alive, and with it the tensor.
    return np.asarray(SimpleNamespace(tensor=dense, __array_interface__=interface)).view(dtype)
