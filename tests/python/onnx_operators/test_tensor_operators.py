"""Shape, index and random operators: what ONNX's own suite leaves out."""

import re

import ml_dtypes
import numpy as np
import pytest

import halfwise
from support.models import assert_like_onnxruntime, assert_same, model, node, run

RNG = np.random.default_rng(0)
LAST = np.iinfo(np.int64).max
TYPES = [bool, np.uint8, np.int16, np.float16, ml_dtypes.bfloat16, np.int32, np.uint64, np.float64]


def floats(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


# Each takes an x of 2 × 8 × 4 × 6.
IMAGE_CASES = [
    (21, node("Transpose", "x", perm=[0, 2, 3, 1]), {}),
    (21, node("Transpose", "x", perm=[0, 3, 1, 2]), {}),
    (21, node("Transpose", "x", perm=[0, 1, 3, 2]), {}),
    (21, node("Transpose", "x"), {}),
    *[(21, node("Concat", "x c x", axis=axis), {"c": floats(2, 8, 4, 6)}) for axis in (0, 1, 2, -1)],
    (21, node("Concat", "c x", axis=1), {"c": floats(2, 0, 4, 6)}),
    (7, node("Split", "x", "y z", axis=1, split=[3, 5]), {}),
    (13, node("Split", "x", "y z", axis=3), {}),
    (18, node("Split", "x", "y z u", axis=1, num_outputs=3), {}),
    (9, node("Slice", "x", starts=[1, -3], ends=[1000, -1], axes=[1, 3]), {}),
    (13, node("Slice", "x s e a k"), {"s": [-1, 1], "e": [-LAST, LAST], "a": [1, 3], "k": [-3, 2]}),
    (13, node("Slice", "x s e a k"), {"s": [1], "e": [3], "a": [2], "k": [1 << 40]}),
    (13, node("Slice", "x s e"), {"s": [0, 5], "e": [2, 2]}),
    *[(13, node("Gather", "x i", axis=axis), {"i": np.int32(-1)}) for axis in range(4)],
    (13, node("Gather", "x i", axis=2), {"i": [[3, 0], [-1, 1]]}),
    (13, node("GatherElements", "x i", axis=1), {"i": RNG.integers(-8, 8, (2, 11, 3, 5))}),
    (13, node("GatherND", "x i", batch_dims=1), {"i": RNG.integers(-4, 4, (2, 3, 2))}),
    *[(21, node("Reshape", "x s"), {"s": s}) for s in ([2, 8, 24], [0, 0, 2, 2, 6], [2, 4, 48], [2, -1])],
    *[(11, node("Unsqueeze", "x", axes=axes), {}) for axes in ([-1, 2], [0], [1])],
    (13, node("Expand", "x s"), {"s": [3, 1, 1, 1, 1]}),
    (13, node("Tile", "x r"), {"r": [1, 2, 3, 1]}),
    (13, node("Tile", "x r"), {"r": [1, 0, 3, 1]}),
    (7, node("Pad", "x", pads=[0, 1, 2, 0, 0, 0, 1, 3], value=1.5), {}),
    *[
        (19, node("Pad", "x p", mode=mode), {"p": pads})
        for mode in ("constant", "reflect", "edge", "wrap")
        for pads in ([0, 0, 1, 2, 0, 0, 3, 1], [0, 2, 0, 0, 0, 1, 0, 0], [0, 0, 1, -1, 0, 0, -1, 2])
    ],
    (18, node("Pad", "x p v a"), {"p": [1, 2], "v": np.float32(7), "a": [-2]}),
    (18, node("CenterCropPad", "x s", axes=[2, 3]), {"s": [7, 3]}),
    *[(13, node("DepthToSpace", "x", blocksize=2, mode=mode), {}) for mode in ("DCR", "CRD")],
    (13, node("SpaceToDepth", "x", blocksize=2), {}),
    (13, node("Dropout", "x", "y mask"), {}),
    (14, node("Trilu", "x k", upper=0), {"k": -1}),
    (10, node("ReverseSequence", "x n", batch_axis=0, time_axis=1), {"n": [5, 8]}),
    (11, node("Compress", "x c", axis=1), {"c": [True, False, True]}),
    (18, node("ScatterND", "x i u", reduction="add"), {"i": [[1, 2], [1, 2]], "u": floats(2, 4, 6)}),
    (9, node("Scatter", "x i u", axis=3), {"i": np.full((1, 2, 2, 1), 4), "u": floats(1, 2, 2, 1)}),
]
image_cases = pytest.mark.parametrize(
    ("opset", "operator", "constants"), IMAGE_CASES, ids=[case[1].op_type for case in IMAGE_CASES]
)


@image_cases
def test_plain_input(opset, operator, constants):
    assert_like_onnxruntime([operator], {"x": floats(2, 8, 4, 6)}, constants, opset=opset)


@image_cases
def test_channels_last_input(opset, operator, constants):
    nodes, constants = [node("Conv", "image w", "x"), operator], {"w": floats(8, 3, 1, 1), **constants}
    assert_like_onnxruntime(nodes, {"image": floats(2, 3, 4, 6)}, constants, opset=opset)


@image_cases
def test_parameters_given_at_run_time(opset, operator, constants):
    feeds = {"x": floats(2, 8, 4, 6)} | {name: np.asarray(value) for name, value in constants.items()}
    assert_like_onnxruntime([operator], feeds, opset=opset)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(3, 5, 2), (0, 5, 2), (3, 5, 0), (70, 5, 300)])
def test_every_width_and_size(dtype, shape):
    x = RNG.integers(0, 3, shape).astype(dtype)
    cases = [
        (node("Concat", "x x", axis=1), np.concatenate([x, x], 1)),
        (node("Gather", "x i", axis=1), x[:, [4, 0, 4]]),
        (node("Pad", "x p _ a", mode="reflect"), x[:, [1, 2, 3, 4, 3, 2, 1, 0, 1, 2, 3, 4, 3]]),
        (node("Transpose", "x"), x.T),
        (node("Trilu", "x"), np.triu(x)),
        (node("NonZero", "x"), np.array(np.nonzero(x))),
    ]
    for operator, expected in cases:
        proto = model([operator], {"x": x}, {"i": [4, 0, -1], "p": [7, 1], "a": [1]})
        assert_same(run(proto, {"x": x}), [expected], 0, 0)


@pytest.mark.parametrize(
    ("bounds", "dtype"), [((5, -4, -2), np.int16), ((3, 3, 1), np.int64), ((0, 1, 0.1), np.float32)]
)
def test_range(bounds, dtype):
    feeds = {name: np.array(bound, dtype) for name, bound in zip("abc", bounds, strict=True)}
    assert_like_onnxruntime([node("Range", "a b c")], feeds)


def test_unique_treats_zeros_and_nans_as_numpy_does():
    feeds = {"x": np.array([np.nan, 0, -1, -0.0, np.inf, np.nan, -2], np.float32)}
    expected = np.unique(feeds["x"], return_index=True, return_inverse=True, return_counts=True)
    assert_same(run(model([node("Unique", "x", "y i j n")], feeds), feeds), list(expected))


@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
def test_scaler_and_normalizer(norm):
    nodes = [
        node("Scaler", "x", "s", domain="ai.onnx.ml", offset=[1.0, 2.0, 3.0], scale=[0.5, -1.0, 2.0]),
        node("Normalizer", "s", domain="ai.onnx.ml", norm=norm),
    ]
    assert_like_onnxruntime(nodes, {"x": np.array([[1, 2, 3], [-9, 4, 5], [0, 7, 1]])})


@pytest.mark.parametrize(
    ("operator", "constants", "mean", "deviation"),
    [
        (node("RandomNormal", "", shape=[20_000], mean=3.0, scale=2.0, seed=1.0), {}, 3, 2),
        (node("RandomUniformLike", "p", low=2.0, high=5.0, seed=1.0), {}, 3.5, 0.75**0.5),
        (node("Bernoulli", "p", seed=1.0), {}, 0.2, 0.4),
        (node("Multinomial", "l", sample_size=20_000, seed=1.0), {"l": [[0, -np.inf, np.log(4)]]}, 1.6, 0.8),
        (node("Dropout", "p r t", seed=1), {"r": 0.8, "t": True}, 0.2, 0.4),
    ],
)
def test_random_numbers_follow_their_distribution_and_their_seed(operator, constants, mean, deviation):
    proto = model([operator], {}, {"p": np.full(20_000, 0.2, np.float32), **constants})
    session = halfwise.Session(proto, precision="exact")
    (first,), (second,) = session.run(None, {}), session.run(None, {})
    assert (first.mean(), first.std()) == pytest.approx(
        (mean, deviation), abs=4 * deviation / first.size**0.5
    )
    assert not np.array_equal(first, second)
    assert np.array_equal(first, run(proto, {})[0])


def test_unseeded_sessions_differ():
    proto = model([node("RandomUniform", "", shape=[8])], {})
    assert not np.array_equal(run(proto, {}), run(proto, {}))


@pytest.mark.parametrize(
    ("operator", "parameters", "message"),
    [
        (node("Gather", "x a"), [[0, 2]], "index 2 is out of range for a length of 2"),
        (node("GatherND", "x a"), [[0, -4]], "index -4 is out of range for a length of 3"),
        (node("GatherND", "x a"), [[0, 0, 0]], "the indices [3] do not fit the data [2, 3]"),
        (node("GatherElements", "x a"), [[[0] * 4]], "the indices [1, 4] do not fit the data [2, 3]"),
        (node("ScatterND", "x a x"), [[[0]]], "the updates are [2, 3], but the indices [1, 1]"),
        (node("Transpose", "x", perm=[0, 0]), [], "the axes [0, 0] name axis 0 twice"),
        (node("Concat", "x a", axis=0), [floats(2, 2)], "[2, 3] and [2, 2] cannot be joined along axis 0"),
        (node("Split", "x a", "y z"), [[LAST, LAST]], "do not add up to axis 0 of the input [2, 3]"),
        (node("Slice", "x a a a a"), [[0]], "the steps [0] must not be zero"),
        (node("Squeeze", "x a"), [[1]], "the axes [1] of [2, 3] are not all 1 long"),
        (node("Expand", "x a"), [[4]], "the input [2, 3] cannot be broadcast with [4]"),
        (node("Expand", "x a"), [[LAST, 1, 1]], "does not fit in memory"),
        (node("Tile", "x a"), [[LAST, LAST]], "does not fit in memory"),
        (node("Pad", "x a"), [[0, LAST, 0, 1]], "does not fit in memory"),
        (node("Pad", "x a"), [[0, -2, 0, -2]], "an axis of 3 cannot be padded by [-2, -2]"),
        (node("ConstantOfShape", "a"), [[2, -1]], "the shape [2, -1] must not be negative"),
        (node("Range", "a a a"), [0], "delta must not be zero"),
        (node("Range", "a b a"), [1, LAST], "does not fit in memory"),
        (node("ReverseSequence", "x a"), [[1, 2, 3]], "the length 3 is out of range for 2 steps"),
        (node("Compress", "x a", axis=0), [[False, False, True]], "index 2 is out of range"),
    ],
)
def test_errors_name_the_node_and_the_values(operator, parameters, message):
    feeds = {"x": floats(2, 3)} | dict(zip("ab", map(np.asarray, parameters), strict=False))
    with pytest.raises(halfwise.Error, match=rf'node "y" \({operator.op_type}\).*{re.escape(message)}'):
        run(model([operator], feeds), feeds)
