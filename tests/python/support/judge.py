"""Judges a float16 conversion with ONNX's checker and ONNX Runtime, and nothing of halfwise.

onnxruntime's CPU provider computes most float16 nodes in float32 and drops the casts between
them, which hides overflow. `Stepper` therefore gives each node a session of its own: a node may
compute in float32 inside, as GPU kernels mostly do, but what it hands on has its declared type.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

SIZEABLE = 128 * 128
PRODUCTS = {"Conv", "MatMul", "Gemm", "FusedConv", "FusedMatMul", "FusedGemm"}
FLOAT_BYTES = {
    TensorProto.DOUBLE: 8,
    TensorProto.FLOAT: 4,
    TensorProto.FLOAT16: 2,
    TensorProto.BFLOAT16: 2,
}


def session(model: str | bytes, optimise: bool = True) -> ort.InferenceSession:
    """Open a quiet, single-threaded CPU session."""
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class Tensors(list):
    """An ONNX sequence, which has an element type even when it is empty."""

    def __init__(self, items: Sequence[np.ndarray], element: int) -> None:
        super().__init__(items)
        self.element = element


class Stepper:
    """Runs a model one node at a time, so that every float16 value is really rounded."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = onnx.inliner.inline_local_functions(model) if model.functions else model
        self.sessions: dict[bytes, ort.InferenceSession] = {}
        #: For each Conv or MatMul run with a sizeable second operand: were both operands float16?
        self.sizeable_in_half: list[bool] = []
        #: How many casts between float16 and float32 were run.
        self.casts_run = 0

    def run(self, feeds: Mapping[str, np.ndarray]) -> list[Any]:
        """Return the model's outputs."""
        return self.graph(self.model.graph, {}, feeds)

    def graph(self, graph: onnx.GraphProto, outer: Mapping[str, Any], feeds: Mapping[str, Any]) -> list[Any]:
        """Run a graph that can see the values in `outer`."""
        values = {**outer, **{t.name: numpy_helper.to_array(t) for t in graph.initializer}, **feeds}
        for node in graph.node:
            control = node.domain == "" and node.op_type in ("If", "Loop", "Scan")
            results = self.control(node, values) if control else self.node(node, values)
            values.update(zip(filter(None, node.output), results, strict=True))
        return [values[output.name] for output in graph.output]

    def control(self, node: onnx.NodeProto, values: Mapping[str, Any]) -> list[Any]:
        """Run an If, a Loop or a forward Scan over the first axis."""
        attrs = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        args = [values[name] if name else None for name in node.input]
        if node.op_type == "If":
            return self.graph(attrs["then_branch" if args[0].item() else "else_branch"], values, {})

        def call(*inputs: Any) -> list[Any]:
            names = [value.name for value in attrs["body"].input]
            return self.graph(attrs["body"], values, dict(zip(names, inputs, strict=True)))

        steps: list[list[Any]] = []
        if node.op_type == "Loop":
            limit, going, *state = args
            going = np.array(True) if going is None else going
            while going.item() and (limit is None or len(steps) < limit.item()):
                going, *results = call(np.array(len(steps), np.int64), going, *state)
                state = results[: len(state)]
                steps.append(results[len(state) :])
        else:
            if any(any(value) for name, value in attrs.items() if name.startswith("scan_")):
                raise NotImplementedError("Scan with other axes or directions")
            state = args[: -attrs["num_scan_inputs"]]
            for rows in zip(*args[len(state) :], strict=True):
                results = call(*state, *map(np.asarray, rows))
                state = results[: len(state)]
                steps.append(results[len(state) :])
        return [*state, *map(np.stack, zip(*steps, strict=True))]

    def node(self, node: onnx.NodeProto, values: Mapping[str, Any]) -> list[Any]:
        """Run one plain node in a model of its own."""
        feeds = {name: values[name] for name in node.input if name}
        if node.op_type in PRODUCTS and feeds[node.input[1]].size >= SIZEABLE:
            self.sizeable_in_half.append(all(feeds[name].dtype == np.float16 for name in node.input[:2]))
        inputs = [
            helper.make_tensor_sequence_value_info(name, value.element, None)
            if isinstance(value, Tensors)
            else helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape
            )
            for name, value in feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        key = helper.make_model(
            helper.make_graph([node], "step", inputs, outputs),
            opset_imports=self.model.opset_import,
            ir_version=max(self.model.ir_version, 4),
        ).SerializeToString()
        if key not in self.sessions:
            self.sessions[key] = session(key, optimise=False)
        step = self.sessions[key]
        results = step.run(None, {k: list(v) if isinstance(v, Tensors) else v for k, v in feeds.items()})
        if node.op_type == "Cast":
            types = {feeds[node.input[0]].dtype.name, results[0].dtype.name}
            self.casts_run += types == {"float16", "float32"}
        for index, output in enumerate(step.get_outputs()):
            if output.type.startswith("seq(tensor("):
                element = output.type.removeprefix("seq(tensor(").rstrip(")").upper()
                results[index] = Tensors(results[index], TensorProto.DataType.Value(element))
        return results


def stored_bytes(tensors: Sequence[onnx.TensorProto], nodes: Sequence[onnx.NodeProto]) -> Iterator[int]:
    """Yield the size of each float initializer and Constant, subgraphs included."""
    for tensor in tensors:
        yield math.prod(tensor.dims) * FLOAT_BYTES.get(tensor.data_type, 0)
    for node in nodes:
        for attr in node.attribute:
            if attr.HasField("g"):
                yield from stored_bytes(attr.g.initializer, attr.g.node)
            elif node.op_type == "Constant":
                yield from stored_bytes([attr.t, attr.sparse_tensor.values], [])
                yield 4 * (len(attr.floats) + (attr.name == "value_float"))


def weight_bytes(model: onnx.ModelProto) -> int:
    """Count the bytes of float data that a model stores."""
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    return sum(stored_bytes(model.graph.initializer, nodes))


def interface(model: onnx.ModelProto, fed: Mapping[str, Any]) -> list[list[tuple[str, int]]]:
    """List input and output names and types. Initializers count as inputs only if they are fed."""
    weights = {tensor.name for tensor in model.graph.initializer} - set(fed)
    inputs = [value for value in model.graph.input if value.name not in weights]
    return [[(v.name, v.type.tensor_type.elem_type) for v in side] for side in (inputs, model.graph.output)]


def assert_close(expected: Sequence[np.ndarray], actual: Sequence[np.ndarray], tolerance: float) -> None:
    """Integers must be equal, and floats within a relative L2 distance wherever they should be finite."""
    for want, got in zip(expected, actual, strict=True):
        assert want.shape == got.shape
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want)
            continue
        finite = np.isfinite(want)
        want, got = want[finite].astype(np.float64), got[finite].astype(np.float64)
        assert np.linalg.norm(got - want) <= tolerance * np.linalg.norm(want)


def judge(source: Path, target: Path, feeds: Mapping[str, np.ndarray], tolerance: float = 1e-2) -> Stepper:
    """Assert that `target` is valid, has the interface of `source`, and gives its results."""
    onnx.checker.check_model(target, full_check=True)
    converted = onnx.load(target)
    assert interface(converted, feeds) == interface(onnx.load(source), feeds)
    session(str(target)).run(None, feeds)
    stepper = Stepper(converted)
    assert_close(session(str(source), optimise=False).run(None, feeds), stepper.run(feeds), tolerance)
    return stepper
