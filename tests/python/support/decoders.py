"""Small language models in the forms that exporters write, and the loops that step them."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from support.models import node

WIDTH, HEADS, GROUPS, DEPTH, WORDS = 192, 6, 2, 32, 128
CACHES = ["0.key", "0.value"]


def _weights(key_gain, words):
    random = np.random.default_rng(0)
    shapes = {"wq": WIDTH, "wk": GROUPS * DEPTH, "wv": GROUPS * DEPTH, "wo": WIDTH, "head": words}
    weights = {name: random.normal(size=(WIDTH, n)) / WIDTH**0.5 for name, n in shapes.items()}
    weights["table"] = random.normal(size=(WORDS, WIDTH))
    # The last word is the only loud one.
    weights["table"][-1] *= key_gain
    return {name: value.astype(np.float32) for name, value in weights.items()}


def _written_out(cache_axis):
    """Attention as optimum writes it. The cache has its tokens along `cache_axis`."""
    first = [0, 2, 1, 3]
    nodes = [node("Reshape", "q by_head", "q4"), node("Transpose", "q4", "qh", perm=first)]
    for name, cache in zip("kv", CACHES, strict=True):
        join = f"past_key_values.{cache} {name}h", f"present.{cache}"
        nodes.append(node("Reshape", f"{name} by_head", f"{name}4"))
        if cache_axis == 2:
            nodes += [node("Transpose", f"{name}4", f"{name}h", perm=first), node("Concat", *join, axis=-2)]
            nodes += [node("Identity", join[1], f"{name}all")]
        else:
            nodes += [node("Identity", f"{name}4", f"{name}h"), node("Concat", *join, axis=1)]
            nodes += [node("Transpose", join[1], f"{name}all", perm=first)]
        nodes += [
            node("Unsqueeze", f"{name}all two", f"{name}5"),
            node("Expand", f"{name}5 repeats", f"{name}x"),
            node("Reshape", f"{name}x all_heads", f"{name}s"),
        ]
    return [
        *nodes,
        node("Shape", "input_ids", "new", start=1),
        node("Shape", "attention_mask", "total", start=1),
        node("Sub", "total new", "past"),
        node("Concat", "new total", "size", axis=0),
        node("ConstantOfShape", "size", "lowest", value=numpy_helper.from_array(np.float32([-3e38]))),
        node("Squeeze", "past", "diagonal"),
        node("Add", "diagonal one", "above"),
        node("Trilu", "lowest above", "causal"),
        node("Transpose", "ks", "kt", perm=[0, 1, 3, 2]),
        node("MatMul", "qh kt", "products"),
        node("Mul", "products scale", "scores"),
        node("Add", "scores causal", "masked"),
        node("Softmax", "masked", "weights"),
        node("MatMul", "weights vs", "mixed"),
        node("Transpose", "mixed", "joined", perm=first),
        node("Reshape", "joined flat", "attended"),
    ]


def _grouped():
    """Attention as onnxruntime-genai writes it."""
    pasts, presents = _cache_names()
    settings = {"num_heads": HEADS, "kv_num_heads": GROUPS, "do_rotary": 1, "domain": "com.microsoft"}
    return [
        node("ReduceSum", "attention_mask second", "counts", keepdims=0),
        node("Sub", "counts one", "last"),
        node("Cast", "last", "lasts", to=TensorProto.INT32),
        node("Shape", "attention_mask", "size", start=1),
        node("Cast", "size", "total", to=TensorProto.INT32),
        node("GroupQueryAttention", f"q k v {pasts} lasts total cos sin", f"attended {presents}", **settings),
    ]


def _standard(has_past):
    """ONNX's own Attention, which joins the cache itself or is given it whole, as PyTorch exports it."""
    pasts, presents = _cache_names()
    if has_past:
        heads = {"q_num_heads": HEADS, "kv_num_heads": GROUPS}
        return [node("Attention", f"q k v _ {pasts}", f"attended {presents}", is_causal=1, **heads)]
    nodes = [it for it in _written_out(2) if it.op_type != "MatMul" and it.output[0] != "joined"]
    return [
        *nodes[:-1],
        node("Attention", f"qh {presents} causal", "whole"),
        node("Transpose", "whole", "joined", perm=[0, 2, 1, 3]),
        nodes[-1],
    ]


def _cache_names():
    return (" ".join(f"{side}.{cache}" for cache in CACHES) for side in ("past_key_values", "present"))


def _needed(nodes):
    wanted, kept = {"logits"}, []
    for each in reversed(nodes):
        if wanted & {*each.output}:
            wanted |= {*each.input}
            kept.insert(0, each)
    return kept


FORMS = {
    "optimum": lambda: _written_out(2),
    "tokens second": lambda: _written_out(1),
    "genai": _grouped,
    "attention": lambda: _standard(has_past=False),
    "attention with a past": lambda: _standard(has_past=True),
}


def decoder(form, loudness=1.0, key_bias=0.0, words=WORDS):
    """A model of one layer, in one of the `FORMS`. It gives `words` logits."""
    nodes = [
        node("Gather", "table input_ids", "x"),
        *(node("MatMul", f"x w{name}", name) for name in "qv"),
        node("MatMul", "x wk", "unbiased" if key_bias else "k"),
        *[node("Add", "unbiased key_bias", "k")] * bool(key_bias),
        *FORMS[form](),
        node("MatMul", "attended wo", "hidden"),
        node("MatMul", "hidden head", "logits"),
    ]
    nodes = _needed(nodes)
    # Unless it is rotated, a bias shifts all of a query's scores alike.
    turns = np.arange(1024)[:, None] * 0.7 ** np.arange(DEPTH // 2) * (not key_bias)
    constants = _weights(loudness, words) | {
        "cos": np.float32(np.cos(turns)),
        "sin": np.float32(np.sin(turns)),
    }
    constants |= {"by_head": [0, 0, -1, DEPTH], "all_heads": [0, HEADS, -1, DEPTH], "flat": [0, 0, WIDTH]}
    constants |= {"repeats": [1, 1, HEADS // GROUPS, 1, 1], "two": [2], "second": [1], "one": 1}
    constants |= {"scale": np.float32(DEPTH**-0.5), "key_bias": np.float32(key_bias)}

    def cache(name, tokens):
        middle = [tokens, GROUPS] if form == "tokens second" else [GROUPS, tokens]
        shape = ["batch", *middle, "depth" if form == "genai" else DEPTH]
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    inputs = [
        helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "new"]),
        helper.make_tensor_value_info("attention_mask", TensorProto.INT64, ["batch", "total"]),
        *(cache(f"past_key_values.{name}", "past") for name in CACHES),
    ]
    outputs = [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", "new", words])]
    outputs += [cache(f"present.{name}", "total") for name in CACHES]
    used = {name for each in nodes for name in each.input}
    stored = [numpy_helper.from_array(np.asarray(it), name) for name, it in constants.items() if name in used]
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "decoder", inputs, outputs, stored)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def steps(counts, batch=1):
    """The feeds of runs with these numbers of new tokens, without the state."""
    random, total = np.random.default_rng(1), 0
    for count in counts:
        total += count
        ids = random.integers(0, WORDS - 1, (batch, count))
        yield {"input_ids": ids, "attention_mask": np.ones((batch, total), np.int64)}


def usual_loop(session, all_feeds):
    """Feed each present back as a past, and yield all the outputs of each run."""
    caches = None
    for feeds in all_feeds:
        if caches is None:
            lengths = {"batch": len(feeds["input_ids"]), "past": 0, "depth": DEPTH}
            shape = [lengths.get(axis, axis) for axis in session.get_inputs()[2].shape]
            caches = [np.zeros(shape, np.float32)] * 2
        pasts = {f"past_key_values.{name}": it for name, it in zip(CACHES, caches, strict=True)}
        logits, *caches = session.run(None, feeds | pasts)
        yield [logits, *caches]
