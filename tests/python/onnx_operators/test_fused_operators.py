"""The operators that ONNX Runtime's optimisers make of several nodes, against ONNX Runtime."""

from itertools import product

import numpy as np
import onnx
import pytest

import halfwise
from support.judge import assert_close
from support.models import (
    arrays,
    assert_like_onnxruntime,
    assert_same,
    microsoft,
    model,
    node,
    normal,
    run,
    run_onnxruntime,
)


def check(nodes, feeds, constants=None, opset=21):
    """Compare the node by itself, fused, and in half precision."""
    proto = model(nodes, feeds, constants, opset=opset)
    expected = run_onnxruntime(proto, feeds)
    for precision, tolerance in [("exact", 2e-5), ("f32", 2e-5), ("f16", 3e-2)]:
        assert_same(run(proto, feeds, precision), expected, tolerance, tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 2e-3), (np.float32, 1e-5), (np.float64, 1e-6)])
@pytest.mark.parametrize(("axis", "parameters"), [(-1, 19), (1, (3, 19))])
@pytest.mark.parametrize(
    "norm",
    [
        ("LayerNormalization", "x g b", "y mean inverse"),
        ("LayerNormalization", "x g", "y"),
        ("SimplifiedLayerNormalization", "x g", "y"),
        ("SimplifiedLayerNormalization", "x g", "y inverse"),
    ],
)
def test_norms_in_the_standard_domain(dtype, tolerance, axis, parameters, norm):
    feeds, constants = arrays(dtype, x=(2, 3, 19)), arrays(dtype, g=parameters, b=parameters)
    nodes = [node(*norm, axis=axis, epsilon=1e-2, stash_type=1)]
    assert_like_onnxruntime(nodes, feeds, constants, opset=11, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("op_type", ["LayerNormalization", "SimplifiedLayerNormalization"])
def test_the_scale_sets_the_type_of_an_old_norm(op_type):
    feeds, constants = arrays(np.float16, x=(3, 19)), arrays(g=19)
    wide = {"x": feeds["x"].astype(np.float32)}
    expected = run_onnxruntime(model([node(op_type, "x g")], wide, constants, opset=14), wide)
    assert_same(run(model([node(op_type, "x g")], feeds, constants, opset=14), feeds), expected)


@pytest.mark.parametrize("skip", [(2, 3, 19), (1, 3, 19), (3, 19)])
@pytest.mark.parametrize(
    "norm",
    [
        ("SkipLayerNormalization", "x skip g", "y"),
        ("SkipLayerNormalization", "x skip g b c", "y _ _ sum"),
        ("SkipLayerNormalization", "x skip g _ c", "y mean inverse"),
        ("SkipSimplifiedLayerNormalization", "x skip g", "y"),
        ("SkipSimplifiedLayerNormalization", "x skip g c", "y mean inverse sum"),
    ],
)
def test_skip_norms(skip, norm):
    check([microsoft(*norm, epsilon=1e-3)], arrays(x=(2, 3, 19), skip=skip), arrays(g=19, b=19, c=19))


def test_a_skip_norm_rounds_once():
    feeds = {"x": np.float16([[60000, 1, 2049, -3]]), "skip": np.float16([[60000, 2048, 1, 0]])}
    nodes = [microsoft("SkipSimplifiedLayerNormalization", "x skip g", "y _ _ sum")]
    y, total = run(model(nodes, feeds, {"g": np.ones(4, np.float16)}), feeds)
    exact = feeds["x"].astype(np.float64) + feeds["skip"]
    assert_same(y, (exact / np.sqrt(np.mean(exact**2))).astype(np.float16), 0, 0)
    assert total.tolist() == [[np.inf, 2048, 2048, -3]]


def test_a_session_keeps_the_residual_stream_in_float32():
    feeds, constants = arrays(x=(5, 256)), arrays(w=(256, 256), g=256)
    feeds["skip"] = feeds["x"] * 1e6
    nodes = [
        node("MatMul", "x w", "a"),
        microsoft("SkipSimplifiedLayerNormalization", "a skip g", "b _ _ sum"),
        node("MatMul", "b w", "c"),
        microsoft("SkipSimplifiedLayerNormalization", "sum c g", "y _ _ last"),
    ]
    proto = model(nodes, feeds, constants)
    actual = halfwise.Session(proto, "f16", guard="raise").run(None, feeds)
    assert_same(actual, run_onnxruntime(proto, feeds), 1e-3, 1e-3)


def test_a_skip_that_does_not_fit_is_refused():
    feeds = arrays(x=(3, 4), skip=(2, 3, 4), g=4)
    with pytest.raises(halfwise.RunError, match=r"the skip \[2, 3, 4\] cannot be broadcast to \[3, 4\]"):
        run(model([microsoft("SkipSimplifiedLayerNormalization", "x skip g")], feeds), feeds)


@pytest.mark.parametrize("attributes", [{}, {"alpha": 1.0}, {"alpha": -0.5}])
def test_quick_gelu(attributes):
    check([microsoft("QuickGelu", "x", **attributes)], arrays(x=(3, 19)))


@pytest.mark.parametrize("inputs", ["x w", "x w b", "x w b z", "x w _ z"])
@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        (None, None),
        ("Relu", None),
        ("Tanh", None),
        ("Sigmoid", None),
        ("LeakyRelu", [0.3]),
        ("Clip", [-0.5, 2.0]),
        ("HardSigmoid", [0.1, 0.4]),
    ],
)
def test_fused_conv(inputs, activation, parameters):
    attributes = {"activation": activation, "activation_params": parameters}
    nodes = [microsoft("FusedConv", inputs, group=2, pads=[1, 0, 1, 2], strides=[2, 1], **attributes)]
    feeds = {"x": normal(2, 16, 7, 6), "z": normal(2, 12, 4, 6)}
    check(nodes, feeds, {"w": normal(12, 8, 3, 3) / 8, "b": normal(12)})


@pytest.mark.parametrize(("trans_a", "trans_b", "addend"), [(0, 0, 9), (1, 1, (9, 1)), (0, 1, None)])
@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        *((name, {}) for name in ["Relu", "Tanh", "Sigmoid", "Softplus", "Softsign"]),
        *((name, {"alpha": 0.3}) for name in ["Elu", "LeakyRelu", "ThresholdedRelu"]),
        ("HardSigmoid", {"alpha": 0.1, "beta": 0.4}),
        ("Selu", {"alpha": 1.5, "gamma": 0.7}),
    ],
)
def test_fused_gemm(trans_a, trans_b, addend, activation, parameters):
    attributes = {f"activation_{name}": value for name, value in parameters.items()}
    attributes |= {"activation": activation, "transA": trans_a, "transB": trans_b, "alpha": 0.5, "beta": 2.0}
    nodes = [microsoft("FusedGemm", "x w c" if addend else "x w", **attributes)]
    check(nodes, {"x": normal(9, 9)}, arrays(w=(9, 9), c=addend or ()))


@pytest.mark.parametrize("flags", list(product([0, 1], repeat=4)))
def test_fused_matmul(flags):
    def stored(matrices, is_transposed, has_rows_first):
        matrices = matrices.swapaxes(-1, -2) if is_transposed else matrices
        return np.ascontiguousarray(np.moveaxis(matrices, -2, 0) if has_rows_first else matrices)

    feeds = {"a": stored(normal(2, 3, 4, 5), *flags[::2]), "b": stored(normal(2, 1, 5, 6), *flags[1::2])}
    attributes = dict(zip(["transA", "transB", "transBatchA", "transBatchB"], flags, strict=True))
    check([microsoft("FusedMatMul", "a b", alpha=0.5, **attributes)], feeds)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("a", "b"), [((2, 3, 5), (4, 5)), ((5,), (4, 5)), ((3, 5), (5,)), ((0, 5), (4, 5))])
def test_fused_matmul_by_weights(dtype, a, b):
    check([microsoft("FusedMatMul", "a b", alpha=-2.0, transB=1)], arrays(dtype, a=a), arrays(dtype, b=b))


def embedding_case(tokens=5):
    def ids(count, *shape):
        return np.random.default_rng(count).integers(count, size=shape, dtype=np.int32)

    feeds = {"ids": ids(900, 3, tokens), "kinds": ids(2, 3, tokens), "places": ids(8, 3, tokens)}
    feeds |= {"shared": ids(7, 1, tokens), "mask": (np.arange(tokens) < [[5], [0], [2]]).astype(np.int32)}
    return feeds, arrays(words=(900, 19), positions=(8, 19), segments=(2, 19), g=19, b=19)


@pytest.mark.parametrize("tokens", [1, 5, 8])
@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [
        ("ids kinds words positions segments g b mask", "y lengths"),
        ("ids _ words positions _ g b", "y lengths sum"),
        ("ids _ words positions _ g b _ places", "y _ sum"),
        ("ids kinds words positions segments g b mask shared", "y"),
    ],
)
def test_embed_layer_normalization(tokens, inputs, outputs):
    kind = int("lengths" in outputs)
    nodes = [microsoft("EmbedLayerNormalization", inputs, outputs, epsilon=1e-3, mask_index_type=kind)]
    check(nodes, *embedding_case(tokens))


@pytest.mark.parametrize(
    ("tokens", "changes", "message"),
    [
        (9, {}, "9 tokens, but only 8 positions"),
        (5, {"ids": np.full((3, 5), 900, np.int32)}, "index 900 is out of range"),
        (5, {"kinds": np.zeros((3, 1), np.int32)}, r"segment_ids is \[3, 1\], but input_ids is \[3, 5\]"),
    ],
)
def test_tokens_that_do_not_fit_the_embeddings(tokens, changes, message):
    feeds, constants = embedding_case(tokens)
    nodes = [microsoft("EmbedLayerNormalization", "ids kinds words positions segments g b")]
    with pytest.raises(halfwise.RunError, match=message):
        run(model(nodes, feeds, constants), feeds | changes)


@pytest.mark.parametrize(
    ("op_type", "attributes", "message"),
    [
        ("FusedGemm", {"activation": "ScaledTanh"}, 'the activation "ScaledTanh" is not supported'),
        ("FusedConv", {"activation": "Clip", "activation_params": [0.0]}, "lacks the activation's max"),
        ("FusedMatMul", {"transBatchB": 1}, "inputs of one rank, at least 3"),
    ],
)
def test_what_is_refused_is_named(op_type, attributes, message):
    feeds = arrays(x=(3, 3))
    with pytest.raises(halfwise.Error, match=message):
        run(model([microsoft(op_type, "x x", **attributes)], feeds), feeds)


@pytest.mark.parametrize("half_io", [False, True])
def test_a_converted_model_runs_in_onnxruntime(tmp_path, half_io):
    feeds, constants = embedding_case()
    constants |= {
        "w": normal(19, 19) / 4,
        "k": normal(5, 5, 3) / 4,
        "head": normal(95, 7) / 9,
        "c": normal(7),
    }
    nodes = [
        microsoft("EmbedLayerNormalization", "ids kinds words positions segments g b mask", "e lengths"),
        microsoft("FusedMatMul", "e w", "m", alpha=0.5, transB=1),
        microsoft("QuickGelu", "m", "q"),
        microsoft("SkipSimplifiedLayerNormalization", "q e g", "s _ _ sum"),
        node("MatMul", "s w", "t"),
        node("SimplifiedLayerNormalization", "t g", "n"),
        microsoft("FusedConv", "n k _ sum", "f", activation="Relu", pads=[1, 1]),
        node("LayerNormalization", "f g b", "l"),
        node("Flatten", "l", "rows"),
        microsoft("FusedGemm", "rows head c", activation="Tanh"),
    ]
    proto = model(nodes, feeds, constants, "y lengths", opset=13)
    for output, element in zip(
        proto.graph.output, [onnx.TensorProto.FLOAT, onnx.TensorProto.INT32], strict=True
    ):
        output.type.tensor_type.elem_type = element
    report = halfwise.convert(proto, tmp_path / "half.onnx", feeds, half_io=half_io)
    assert (report.status, [layer.name for layer in report.layers if layer.dtype != "float16"]) == (
        "verified",
        [],
    )
    actual = run_onnxruntime(onnx.load(tmp_path / "half.onnx"), feeds)
    assert_close(run_onnxruntime(proto, feeds), actual, 5e-3)
