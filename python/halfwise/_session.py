"""Running a model."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np

from halfwise import _native
from halfwise._arrays import Array, Input, Out, Strings, as_array, dense, numbers_or_strings
from halfwise._cuda import Call, is_cuda
from halfwise._errors import OverflowWarning, PrecisionWarning, RunError, unless_missed
from halfwise._model import Limits, Model, as_source
from halfwise._outputs import check_out, deliver, deliver_with
from halfwise._report import Report

Precision: TypeAlias = Literal["f16", "bf16", "f32", "exact"]
Guard: TypeAlias = Literal["repair", "raise", "off"]
Accumulate: TypeAlias = Literal["f32", "f16"]
_ONNX_TYPES = {"float32": "float", "float64": "double", None: "undefined"}
# The attributes that a pickle leaves out. A subclass may add others.
_REBUILT = {"_native", "_arguments", "_inputs", "_optional_inputs", "_outputs", "_types"}


class RunOptions(Protocol):
    terminate: bool


@dataclass(frozen=True, kw_only=True)
class ValueInfo:
    """What a model declares about an input or an output, in the form of onnxruntime's `NodeArg`."""

    name: str
    type: str
    """Such as `tensor(float16)` or `seq(tensor(float))`."""
    shape: list[int | str | None]
    """Each axis is a length, a name or unknown. The list is empty if no shape is declared."""


@dataclass(frozen=True)
class ModelMetadata:
    """What a model's file says about it, in the form of onnxruntime's class of this name."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class Session:
    """A model that is ready to run. Threads may share it, and it can be pickled.

    `model` is an ONNX file, a timm folder, an `hf:` name, the bytes of an ONNX file or an `onnx.ModelProto`.
    With `precision` "f16" or "bf16", a float32 model runs in that type wherever that is safe; "f32" widens
    every half-precision value; "exact" gives every node the type that the model declares. Inputs and
    outputs always keep their declared types. `threads` is by default one for each physical core.

    `device` is "cpu", or an NVIDIA GPU as "cuda" or "cuda:N".

    Every run is watched for overflow, and some are checked against float32: each row of each output must be
    within `tolerance`, by default 5e-3 for float16 and 4e-2 for bfloat16. `guard` says what a fault does:
    "repair" returns the float32 result, moves the nodes to blame to float32 and gives a `PrecisionWarning`;
    "raise" raises `PrecisionError`; "off" watches and checks nothing.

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
        tolerance: float | None = None,
        limits: Limits | None = None,
    ) -> None:
        source = as_source(model, limits)
        self._native = _native.Session(source, precision, str(device), threads, guard, accumulate, tolerance)
        # Unpickling opens the model again, so every argument must be here.
        self._arguments: dict[str, Any] = {
            "model": source.origin,
            "precision": precision,
            "device": str(device),
            "threads": threads,
            "guard": guard,
            "accumulate": accumulate,
            "tolerance": tolerance,
            "limits": source.limits,
        }
        self._inputs, self._optional_inputs, self._outputs = self._native.declarations()
        declared = self._inputs + self._optional_inputs
        self._types = {name: (dtype, is_sequence) for name, dtype, is_sequence, _ in declared}

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return self._arguments, {name: it for name, it in vars(self).items() if name not in _REBUILT}

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
        arguments, added = state
        Session.__init__(self, **arguments)
        vars(self).update(added)

    def __copy__(self) -> Session:
        """A copy shares the prepared model, whatever has become of its file."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self))
        return copy

    @property
    def promoted(self) -> list[str]:
        """The names of the nodes that the guard has moved to float32, after an overflow or a check."""
        return self._native.promoted()

    def save(self, path: str | os.PathLike[str]) -> Report:
        """Write the model with the types that it has now, verified on the inputs of a few checked runs.

        A session that opens the file starts where this one is. If no run was checked, the file is unverified.
        If the tolerance cannot be met, nothing is written and `ToleranceError` is raised.
        """
        report, failure = self._native.save(os.fsdecode(path))
        return unless_missed(Report(*report), failure)

    def get_modelmeta(self) -> ModelMetadata:
        """What the file says about the model."""
        return ModelMetadata(*self._native.metadata())

    def get_providers(self) -> list[str]:
        """ONNX Runtime's name for the device, by which programs choose where to put their tensors."""
        return ["CPUExecutionProvider" if self._arguments["device"] == "cpu" else "CUDAExecutionProvider"]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """No options, for each of `get_providers`."""
        return {name: {} for name in self.get_providers()}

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
        run_options: RunOptions | None = None,
        *,
        out: Sequence[Out] | None = None,
    ) -> list[Any]:
        """Compute the named outputs, or all of them. A sequence, in or out, is a list of arrays.

        Strings come in an array of objects, and what `ZipMap` makes is a list of dicts.

        `out` has an array or a DLPack tensor for each output, which is filled and returned in its place,
        or None for a new array.

        On a GPU, feeds and `out` may be CUDA tensors. If a feed is one, so are the new outputs.

        `run_options` may be an `onnxruntime.RunOptions`. If its `terminate` is set, the run does not begin.
        """
        _check_arguments(output_names, input_feed)
        if run_options is not None and run_options.terminate:
            raise RunError("the run was not started, because run_options.terminate is set")
        names = list(output_names or (name for name, *_ in self._outputs))
        call = Call.among([*input_feed.values(), *(out if isinstance(out, list | tuple) else ())])
        if out is not None:
            check_out(out, len(names))
        try:
            if call is not None:
                return self._run_with(call, names, input_feed, out or [None] * len(names))
            outputs = self._run(names, input_feed)
        finally:
            _give_warnings()
        return outputs if out is None else deliver(names, outputs, out)

    def stream(self, state: Mapping[str, str] | None = None) -> Stream:
        """Start a series of runs that keeps state between them. A session may have many.

        `state` maps the name of each output that is kept to the input that it feeds in the next run. By
        default those are a decoder's `present.*` and `past_key_values.*`.
        """
        if state is not None and not isinstance(state, Mapping):
            raise TypeError(f"state is a {type(state).__name__}, but must map output names to input names")
        return Stream(self, self._native.stream(None if state is None else list(state.items())))

    def _run(self, names: Sequence[str], feeds: Mapping[str, Any]) -> list[Any]:
        return self._native.run(names, [(name, self._feed(name, value)) for name, value in feeds.items()])

    def _run_with(
        self, call: Call, names: Sequence[str], feeds: Mapping[str, Any], out: Sequence[Any]
    ) -> list[Any]:
        """Run where the feeds are, if that is the GPU and the model allows it, and otherwise from copies."""
        shared = [(name, call.share(f"input {name!r}", it)) for name, it in feeds.items() if is_cuda(it)]
        outputs: list[Any] | None = None
        if shared and len(shared) == len(feeds) and (forms := self._native.cuda_output_forms(names, shared)):
            targets: Sequence[_native.CudaTensor] = ()
            if all(given is None or is_cuda(given) for given in out):
                pairs = (call.output(given, *form) for given, form in zip(out, forms, strict=True))
                out, targets = zip(*pairs, strict=True)
            outputs = self._native.run_on_cuda(call.stream, names, shared, targets)
            if outputs == []:
                return list(out)
        if outputs is None:
            copies = {name: self._native.download(call.stream, tensor) for name, tensor in shared}
            outputs = self._run(names, {**feeds, **copies})
        return deliver_with(self._native, call, names, outputs, out, feeds)

    def _feed(self, name: str, value: Any) -> Array | list[Array] | Strings:
        dtype, is_sequence = self._types.get(name, (None, False))
        try:
            if is_sequence and isinstance(value, list | tuple):
                return [_tensor(item, dtype) for item in value]
            return numbers_or_strings(as_array(value)) if dtype == "string" else _tensor(value, dtype)
        except (TypeError, ValueError, OverflowError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"input {name!r}: {error}") from error


class Stream:
    """Runs of a session that keep state between them, as a decoder or a recurrent model needs.

    `Session.stream` makes one. State starts as zeros, and empty along an axis that grows. One thread at a
    time may use a stream.
    """

    def __init__(self, session: Session, native: _native.Stream) -> None:
        self._session, self._native, self._in_use = session, native, threading.Lock()
        kept = self.state
        self._other_outputs = [name for name, *_ in session._outputs if name not in kept]

    @property
    def state(self) -> dict[str, str]:
        """The input that each kept output feeds."""
        with self._alone():
            return dict(self._native.state())

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Input | Sequence[Input]]
    ) -> list[Any]:
        """Compute the named outputs, or all that are not state, and keep the new state.

        A state input that is fed takes the place of what was kept. A run that raises changes no state.
        """
        _check_arguments(output_names, input_feed)
        feeds = [(name, self._session._feed(name, value)) for name, value in input_feed.items()]
        with self._alone():
            try:
                outputs = self._native.begin(list(output_names or self._other_outputs), feeds)
            finally:
                _give_warnings()
            self._native.commit()
            return outputs

    def reset(self) -> None:
        """Forget the state, so that the next run is a first one."""
        with self._alone():
            self._native.reset()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        if not self._in_use.acquire(blocking=False):
            raise RuntimeError("the stream is in use by another thread; give each thread its own")
        try:
            yield
        finally:
            self._in_use.release()


def _check_arguments(output_names: object, input_feed: object) -> None:
    if isinstance(output_names, str):
        raise TypeError(f"output_names is the string {output_names!r}, but must be a list of names or None")
    if not isinstance(input_feed, Mapping):
        raise TypeError(f"input_feed is a {type(input_feed).__name__}, but must map input names to arrays")


def _give_warnings() -> None:
    """Warn the caller's caller of what the guard found in this thread's last run."""
    for message, is_overflow in _native.Session.take_warnings():
        warnings.warn(message, OverflowWarning if is_overflow else PrecisionWarning, stacklevel=3)


def _value_info(name: str, dtype: str | None, is_sequence: bool, shape: list[int | str | None]) -> ValueInfo:
    item = dtype if dtype and dtype.startswith("map(") else f"tensor({_ONNX_TYPES.get(dtype, dtype)})"
    return ValueInfo(name=name, type=f"seq({item})" if is_sequence else item, shape=list(shape))


def _tensor(value: Any, dtype: str | None) -> Array:
    """Python's own numbers and lists take the declared type, unless that would drop a fraction."""
    array = dense(as_array(value))
    _native.check_dtype(array.dtype)
    is_plain = type(value) in (int, float, list, tuple) and array.dtype.kind in "if"
    if is_plain and dtype is not None and ("float" in dtype or ("int" in dtype and array.dtype.kind == "i")):
        return np.array(array.tolist(), dtype)
    return array
