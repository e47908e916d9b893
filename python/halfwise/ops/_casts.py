"""Casts."""

from __future__ import annotations

from functools import partial
from typing import Any

from halfwise import _native
from halfwise._arrays import Input, Out, Result, as_array, as_dtype, as_writable
from halfwise._cuda import Call, is_cuda
from halfwise.ops import _on_cuda
from halfwise.ops._operands import Operands


def cast(x: Input, dtype: Any, saturate: bool = False, *, out: Out = None) -> Result:
    """Convert among bool, the integers and the floats, with one rounding: to nearest, ties to even.

    A float too large for a float type becomes infinite. With `saturate` it becomes the largest finite
    value, as does infinity, and integers are clamped rather than wrapped. A float becomes an integer by
    truncation and is always clamped, with NaN giving 0.
    """
    dtype = as_dtype(dtype)
    if call := Call.among([x, out]):
        return _on_cuda.cast(call, x, dtype, bool(saturate), out)
    if out is not None and (given := as_dtype(as_writable("out", out).dtype)) != dtype:
        raise TypeError(f"out is {given}, but must be {dtype}")
    return Operands(x, out=out).run(partial(_native.cast, bool(saturate)), dtype)[0]


def amp_cast(x: Input, dtype: Any, *, out: Out = None) -> Result:
    """Cast float32, float16 and bfloat16 to the float type `dtype`, and pass other types through.

    An array that keeps its type is not copied. The gradient is a cast back to the type of `x`.
    """
    x, own = _typed(x)
    dtype = _native.amp_cast_type(as_dtype(own), as_dtype(dtype))
    return x if out is None and own == dtype else cast(x, dtype, out=out)


def amp_multicast(*xs: Input, narrow: bool = False) -> list[Result]:
    """Cast the float32, float16 and bfloat16 arrays to the widest of their types, or the narrowest.

    Neither half type holds the other, so float16 with bfloat16 always gives float32. Other types pass
    through, and an array that keeps its type is not copied. The gradients are casts back.
    """
    arrays = [_typed(x) for x in xs]
    types = _native.amp_multicast_types([as_dtype(own) for _, own in arrays], bool(narrow))
    return [x if own == dtype else cast(x, dtype) for (x, own), dtype in zip(arrays, types, strict=True)]


def _typed(x: Input) -> tuple[Any, Any]:
    """A CUDA tensor or a NumPy array, and its type."""
    if is_cuda(x):
        return x, Call(x).share("x", x).dtype
    array = as_array(x)
    return array, array.dtype
