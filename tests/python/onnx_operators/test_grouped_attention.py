"""ONNX Runtime's GroupQueryAttention and RotaryEmbedding, against ONNX Runtime."""

import numpy as np
import pytest

import halfwise
from support.models import assert_like_onnxruntime, assert_same, model, node, normal, run, run_onnxruntime

HEADS, GROUPS, DEPTH = 6, 2, 32
TOLERANCES = {"rtol": 1e-4, "atol": 1e-4}


def angles(pairs):
    turns = np.arange(700)[:, None] * 0.9 ** np.arange(pairs)
    return {"cos": np.cos(turns).astype(np.float32), "sin": np.sin(turns).astype(np.float32)}


def attention(inputs="q k v pk pv lasts total", outputs="y keys values", **attributes):
    attributes = {"num_heads": HEADS, "kv_num_heads": GROUPS} | attributes
    return node("GroupQueryAttention", inputs, outputs, domain="com.microsoft", **attributes)


def step(new, past, lengths):
    """Feeds with room for `new` and `past` tokens, after which the sequences have these `lengths`."""
    batch = len(lengths)
    qkv = normal(batch, new, (HEADS + 2 * GROUPS) * DEPTH)
    q, k, v = (part.copy() for part in np.split(qkv, [HEADS * DEPTH, (HEADS + GROUPS) * DEPTH], 2))
    pk, pv = normal(2, batch, GROUPS, past, DEPTH)
    counts = {"lasts": np.array(lengths, np.int32) - 1, "total": np.array(max(lengths), np.int32)}
    return {"qkv": qkv, "q": q, "k": k, "v": v, "pk": pk, "pv": pv} | counts


STEPS = {
    "prompt": (20, 0, [20, 20]),
    "first token": (1, 0, [1]),
    "token": (1, 600, [601, 601]),
    "few tokens": (5, 40, [45]),
    "many tokens": (19, 40, [59]),
    "ragged token": (1, 9, [4, 10, 7]),
    "roomy past": (1, 16, [6, 6]),
    "roomy prompt": (5, 16, [5]),
}


@pytest.mark.parametrize("sizes", STEPS.values(), ids=STEPS)
@pytest.mark.parametrize(
    ("inputs", "pairs", "attributes"),
    [
        ("q k v pk pv lasts total", 16, {}),
        ("qkv _ _ pk pv lasts total cos sin", 16, {"do_rotary": 1, "scale": 0.1, "smooth_softmax": 1}),
        ("q k v pk pv lasts total cos sin _ _ sinks", 8, {"do_rotary": 1, "rotary_interleaved": 1}),
        ("q k v pk pv lasts total _ _ _ bias", 16, {"softcap": 2.0, "local_window_size": 3}),
        ("q k v pk pv lasts total cos sin positions", 16, {"do_rotary": 1, "causal": 0}),
    ],
)
def test_steps_of_a_decoder(sizes, inputs, pairs, attributes):
    new, _, lengths = sizes
    feeds = step(*sizes) | {"bias": normal(1, HEADS, new, max(lengths)), "sinks": normal(HEADS)}
    feeds["positions"] = np.arange(len(lengths) * new).reshape(-1, new) * 2 + 3
    proto = model([attention(inputs, **attributes)], feeds, angles(pairs))
    expected = run_onnxruntime(proto, feeds)
    assert_same(run(proto, feeds), expected, **TOLERANCES)
    assert_same(run(proto, feeds, "f16"), expected, 1e-2, 1e-2)


@pytest.mark.parametrize("inputs", ["q k v _ _ lasts total", "q k v pk pv lasts total"])
def test_a_prompt_that_is_padded_at_its_end(inputs):
    feeds = step(12, 0, [12, 5])
    proto = model([attention(inputs)], feeds)
    for actual, expected in zip(run(proto, feeds), run_onnxruntime(proto, feeds), strict=True):
        assert_same([actual[0], actual[1, ..., :5, :]], [expected[0], expected[1, ..., :5, :]], **TOLERANCES)


def test_one_session_serves_every_step():
    proto = model([attention("qkv _ _ pk pv lasts total cos sin", do_rotary=1)], step(1, 1, [2]), angles(16))
    session = halfwise.Session(proto, "f32")
    for sizes in [*STEPS.values(), (1, 8, [9]), (1, 9, [10]), (1, 9, [5]), (1, 32, [33]), (1, 9, [9, 10, 2])]:
        assert_same(session.run(None, step(*sizes)), run_onnxruntime(proto, step(*sizes)), **TOLERANCES)


@pytest.mark.parametrize(
    ("shape", "pairs", "attributes"),
    [
        ((2, 5, 24), 4, {}),
        ((2, 3, 5, 8), 4, {"interleaved": 1}),
        ((2, 5, 24), 2, {"num_heads": 3, "rotary_embedding_dim": 4}),
        ((2, 3, 5, 8), 3, {"num_heads": 3, "rotary_embedding_dim": 6, "interleaved": 1}),
    ],
)
@pytest.mark.parametrize("positions", [np.array([7]), np.arange(10)[::-1].reshape(2, 5).copy()])
def test_rotary_embedding(shape, pairs, attributes, positions):
    rotary = node("RotaryEmbedding", "x positions cos sin", domain="com.microsoft", **attributes)
    assert_like_onnxruntime([rotary], {"x": normal(*shape), "positions": positions}, angles(pairs))


@pytest.mark.parametrize(
    ("bad", "changed", "message"),
    [
        (attention(sliding_window_cache=1), {}, "sliding_window_cache is not supported"),
        (attention(k_quant_type="PER_TENSOR"), {}, 'k_quant_type "PER_TENSOR" is not supported'),
        (attention(outputs="y keys values scores", qk_output=1), {}, "qk_output is not supported"),
        (attention("q k v pk pv lasts total _ _ _ _ _ _ _ q q"), {}, "q_norm_weight is not supported"),
        (attention(kv_num_heads=4), {}, "6 heads cannot share 4 keys and values"),
        (attention(do_rotary=1), {}, "do_rotary needs cos_cache and sin_cache"),
        (attention("q q v pk pv lasts total"), {}, r"the key is \[1, 1, 192\], but must be \[1, 1, 64\]"),
        (
            attention(),
            {"pv": normal(1, 2, 3, 32)},
            r"the past keys and values are .* but must be \[1, 2, 4, 32\]",
        ),
        (attention(), {"lasts": np.int32([-1])}, "seqlens_k holds -1"),
        (attention(), {"lasts": np.int32([4, 4])}, "seqlens_k has 2 values"),
        (attention(), {"lasts": np.int32([8]), "total": np.array(9, np.int32)}, "there are 4 past and 1 new"),
        (attention("q k v pk pv lasts total _ _ _ pk"), {}, r"the bias \[1, 2, 4, 32\] cannot be broadcast"),
        (attention("q k v pk pv lasts total cos sin at", do_rotary=1), {}, "position 700 is beyond the 700"),
        (
            node("RotaryEmbedding", "q at cos sin", domain="com.microsoft", is_packed_batching=1),
            {},
            "is_packed",
        ),
    ],
)
def test_misfits_are_named(bad, changed, message):
    feeds = step(1, 4, [5]) | {"at": np.array([[700]])} | changed
    with pytest.raises(halfwise.Error, match=message):
        run(model([bad], feeds, angles(16)), feeds)
