"""Convolutions other than the plain one, and pools."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import halfwise
from support.models import assert_like_onnxruntime, assert_same, model, node, normal, run, run_onnxruntime


def assert_float64_agrees(nodes, feeds, constants=None, opset=22):
    """Float32 matches ONNX Runtime, and float64 matches that."""
    constants = constants or {}
    expected = run_onnxruntime(model(nodes, feeds, constants, opset=opset), feeds)
    for dtype in (np.float32, np.float64):

        def cast(value, dtype=dtype):
            return value.astype(dtype) if value.dtype.kind == "f" else value

        fed, fixed = ({name: cast(value) for name, value in group.items()} for group in (feeds, constants))
        assert_same(run(model(nodes, fed, fixed, opset=opset), fed), list(map(cast, expected)), 1e-4, 1e-4)


@pytest.mark.parametrize("seed", range(60))
def test_conv_transpose(seed):
    random = np.random.default_rng(seed)
    rank, groups = seed % 3 + 1, [1, 1, 2, 6][seed % 4]
    kernel, strides, dilations = (random.integers(1, most, rank) for most in (5, 4, 3))
    lens, extra = random.integers(3, 6, rank), random.integers(0, strides)
    attributes = {"group": groups, "strides": strides.tolist(), "dilations": dilations.tolist()}
    full = (lens - 1) * strides + (kernel - 1) * dilations + 1
    if seed % 5 == 0:
        attributes["output_shape"] = (full - random.integers(0, 3, rank)).tolist()
    elif seed % 5 == 1 and (full >= lens * strides).all():
        attributes["auto_pad"] = ["SAME_UPPER", "SAME_LOWER"][seed % 2]
    else:
        attributes |= {"pads": random.integers(0, 2, 2 * rank).tolist(), "output_padding": extra.tolist()}
    outputs = 1 if groups == 6 else 3
    weights = {"w": normal(6, outputs, *kernel), "b": normal(groups * outputs)}
    feeds, constants = (weights, {}) if seed % 7 == 0 else ({}, weights)
    nodes = [node("ConvTranspose", "x w b", **attributes)]
    assert_float64_agrees(nodes, {"x": normal(2, 6, *lens)} | feeds, constants, opset=[9, 22][seed % 2])


@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-5), ("f16", 1e-2)])
def test_conv_transpose_takes_a_residual_and_an_activation(precision, tolerance):
    nodes = [
        node("ConvTranspose", "x w", "up", strides=[2, 2], pads=[1] * 4, output_padding=[1, 1]),
        node("Add", "up skip", "sum"),
        node("LeakyRelu", "sum"),
    ]
    feeds = {"x": normal(1, 4, 5, 6), "skip": normal(1, 9, 10, 12)}
    proto = model(nodes, feeds, {"w": normal(4, 9, 3, 3)})
    assert_same(run(proto, feeds, precision), run_onnxruntime(proto, feeds), tolerance, tolerance)


WINDOW = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
OVERHANG = {"kernel_shape": [2], "strides": [2], "dilations": [2], "pads": [1, 0]}


@pytest.mark.parametrize(
    "tested",
    [
        node("Conv", "x w", group=2, dilations=[1, 2], **WINDOW),
        node("MaxPool", "x", "y i", ceil_mode=1, dilations=[1, 2], **WINDOW),
        node("MaxPool", "x", "y i", storage_order=1, **WINDOW),
        node("AveragePool", "x", ceil_mode=1, **WINDOW),
        node("AveragePool", "x", count_include_pad=1, **WINDOW),
        node("AveragePool", "x", ceil_mode=1, count_include_pad=1, **WINDOW),
        node("LpPool", "x", p=3, **WINDOW),
        node("GlobalMaxPool", "x"),
        node("GlobalAveragePool", "x"),
        node("GlobalLpPool", "x"),
        node("LRN", "x", size=3, alpha=0.5),
        node("LRN", "x", size=11, alpha=0.5, beta=0.6, bias=2.0),
    ],
    ids=lambda tested: tested.op_type,
)
def test_windows(tested):
    assert_float64_agrees([tested], {"x": normal(2, 4, 8, 7)}, {"w": normal(6, 2, 3, 2)}, opset=21)


def test_float64_keeps_its_bits():
    feeds = {"x": np.array([[[1, 2**-40]]]), "w": np.ones((1, 1, 2))}
    assert run(model([node("Conv", "x w")], feeds), feeds)[0].item() == 1 + 2**-40


def test_unpooling_puts_maxima_back():
    window = {"kernel_shape": [2, 2, 2], "strides": [2, 2, 2]}
    nodes = [node("MaxPool", "x", "pooled i", **window), node("MaxUnpool", "pooled i", **window)]
    assert_like_onnxruntime(nodes, {"x": normal(2, 3, 4, 6, 2)})


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_max_pool_of_bytes(dtype):
    feeds = {"x": (normal(2, 9, 6, 5) * 50).astype(np.int64).astype(dtype)}
    assert_like_onnxruntime([node("MaxPool", "x", "y i", **WINDOW)], feeds)


def test_integer_convolution_is_exact_beyond_float32():
    random = np.random.default_rng(0)
    x, w = (random.integers(200, 256, shape, np.uint8) for shape in [(1, 300, 4, 4), (3, 300, 3, 3)])
    constants = {"w": w, "x_zero": np.uint8(1), "w_zero": np.array([0, 3, 255], np.uint8)}
    proto = model([node("ConvInteger", "x w x_zero w_zero", pads=[1] * 4)], {"x": x}, constants)
    (expected,) = ReferenceEvaluator(proto).run(None, {"x": x})
    assert expected.max() > 2**26
    assert_same(run(proto, {"x": x}), [expected])


@pytest.mark.parametrize(("dtype", "groups"), [(np.uint8, 1), (np.int8, 2), (np.uint8, 8)])
def test_qlinear_conv(dtype, groups):
    random = np.random.default_rng(groups)
    constants = {
        "xs": np.float32(0.02),
        "xz": dtype(7),
        "w": random.integers(-60, 60, (8, 8 // groups, 3, 2), np.int8),
        "ws": random.uniform(0.01, 0.02, 8).astype(np.float32),
        "wz": np.zeros(8, np.int8),
        "ys": np.float32(0.05),
        "yz": dtype(31),
        "b": random.integers(-999, 999, 8, np.int32),
    }
    feeds = {"x": random.integers(0, 256, (2, 8, 6, 5)).astype(dtype)}
    nodes = [node("QLinearConv", "x " + " ".join(constants), group=groups, **WINDOW)]
    assert_like_onnxruntime(nodes, feeds, constants)


@pytest.mark.parametrize("inputs", ["x w offset", "x w offset b mask"])
def test_deform_conv(inputs):
    feeds = {"x": normal(2, 20, 8, 7), "offset": normal(2, 24, 4, 7) * 2, "mask": normal(2, 12, 4, 7)}
    nodes = [node("DeformConv", inputs, group=2, offset_group=2, **WINDOW)]
    assert_float64_agrees(nodes, feeds, {"w": normal(6, 10, 3, 2), "b": normal(6)})


def test_col2im():
    constants = {"image": np.array([8, 7]), "block": np.array([3, 2])}
    nodes = [node("Col2Im", "x image block", strides=[2, 1], pads=[1, 0, 1, 1])]
    assert_float64_agrees(nodes, {"x": normal(2, 18, 28)}, constants)


def test_causal_convolution_streams():
    nodes = [node("CausalConvWithState", "x w b past", "y present", activation="silu", dilation=2)]
    x, past = normal(2, 9, 7), np.zeros((2, 9, 4), np.float32)
    proto = model(nodes, {"x": x, "past": past}, {"w": normal(9, 1, 3), "b": normal(9)}, opset=29)
    expected, pieces = ReferenceEvaluator(proto).run(None, {"x": x, "past": past}), []
    for piece in np.split(x, [1, 1, 6], axis=2):
        y, past = run(proto, {"x": piece, "past": past})
        pieces.append(y)
    assert_same([np.concatenate(pieces, axis=2), past], expected)


def test_an_empty_batch():
    feeds = {"x": normal(0, 2, 3)}
    proto = model([node("ConvTranspose", "x w", strides=[2])], feeds, {"w": normal(2, 5, 4)})
    assert run(proto, feeds)[0].shape == (0, 5, 8)


@pytest.mark.parametrize(
    ("tested", "message"),
    [
        (node("ConvTranspose", "x wrong"), r"has 2 channels, but the weight \[3, 2, 2\] expects 3"),
        (node("ConvTranspose", "x w", pads=[9, 9]), r"padding \[9, 9\] leave no output on axis 2"),
        (node("ConvTranspose", "x w", output_padding=[1]), r"output_padding \[1\] must be less"),
        (node("ConvTranspose", "x w", group=0), "group is 0"),
        (node("DeformConv", "x w x"), r"the offset is \[1, 2, 3\], but must be \[1, 2, 2\]"),
        (node("MaxUnpool", "x i", kernel_shape=[2]), "index 8 is out of range for an output of 8"),
        (node("LpPool", "x", kernel_shape=[2], p=0), "p is 0"),
        (node("AveragePool", "x", ceil_mode=1, count_include_pad=1, **OVERHANG), "disagree on the divisor"),
    ],
)
def test_misfits_are_named(tested, message):
    feeds = {"x": normal(1, 2, 3)}
    constants = {"w": normal(2, 2, 2), "wrong": normal(3, 2, 2), "i": np.full((1, 2, 3), 8)}
    with pytest.raises(halfwise.Error, match=message):
        run(model([tested], feeds, constants), feeds)


@pytest.mark.parametrize(
    ("precision", "weight", "value", "tolerance"),
    [("bf16", 1e-28, 1e28, 1e-2), ("bf16", 1e26, 1e-26, 1e-2), ("f32", 1e-3, 1e35, 1e-5)],
)
def test_winograd_keeps_the_range_of_its_type(precision, weight, value, tolerance):
    feeds = {"x": normal(1, 32, 28, 28) * value}
    proto = model([node("Conv", "x w")], feeds, {"w": normal(32, 32, 3, 3) * weight})
    actual, expected = (
        np.float64(it) for it in [run(proto, feeds, precision), run_onnxruntime(proto, feeds)]
    )
    assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


def test_an_infinite_weight_on_padding_does_the_same_on_any_threads():
    feeds, weights = {"x": np.ones((1, 576, 1, 20), np.float32)}, np.ones((16, 576, 3, 1), np.float32)
    weights[:, :, 1] = np.inf
    proto = model([node("Conv", "x w", pads=[1, 0, 2, 0])], feeds, {"w": weights})
    np.testing.assert_array_equal(
        *(halfwise.Session(proto, "exact", threads=n).run(None, feeds) for n in (1, 2))
    )
