"""Ordinary float32 models on which half precision goes wrong, each with the feeds of one session."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

TOLERANCE = 5e-3
WIDTH = 512
Feeds = dict[str, np.ndarray]


@dataclass
class Case:
    model: bytes | Path
    runs: list[Feeds]
    converted: dict[str, Any] | None = (
        None  # if given, the session opens what `convert` writes with these options
    )
    options: dict[str, Any] = field(default_factory=dict)
    warm_ups: int = 0  # the first runs, whose results nobody reads


class Net:
    """`net.Add(a, b)` adds a node. Arrays and numbers become initializers."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def __getattr__(self, op_type: str) -> Callable[..., str]:
        def add(*inputs: str | ArrayLike, **attributes: Any) -> str:
            name = f"{op_type}_{len(self.nodes)}"
            self.nodes.append(
                helper.make_node(op_type, [*map(self.value, inputs)], [name], name, **attributes)
            )
            return name

        return add

    def value(self, value: str | ArrayLike) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.weights.append(numpy_helper.from_array(array, f"weight_{len(self.weights)}"))
        return self.weights[-1].name

    def normal(self, *shape: int) -> np.ndarray:
        return self.rng.standard_normal(shape)

    def matrix(self, rows: int = WIDTH, columns: int = WIDTH) -> np.ndarray:
        return self.normal(rows, columns) / rows**0.5

    def head(self, x: str, width: int = WIDTH) -> str:
        """Two sizeable layers that are safe in half precision."""
        return self.MatMul(self.Relu(self.MatMul(x, self.matrix(width))), self.matrix())

    def case(self, output: str, *xs: np.ndarray, dtype: type = np.float32, **rest: Any) -> Case:
        """A case whose input is called x and is fed each of `xs` in turn."""
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        x = helper.make_tensor_value_info("x", element, ["rows", *xs[0].shape[1:]])
        graph = helper.make_graph(self.nodes, "case", [x], [onnx.ValueInfoProto(name=output)], self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)
        model = onnx.shape_inference.infer_shapes(model)
        return Case(model.SerializeToString(), [{"x": value.astype(dtype)} for value in xs], **rest)


# Bits lost inside the range


def scaler_after_a_cast(net: Net) -> Case:
    x = net.Div(net.Sub(net.Cast("x", to=onnx.TensorProto.FLOAT), 48.85), 0.03)
    return net.case(net.head(x), 48.85 + 0.03 * net.normal(16, WIDTH), dtype=np.float64)


def scaler_folded_into_the_weights(net: Net) -> Case:
    weight = net.matrix() / 3
    return net.case(net.head(net.Gemm("x", weight, -990 * weight.sum(0))), 990 + 3 * net.normal(16, WIDTH))


def difference_by_convolution(net: Net) -> Case:
    steps = net.Flatten(net.Conv("x", np.array([[[-1.0, 1.0]]])))
    return net.case(net.head(steps), 288 + 0.05 * net.normal(4, 1, WIDTH + 1).cumsum(-1))


def product_before_a_sine(net: Net) -> Case:
    return net.case(net.head(net.Sin(net.MatMul("x", 60 * net.normal(3, WIDTH)))), net.rng.random((16, 3)))


def product_before_a_sampling_grid(net: Net) -> Case:
    points = np.stack([np.linspace(-1, 1, 1024), np.zeros(1024), np.ones(1024)], -1)[None, None]
    picture = np.sin(0.5 * np.arange(1024)).reshape(1, 1, 1, -1)
    warped = net.GridSample(picture, net.MatMul(points, "x"), align_corners=1)
    return net.case(warped, np.array([[[0.93, 0], [0, 1], [0.02, 0]]]))


def probabilities_pooled_before_a_log(net: Net) -> Case:
    pooled = net.MatMul(net.Softmax(net.MatMul("x", 6 * net.matrix())), np.repeat(np.eye(WIDTH // 2), 2, 0))
    return net.case(net.Log(pooled), net.normal(16, WIDTH))


def nearest_centre(net: Net) -> Case:
    centres = 10 + net.normal(WIDTH, 32)
    distances = net.Gemm("x", centres, (centres**2).sum(1), alpha=-2.0, transB=1)
    return net.case(net.ArgMin(distances, axis=1), 10 + net.normal(200, 32))


def log_power(net: Net) -> str:
    return net.head(net.Log(net.Add(net.MatMul(net.Mul("x", "x"), np.abs(net.matrix())), 1e-12)))


def quiet_sound_after_loud(net: Net) -> Case:
    return net.case(
        log_power(net), *[0.3 * net.normal(8, WIDTH) for _ in range(20)], 3e-5 * net.normal(8, WIDTH)
    )


def real_input_after_a_warm_up(net: Net) -> Case:
    weight = net.matrix() / 3
    y = net.head(net.Gemm("x", weight, -990 * weight.sum(0)))
    return net.case(y, *[np.zeros((16, WIDTH))] * 5, 990 + 3 * net.normal(16, WIDTH), warm_ups=5)


def verified_file_is_narrowed_again(net: Net) -> Case:
    faint = (5e-5 * net.normal(8, WIDTH)) ** 2
    y = net.Log(net.Clip(net.MatMul("x", np.abs(net.matrix())), 1e-12))
    return net.case(y, faint, converted={"calibration": {"x": faint.astype(np.float32)}})


# Overflow


def converted_file_overflows_again_and_again(net: Net) -> Case:
    usual = net.normal(8, WIDTH)
    return net.case(
        net.head("x"), *[usual * 1e5] * 3, converted={"calibration": {"x": usual.astype(np.float32)}}
    )


def float16_file_asked_for_bfloat16(net: Net) -> Case:
    y = net.Tanh(net.Mul(net.ReduceSumSquare("x", axes=[1]), 1e-6))
    return net.case(
        y, 30 * net.normal(8, WIDTH), converted={"force_half": "*"}, options={"precision": "bf16"}
    )


def infinity_in_another_row(net: Net) -> Case:
    x = net.normal(2, WIDTH) * [[1], [5e3]]
    x[0, 0] = np.inf
    return net.case(net.head(net.MatMul("x", 20 * net.matrix())), x)


def stored_infinite_bias(net: Net) -> Case:
    bias = np.where(np.arange(WIDTH) < 4, -np.inf, 0)
    return net.case(net.Softmax(net.Gemm("x", 300 * net.matrix(), bias)), 300 * net.normal(4, WIDTH))


def dequantised_weights(net: Net) -> Case:
    weight = net.DequantizeLinear(net.rng.integers(-127, 127, (WIDTH, WIDTH), np.int8), 1000.0)
    return net.case(net.MatMul("x", weight), 1e-3 * net.normal(4, WIDTH))


# Wrong in float32 too


def nearest_resize_at_a_tie(net: Net) -> Case:
    """Outputs 3, 10 and 17 of 21 fall exactly between two of the 18 inputs, and must take the lower."""
    return net.case(
        net.Resize("x", "", "", np.array([1, 1, 21]), mode="nearest"), np.arange(18.0).reshape(1, 1, -1)
    )


def distance(got: np.ndarray, want: np.ndarray) -> float:
    """The worst row's relative L2 error. A row that is not finite in float32 is passed over."""
    if got.shape != want.shape or (want.dtype.kind != "f" and (got != want).any()):
        return np.inf
    got, want = (np.atleast_2d(a).astype(np.float64).reshape(len(np.atleast_2d(a)), -1) for a in (got, want))
    rows = np.isfinite(want).all(1)
    errors = np.linalg.norm(got[rows] - want[rows], axis=1) / np.linalg.norm(want[rows], axis=1).clip(1e-30)
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max(initial=0))


CASES = [
    scaler_after_a_cast,
    scaler_folded_into_the_weights,
    difference_by_convolution,
    product_before_a_sine,
    product_before_a_sampling_grid,
    probabilities_pooled_before_a_log,
    nearest_centre,
    quiet_sound_after_loud,
    real_input_after_a_warm_up,
    verified_file_is_narrowed_again,
    converted_file_overflows_again_and_again,
    float16_file_asked_for_bfloat16,
    infinity_in_another_row,
    stored_infinite_bias,
    dequantised_weights,
    nearest_resize_at_a_tie,
]
