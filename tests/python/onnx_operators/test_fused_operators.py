"""The operators that ONNX Runtime's optimisers make of several nodes, against ONNX Runtime."""

import numpy as np
import pytest

import halfwise
from support.models import arrays, assert_like_onnxruntime, assert_same, model, node, run, run_onnxruntime


def microsoft(op_type, inputs, outputs="y", **attributes):
    return node(op_type, inputs, outputs, domain="com.microsoft", **attributes)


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
