"""Attention against ONNX's reference, and ONNX Runtime's own operators against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

import halfwise
from support.models import (
    arrays,
    assert_like_onnxruntime,
    assert_same,
    graph,
    microsoft,
    model,
    node,
    run,
    run_onnxruntime,
)

TOLERANCES = {"rtol": 1e-4, "atol": 1e-4}


def masks(keys):
    """Two sequences, as lengths, by key, and by query and key."""
    marks = (np.arange(keys) < np.array([[keys], [keys - 3]])).astype(np.int32)
    return [marks.sum(1, dtype=np.int32), marks, np.tril(np.repeat(marks[:, None], 5, 1), 2)]


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float16, 4e-3), (np.float32, 2e-5), (np.float64, 1e-12)]
)
@pytest.mark.parametrize(
    ("inputs", "outputs", "attributes"),
    [
        (
            "q k v bias pk pv",
            "y keys values scores",
            {"is_causal": 1, "softcap": 4.0, "qk_matmul_output_mode": 2},
        ),
        ("q k v _ pk pv", "y", {"left_window_size": 40, "right_window_size": 3}),
        ("q k v _ pk pv", "y keys values", {"is_causal": 1, "softcap": 4.0}),
        ("q k v allowed", "y keys", {}),
        ("q k v whole pk pv", "y", {"is_causal": 1}),
        ("q k v marks", "y _ values", {}),
        ("q few few _ pk pk", "y", {"is_causal": 1, "left_window_size": 300}),
        ("q k v allowed _ _ lengths", "y keys values scores", {"is_causal": 1, "qk_matmul_output_mode": 3}),
    ],
)
def test_attention_over_many_blocks_of_keys(dtype, tolerance, inputs, outputs, attributes):
    feeds = arrays(
        dtype,
        q=(2, 13, 16),
        k=(2, 600, 8),
        v=(2, 600, 6),
        pk=(2, 2, 530, 4),
        pv=(2, 2, 530, 3),
        bias=(4, 13, 1100),
        whole=(4, 13, 1130),
        few=(2, 13, 8),
    )
    feeds |= {"allowed": arrays(mask=(2, 1, 13, 590))["mask"] > 0, "lengths": np.array([580, 9])}
    feeds["marks"] = arrays(mask=(2, 1, 13, 600))["mask"] > 0
    wide = {
        name: value.astype(np.float64) if value.dtype == dtype else value for name, value in feeds.items()
    }
    nodes = [node("Attention", inputs, outputs, q_num_heads=4, kv_num_heads=2, scale=0.25, **attributes)]
    expected = ReferenceEvaluator(model(nodes, wide, opset=25)).run(None, wide)
    actual = run(model(nodes, feeds, opset=25), feeds)
    assert_same(actual, [value.astype(dtype) for value in expected], tolerance, tolerance)


@pytest.mark.parametrize("last_value", [1.0, np.nan])
def test_skipping_the_keys_that_a_mask_hides_changes_no_result(last_value):
    feeds, lowest = arrays(q=(2, 3, 70, 4), k=(2, 3, 4, 90), v=(2, 3, 90, 4)), np.finfo(np.float32).min
    feeds["mask"] = np.stack([np.triu(np.full((1, 70, 90), lowest), after) for after in (1, 15)])
    # Rows with nothing to see, with a key that is all but hidden, and with NaN among the hidden keys.
    feeds["mask"][0, 0, 5], feeds["mask"][0, 0, 6, 20], feeds["mask"][1, 0, 7, 88] = lowest, -9e37, np.nan
    feeds["v"][1, 2, -1, 0] = last_value
    nodes = [
        node("MatMul", "q k", "s"),
        node("Add", "s mask", "t"),
        node("Softmax", "t", "p"),
        node("MatMul", "p v"),
    ]
    assert_same(run(model(nodes, feeds), feeds, "f32"), run(model(nodes, feeds), feeds), **TOLERANCES)


@pytest.mark.parametrize(("batch", "queries", "keys"), [(0, 3, 3), (2, 0, 3), (2, 3, 0)])
def test_attention_with_an_empty_axis(batch, queries, keys):
    feeds = arrays(q=(batch, 2, queries, 4), k=(batch, 2, keys, 4), mask=(queries, keys))
    y, present, _, scores = run(model([node("Attention", "q k k mask", "y a b c")], feeds, opset=24), feeds)
    assert_same([y, present], [np.zeros_like(feeds["q"]), feeds["k"]])
    assert scores.shape == (batch, 2, queries, keys)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 2e-3), (np.float64, 1e-12)])
def test_flex_attention_reads_an_outer_value(dtype, tolerance):
    wide = np.float64 if dtype == np.float64 else np.float32
    feeds = arrays(dtype, q=(2, 4, 3, 4), k=(2, 2, 5, 4), v=(2, 2, 5, 3)) | arrays(wide, bias=(3, 5))
    body = graph([node("Add", "s bias", "t")], arrays(wide, s=(1, 1, 1, 1)))
    flex = node("FlexAttention", "q k v", domain="ai.onnx.preview", score_mod=body)
    expected = run(model([node("Attention", "q k v bias")], feeds, opset=23), feeds)
    assert_same(run(model([flex], feeds), feeds), expected, tolerance, tolerance)


@pytest.mark.parametrize("op", [("Gelu", "x"), ("FastGelu", "x"), ("FastGelu", "x b"), ("BiasGelu", "x b")])
def test_microsoft_gelu(op):
    assert_like_onnxruntime([microsoft(*op)], arrays(x=(2, 3, 19)), arrays(b=19))


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("mask", [*masks(9), np.array([9, 7, 2, 0], np.int32)])
def test_microsoft_attention_with_a_past(mask, unidirectional):
    feeds = arrays(x=(2, 5, 7), past=(2, 2, 3, 4, 4)) | {"mask": mask}
    nodes = [
        microsoft("Attention", "x w b mask past", "y present", num_heads=3, unidirectional=unidirectional)
    ]
    assert_like_onnxruntime(
        nodes, feeds, {name: value / 4 for name, value in arrays(w=(7, 36), b=36).items()}, **TOLERANCES
    )


def test_microsoft_attention_with_narrower_values():
    attention = microsoft("Attention", "x w b _ _ bias", num_heads=2, qkv_hidden_sizes=[8, 8, 6], scale=0.01)
    assert_like_onnxruntime(
        [attention], arrays(x=(2, 5, 7), w=(7, 22), b=22, bias=(1, 2, 5, 5)), **TOLERANCES
    )


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("mask", masks(9))
def test_multi_head_attention_with_a_past(mask, unidirectional):
    feeds = arrays(
        q=(2, 5, 12), k=(2, 5, 12), v=(2, 5, 12), pk=(2, 3, 4, 4), pv=(2, 3, 4, 4), bias=(2, 1, 5, 9)
    )
    attributes = {"num_heads": 3, "unidirectional": unidirectional, "mask_filter_value": -3.0}
    nodes = [microsoft("MultiHeadAttention", "q k v b mask bias pk pv", "y keys values", **attributes)]
    assert_like_onnxruntime(nodes, feeds | {"mask": mask}, arrays(b=36), **TOLERANCES)


@pytest.mark.parametrize(("key", "value"), [((2, 7, 12), (2, 7, 12)), ((2, 3, 7, 4), (2, 3, 7, 4))])
def test_multi_head_cross_attention(key, value):
    feeds = arrays(q=(2, 5, 12), k=key, v=value) | {"mask": masks(7)[1]}
    proto = model(
        [microsoft("MultiHeadAttention", "q k v b mask", "y _ _ scores", num_heads=3)], feeds, arrays(b=36)
    )
    proto.graph.output[1].type.tensor_type.elem_type = TensorProto.FLOAT
    assert_same(run(proto, feeds), run_onnxruntime(proto, feeds), **TOLERANCES)


def test_packed_heads_are_like_separate_ones():
    feeds, bias = arrays(q=(2, 5, 12), k=(2, 5, 12), v=(2, 5, 12)), arrays(b=36)
    expected = run_onnxruntime(
        model([microsoft("MultiHeadAttention", "q k v b", num_heads=3)], feeds, bias), feeds
    )
    packed = np.stack([value.reshape(2, 5, 3, 4) for value in feeds.values()], 3)
    feeds |= {"qkv": packed, "kv": packed[:, :, :, 1:]}
    for inputs in ("qkv _ _ b", "q kv _ b"):
        proto = model([microsoft("MultiHeadAttention", inputs, num_heads=3)], feeds, bias)
        assert_same(run(proto, feeds), expected, **TOLERANCES)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (node("Attention", "x x x"), "its number of heads must be given"),
        (
            node("Attention", "x x x", q_num_heads=5, kv_num_heads=5),
            r"\[2, 3, 12\] cannot be split into 5 heads",
        ),
        (node("Attention", "x x x", q_num_heads=3, kv_num_heads=2), r"the key \[2, 2, 3, 6\] .* do not fit"),
        (node("Attention", "h h h x"), r"the mask \[2, 3, 12\] cannot be broadcast"),
        (node("Attention", "h h h _ x x"), "the past keys and values are"),
        (node("Attention", "h h h _ _ _ lengths"), "nonpad_kv_seqlen holds 4, but there are 3 keys"),
        (node("RotaryEmbedding", "h table table positions"), "index 7 is out of range for a length of 7"),
        (
            node("RotaryEmbedding", "h table table positions", rotary_embedding_dim=3),
            "3 elements of each head of 4",
        ),
        (node("RotaryEmbedding", "h table table"), r"the cosines \[7, 2\]"),
        (node("SwiGLU", "x h"), "must have the same shape"),
        (microsoft("Attention", "x table", num_heads=1, do_rotary=1), "do_rotary is not supported"),
        (microsoft("MultiHeadAttention", "x x x table", num_heads=3), r"the bias is \[7, 2\]"),
    ],
)
def test_misfits_are_named(bad, message):
    feeds = arrays(x=(2, 3, 12), h=(2, 2, 3, 4), table=(7, 2))
    feeds |= {"lengths": np.array([1, 4]), "positions": np.array([[0, 1, 7]])}
    with pytest.raises(halfwise.Error, match=message):
        run(model([bad], feeds, opset=28), feeds)


def test_causal_attention_with_more_new_keys_than_queries_is_refused():
    feeds = arrays(q=(1, 2, 1), k=(1, 4, 1))
    with pytest.raises(halfwise.RunError, match="more new keys than queries"):
        run(model([microsoft("MultiHeadAttention", "q k k", num_heads=1, unidirectional=1)], feeds), feeds)
