"""Other libraries' CUDA tensors, shared through DLPack."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from halfwise import _native, _pytorch

_DLPACK_CUDA = 2
# What `__dlpack__` calls the default stream, and no stream at all.
_DEFAULT_STREAM, _NO_STREAM = 1, -1


def is_cuda(value: Any) -> bool:
    if _pytorch.is_cuda_tensor(value):
        return True
    if type(value) is np.ndarray or _pytorch.is_cpu_tensor(value) or not hasattr(value, "__dlpack_device__"):
        return False
    try:
        return bool(value.__dlpack_device__()[0] == _DLPACK_CUDA)
    except ValueError:  # DLPack has no name for its device.
        return False


class Call:
    """One call on CUDA tensors. The first one's library gives the stream, and makes new tensors.

    PyTorch's current stream is used. For any other library it is the default stream. The work is waited for
    unless every tensor is PyTorch's.
    """

    def __init__(self, first: Any) -> None:
        self.first = first
        self._handle: int | None = None
        if _pytorch.is_tensor(first):
            self._handle = sys.modules["torch"].cuda.current_stream(first.get_device()).cuda_stream
        self.stream = _native.CudaStream(self._handle)

    @classmethod
    def among(cls, values: Iterable[object]) -> Call | None:
        """The call, if any of its values is a CUDA tensor."""
        return next((cls(value) for value in values if is_cuda(value)), None)

    def share(self, name: str, value: Any) -> _native.CudaTensor:
        if not is_cuda(value):
            raise TypeError(f"{name} must be a CUDA tensor, since another argument is one")
        value = _pytorch.readable(value)
        is_tensor = _pytorch.is_tensor(value)
        is_on_stream = self._handle is not None and is_tensor
        if not is_on_stream:
            self.stream.wait_for_operators()
        stream = _NO_STREAM if is_on_stream else self._handle or _DEFAULT_STREAM
        try:
            capsule = _pytorch.cuda_capsule(value, stream) if is_tensor else value.__dlpack__(stream=stream)
        except (BufferError, RuntimeError) as error:
            raise TypeError(f"{name} cannot be shared through DLPack: {error}") from error
        return _native.CudaTensor(capsule)

    def share_writable(self, name: str, value: Any) -> _native.CudaTensor:
        tensor = self.share(name, value)
        _pytorch.announce_write(name, value)
        return tensor

    def output(self, out: Any, dtype: np.dtype[Any], shape: Sequence[int]) -> tuple[Any, _native.CudaTensor]:
        """`out` or a new tensor, and its shared form."""
        if out is None:
            out = self._empty(dtype, tuple(shape))
            if _pytorch.is_cuda_tensor(out):
                return out, _native.CudaTensor(_pytorch.cuda_capsule(out, _NO_STREAM))
        return out, self.share_writable("out", out)

    def _empty(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Any:
        first = self.first
        if _pytorch.is_tensor(first):
            torch = sys.modules["torch"]
            like = _pytorch.dtype_like(dtype)
            # Of the same shape, it keeps a channels-last layout.
            if shape == first.shape and len(shape) > 1:
                return torch.empty_like(first, dtype=like)
            return first.new_empty(shape, dtype=like)
        if not hasattr(first, "__array_namespace__"):
            raise TypeError(f"halfwise cannot make a new {type(first).__name__}; pass out=")
        library = first.__array_namespace__()
        return library.empty(shape, dtype=getattr(library, dtype.name, dtype), device=first.device)
