"""Operators that work along axes: reductions, rankings, running totals, Einsum and losses."""

from itertools import combinations

import numpy as np
import pytest

import halfwise
from support.models import apply, assert_like_onnxruntime, assert_same, node

REDUCERS = ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]


def normal(*shape, dtype=np.float32):
    return np.asarray(np.random.default_rng(sum(shape)).normal(size=shape), dtype)


def assert_after_convolution(nodes, constants=None, **options):
    """Compare every output of `nodes`, which read the channels-last tensor "c"."""
    outputs = " ".join(name for each in nodes for name in each.output)
    constants = {"w": normal(9, 3, 1, 1), **(constants or {})}
    nodes = [node("Conv", "x w", "c"), *nodes]
    assert_like_onnxruntime(nodes, {"x": normal(2, 3, 4, 5)}, constants, outputs, **options)


@pytest.mark.parametrize("keepdims", [0, 1])
def test_every_set_of_axes_after_a_convolution(keepdims):
    sets = [axes for count in range(1, 5) for axes in combinations([0, 1, -2, 3], count)]
    nodes = [node("ReduceMean", "c", f"mean{n}", axes=axes, keepdims=keepdims) for n, axes in enumerate(sets)]
    for axis in range(4):
        nodes.append(node("ArgMax", "c", f"best{axis}", axis=axis, keepdims=keepdims))
        nodes.append(node("CumSum", f"c axis{axis}", f"sums{axis}", reverse=keepdims, exclusive=axis % 2))
        nodes.append(node("TopK", "c k", f"top{axis} at{axis}", axis=axis, largest=keepdims))
        nodes.append(node("Hardmax", "c", f"hard{axis}", axis=axis))
    constants = {f"axis{axis}": np.int32(axis) for axis in range(4)} | {"k": [2]}
    assert_after_convolution(nodes, constants, opset=11 + 2 * keepdims)


@pytest.mark.parametrize("reducer", REDUCERS)
@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float64])
def test_reducers_in_other_types(reducer, dtype):
    x = (np.abs(normal(3, 300, 2)) * 2 + 1).astype(dtype)[:, : 4 if reducer == "Prod" else None]
    wide = x.astype(np.float64)
    expected = {
        **{"Sum": np.sum, "Mean": np.mean, "Max": np.max, "Min": np.min, "Prod": np.prod, "L1": np.sum},
        "L2": lambda x, axes: np.sqrt((x * x).sum(axes)),
        "SumSquare": lambda x, axes: (x * x).sum(axes),
        "LogSum": lambda x, axes: np.log(x.sum(axes)),
        "LogSumExp": lambda x, axes: np.log(np.exp(x).sum(axes)),
    }[reducer](wide, (0, 1))
    assert_same(apply(f"Reduce{reducer}", x, [1, 0], keepdims=0), expected.astype(dtype), 1e-14, 0)


def test_reducing_nothing():
    assert apply("ReduceMax", np.zeros((2, 0), np.int8), [1]).tolist() == [[-128], [-128]]
    assert apply("ReduceMin", np.zeros((0, 1), bool), [0]).tolist() == [[True]]
    assert apply("ReduceSum", np.zeros((0, 3), np.float16), [1]).shape == (0, 1)
    assert apply("ReduceL2", np.float32(-3)).tolist() == 3
    assert apply("ReduceSumSquare", np.float32([2, 3]), noop_with_empty_axes=1).tolist() == [4, 9]


def test_halves_accumulate_in_float32():
    ones = np.ones(4096, np.float16)
    assert apply("ReduceMean", ones * 60000).tolist() == [60000]
    assert apply("CumSum", ones, 0)[-1] == 4096
    assert apply("Einsum", ones * 256, ones * 256, ones * 2**-20, equation="i,i,i").tolist() == 256


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.uint64, np.float16, np.float64])
@pytest.mark.parametrize("k", [0, 1, 7, 300])
def test_rankings_keep_equals_in_order(dtype, k):
    x = np.rint(normal(300, 3) * 3).astype(np.int64).astype(dtype)
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    for largest, sign in [(1, -1), (0, 1)]:
        indices = np.argsort(sign * ranks, axis=0, kind="stable")[:k]
        top = apply("TopK", x, [k], outputs="y i", axis=0, largest=largest)
        assert_same(top, [np.take_along_axis(x, indices, 0), indices])
    assert_same(apply("ArgMin", x, keepdims=0), x.argmin(0))
    assert_same(apply("ArgMax", x, keepdims=0, select_last_index=1), 299 - x[::-1].argmax(0))


def test_rankings_of_special_values():
    x = np.float32([0.0, -np.inf, np.nan, np.inf, -0.0, -np.nan])
    assert [apply(op_type, x).item() for op_type in ["ArgMax", "ArgMin"]] == [2, 2]
    assert apply("TopK", x, outputs="y i", k=6, opset=9)[1].tolist() == [2, 5, 3, 0, 4, 1]
    assert apply("TopK", x, [6], outputs="y i", largest=0)[1].tolist() == [1, 0, 4, 3, 2, 5]


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 7, 20), (2, 3, 9, 20)]),
        ("bqhd,bkhd->bhkq", [(2, 7, 3, 5), (2, 9, 3, 5)]),
        ("ji,jk,kl->li", [(4, 3), (4, 5), (5, 6)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 6)]),
        ("a...b,b->...a", [(2, 3, 4, 5), (1,)]),
        ("iij,jkx->ki", [(3, 3, 4), (4, 5, 2)]),
        ("bi,bi->b", [(3, 40), (3, 40)]),
        ("i, j", [(3,), (4,)]),
        ("bA", [(2, 3)]),
        ("ii", [(4, 4)]),
        ("ijk->ki", [(2, 3, 4)]),
        (",i->i", [(), (3,)]),
        ("ij,jk", [(2, 0), (0, 3)]),
    ],
)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32])
def test_einsum_matches_numpy(equation, shapes, dtype):
    inputs = [np.asarray(np.rint(normal(*shape) * 2), dtype) for shape in shapes]
    assert_same(apply("Einsum", *inputs, equation=equation), np.asarray(np.einsum(equation, *inputs)), 0, 0)


def test_determinants():
    x = normal(4, 6, 6, dtype=np.float64)
    x[1, 0, 0], x[2, :, 3] = 0, 0
    assert_same(apply("Det", x), np.linalg.det(x), 1e-12, 0)
    assert apply("Det", np.zeros((0, 0), np.float32)) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_small_loss_survives_large_scores(dtype):
    loss = apply("SoftmaxCrossEntropyLoss", np.array([[1e6, 1e6 - 50]], dtype), np.int32([0]))
    assert loss == pytest.approx(np.exp(-50.0), rel=1e-6, abs=0)


def test_a_loss_over_no_samples():
    assert apply("SoftmaxCrossEntropyLoss", np.zeros((0, 3)), np.zeros(0, int), reduction="sum") == 0


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("ReduceSum", [[1.0], [1]], {}, "axis 1 is out of range"),
        ("ReduceMean", [np.zeros(0, int)], {}, "mean of no integers"),
        ("ArgMax", [np.zeros((0, 2))], {}, r"axis 0 of the input \[0, 2\] has no element"),
        ("TopK", [[1.0], [2]], {"outputs": "y i"}, r"k is 2, but axis 0 of \[1\] has 1"),
        ("Det", [np.zeros((2, 3))], {}, r"\[2, 3\] must be a square"),
        ("Einsum", [[1, 2], [1, 2, 3]], {"equation": "i,i"}, "is 3 long, but its namesake is 2"),
        ("Einsum", [[1]], {"equation": "i->j"}, "j is repeated in the output .* or is in no input"),
        ("Einsum", [[1]], {"equation": "i..j"}, "must be letters and at most one ellipsis"),
        ("Einsum", [[1]], {"equation": "ij"}, r"input 0 is \[1\], but its term names 2 axes"),
        ("NegativeLogLikelihoodLoss", [[[1.0]], [-1]], {}, "label -1 is out of range for 1 classes"),
    ],
)
def test_errors_name_the_values(op_type, inputs, attributes, message):
    with pytest.raises(halfwise.Error, match=f"{op_type}.*{message}"):
        apply(op_type, *inputs, **attributes)
