"""Builds float32 models with random weights, and draws their inputs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import TensorProto, helper, numpy_helper

ROWS = 8
WIDTH = 128
CHANNELS = 48
MATRIX = (ROWS, WIDTH)
IMAGE = (1, CHANNELS, 4, 4)
DOUBLED_IMAGE = (1, CHANNELS, 8, 8)
FLOAT32_MIN = float(np.finfo(np.float32).min)

Shape = Sequence[int | str]
Draw = Callable[[np.random.Generator], ArrayLike]


class Net:
    """A graph under construction. Values are passed around by name."""

    def __init__(self, rng: np.random.Generator, ids: itertools.count[int] | None = None) -> None:
        self.rng = rng
        self.ids = itertools.count() if ids is None else ids
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self.functions: list[onnx.FunctionProto] = []
        self.draws: dict[str, Draw] = {}

    def fresh(self, stem: str) -> str:
        """Return a name used nowhere else in the model."""
        return f"{stem}_{next(self.ids)}"

    def input(
        self,
        name: str = "x",
        shape: Shape = MATRIX,
        draw: Draw | None = None,
        dtype: DTypeLike = np.float32,
    ) -> str:
        """Declare an input. It is standard normal unless `draw` says otherwise."""
        sample = draw or (lambda rng: rng.standard_normal(shape))
        self.draws[name] = lambda rng: np.asarray(sample(rng), dtype)
        self.inputs.append(value_info(name, shape, dtype))
        return name

    def output(self, name: str, shape: Shape = MATRIX, dtype: DTypeLike = np.float32) -> str:
        """Declare a value to be an output."""
        self.outputs.append(value_info(name, shape, dtype))
        return name

    def const(self, value: ArrayLike, dtype: DTypeLike = np.float32, name: str = "") -> str:
        """Add an initializer."""
        name = name or self.fresh("const")
        self.initializers.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def ints(self, value: ArrayLike) -> str:
        """Add an int64 initializer."""
        return self.const(value, np.int64)

    def multi(self, op_type: str, inputs: Sequence[str], count: int, **attrs: Any) -> list[str]:
        """Add a node with `count` outputs."""
        outputs = [self.fresh(op_type.lower()) for _ in range(count)]
        self.nodes.append(helper.make_node(op_type, inputs, outputs, self.fresh(op_type), **attrs))
        return outputs

    def op(self, op_type: str, *inputs: str, out: str = "", **attrs: Any) -> str:
        """Add a node with one output, called `out` if that is given."""
        self.multi(op_type, inputs, 1, **attrs)
        if out:
            self.nodes[-1].output[0] = out
        return self.nodes[-1].output[0]

    def matrix(self, rows: int = WIDTH, columns: int = WIDTH, gain: float = 1.0) -> np.ndarray:
        """Draw a weight matrix that multiplies the scale of its input by `gain`."""
        return (gain * self.rng.standard_normal((rows, columns)) / rows**0.5).astype(np.float32)

    def dense(self, x: str, out: str = "") -> str:
        """Add a sizeable MatMul that keeps the shape and scale of its input."""
        return self.op("MatMul", x, self.const(self.matrix()), out=out)

    def conv(self, x: str) -> str:
        """Add a sizeable 3x3 Conv that keeps the shape and roughly the scale of its input."""
        weight = self.matrix(CHANNELS * 9, CHANNELS).T.reshape(CHANNELS, CHANNELS, 3, 3)
        return self.op("Conv", x, self.const(weight), kernel_shape=[3, 3], pads=[1, 1, 1, 1])

    def scale(self, x: str, factor: ArrayLike) -> str:
        """Multiply by a constant."""
        return self.op("Mul", x, self.const(factor))

    def row_mean(self, x: str) -> str:
        """Average over the last axis (opset 17 and earlier)."""
        return self.op("ReduceMean", x, axes=[-1])

    def to_float(self, x: str, out: str = "") -> str:
        """Cast to float32."""
        return self.op("Cast", x, to=TensorProto.FLOAT, out=out)

    def body(self) -> Net:
        """Start a subgraph or a function body."""
        return Net(self.rng, self.ids)

    def graph(self) -> onnx.GraphProto:
        """Return what has been built."""
        name = self.fresh("graph")
        return helper.make_graph(self.nodes, name, self.inputs, self.outputs, self.initializers)

    def define(self, name: str, body: Net, inputs: Sequence[str], output: str) -> None:
        """Turn `body` into an opset 17 function in the domain `local`."""
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
        self.functions.append(helper.make_function("local", name, inputs, [output], body.nodes, opsets))

    def model(self, opset: int = 17) -> onnx.ModelProto:
        """Return the model, in the oldest format that has `opset`."""
        opsets = [helper.make_opsetid("", opset)]
        ir_version = helper.find_min_ir_version_for(opsets)
        graph = self.graph()
        if ir_version < 4:  # Before IR 4, every initializer is also a graph input.
            graph.input.extend(
                helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in self.initializers
            )
        domains = {item.domain for item in [*self.nodes, *self.functions]} - {""}
        opsets += [helper.make_opsetid(domain, 1) for domain in sorted(domains)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version, functions=self.functions)

    def sample(self) -> dict[str, np.ndarray]:
        """Draw the inputs of one run."""
        return {name: draw(self.rng) for name, draw in self.draws.items()}

    def save(self, folder: Path, opset: int = 17, external_data: bool = False) -> Path:
        """Check the model, and write it into `folder`."""
        model, path = self.model(opset), folder / "model.onnx"
        onnx.checker.check_model(model, full_check=True)
        onnx.save(model, path, save_as_external_data=external_data, location="model.data")
        return path


def value_info(name: str, shape: Shape, dtype: DTypeLike) -> onnx.ValueInfoProto:
    """Describe a tensor."""
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, shape)


def loop_body(net: Net) -> Net:
    """Start a Loop body whose iteration and condition inputs and condition output are in place."""
    body = net.body()
    body.input(net.fresh("iteration"), (), dtype=np.int64)
    condition = body.input(net.fresh("condition"), (), dtype=bool)
    body.output(body.op("Identity", condition), (), bool)
    return body


def batch_norm(net: Net, x: str, variance: np.ndarray, epsilon: float = 1e-5) -> str:
    """Add a BatchNormalization whose running statistics have the given variance."""
    gamma = net.const(net.rng.uniform(0.5, 1.5, CHANNELS))
    beta = net.const(net.rng.normal(0, 0.1, CHANNELS))
    mean = net.const(net.rng.normal(0, 0.1 * np.sqrt(variance)))
    return net.op("BatchNormalization", x, gamma, beta, mean, net.const(variance), epsilon=epsilon)
