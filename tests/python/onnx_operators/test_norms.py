"""Normalisations, softmax and matrix products, in types, layouts and opsets beyond ONNX's suite."""

import numpy as np
import pytest

import halfwise
from support.models import arrays, assert_like_onnxruntime, assert_same, model, node, run

FLOATS = [(np.float16, 2e-3), (np.float32, 1e-5), (np.float64, 1e-12)]
EPSILON = float(np.float32(1e-5))


def standardised(x, axes, epsilon=EPSILON):
    x = x.astype(np.float64)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def check(nodes, feeds, expected, tolerance, opset=23):
    dtype = feeds["x"].dtype
    assert_same(run(model(nodes, feeds, opset=opset), feeds)[0], expected.astype(dtype), tolerance, tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), FLOATS)
@pytest.mark.parametrize("parameters", [(3, 9), (9,), (3, 1), (), (2, 1, 9), (1, 2, 3, 9), (4, 1, 1, 1)])
def test_row_norms_broadcast_their_parameters(dtype, tolerance, parameters):
    feeds = arrays(dtype, x=(4, 2, 3, 9), scale=parameters, bias=parameters)
    x, scale, bias = (value.astype(np.float64) for value in feeds.values())
    check(
        [node("LayerNormalization", "x scale bias", axis=2)],
        feeds,
        standardised(x, (2, 3)) * scale + bias,
        tolerance,
    )
    rms = np.sqrt((x * x).mean(-1, keepdims=True) + EPSILON)
    check([node("RMSNormalization", "x scale")], feeds, x / rms * scale, tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), FLOATS)
@pytest.mark.parametrize(("opset", "parameters"), [(18, 2), (21, 6)])
def test_group_norm_has_parameters_by_group_and_then_by_channel(dtype, tolerance, opset, parameters):
    feeds = arrays(dtype, x=(3, 6, 5), scale=parameters, bias=parameters)
    scale, bias = (np.repeat(feeds[name], 6 // parameters)[:, None] for name in ("scale", "bias"))
    expected = standardised(feeds["x"].reshape(3, 2, 15), 2).reshape(3, 6, 5) * scale + bias
    check([node("GroupNormalization", "x scale bias", num_groups=2)], feeds, expected, tolerance, opset)


@pytest.mark.parametrize("size", [1, 7])
@pytest.mark.parametrize(
    "norm",
    [
        node("InstanceNormalization", "c a b"),
        node("GroupNormalization", "c a b", num_groups=2),
        node("BatchNormalization", "c a b a b", "y mean variance", training_mode=1, momentum=0.7),
        node("LayerNormalization", "c s", "y mean inverse"),
        node("LpNormalization", "c", axis=1, p=1),
        node("MeanVarianceNormalization", "c", axes=[0, 1]),
    ],
)
def test_norms_after_a_convolution(norm, size):
    nodes, constants = [node("Conv", "x w", "c"), norm], arrays(w=(6, 3, 1, 1), a=6, b=6, s=size)
    assert_like_onnxruntime(nodes, arrays(x=(3, 3, size, size)), constants, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), FLOATS)
def test_batch_norm_of_old_opsets(dtype, tolerance):
    feeds = arrays(dtype, x=(5, 3, 4), a=(3, 4), b=(3, 4))
    feeds["v"] = np.abs(feeds["a"])
    x, a, b, v = (value.astype(np.float64) for value in feeds.values())
    check(
        [node("BatchNormalization", "x a b b v", spatial=0)],
        feeds,
        (x - b) / np.sqrt(v + EPSILON) * a + b,
        tolerance,
        7,
    )
    training = model(
        [node("BatchNormalization", "x a b b v", "y m1 v1 m2 v2", spatial=0, momentum=0.5)], feeds, opset=7
    )
    expected = [standardised(x, 0) * a + b, (b + x.mean(0)) / 2, (v + x.var(0)) / 2, x.mean(0), x.var(0)]
    assert_same(run(training, feeds), [value.astype(dtype) for value in expected], tolerance, tolerance)


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_in_float64(op_type, opset):
    feeds = arrays(np.float64, x=(2, 3, 4))
    assert_like_onnxruntime([node(op_type, "x", axis=1)], feeds, opset=opset, rtol=1e-13, atol=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("axis", [0, 1])
def test_log_softmax_keeps_the_digits_of_a_near_certainty(dtype, axis):
    feeds = {"x": 40 * np.eye(3, dtype=dtype)}
    (y,) = run(model([node("LogSoftmax", "x", axis=axis)], feeds), feeds)
    np.testing.assert_allclose(np.diag(y), -2 * np.exp(-40.0), rtol=1e-6)


@pytest.mark.parametrize(
    "dtype", [np.float16, np.float32, np.float64, np.int32, np.int64, np.uint32, np.uint64]
)
@pytest.mark.parametrize("is_constant", [False, True])
def test_products_of_every_shape(dtype, is_constant):
    random = np.random.default_rng(0)
    shapes = [
        ((5,), (5,)),
        ((2, 3, 5), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 7, 5), (5, 19)),
        ((7, 5), (1, 1, 5, 2)),
    ]
    shapes += [
        ((2, 1, 7, 5), (3, 5, 1)),
        ((2, 3, 0), (0, 4)),
        ((0, 3, 5), (5, 4)),
        ((3, 5), (5, 0)),
        ((3, 5), (0, 5, 2)),
    ]
    for pair in shapes:
        a, b = (random.integers(0, 9, shape).astype(dtype) for shape in pair)
        feeds, constants = ({"a": a}, {"b": b}) if is_constant else ({"a": a, "b": b}, {})
        assert_same(run(model([node("MatMul", "a b")], feeds, constants), feeds), [np.asarray(a @ b)], 0, 0)
    for flags, addend in zip(
        [(0, 0), (0, 1), (1, 0), (1, 1)] * 2,
        [(), (19,), (1, 19), (7, 1), (7, 19), (1,), (1, 1), (19,)],
        strict=True,
    ):
        a, b, c = (random.integers(0, 9, shape).astype(dtype) for shape in [(7, 10), (10, 19), addend])
        stored = {"a": a.T if flags[0] else a}, {"b": b.T if flags[1] else b, "c": np.asarray(c)}
        feeds, constants = stored if is_constant else (stored[0] | stored[1], {})
        gemm = node("Gemm", "a b c", transA=flags[0], transB=flags[1], alpha=0.5 + flags[0] / 2, beta=2.0)
        expected = (a @ b * (0.5 + flags[0] / 2) + 2 * c).astype(dtype)
        assert_same(run(model([gemm], feeds, constants), feeds), [expected], 0, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("is_constant", [False, True])
def test_gemm_with_a_batch_of_transposed_matrices(dtype, is_constant):
    x, rest = arrays(dtype, x=(3, 5, 4)), arrays(dtype, w=(5, 7), c=(1, 1, 7))
    feeds, constants = (x, rest) if is_constant else (x | rest, {})
    proto = model([node("Gemm", "x w c", transA=1)], feeds, constants, opset=29)
    assert_same(run(proto, feeds), [x["x"].swapaxes(1, 2) @ rest["w"] + rest["c"]])


def test_integer_products_are_exact_and_wrap():
    for dtype in (np.int64, np.uint64, np.int32):
        feeds = {"a": np.array([[np.iinfo(dtype).max - 2, 1]], dtype), "b": np.array([[1, 3], [1, 7]], dtype)}
        assert_same(run(model([node("MatMul", "a b")], feeds), feeds), [feeds["a"] @ feeds["b"]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(0, 4, 4), (2, 4, 0)])
def test_empty_inputs(dtype, shape):
    feeds = arrays(dtype, x=shape, c=4, s=shape[2])
    for norm in [
        node("LayerNormalization", "x s", "y mean"),
        node("InstanceNormalization", "x c c"),
        node("BatchNormalization", "x c c c c", "y mean variance", training_mode=1),
        node("LpNormalization", "x"),
        node("Softmax", "x"),
    ]:
        assert run(model([norm], feeds), feeds)[0].shape == shape


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (node("LayerNormalization", "x c"), r"the scale \[6\] cannot be broadcast to \[2, 6, 5\]"),
        (node("LayerNormalization", "x c", axis=3), "axis 3 is out of range"),
        (node("GroupNormalization", "x c c", num_groups=4), "6 channels cannot be split into 4 equal groups"),
        (node("GroupNormalization", "x c c", num_groups=-1), "num_groups is -1"),
        (node("InstanceNormalization", "x x c"), r"needs a scale of 6 values, but it is \[2, 6, 5\]"),
        (node("InstanceNormalization", "c c c"), r"the input \[6\] has no axis of channels"),
        (
            node("BatchNormalization", "x c c c x", training_mode=1),
            "6 channels, but the variance has 60 values",
        ),
        (node("LpNormalization", "x", p=3), "p is 3"),
        (node("MatMul", "x c"), "5 columns meet 6 rows"),
    ],
)
def test_misfits_are_named(bad, message):
    feeds = arrays(x=(2, 6, 5), c=6)
    with pytest.raises(halfwise.Error, match=message):
        run(model([bad], feeds), feeds)
