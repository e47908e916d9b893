"""The casts of automatic mixed precision under autograd."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from halfwise import _native, ops
from halfwise._arrays import as_dtype


class _Cast(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dtype: torch.dtype) -> Tensor:
        ctx.dtype = x.dtype
        y = torch.empty_like(x, dtype=dtype)
        ops.cast(x.detach(), dtype, out=y)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        return _Cast.apply(dy, ctx.dtype), None


def _cast(x: Tensor, target: np.dtype[Any]) -> Tensor:
    dtype = getattr(torch, target.name)
    return x if x.dtype == dtype else _Cast.apply(x, dtype)


def amp_cast(x: Tensor, dtype: Any) -> Tensor:
    """`halfwise.ops.amp_cast`, whose gradient has the type of `x`."""
    return _cast(x, _native.amp_cast_type(as_dtype(x.dtype), as_dtype(dtype)))


def amp_multicast(*xs: Tensor, narrow: bool = False) -> list[Tensor]:
    """`halfwise.ops.amp_multicast`, whose gradients have the types of `xs`."""
    types = _native.amp_multicast_types([as_dtype(x.dtype) for x in xs], narrow)
    return [_cast(x, dtype) for x, dtype in zip(xs, types, strict=True)]
