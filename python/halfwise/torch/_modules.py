"""Changing a model's layers to halfwise's."""

from __future__ import annotations

from torch import nn

from halfwise.torch._batch_norm import Model, convert_batch_norm
from halfwise.torch._products import Conv1d, Conv2d, Linear

_REPLACEMENTS: dict[type, type[nn.Module]] = {nn.Linear: Linear, nn.Conv1d: Conv1d, nn.Conv2d: Conv2d}


def convert_modules(model: Model) -> Model:
    """Turn each `Linear`, `Conv1d`, `Conv2d` and batch norm into halfwise's, in place, and return `model`.

    Parameters, buffers and hooks stay the same objects, so an existing optimiser still works. Subclasses,
    which may compute something else, are left alone.
    """
    for module in model.modules():
        if replacement := _REPLACEMENTS.get(type(module)):
            module.__class__ = replacement
    return convert_batch_norm(model)
