"""The casts of automatic mixed precision as a PyTorch operator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy

from halfwise import _native
from halfwise._arrays import as_dtype
from halfwise.torch._memory import arrays
from halfwise.torch._operator import Operator, register
from halfwise.torch._routing import record_call, uses_kernels


class _Cast(Operator):
    schema = "cast(Tensor x, ScalarType dtype) -> Tensor"

    def kernel(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        y = torch.empty_like(x, dtype=dtype)
        _native.cast(False, *arrays(x, y))
        return y

    def fake(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return torch.empty_like(x, dtype=dtype)

    def vmap(self, info: Any, dims: tuple[int, ...], x: Tensor, dtype: torch.dtype) -> tuple[Tensor, int]:
        return _cast(x, dtype), dims[0]

    def save(self, inputs: tuple[Any, ...], outputs: tuple[Tensor, ...]) -> tuple[Any, ...]:
        return inputs[0].dtype, outputs[0].dtype

    def backward(self, gradients: tuple[Tensor], source: torch.dtype, target: torch.dtype) -> tuple[Tensor]:
        return (_cast(gradients[0], source),)

    def jvp(self, tangents: tuple[Tensor], source: torch.dtype, target: torch.dtype) -> tuple[Tensor]:
        return (_cast(tangents[0], target),)


_cast = register(_Cast())


def amp_cast(x: Tensor, dtype: Any) -> Tensor:
    """`halfwise.ops.amp_cast`, whose gradient has the type of `x`."""
    # An FX graph cannot hold NumPy's types.
    if isinstance(x, Proxy) and not isinstance(dtype, Proxy):
        dtype = _torch_type(dtype)
    y: Tensor | None = record_call(amp_cast, x, dtype)
    return _convert(x, _cast_type(x.dtype, dtype)) if y is None else y


def amp_multicast(*xs: Tensor, narrow: bool = False) -> list[Tensor]:
    """`halfwise.ops.amp_multicast`, whose gradients have the types of `xs`."""
    if (node := record_call(amp_multicast, *xs, narrow=narrow)) is not None:
        return [node[index] for index in range(len(xs))]
    types = _multicast_types([x.dtype for x in xs], narrow)
    return [_convert(x, dtype) for x, dtype in zip(xs, types, strict=True)]


def _convert(x: Tensor, dtype: torch.dtype) -> Tensor:
    if x.dtype == dtype:
        return x
    return _cast(x, dtype) if uses_kernels(x) else x.to(dtype)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _cast_type(source: torch.dtype, target: Any) -> torch.dtype:
    return _torch_type(_native.amp_cast_type(as_dtype(source), as_dtype(target)))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _multicast_types(types: Sequence[torch.dtype], narrow: bool) -> tuple[torch.dtype, ...]:
    return tuple(map(_torch_type, _native.amp_multicast_types([as_dtype(it) for it in types], narrow)))


def _torch_type(dtype: Any) -> torch.dtype:
    found: torch.dtype = getattr(torch, as_dtype(dtype).name)
    return found
