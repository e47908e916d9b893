"""ONNX's standard back-end interface. It needs the `onnx` package.

Keyword arguments go to `halfwise.Session`. The precision is "exact" unless they say otherwise, because the
interface promises the types that the model declares.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from halfwise import ModelError, Session

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

# ONNX's test runner passes its tolerances on to `prepare`.
_RUNNER_OPTIONS = ("rtol", "atol")


class _Prepared(BackendRep):
    def __init__(self, session: Session) -> None:
        self._session = session
        self._inputs = [value.name for value in session.get_inputs()]
        self._outputs = namedtupledict("Outputs", [value.name for value in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Run on a mapping from names, a list in the model's order, or the only input's array.

        The outputs can be indexed by position or by name.
        """
        return self._outputs(*self._session.run(None, _by_name(self._inputs, inputs), **kwargs))


class _Backend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Say whether models can run on `device`, which ONNX spells "CPU" or "CUDA:1"."""
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Say whether `prepare` accepts the model."""
        if not cls.supports_device(device):
            return False
        try:
            cls.prepare(model, device, **kwargs)
        except ModelError:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Load a model, to run it many times."""
        if not cls.supports_device(device):
            raise ValueError(f"the device {device!r} is not supported; it may be 'CPU'")
        options = {name: value for name, value in kwargs.items() if name not in _RUNNER_OPTIONS}
        return _Prepared(Session(model, **{"precision": "exact", **options}))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Run one node, at `opset_version` or else the newest. Its output types are inferred."""
        feeds = _by_name([name for name in node.input if name], inputs)
        graph = helper.make_graph(
            [node],
            node.op_type,
            [_declare(name, value) for name, value in feeds.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opset = kwargs.pop("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, opset)])
        return cls.run_model(model, feeds, device, **kwargs)


def _by_name(names: Sequence[str], inputs: Any) -> dict[str, Any]:
    if isinstance(inputs, Mapping):
        return dict(inputs)
    values = inputs if isinstance(inputs, Sequence) else [inputs]
    if len(values) != len(names):
        raise ValueError(f"{len(values)} inputs were given, but the model takes {list(names)}")
    return dict(zip(names, values, strict=True))


def _declare(name: str, value: Any) -> onnx.ValueInfoProto:
    if isinstance(value, list):
        if not value:
            raise ValueError(f"input {name!r} is an empty sequence, whose type cannot be known")
        element = helper.np_dtype_to_tensor_dtype(np.asarray(value[0]).dtype)
        return helper.make_tensor_sequence_value_info(name, element, None)
    array = np.asarray(value)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


supports_device = _Backend.supports_device
is_compatible = _Backend.is_compatible
prepare = _Backend.prepare
run_model = _Backend.run_model
run_node = _Backend.run_node
