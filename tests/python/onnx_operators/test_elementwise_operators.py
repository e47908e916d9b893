"""Elementwise operators in the types, opsets and layouts that ONNX's own suite leaves out."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import halfwise
from support.models import apply, assert_like_onnxruntime, assert_same, model, node, run, run_onnxruntime

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
FUNCTIONS = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish "
    "LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt "
    "Tan Tanh ThresholdedRelu"
)


def integers(dtype, shape, seed=0):
    limits = np.iinfo(dtype)
    values = np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)
    values.flat[:2] = limits.min, limits.max
    return values


@pytest.mark.parametrize("op_type", FUNCTIONS.split())
def test_functions_agree_across_the_float_types(op_type):
    x = np.arange(-96, 97, dtype=np.float32) / 16
    assert_like_onnxruntime([node(op_type, "x")], {"x": x})
    x = np.append(x, [np.nan, np.inf, -np.inf])
    exact = apply(op_type, x)
    for dtype, unit in [(np.float32, 2**-20), (np.float16, 2**-10), (bfloat16, 2**-7)]:
        assert_same(apply(op_type, x.astype(dtype)), exact.astype(dtype), rtol=unit, atol=1e-7)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operators_wrap_as_numpy_does(dtype):
    a, b = integers(dtype, (3, 1, 500)), integers(dtype, (2, 1), seed=1) | dtype(1)
    binary = {
        **{"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Mod": np.mod},
        **{"Min": np.minimum, "Max": np.maximum, "BitwiseXor": np.bitwise_xor},
        **{"Equal": np.equal, "Less": np.less, "GreaterOrEqual": np.greater_equal},
        "Div": lambda a, b: (a - np.fmod(a, b)) // b,
    }
    for op_type, function in binary.items():
        assert_same(apply(op_type, a, b), function(a, b))
    for op_type, function in {"Abs": np.abs, "Sign": np.sign, "BitwiseNot": np.invert}.items():
        assert_same(apply(op_type, a), function(a))
    counts = np.array([[0], [3], [7], [64], [100]], dtype)
    assert_same(apply("BitShift", a, counts, direction="LEFT", opset=28), a << counts)
    assert_same(apply("BitShift", a, counts, direction="RIGHT", opset=28), a >> counts)
    high = np.iinfo(dtype).max - 1
    assert_same(apply("Clip", a, dtype(3), dtype(high)), a.clip(3, high))


def test_integer_powers_are_exact():
    bases, exponents = np.array([3, -3, 1, -1, 2, 0]), np.array([39, 39, -5, -5, -1, 0], np.int32)
    assert apply("Pow", bases, exponents).tolist() == [3**39, -(3**39), 1, -1, 0, 1]


@pytest.mark.parametrize("exponent", [np.float32(2), np.int64(3), np.float32([[[0.5]]]), np.float64(-1.1)])
def test_constant_exponents(exponent):
    x = np.float32([[0.5, 2, 7]])
    assert_like_onnxruntime([node("Pow", "x e")], {"x": x}, {"e": exponent})


def test_a_sum_of_halves_is_rounded_once():
    terms = np.float16([[2048], [1], [1]])
    assert apply("Sum", *terms).tolist() == [2050]
    assert apply("Mean", *np.float16([[60000], [60000]])).tolist() == [60000]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_nan_passes_through_extremes(dtype):
    a, b = np.array([[np.nan, 1, 1], [1, np.nan, 2]], dtype)
    assert_same(apply("Min", a, b), np.minimum(a, b))
    assert_same(apply("Max", a, b, b), np.maximum(a, b))
    assert_same(apply("Clip", a, dtype(2), dtype(3)), a.clip(2, 3))


@pytest.mark.parametrize("dtype", [np.bool_, np.float16, np.float32, np.int64])
@pytest.mark.parametrize("shapes", [[(40, 40), (2, 3, 40, 40), ()], [(7, 1), (1, 5), (3, 1, 1)], [(0,)] * 3])
def test_where_broadcasts_all_three(dtype, shapes):
    condition, yes, no = (np.random.default_rng(len(shape)).integers(-2, 2, shape) for shape in shapes)
    inputs = condition > 0, np.asarray(yes, dtype), np.asarray(no, dtype)
    assert_same(apply("Where", *inputs), np.where(*inputs))


@pytest.mark.parametrize(
    "nodes",
    [
        [node("PRelu", "c slope")],
        [node("Pow", "c two"), node("Max", "y row c", "z")],
        [node("Less", "c row", "less"), node("Not", "less", "more"), node("Where", "more slope c")],
        [node("Cast", "c", "d", to=11), node("Tanh", "d", "t"), node("Sub", "d t")],
        [node("Clip", "c _ bound")],
    ],
)
@pytest.mark.parametrize("precision", ["exact", "f32"])
def test_after_a_convolution(nodes, precision):
    random = np.random.default_rng(0)
    shapes = {"x": (2, 3, 4, 5), "bound": (), "w": (6, 3, 1, 1), "slope": (6, 1, 1), "row": (5,)}
    constants = {name: np.float32(random.normal(size=shape)) for name, shape in shapes.items()}
    feeds = {name: np.asarray(constants.pop(name)) for name in ["x", "bound"]}
    proto = model([node("Conv", "x w", "c"), *nodes], feeds, constants | {"two": np.float32(2)})
    assert_same(run(proto, feeds, precision), run_onnxruntime(proto, feeds))


def test_clip_takes_attributes_before_opset_11():
    assert apply("Clip", np.float64([-5, 0, 5]), min=-1.0, opset=7).tolist() == [-1, 0, 5]


@pytest.mark.parametrize(
    ("op_type", "inputs", "message"),
    [
        ("Div", [[1], [0]], "integer division by zero"),
        ("Mod", [[1], [0]], "integer division by zero"),
        ("Pow", [[0], [-1]], "0 is raised to a negative power"),
        ("Add", [[1], [1.0]], "input 0 is int64, but input 1 is float64"),
        ("Sqrt", [[4]], "int64, but must be a floating-point type"),
        ("Max", [[1, 2], [1], [1, 2, 3]], r"\[2\] and \[1\] and \[3\] cannot be broadcast"),
        ("PRelu", [[1.0], [1.0, 2.0]], r"slope \[2\] cannot be broadcast to the input \[1\]"),
        ("Clip", [[1.0], [1.0, 2.0]], "min must be one value, but has 2"),
    ],
)
def test_errors_name_the_values(op_type, inputs, message):
    with pytest.raises(halfwise.Error, match=f"{op_type}.*{message}"):
        apply(op_type, *inputs)
