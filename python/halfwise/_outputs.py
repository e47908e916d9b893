"""Handing a run's outputs to the caller, in new arrays or in those given as `out`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from halfwise import _native
from halfwise._arrays import Array, Out, as_dtype, as_writable
from halfwise._cuda import Call, is_cuda


def check_out(out: object, count: int) -> None:
    if not isinstance(out, list | tuple):
        raise TypeError(f"out is a {type(out).__name__}, but must be a list with an entry for each output")
    if len(out) != count:
        raise ValueError(f"out has {len(out)} entries, but there are {count} outputs")


def deliver(names: Sequence[str], outputs: Sequence[Any], out: Sequence[Out]) -> list[Any]:
    """Copy outputs into the caller's arrays, once all of those are known to fit."""
    entries = list(zip(names, outputs, out, strict=True))
    copies = [(_target(name, output, given), output) for name, output, given in entries if given is not None]
    for target, output in copies:
        target[...] = output
    return [output if given is None else given for _, output, given in entries]


def deliver_with(
    session: _native.Session,
    call: Call,
    names: Sequence[str],
    outputs: list[Any],
    out: Sequence[Any],
    feeds: Mapping[str, Any],
) -> list[Any]:
    """Like `deliver`, where either side may be on the GPU."""
    stays = any(is_cuda(value) for value in feeds.values())
    results = list(out)
    copies: list[Callable[[], None]] = []
    for index, (name, output, given) in enumerate(zip(names, outputs, out, strict=True)):
        is_numbers = not isinstance(output, list) and output.dtype != object
        if is_numbers and (is_cuda(given) or (given is None and stays)):
            results[index], target = call.output(given, output.dtype, output.shape)
            _check_fit(name, target, output)
            held = session.upload(output, target) if isinstance(output, np.ndarray) else output
            copies.append(partial(call.stream.deliver, held, target))
        elif given is None:
            results[index] = output
        else:
            array = call.stream.to_numpy(output) if isinstance(output, _native.CudaOutput) else output
            copies.append(partial(np.copyto, _target(name, array, given), array))
    for copy in copies:
        copy()
    return results


def _target(name: str, output: Array | list[Array], given: Out) -> Array:
    label = f"out for {name!r}"
    if isinstance(output, list):
        raise TypeError(f"{label} must be None, since that output is a sequence")
    target = as_writable(label, given)
    _check_fit(name, target, output)
    return target


def _check_fit(name: str, target: Any, output: Any) -> None:
    label = f"out for {name!r}"
    if as_dtype(target.dtype) != output.dtype:
        raise TypeError(f"{label} is {target.dtype}, but must be {output.dtype}")
    if tuple(target.shape) != tuple(output.shape):
        raise ValueError(f"{label} has shape {list(target.shape)}, but must have {list(output.shape)}")
