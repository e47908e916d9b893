"""Quantisation and integer products."""

import numpy as np
import onnx
import pytest

import halfwise
from support.models import (
    apply,
    assert_like_onnxruntime,
    assert_same,
    model,
    node,
    normal,
    run,
    run_onnxruntime,
)


def draw(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.asarray(np.random.default_rng(sum(shape)).integers(limits.min, limits.max + 1, shape, dtype))


def steps(*shape):
    """Draw powers of two, so that every order of operations gives the same bits."""
    return np.asarray(2.0 ** (draw(np.uint8, *shape) % 4) / 64, np.float32)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((), {}),
        ((6,), {}),
        ((5,), {"axis": -1}),
        ((2, 2, 4, 5), {"block_size": 3}),
        ((2, 6, 4, 3), {"axis": 3, "block_size": 2}),
    ],
)
def test_a_round_trip_after_a_convolution(dtype, shape, attributes):
    nodes = [
        node("Conv", "x w", "c"),
        node("QuantizeLinear", "c scale zero", "q", **attributes),
        node("DequantizeLinear", "q scale zero", **attributes),
    ]
    constants = {"w": steps(6, 3, 1, 1), "scale": steps(*shape), "zero": draw(dtype, *shape)}
    assert_like_onnxruntime(nodes, {"x": draw(np.int8, 2, 3, 4, 5) / np.float32(4)}, constants, "q y")


def test_the_precision_of_the_division_can_be_chosen():
    inputs = np.float32([2049, 3001]), np.float32(1), np.int16(0)
    assert apply("QuantizeLinear", *inputs).tolist() == [2049, 3001]
    assert apply("QuantizeLinear", *inputs, precision=onnx.TensorProto.FLOAT16, opset=23).tolist() == [
        2048,
        3000,
    ]


@pytest.mark.parametrize("x", [draw(np.int16, 3, 999) / 7, [1, 2], [-3], [0, 0]])
def test_dynamic_quantization(x):
    assert_like_onnxruntime([node("DynamicQuantizeLinear", "x", "y scale zero")], {"x": np.float32(x)})


@pytest.mark.parametrize(
    "shapes",
    [
        [(2, 37, 301), (301, 50), (), (50,)],
        [(5, 7), (7, 3), (5,), (1,)],
        [(2, 1, 5, 7), (3, 7, 4), (2, 1, 5, 1), (3, 1, 4)],
        [(7,), (2, 7, 3), (), ()],
        [(2, 7), (7,), (), ()],
        [(2, 0), (0, 3), (), ()],
    ],
)
@pytest.mark.parametrize("types", [(np.uint8, np.int8), (np.int8, np.uint8)])
@pytest.mark.parametrize("constant", [False, True])
def test_integer_products_are_exact(shapes, types, constant):
    a, b, a_zero, b_zero = (draw(dtype, *shape) for dtype, shape in zip(types * 2, shapes, strict=True))
    expected = (np.int32(a) - (a_zero[:, None] if a_zero.ndim == 1 else a_zero)) @ (np.int32(b) - b_zero)
    feeds = {"a": a, "a_zero": a_zero, "b_zero": b_zero} | ({} if constant else {"b": b})
    proto = model([node("MatMulInteger", "a b a_zero b_zero")], feeds, {"b": b} if constant else {})
    assert_same(run(proto, feeds), [expected])


def quantized_layer(scale_shape):
    """A layer as ONNX Runtime's quantiser writes it, with a residual and an activation after it."""
    nodes = [
        node("DynamicQuantizeLinear", "x", "q step zero"),
        node("Mul", "step scale", "factor"),
        node("MatMulInteger", "q w zero w_zero", "sums"),
        node("Cast", "sums", "floats", to=onnx.TensorProto.FLOAT),
        node("Mul", "floats factor", "scaled"),
        node("Add", "bias scaled", "biased"),
        node("Add", "biased x", "sum"),
        node("Relu", "sum"),
    ]
    constants = {"w": draw(np.int8, 70, 70) // 2, "w_zero": np.int8(0), "bias": normal(70)}
    return nodes, constants | {"scale": steps(*scale_shape)}


@pytest.mark.parametrize("scale_shape", [(), (70,), (70, 1), (2, 1, 1)])
@pytest.mark.parametrize("precision", ["exact", "f32", "f16"])
def test_a_dynamically_quantized_layer_is_computed_in_float32(scale_shape, precision):
    nodes, constants = quantized_layer(scale_shape)
    feeds = {"x": normal(2, 70, 70)}
    proto = model(nodes, feeds, constants)
    assert_same(run(proto, feeds, precision), run_onnxruntime(proto, feeds))


@pytest.mark.parametrize("columns", [(), (20,)])
@pytest.mark.parametrize("optional", [False, True])
def test_onnxruntimes_fused_products(columns, optional):
    constants = {"b": draw(np.int8, 9, 20) // 2, "bs": steps(*columns), "bz": draw(np.int8, *columns) // 8}
    constants |= {"as": steps(), "az": np.uint8(100), "bias": normal(20)}
    for op_type, inputs, rest, a in [
        ("DynamicQuantizeMatMul", "a b bs", " bz bias", normal(2, 5, 9)),
        ("MatMulIntegerToFloat", "a b as bs", " az bz bias", draw(np.uint8, 2, 5, 9)),
    ]:
        nodes = [node(op_type, inputs + rest * optional, domain="com.microsoft")]
        assert_like_onnxruntime(nodes, {"a": a}, constants)


def test_a_very_deep_integer_convolution_is_exact():
    x = draw(np.uint8, 1, 1 << 19, 1) % 16
    assert apply("ConvInteger", x, x).item() == (x.astype(np.int64) ** 2).sum()


def test_a_linear_product_with_a_scale_for_each_column():
    constants = {"as": steps(), "az": draw(np.uint8), "b": draw(np.int8, 9, 20) // 2, "bs": steps(20)}
    constants |= {"bz": np.zeros(20, np.int8), "ys": np.float32(1), "yz": np.uint8(100)}
    nodes = [node("QLinearMatMul", "a as az b bs bz ys yz")]
    assert_like_onnxruntime(nodes, {"a": draw(np.uint8, 2, 5, 9)}, constants, opset=10)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("QuantizeLinear", [steps(2, 3), steps(2)], {}, r"scale \[2\] does not fit axis 1 of .* \[2, 3\]"),
        ("QuantizeLinear", [steps(2, 5), steps(2, 2)], {"block_size": 2}, r"blocks of 2 needs \[2, 3\]"),
        ("DequantizeLinear", [draw(np.int8, 2), steps(), draw(np.uint8)], {}, "zero point is uint8"),
        ("MatMulInteger", [draw(np.int8, 2, 3)] * 2, {}, r"\[2, 3\] cannot be multiplied by \[2, 3\]"),
        ("MatMulInteger", [*[draw(np.int8, 2, 2)] * 2, draw(np.int8, 3)], {}, r"input 2 is \[3\]"),
    ],
)
def test_errors_name_the_values(op_type, inputs, attributes, message):
    with pytest.raises(halfwise.Error, match=f"{op_type}.*{message}"):
        apply(op_type, *inputs, **attributes)


def test_from_opset_23_the_division_has_the_type_of_the_scale():
    x, scale, zero = np.float16([0.25, 0.45]), np.float16(0.1), np.int8(0)
    assert apply("QuantizeLinear", x, scale, zero, opset=21).tolist() == [3, 5]
    assert apply("QuantizeLinear", x, scale, zero, opset=23).tolist() == [2, 4]
