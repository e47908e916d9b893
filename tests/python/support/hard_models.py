"""Small float32 models that are hard to convert to mixed precision.

Each case shows one kind of difficulty. Each also holds at least one Conv or MatMul weight of 128 × 128
elements or more that is safe in float16, and such weights make up at least 80% of the model's float
bytes: leaving the whole model in float32 solves nothing.
"""

import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, numpy_helper

from support.nets import (
    CHANNELS,
    DOUBLED_IMAGE,
    FLOAT32_MIN,
    IMAGE,
    MATRIX,
    ROWS,
    WIDTH,
    Net,
    batch_norm,
    loop_body,
)

Recipe = Callable[[Net], None]


class Case(NamedTuple):
    recipe: Recipe
    opset: int
    external_data: bool


CASES: dict[str, Case] = {}


def case(opset: int = 17, external_data: bool = False) -> Callable[[Recipe], Recipe]:
    def register(recipe: Recipe) -> Recipe:
        CASES[recipe.__name__] = Case(recipe, opset, external_data)
        return recipe

    return register


# Operators and attributes that fix a type.


@case()
def resize_scales(net: Net) -> None:
    """Resize takes float16 data, but its scales must stay float32."""
    features = net.conv(net.input(shape=IMAGE))
    net.output(net.op("Resize", features, "", net.const([1, 1, 2, 2]), mode="linear"), DOUBLED_IMAGE)


@case()
def float_range(net: Net) -> None:
    """Range has no float16 form in this opset, and its result meets float16 data."""
    ramp = net.op("Range", net.const(0), net.const(12.75), net.const(0.1))
    net.output(net.op("Add", net.dense(net.input()), ramp))


@case()
def non_max_suppression(net: Net) -> None:
    """NonMaxSuppression takes only float32, and its boxes and scores are computed in the graph."""

    def overlapping_pairs(rng: np.random.Generator) -> np.ndarray:
        corners = np.arange(ROWS)[:, None] // 2 * 0.25 + rng.uniform(0, 0.005, (ROWS, 2))
        return np.hstack([corners, corners + 0.2])[None]

    boxes = net.scale(net.input("boxes", (1, ROWS, 4), overlapping_pairs), 640)
    logits = net.input("logits", (1, 1, ROWS), lambda rng: [[rng.permutation(ROWS) / 4]])
    kept = net.op("NonMaxSuppression", boxes, net.op("Sigmoid", logits), net.ints([4]), net.const([0.5]))
    rows = net.op("Gather", net.output(kept, ("kept", 3), np.int64), net.ints(2), axis=1)
    net.output(net.op("Gather", net.dense(net.input()), rows), ("kept", WIDTH))


@case(opset=11)
def cumsum_opset_11(net: Net) -> None:
    """CumSum accepts float16 only from opset 14."""
    net.output(net.op("CumSum", net.dense(net.input()), net.ints(1)))


@case()
def existing_casts(net: Net) -> None:
    """The model has casts to float32: from int64, from bool, from float32 and into an output."""
    counts = net.input("counts", draw=lambda rng: rng.integers(0, 4, MATRIX), dtype=np.int64)
    hidden = net.dense(net.op("Add", net.to_float(net.input()), net.to_float(counts)))
    gate = net.to_float(net.op("Greater", counts, net.ints(0)))
    net.output(net.to_float(net.op("Mul", hidden, gate)))


@case()
def existing_float16_section(net: Net) -> None:
    """One activation is already computed in float16, between casts that came with the model."""
    half = net.op("Cast", net.dense(net.input()), to=TensorProto.FLOAT16)
    net.output(net.dense(net.to_float(net.op("Tanh", half))))


@case()
def constant_of_shape_default(net: Net) -> None:
    """ConstantOfShape without a value attribute yields float32 zeros."""
    hidden = net.dense(net.input())
    zeros = net.op("ConstantOfShape", net.op("Shape", hidden))
    net.output(net.op("Concat", hidden, zeros, axis=0), (2 * ROWS, WIDTH))


@case()
def constant_value_floats(net: Net) -> None:
    """Constant's value_float and value_floats attributes have no float16 form."""
    bias = net.op("Constant", value_floats=net.rng.standard_normal(WIDTH).tolist())
    gain = net.op("Constant", value_float=0.75)
    net.output(net.op("Mul", net.op("Add", net.dense(net.input()), bias), gain))


@case()
def dtype_attributes(net: Net) -> None:
    """RandomNormalLike and EyeLike take their output type from an attribute."""
    hidden = net.dense(net.input())
    noise = net.op("RandomNormalLike", hidden, dtype=TensorProto.FLOAT, scale=1e-4, seed=1.0)
    eye = net.op("EyeLike", hidden, dtype=TensorProto.FLOAT)
    net.output(net.op("Add", net.op("Add", hidden, noise), eye))


@case()
def sequence_ops(net: Net) -> None:
    """A sequence has an element type of its own, which SequenceEmpty defaults to float32."""
    rows = net.op("SplitToSequence", net.dense(net.input()), axis=0)
    picked = net.op("SequenceEmpty")
    for index in (5, 2):
        row = net.op("Relu", net.op("SequenceAt", rows, net.ints(index)))
        picked = net.op("SequenceInsert", picked, row)
    net.output(net.op("ConcatFromSequence", picked, axis=0), (2, WIDTH))


@case()
def quantize_dequantize(net: Net) -> None:
    """Before opset 19, QuantizeLinear and DequantizeLinear work only with float32."""
    step, zero = net.const(1 / 32), net.const(0, np.int8)
    x = net.input(draw=lambda rng: rng.integers(-100, 100, MATRIX) / 32)
    snapped = net.op("DequantizeLinear", net.op("QuantizeLinear", x, step, zero), step, zero)
    packed_bias = net.const(net.rng.integers(-50, 50, WIDTH), np.int8)
    net.output(net.op("Add", net.dense(snapped), net.op("DequantizeLinear", packed_bias, step, zero)))


@case()
def ml_domain(net: Net) -> None:
    """Scaler and Normalizer from ai.onnx.ml neither take nor give float16."""
    scaled = net.op("Scaler", net.input(), domain="ai.onnx.ml", offset=[0.5], scale=[2.0])
    net.output(net.op("Normalizer", net.dense(scaled), domain="ai.onnx.ml", norm="L2"))


@case()
def microsoft_domain(net: Net) -> None:
    """ONNX type inference stops at com.microsoft nodes, so the values after them have no type."""
    bias = net.const(net.rng.standard_normal(WIDTH))
    hidden = net.op("BiasGelu", net.dense(net.input()), bias, domain="com.microsoft")
    net.output(net.dense(net.op("Max", hidden, net.const(0.1))))


@case(opset=9)
def opset_9(net: Net) -> None:
    """Opset 9 has Upsample with float32 scales, and Clip and Pad with float attributes."""
    clipped = net.op("Clip", net.conv(net.input(shape=IMAGE)), min=0.0, max=6.0)
    doubled = net.op("Upsample", clipped, net.const([1, 1, 2, 2]))
    net.output(net.op("Pad", doubled, pads=[0, 0, 1, 1] * 2, value=0.5), (1, CHANNELS, 10, 10))


@case(opset=28)
def opset_28(net: Net) -> None:
    """A recent opset, with RMSNormalization, Attention and Gelu."""
    shape = (1, ROWS, WIDTH)
    gain = net.const(net.rng.uniform(0.5, 1.5, WIDTH))
    normed = net.op("RMSNormalization", net.input(shape=shape), gain)
    mixed = net.op("Attention", net.dense(normed), normed, normed, q_num_heads=4, kv_num_heads=4)
    net.output(net.op("Gelu", mixed), shape)


# Graph structure.


@case()
def if_outer_scope(net: Net) -> None:
    """Both If branches read an outer value; one owns its weight, the other borrows an outer one."""
    hidden = net.op("Relu", net.input())
    then, otherwise = net.body(), net.body()
    then.output(then.dense(hidden))
    otherwise.output(otherwise.op("MatMul", hidden, net.const(net.matrix())))
    flag = net.input("flag", (1,), lambda rng: rng.random(1) < 0.5, bool)
    net.output(net.op("If", flag, then_branch=then.graph(), else_branch=otherwise.graph()))


@case()
def loop_outer_scope(net: Net) -> None:
    """A Loop body carries a float state and reads a weight and a value from the outer graph."""
    x = net.input()
    weight, drive = net.const(net.matrix()), net.op("Sigmoid", x)
    body = loop_body(net)
    product = body.op("MatMul", body.input("state"), weight)
    body.output(body.op("Tanh", body.op("Add", product, drive)))
    net.output(net.op("Loop", net.ints(4), net.const(True, bool), x, body=body.graph()))


@case()
def scan_outer_scope(net: Net) -> None:
    """A Scan body has a state, a scanned input and a scanned output, and reads an outer weight."""
    weight = net.const(net.matrix())
    body = net.body()
    product = body.op("MatMul", body.input("state", (WIDTH,)), weight)
    state = body.op("Tanh", body.op("Add", product, body.input("row", (WIDTH,))))
    body.output(state, (WIDTH,))
    body.output(body.op("Neg", state), (WIDTH,))
    inputs = [net.const(np.zeros(WIDTH)), net.input()]
    last, steps = net.multi("Scan", inputs, 2, body=body.graph(), num_scan_inputs=1)
    net.output(last, (WIDTH,))
    net.output(steps)


@case()
def local_function(net: Net) -> None:
    """The MatMuls are inside a local function, next to a float32 Constant."""
    body = net.body()
    half = body.op("Constant", value=numpy_helper.from_array(np.array(0.5, np.float32)))
    net.define("Layer", body, ["a", "w"], body.op("Mul", body.op("MatMul", "a", "w"), half))
    hidden = net.op("Layer", net.input(), net.const(net.matrix()), domain="local")
    net.output(net.op("Layer", hidden, net.const(net.matrix()), domain="local"))


@case()
def shared_initializer(net: Net) -> None:
    """One initializer is both a factor for float16 data and the float32 scales of a Resize."""
    shared = net.const([1, 1, 2, 2])
    features = net.conv(net.op("Mul", net.input(shape=IMAGE), shared))
    net.output(net.op("Resize", features, "", shared), DOUBLED_IMAGE)


@case(opset=7)
def ir_3_initializer_inputs(net: Net) -> None:
    """In IR 3 every initializer is also a graph input, whose declared type must follow it."""
    bias = net.const(net.rng.standard_normal(WIDTH))
    net.output(net.op("Relu", net.op("Add", net.dense(net.input()), bias)))


@case()
def output_consumed_inside(net: Net) -> None:
    """A graph output, which stays float32, also feeds later nodes."""
    first = net.output(net.dense(net.input()))
    net.output(net.op("Add", net.dense(first), first))


@case()
def input_is_output(net: Net) -> None:
    """An input is also an output, and another, too large for float16, passes through Identity."""
    x = net.output(net.input())
    stamps = net.input("stamps", (ROWS,), lambda rng: rng.uniform(1e5, 1e6, ROWS))
    net.output(net.op("Identity", stamps), (ROWS,))
    net.output(net.dense(x))


@case()
def unnamed_nodes(net: Net) -> None:
    """No node has a name, and two of them need casts around them."""
    first = net.op("Resize", net.input(shape=IMAGE), "", net.const([1, 1, 2, 1]))
    net.output(net.op("Resize", net.conv(first), "", net.const([1, 1, 1, 2])), DOUBLED_IMAGE)
    for node in net.nodes:
        node.ClearField("name")


@case()
def cast_name_collisions(net: Net) -> None:
    """Values already have the names that a converter is likely to invent for its casts."""
    hidden = net.dense(net.input())
    suffixes = ["_fp16", "_f16", "_half", "_cast", "_cast_to_fp16", "_fp32", "_f32"]
    names = [stem + suffix for stem in "xy" for suffix in suffixes]
    for name in [*names, "graph_input_cast_0", "graph_output_cast_0"]:
        hidden = net.op("Neg", hidden, out=name)
    net.output(net.dense(hidden, out="y"))


@case(external_data=True)
def external_data(net: Net) -> None:
    """The weights are in a file beside the model."""
    net.output(net.dense(net.op("Relu", net.dense(net.input()))))


@case()
def dynamic_dims(net: Net) -> None:
    """Batch and length are symbolic, and differ from one draw to the next."""
    shape = ("batch", "length", WIDTH)
    x = net.input(shape=shape, draw=lambda rng: rng.standard_normal((*rng.integers(2, 12, 2), WIDTH)))
    flat = net.dense(net.op("Reshape", x, net.ints([-1, WIDTH])))
    net.output(net.op("Add", net.op("Reshape", flat, net.op("Shape", x)), x), shape)


# Values outside the range of float16.


@case()
def attention_mask_float_min(net: Net) -> None:
    """The mask is (1 - keep) times the lowest float32, which is 0 * -inf = NaN in float16."""
    x = net.input()
    keep = net.input("keep", (ROWS,), lambda rng: np.arange(ROWS) < rng.integers(2, ROWS))
    mask = net.scale(net.op("Sub", net.const(1), keep), FLOAT32_MIN)
    scores = net.scale(net.op("MatMul", net.dense(x), net.op("Transpose", x)), WIDTH**-0.5)
    net.output(net.op("MatMul", net.op("Softmax", net.op("Add", scores, mask)), x))


@case()
def layer_norm_square_overflow(net: Net) -> None:
    """A decomposed LayerNorm squares values of a few hundred."""
    hidden = net.dense(net.input(draw=lambda rng: rng.normal(0, 200, MATRIX)))
    centred = net.op("Sub", hidden, net.row_mean(hidden))
    variance = net.row_mean(net.op("Pow", centred, net.const(2)))
    net.output(net.op("Div", centred, net.op("Sqrt", net.op("Add", variance, net.const(1e-5)))))


@case()
def epsilon_underflow(net: Net) -> None:
    """An epsilon of 1e-12 guards rows that are zero or tiny; 0 or 6e-8 in its place is wrong."""
    sizes = np.resize([1, 0, 1e-4, 1e-5], ROWS)[:, None]
    x = net.input(draw=lambda rng: rng.standard_normal(MATRIX) * rng.permutation(sizes))
    power = net.op("Add", net.row_mean(net.op("Mul", x, x)), net.const(1e-12))
    net.output(net.dense(net.op("Div", x, net.op("Sqrt", power))))


@case(opset=13)
def batch_norm_huge_variance(net: Net) -> None:
    """The activations fit float16, but their running variance of about 1e6 does not."""
    features = net.conv(net.input(shape=IMAGE, draw=lambda rng: rng.normal(0, 1e3, IMAGE)))
    net.output(batch_norm(net, features, net.rng.uniform(5e5, 2e6, CHANNELS)), IMAGE)


@case()
def batch_norm_tiny_variance(net: Net) -> None:
    """A running variance of about 1e-9 rounds to zero in float16."""
    x = net.input(shape=IMAGE, draw=lambda rng: rng.normal(0, 3e-5, IMAGE))
    net.output(net.conv(batch_norm(net, x, net.rng.uniform(5e-10, 2e-9, CHANNELS), 1e-12)), IMAGE)


@case()
def exp_overflow(net: Net) -> None:
    """A softplus written as log(1 + exp(x)) sees inputs above 11.1."""
    grown = net.op("Exp", net.scale(net.dense(net.input()), 8))
    net.output(net.op("Log", net.op("Add", grown, net.const(1))))


@case()
def sum_overflow(net: Net) -> None:
    """Every term and the final mean are small, but the sum between them passes 65504."""
    count = 1024
    x = net.input(shape=(count, WIDTH), draw=lambda rng: rng.uniform(0, 255, (count, WIDTH)))
    total = net.op("ReduceSum", x, net.ints([0]))
    net.output(net.dense(net.op("Div", total, net.const(count))), (1, WIDTH))


@case()
def activation_overflow(net: Net) -> None:
    """A small MatMul whose inputs both fit float16 gives values far above 65504."""
    hidden = net.dense(net.input(draw=lambda rng: rng.normal(0, 100, MATRIX)))
    huge = net.op("Relu", net.op("MatMul", hidden, net.const(net.matrix(WIDTH, 8, 2e3))))
    net.output(net.op("MatMul", huge, net.const(net.matrix(8, WIDTH, 1e-3))))


@case()
def subnormal_weights(net: Net) -> None:
    """A small MatMul has weights near 1e-7, where float16 keeps only a bit or two."""
    hidden = net.dense(net.input(draw=lambda rng: rng.normal(0, 500, MATRIX)))
    faint = net.op("MatMul", hidden, net.const(net.matrix(WIDTH, 8, 1e-6)))
    net.output(net.scale(faint, 2e3), (ROWS, 8))


# Values inside the range of float16 that need more than its 11 bits.


@case()
def position_indices(net: Net) -> None:
    """Positions above 2048 are cast to float and turned into angles."""
    positions = net.input("positions", (ROWS, 1), lambda rng: rng.integers(2049, 8000, (ROWS, 1)), np.int64)
    angles = net.scale(net.to_float(positions), np.geomspace(1, 1e-4, WIDTH))
    net.output(net.dense(net.op("Add", net.input(), net.op("Sin", angles))))


@case()
def shape_arithmetic_in_float(net: Net) -> None:
    """A length of 4103 is halved in float to find the middle sample; float16 makes it 4104."""
    signal = net.input("signal", (1, "length"), lambda rng: rng.standard_normal((1, 4103)))
    half = net.op("Floor", net.scale(net.to_float(net.op("Shape", signal, start=1)), 0.5))
    middle = net.op("Gather", signal, net.op("Cast", half, to=TensorProto.INT64), axis=1)
    net.output(net.dense(net.op("Mul", net.input(), middle)))


@case()
def variance_cancellation(net: Net) -> None:
    """The variance is E[x^2] - E[x]^2 of values near 20, so nearly all its bits cancel."""
    x = net.input(draw=lambda rng: rng.normal(20, 0.5, MATRIX))
    mean = net.row_mean(x)
    variance = net.op("Sub", net.row_mean(net.op("Mul", x, x)), net.op("Mul", mean, mean))
    net.output(net.dense(net.op("Div", net.op("Sub", x, mean), net.op("Sqrt", variance))))


@case()
def top_k_near_ties(net: Net) -> None:
    """TopK ranks probabilities that are distinct in float32 and all equal in float16."""
    logits = net.input("logits", (ROWS,), lambda rng: 9 + rng.permutation(ROWS) / 4)
    _, best = net.multi("TopK", [net.op("Sigmoid", logits), net.ints([6])], 2)
    net.output(best, (6,), np.int64)
    net.output(net.op("Gather", net.dense(net.input()), best), (6, WIDTH))


# Faults that only samples show.


def blown_up(net: Net, x: str, gain: float) -> str:
    """Go through two small products, with values near `gain` times those of `x` between them."""
    large = net.op("Relu", net.op("MatMul", x, net.const(net.matrix(WIDTH, 4, gain**0.5))))
    small = net.scale(net.scale(large, gain**0.5), gain**-0.5)
    return net.op("MatMul", small, net.const(net.matrix(4, WIDTH, gain**-0.5)))


@case()
def overflow_in_a_late_turn(net: Net) -> None:
    """A Loop's state grows tenfold in each turn, and is scaled down for a product."""
    body = loop_body(net)
    grown = body.output(body.scale(body.input("state"), 10))
    body.output(body.op("MatMul", body.op("Tanh", body.scale(grown, 1e-6)), net.const(net.matrix())))
    _, steps = net.multi("Loop", [net.ints(6), "", net.dense(net.input())], 2, body=body.graph())
    net.output(steps, (6, *MATRIX))


@case()
def overflow_in_a_branch(net: Net) -> None:
    """The branch that is taken overflows between two small products."""
    hidden = net.dense(net.input())
    then, otherwise = net.body(), net.body()
    then.output(blown_up(then, hidden, 1e6))
    otherwise.output(otherwise.op("Neg", hidden))
    flag = net.input("flag", (), lambda _: True, bool)
    net.output(net.op("If", flag, then_branch=then.graph(), else_branch=otherwise.graph()))


@case()
def overflow_in_one_call(net: Net) -> None:
    """A function is called with a sizeable weight, and again with a small one that overflows."""
    body = net.body()
    net.define("Layer", body, ["a", "w"], body.op("Relu", body.op("MatMul", "a", "w")))
    x = net.input(draw=lambda rng: rng.normal(0, 100, MATRIX))
    hidden = net.op("Layer", x, net.const(net.matrix()), domain="local")
    net.output(net.op("Layer", hidden, net.const(net.matrix(WIDTH, 8, 2e3)), domain="local"), (ROWS, 8))


@case()
def input_beyond_the_range(net: Net) -> None:
    """Inputs of about a million go straight into a small product."""
    prices = net.input("prices", (ROWS, 8), lambda rng: rng.uniform(1e5, 2e6, (ROWS, 8)))
    net.output(net.dense(net.scale(net.op("MatMul", prices, net.const(net.matrix(8, WIDTH, 1e-2))), 1e-4)))


@case()
def overflow_just_beyond_the_samples(net: Net) -> None:
    """The first sample stays below 65504, and the next one is three times as large."""
    sizes = iter([1, 3])
    x = net.input(draw=lambda rng: next(sizes) * rng.standard_normal(MATRIX))
    net.output(net.dense(blown_up(net, net.dense(x), 1.5e4)))


@case()
def vanishing_activations(net: Net) -> None:
    """Weights that fit make values near 1e-7."""
    faint = net.scale(
        net.op("MatMul", net.scale(net.dense(net.input()), 1e-3), net.const(net.matrix(WIDTH, 8, 1e-2))), 1e-2
    )
    restored = net.scale(net.scale(faint, 1e4), 1e3)
    net.output(net.op("MatMul", restored, net.const(net.matrix(8, WIDTH))))


@case()
def offset_that_cancels(net: Net) -> None:
    """An offset of 1000 is added between two products, and taken off again."""
    raised = net.op("Add", net.dense(net.input()), net.const(np.full(WIDTH, 1000)))
    net.output(net.dense(net.op("Sub", net.op("Relu", raised), net.const(np.full(WIDTH, 1000)))))


@case()
def products_that_cancel(net: Net) -> None:
    """Two small products differ by a thousandth, and their difference is what counts."""
    hidden, weight = net.dense(net.input()), net.matrix(WIDTH, 4)
    near = weight + net.matrix(WIDTH, 4, 1e-3)
    difference = net.op("Sub", *(net.op("MatMul", hidden, net.const(each)) for each in (weight, near)))
    net.output(net.dense(net.op("MatMul", difference, net.const(net.matrix(4, WIDTH, 1e3)))))


@case()
def near_ties_from_a_product(net: Net) -> None:
    """ArgMax chooses among the columns of a small product, which are nearly the same."""
    x = net.input()
    scores = net.op("MatMul", x, net.const(net.matrix(WIDTH, 1) + net.matrix(WIDTH, 8, 1e-4)))
    net.output(net.op("ArgMax", scores, axis=1), (ROWS, 1), np.int64)
    net.output(net.dense(x))


# What looks unsafe by its structure, but is not.


@case()
def small_exponentials(net: Net) -> None:
    """A product takes exponentials that never pass 1."""
    net.output(net.dense(net.op("Exp", net.op("Neg", net.op("Abs", net.dense(net.input()))))))


@case()
def counts_as_features(net: Net) -> None:
    """A product takes small integers."""
    counts = net.input("counts", draw=lambda rng: rng.integers(0, 20, MATRIX), dtype=np.int64)
    net.output(net.dense(net.to_float(counts)))


@case()
def attention_mask_infinite(net: Net) -> None:
    """The mask is an input that holds minus infinity."""
    x = net.input()
    mask = net.input(
        "mask", (ROWS,), lambda rng: np.where(np.arange(ROWS) < rng.integers(2, ROWS), 0, -np.inf)
    )
    scores = net.scale(net.op("MatMul", net.dense(x), net.op("Transpose", x)), WIDTH**-0.5)
    net.output(net.op("MatMul", net.op("Softmax", net.op("Add", scores, mask)), x))


@case()
def tied_weights(net: Net) -> None:
    """One Constant node is an embedding table and, transposed, the weight of the last product."""
    table = net.op("Constant", value=numpy_helper.from_array(net.matrix()))
    tokens = net.input("tokens", (ROWS,), lambda rng: rng.integers(0, WIDTH, ROWS), np.int64)
    net.output(net.op("MatMul", net.op("Gather", table, tokens), net.op("Transpose", table)))


@case()
def default_that_is_fed(net: Net) -> None:
    """An input has a default, so it looks like a weight, but it is fed."""
    net.const(np.zeros(WIDTH), name="bias")
    net.output(net.dense(net.op("Add", net.dense(net.input()), net.input("bias", (WIDTH,)))))


@case(opset=8)
def batch_norm_in_ir_3(net: Net) -> None:
    """Float32 statistics for half-precision data need a newer opset, and that a newer format."""
    normed = batch_norm(net, net.conv(net.input(shape=IMAGE)), net.rng.uniform(0.5, 2, CHANNELS))
    net.output(net.conv(net.op("Clip", normed, min=0.0, max=6.0)), IMAGE)


def build(name, folder):
    """Save a case in `folder`. Return its path, a sample to calibrate on, and one that is unseen."""
    recipe, opset, external_data = CASES[name]
    net = Net(np.random.default_rng(zlib.crc32(name.encode())))
    recipe(net)
    return net.save(folder, opset, external_data), net.sample(), net.sample()
