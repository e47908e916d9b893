"""Deciding whether a call goes to halfwise's kernels, to PyTorch's, or into an FX graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Proxy

HALVES = (torch.float16, torch.bfloat16)


# The decorator makes Dynamo really call it. In PyTorch 2.9 it would take any compilation for an export.
@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_exporting() -> bool:
    """Whether a graph is being recorded that must run without halfwise. Both ONNX exporters count."""
    return bool(torch.compiler.is_exporting() or torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


def uses_kernels(x: Tensor) -> bool:
    """If not, PyTorch's operators compute the result. Types that make no sense go to the kernels' checks."""
    if not isinstance(x, Tensor):
        raise TypeError(f"x is a {type(x).__name__}, but must be a tensor; halfwise.ops takes arrays")
    return x.is_cpu and x.dtype != torch.float64 and not is_exporting()


def widened(x: Tensor) -> Tensor:
    """PyTorch's operators get float32 in place of a half type, so that a result is rounded once."""
    return x.float() if x.dtype in HALVES else x


def rounded(y: Tensor, dtype: torch.dtype) -> Tensor:
    """Undo `widened`. Even a cast that changes nothing would be exported."""
    return y.to(dtype) if dtype in HALVES else y


def record_call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """If FX is tracing an argument, add the call to its graph as one node and return that."""
    for value in (*args, *kwargs.values()):
        if isinstance(value, Proxy):
            return value.tracer.create_proxy("call_function", function, args, kwargs)
    return None


class OneNode(nn.Module):
    """FX records such a module as one node, as it does PyTorch's, so that the graph follows `train()`."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        x = args[0] if args else kwargs.get("input")
        if not isinstance(x, Proxy):
            return super().__call__(*args, **kwargs)
        tracer: Any = x.tracer

        def record(*args: Any, **kwargs: Any) -> Any:
            return tracer.create_proxy("call_module", tracer.path_of_module(self), args, kwargs)

        return tracer.call_module(self, record, args, kwargs)
