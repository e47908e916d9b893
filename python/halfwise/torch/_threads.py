"""Running the kernels on PyTorch's own threads, so that the two libraries do not compete for the cores."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import torch

from halfwise import _native


def on_pytorch_threads(kernel: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *inputs: _native.with_threads(torch.get_num_threads(), kernel, inputs)


# PyTorch has had this function since 2.10. Without it, as many of halfwise's own threads do the work.
if _parallel_for := getattr(ctypes.CDLL(torch._C.__file__), "torch_parallel_for", None):
    _native.borrow_pytorch_threads(ctypes.cast(_parallel_for, ctypes.c_void_p).value or 0)
