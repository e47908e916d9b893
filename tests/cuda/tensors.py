"""CUDA tensors for the test device, whose kernels can read ordinary memory."""

import ctypes
import sys

import ml_dtypes
import numpy as np

_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def relabelled(capsule, ordinal=0, is_bfloat16=False):
    """Make a CPU tensor's capsule say that it is on a GPU."""
    tensor = _pointer(capsule, b"dltensor")
    (ctypes.c_int32 * 2).from_address(tensor + 8)[:] = [2, ordinal]
    if is_bfloat16:
        ctypes.c_uint8.from_address(tensor + 20).value = 4
    return capsule


class OnGpu:
    """A tensor of an array library that halfwise has never heard of."""

    def __init__(self, array, device=0):
        self.array, self.device = array, device

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, *, stream):
        assert stream == 1
        is_bfloat16 = self.array.dtype == ml_dtypes.bfloat16
        array = self.array.view(np.uint16) if is_bfloat16 else self.array
        return relabelled(array.__dlpack__(), self.device, is_bfloat16)

    def __array_namespace__(self):
        return sys.modules[__name__]


def empty(shape, dtype, device):
    return OnGpu(np.empty(shape, dtype), device)
