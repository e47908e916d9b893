"""What DLPack does not say about a PyTorch tensor. PyTorch is optional, so it is never imported here."""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

import numpy as np


def is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_cpu_tensor(value: Any) -> bool:
    """A shortcut past `__dlpack_device__`, which is slow. A subclass may have its own answer."""
    return "torch" in sys.modules and type(value) is sys.modules["torch"].Tensor and value.is_cpu


def is_cuda_tensor(value: Any) -> bool:
    """Like `is_cpu_tensor`."""
    return "torch" in sys.modules and type(value) is sys.modules["torch"].Tensor and value.is_cuda


def cuda_capsule(tensor: Any, stream: int) -> Any:
    """A CUDA tensor's DLPack capsule. A `stream` of -1 asks for no ordering."""
    torch = sys.modules["torch"]
    # `__dlpack__` takes as long as several layers of a network.
    if (
        stream == -1
        and is_cuda_tensor(tensor)
        and not tensor.requires_grad
        and tensor.layout is torch.strided
    ):
        return torch.utils.dlpack.to_dlpack(tensor)
    # PyTorch shares only the tensors of its current GPU.
    with torch.cuda.device_of(tensor):
        return tensor.__dlpack__(stream=stream)


@cache
def dtype_like(dtype: np.dtype[Any]) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


def readable(value: Any) -> Any:
    """`value`, or a copy if it is a tensor whose memory does not hold its values.

    Where PyTorch is following what happens to a tensor, and would miss halfwise's part, it is refused.
    """
    if not is_tensor(value):
        return value
    torch = sys.modules["torch"]
    if torch.jit.is_tracing() or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY):
        raise TypeError("a trace would record the result as a constant; use halfwise.torch")
    if torch._is_functional_tensor(value):
        raise TypeError("a functionalized tensor has no memory of its own; use halfwise.torch")
    if torch.autograd.forward_ad.unpack_dual(value).tangent is not None:
        raise TypeError("a dual tensor would lose its tangent; detach it, or use halfwise.torch")
    return value.clone() if _is_lazy(value) else value


def announce_write(name: str, value: Any) -> None:
    """Tell autograd that `value` is about to change, in case a backward pass still needs it."""
    if not is_tensor(value):
        return
    if _is_lazy(value):
        raise ValueError(f"{name} is a lazy view, such as a negated one, so it cannot be written to")
    sys.modules["torch"].autograd.graph.increment_version(value)


def _is_lazy(tensor: Any) -> bool:
    """Whether it has a flag in place of negating, conjugating or zeroing its memory."""
    return bool(tensor.is_neg() or tensor.is_conj() or tensor._is_zerotensor())
