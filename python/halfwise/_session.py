"""Running a model."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from halfwise import _native
from halfwise._arrays import Array, Input, Out, as_array, as_dtype, as_writable, dense
from halfwise._cuda import Call, is_cuda
from halfwise._errors import OverflowWarning
from halfwise._model import Limits, Model, as_source

Precision: TypeAlias = Literal["f16", "bf16", "f32", "exact"]
Guard: TypeAlias = Literal["repair", "raise", "off"]
Accumulate: TypeAlias = Literal["f32", "f16"]
_ONNX_TYPES = {"float32": "float", "float64": "double", None: "undefined"}


@dataclass(frozen=True)
class ValueInfo:
    """What a model declares about an input or an output, in the form of onnxruntime's `NodeArg`."""

    name: str
    type: str
    """Such as `tensor(float16)` or `seq(tensor(float))`."""
    shape: list[int | str | None]
    """Each axis is a length, a name or unknown. The list is empty if no shape is declared."""


class Session:
    """A model that is ready to run. Threads may share it, and it can be pickled.

    `model` is an ONNX file, a timm folder, an `hf:` name, the bytes of an ONNX file or an `onnx.ModelProto`.
    With `precision` "f16" or "bf16", a float32 model runs in that type wherever that is safe; "f32" widens
    every half-precision value; "exact" gives every node the type that the model declares. Inputs and
    outputs always keep their declared types. `threads` is by default every core.

    `device` is "cpu", or an NVIDIA GPU as "cuda" or "cuda:N".

    `guard` says what an overflow does in "f16": "repair" moves the nodes concerned to float32, runs again and
    gives one `OverflowWarning`; "raise" raises `HalfOverflowError`; "off" checks nothing.

    `accumulate="f16"` lets products be summed in float16 for short runs, which is faster and less accurate.
    It has an effect only in "f16", on ARM CPUs that compute in that type.

    `limits` changes the bounds on what the model may ask for.
    """

    def __init__(
        self,
        model: Model,
        precision: Precision = "f16",
        device: str = "cpu",
        threads: int | None = None,
        guard: Guard = "repair",
        accumulate: Accumulate = "f32",
        *,
        limits: Limits | None = None,
    ) -> None:
        source = as_source(model, limits)
        self._native = _native.Session(source, precision, str(device), threads, guard, accumulate)
        # A pickle opens the model again, so every option must be here.
        options: dict[str, Any] = {
            "device": device,
            "threads": threads,
            "guard": guard,
            "accumulate": accumulate,
            "limits": source.limits,
        }
        self._open_again = partial(type(self), source.origin, precision, **options)
        self._inputs, self._optional_inputs, self._outputs = self._native.declarations()
        declared = self._inputs + self._optional_inputs
        self._types = {name: (dtype, is_sequence) for name, dtype, is_sequence, _ in declared}

    def __reduce__(self) -> tuple[Any, ...]:
        return self._open_again, ()

    @property
    def promoted(self) -> list[str]:
        """The names of the nodes that the overflow guard has moved to float32."""
        return self._native.promoted()

    def get_inputs(self) -> list[ValueInfo]:
        """The inputs that must be fed."""
        return [_value_info(*declaration) for declaration in self._inputs]

    def get_overridable_initializers(self) -> list[ValueInfo]:
        """The inputs that have a value in the model, which feeding them replaces."""
        return [_value_info(*declaration) for declaration in self._optional_inputs]

    def get_outputs(self) -> list[ValueInfo]:
        """The outputs, in the order that `run(None, ...)` returns them."""
        return [_value_info(*declaration) for declaration in self._outputs]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Input | Sequence[Input]],
        *,
        out: Sequence[Out] | None = None,
    ) -> list[Any]:
        """Compute the named outputs, or all of them. A sequence, in or out, is a list of arrays.

        `out` has an array or a DLPack tensor for each output, which is filled and returned in its place,
        or None for a new array.

        On a GPU, feeds and `out` may be CUDA tensors. If a feed is one, so are the new outputs.
        """
        if isinstance(output_names, str):
            raise TypeError(
                f"output_names is the string {output_names!r}, but must be a list of names or None"
            )
        if not isinstance(input_feed, Mapping):
            raise TypeError(
                f"input_feed is a {type(input_feed).__name__}, but must map input names to arrays"
            )
        names = list(output_names or (name for name, *_ in self._outputs))
        call = Call.among([*input_feed.values(), *(out if isinstance(out, list | tuple) else ())])
        try:
            outputs = (
                self._run(names, input_feed) if call is None else self._run_with(call, names, input_feed)
            )
        finally:
            if warning := self._native.take_warning():
                warnings.warn(warning, OverflowWarning, stacklevel=2)
        if out is not None:
            _check_out(out, len(outputs))
        if call is not None:
            return self._deliver_with(call, names, outputs, out or [None] * len(outputs), input_feed)
        return outputs if out is None else _deliver(names, outputs, out)

    def _run(self, names: Sequence[str], feeds: Mapping[str, Any]) -> list[Any]:
        return self._native.run(names, [(name, self._feed(name, value)) for name, value in feeds.items()])

    def _run_with(self, call: Call, names: Sequence[str], feeds: Mapping[str, Any]) -> list[Any]:
        """Run where the feeds are, if that is the GPU and the model allows it, and otherwise from copies."""
        shared = {name: call.share(f"input {name!r}", it) for name, it in feeds.items() if is_cuda(it)}
        if shared and len(shared) == len(feeds):
            outputs = self._native.run_on_cuda(call.stream, names, list(shared.items()))
            if outputs is not None:
                return outputs
        copies = {name: self._native.download(call.stream, tensor) for name, tensor in shared.items()}
        return self._run(names, {**feeds, **copies})

    def _deliver_with(
        self,
        call: Call,
        names: Sequence[str],
        outputs: list[Any],
        out: Sequence[Any],
        feeds: Mapping[str, Any],
    ) -> list[Any]:
        """Like `_deliver`, where either side may be on the GPU."""
        stays = any(is_cuda(value) for value in feeds.values())
        results = list(out)
        copies: list[Callable[[], None]] = []
        for index, (name, output, given) in enumerate(zip(names, outputs, out, strict=True)):
            if not isinstance(output, list) and (is_cuda(given) or (given is None and stays)):
                results[index], target = call.output(given, output.dtype, output.shape)
                _check_fit(name, target, output)
                held = self._native.upload(output, target) if isinstance(output, np.ndarray) else output
                copies.append(partial(call.stream.deliver, held, target))
            elif given is None:
                results[index] = output
            else:
                array = call.stream.to_numpy(output) if isinstance(output, _native.CudaOutput) else output
                copies.append(partial(np.copyto, _target(name, array, given), array))
        for copy in copies:
            copy()
        return results

    def _feed(self, name: str, value: Any) -> Array | list[Array]:
        dtype, is_sequence = self._types.get(name, (None, False))
        try:
            if is_sequence and isinstance(value, list | tuple):
                return [_tensor(item, dtype) for item in value]
            return _tensor(value, dtype)
        except (TypeError, ValueError, OverflowError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"input {name!r}: {error}") from error


def _value_info(name: str, dtype: str | None, is_sequence: bool, shape: list[int | str | None]) -> ValueInfo:
    tensor = f"tensor({_ONNX_TYPES.get(dtype, dtype)})"
    return ValueInfo(name, f"seq({tensor})" if is_sequence else tensor, list(shape))


def _tensor(value: Any, dtype: str | None) -> Array:
    """Python's own numbers and lists take the declared type, unless that would drop a fraction."""
    array = dense(as_array(value))
    _native.check_dtype(array.dtype)
    is_plain = type(value) in (int, float, list, tuple) and array.dtype.kind in "if"
    if is_plain and dtype is not None and ("float" in dtype or ("int" in dtype and array.dtype.kind == "i")):
        return np.array(array.tolist(), dtype)
    return array


def _check_out(out: object, count: int) -> None:
    if not isinstance(out, list | tuple):
        raise TypeError(f"out is a {type(out).__name__}, but must be a list with an entry for each output")
    if len(out) != count:
        raise ValueError(f"out has {len(out)} entries, but there are {count} outputs")


def _deliver(names: Sequence[str], outputs: Sequence[Any], out: Sequence[Out]) -> list[Any]:
    """Copy outputs into the caller's arrays, once all of those are known to fit."""
    entries = list(zip(names, outputs, out, strict=True))
    copies = [(_target(name, output, given), output) for name, output, given in entries if given is not None]
    for target, output in copies:
        target[...] = output
    return [output if given is None else given for _, output, given in entries]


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
