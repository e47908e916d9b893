"""Turning what users pass into arrays for native code: contiguous, aligned, in native byte order."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from halfwise import _native, _pytorch


class SupportsDLPack(Protocol):
    @property
    def __dlpack__(self) -> Any: ...


Array: TypeAlias = npt.NDArray[Any]
Input: TypeAlias = npt.ArrayLike | SupportsDLPack
Out: TypeAlias = SupportsDLPack | None
# A new NumPy array, or the `out` that was given.
Result: TypeAlias = Array | Any
# A shape, and the elements.
Strings: TypeAlias = tuple[tuple[int, ...], list[str]]
# As sessions name them. To NumPy, "f16" is a float of 16 bytes.
_SHORT_NAMES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32"}


class _Exporter:
    """Shows NumPy a DLPack tensor, with bfloat16 passed off as uint16."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor
        self.is_bfloat16 = False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.tensor.__dlpack__(**options)
        self.is_bfloat16 = _native.relabel_bfloat16(capsule)
        return capsule

    def __dlpack_device__(self) -> Any:
        return self.tensor.__dlpack_device__()


def as_array(value: object) -> Array:
    """A NumPy view of an array or a DLPack tensor, or a new array of anything else."""
    # Naming numpy.ma imports it, which takes longer than loading a small model.
    if isinstance(value, np.ndarray) and type(value) is not np.ndarray and np.ma.isMaskedArray(value):
        raise TypeError("a masked array would lose its mask; pass its filled() values")
    if isinstance(value, np.ndarray | np.generic) or not hasattr(value, "__dlpack__"):
        return np.asarray(value)
    exporter = _Exporter(_pytorch.readable(value))
    try:
        array = np.from_dlpack(exporter)
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"this {type(value).__name__} cannot be shared as CPU memory: {error}") from error
    return array.view(ml_dtypes.bfloat16) if exporter.is_bfloat16 else array


def numbers_or_strings(array: Array) -> Array | Strings:
    """An array as native code takes it. As in ONNX Runtime, any object stands for its text, such as "nan"."""
    if array.dtype.kind not in "OSTU":
        return dense(array)
    items = array.ravel().tolist()
    return array.shape, [item.decode() if isinstance(item, bytes) else str(item) for item in items]


def as_writable(name: str, value: object) -> Array:
    """A NumPy view through which `value` can be changed."""
    if isinstance(value, np.generic) or not hasattr(value, "__dlpack__"):
        raise TypeError(f"{name} is a {type(value).__name__}, but must be an array or a DLPack tensor")
    array = as_array(value)
    if not array.flags.writeable:
        raise ValueError(f"{name} is read-only")
    _pytorch.announce_write(name, value)
    return array


def as_dtype(dtype: Any) -> np.dtype[Any]:
    """A NumPy or PyTorch type, or its name, in native byte order."""
    if dtype is None:
        raise TypeError("dtype is None, but must be a type or its name")
    if isinstance(dtype, str) or type(dtype).__module__ == "torch":
        dtype = _SHORT_NAMES.get(str(dtype), str(dtype).removeprefix("torch."))
    found: np.dtype[Any] = np.dtype(dtype)
    return found if found.isnative else found.newbyteorder()


def _is_dense(array: Array) -> bool:
    return array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative


def dense(array: Array) -> Array:
    """`array` if native code can read it, and otherwise a copy that it can."""
    return array if _is_dense(array) else np.array(array, as_dtype(array.dtype), order="C")


@contextmanager
def staged(target: Array) -> Iterator[Array]:
    """`target` if native code can write to it, and otherwise a stand-in that is copied to it on success."""
    if _is_dense(target):
        yield target
    else:
        stand_in = np.empty(target.shape, as_dtype(target.dtype))
        yield stand_in
        target[...] = stand_in
