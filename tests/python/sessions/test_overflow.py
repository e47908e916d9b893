"""The guard tells an overflow from the infinities that a model means to have."""

import numpy as np
import pytest
from onnx import TensorProto

import halfwise
from support.default_cases import TOLERANCE, distance
from support.models import model, node, normal

pytestmark = pytest.mark.filterwarnings("error::halfwise.PrecisionWarning")
WIDTH = 256
X = normal(2, WIDTH)
# With a gain of 1.2e4, the products of X fit float16, and those of 2.9 X do not.
WEIGHT = normal(WIDTH, WIDTH) / 16
LOWEST = np.finfo(np.float32).min


def in_half(nodes, feeds, constants):
    """A float16 file with a float32 interface. Its nodes take `NAME16` and yield `y16`."""
    casts = [node("Cast", name, f"{name}16", to=TensorProto.FLOAT16) for name in feeds]
    halves = {name: np.asarray(value, np.float16) for name, value in constants.items()}
    return model([*casts, *nodes, node("Cast", "y16", to=TensorProto.FLOAT)], feeds, halves)


def warm(session, feeds):
    """Runs often enough that the next run is not checked."""
    for step in range(5):
        session.run(None, feeds | {"x": np.roll(feeds["x"], step, -1)})
    return session


def assert_caught(proto, usual, overflowing, **options):
    with pytest.raises(halfwise.HalfOverflowError, match="overflows"):
        warm(halfwise.Session(proto, guard="raise", **options), usual).run(None, overflowing)
    session, expected = warm(halfwise.Session(proto, **options), usual), halfwise.Session(proto, "f32")
    with pytest.warns(halfwise.OverflowWarning) as heard:
        results = [session.run(None, overflowing)[0] for _ in range(3)]
    assert (len(heard), bool(session.promoted)) == (1, True)
    assert max(distance(it, expected.run(None, overflowing)[0]) for it in results) < TOLERANCE


@pytest.mark.parametrize("precision", ["f16", "bf16"])
@pytest.mark.parametrize("beside", [1, np.inf, np.nan])
def test_an_overflow_in_a_half_file_is_repaired_whatever_another_row_holds(beside, precision):
    nodes = [node("MatMul", "x16 w", "h"), node("Relu", "h", "r"), node("MatMul", "x16 v", "g")]
    # Both products write into the result of the Concat, so the guard looks at rows with gaps.
    nodes += [node("Concat", "g r", "c", axis=1), node("Mul", "c small", "y16")]
    proto = in_half(nodes, {"x": X}, {"w": 1.2e4 * WEIGHT, "v": WEIGHT, "small": 2**-10})
    usual = X.copy()
    usual[0, 0] = beside
    assert_caught(proto, {"x": usual}, {"x": usual * np.float32([[1], [2.9]])}, precision=precision)


@pytest.mark.parametrize("operator", ["Gemm", "Add", "Conv"])
def test_a_stored_infinity_is_no_overflow_and_hides_none(operator):
    bias, x = np.where(np.arange(WIDTH) < 4, -np.inf, 0), X[..., None] if operator == "Conv" else X
    nodes = {
        "Gemm": [node("Gemm", "x16 w b", "h")],
        "Add": [node("MatMul", "x16 w", "p"), node("Add", "p b", "h")],
        "Conv": [node("Conv", "x16 w b", "h")],
    }[operator]
    weight = 1.2e4 * (WEIGHT[..., None] if operator == "Conv" else WEIGHT)
    nodes += [node("Concat", "h h", "stored", axis=1), node("Mul", "stored small", "s")]
    proto = in_half(
        [*nodes, node("Softmax", "s", "y16", axis=1)],
        {"x": x},
        {"w": weight, "b": bias, "small": 2**-14},
    )
    assert_caught(proto, {"x": x}, {"x": 2.9 * x})


def test_a_chain_overflows_only_where_it_is_stored():
    nodes = [node("MatMul", "x16 w", "h"), node("Relu", "h", "r"), node("Mul", "r gain", "m")]
    constants = {"w": WEIGHT, "gain": 1.2e4, "small": 2**-10}
    fused = in_half([*nodes, node("Mul", "m small", "y16")], {"x": X}, constants)
    [y] = warm(halfwise.Session(fused, guard="raise"), {"x": X}).run(None, {"x": 2.9 * X})
    assert distance(y, halfwise.Session(fused, "f32").run(None, {"x": 2.9 * X})[0]) < TOLERANCE
    nodes += [node("Concat", "m m", "stored", axis=1), node("Mul", "stored small", "y16")]
    assert_caught(in_half(nodes, {"x": X}, constants), {"x": X}, {"x": 2.9 * X})


def dequantising(weights):
    nodes = [node("DequantizeLinear", "q scale", "w"), node("MatMul", "x w", "h"), node("Relu", "h")]
    return model(nodes, {"x": X}, {"q": (weights * 30).astype(np.int8), "scale": np.float32(1e3)})


def test_dequantised_weights_that_do_not_fit_are_an_overflow():
    # Weights that are half zeros stay in float16 on every CPU.
    proto = dequantising(normal(WIDTH, WIDTH) * (np.arange(WIDTH) % 2)[:, None])
    with pytest.raises(halfwise.HalfOverflowError, match=r"\(MatMul\) overflows: it reaches 1.\de5"):
        halfwise.Session(proto, guard="raise").run(None, {"x": 1e-3 * X})


@pytest.mark.filterwarnings("ignore::halfwise.OverflowWarning")
def test_dense_weights_beyond_float16_are_scaled_or_repaired():
    proto, feeds = dequantising(normal(WIDTH, WIDTH)), {"x": 1e-3 * X}
    result, expected = (halfwise.Session(proto, it).run(None, feeds)[0] for it in ("f16", "f32"))
    assert distance(result, expected) < TOLERANCE


@pytest.mark.parametrize("is_half_file", [False, True])
@pytest.mark.parametrize("operator", ["MultiHeadAttention", "Attention", "written out"])
def test_a_mask_of_the_lowest_float_is_no_overflow(operator, is_half_file):
    mask = np.broadcast_to(np.where(np.arange(8) < 5, 0, LOWEST), (1, 1, 8, 8)).astype(np.float32)
    feeds, suffix = {"x": normal(1, 8, WIDTH), "mask": mask}, "16" * is_half_file
    nodes = [node("MatMul", f"x{suffix} w", "q")]
    if operator == "MultiHeadAttention":
        nodes += [
            node(operator, f"q q q _ _ mask{suffix}", f"y{suffix}", domain="com.microsoft", num_heads=4)
        ]
    elif operator == "Attention":
        nodes += [node(operator, f"q q q mask{suffix}", f"y{suffix}", q_num_heads=4, kv_num_heads=4)]
    else:
        nodes += [node("Transpose", "q", "k", perm=[0, 2, 1]), node("MatMul", "q k", "s")]
        nodes += [
            node("Add", f"s mask{suffix}", "m"),
            node("Softmax", "m", "p"),
            node("MatMul", "p q", f"y{suffix}"),
        ]
    proto = (in_half if is_half_file else model)(nodes, feeds, {"w": WEIGHT / 4})
    next(it for it in proto.opset_import if not it.domain).version = 23
    session = warm(halfwise.Session(proto, guard="raise"), feeds)
    error = distance(session.run(None, feeds)[0], halfwise.Session(proto, "f32").run(None, feeds)[0])
    assert (1e-5 < error < TOLERANCE, session.promoted) == (True, [])


def test_an_infinity_that_float32_makes_too_is_no_overflow():
    nodes = [node("MatMul", "x16 w", "h"), node("Div", "h divisors", "q"), node("Tanh", "q", "y16")]
    proto = in_half(nodes, {"x": X}, {"w": WEIGHT, "divisors": np.arange(WIDTH) % 2})
    result = warm(halfwise.Session(proto, guard="raise"), {"x": X}).run(None, {"x": X})[0]
    assert distance(result, halfwise.Session(proto, "f32").run(None, {"x": X})[0]) < TOLERANCE


def test_nan_that_a_mask_makes_only_in_half_precision_is_repaired():
    nodes = [node("MatMul", "x16 w", "h"), node("Add", "h mask16", "m"), node("Softmax", "m", "y16")]
    mask = np.where(np.arange(WIDTH) < [[0], [8]], 0, LOWEST).astype(np.float32)
    session = halfwise.Session(in_half(nodes, {"x": X, "mask": mask}, {"w": WEIGHT}))
    warm(session, {"x": X, "mask": mask[[1, 1]]})
    with pytest.warns(halfwise.PrecisionWarning):
        result = session.run(None, {"x": X, "mask": mask})[0]
    np.testing.assert_allclose(result[0], 1 / WIDTH)


def test_an_infinite_or_nan_result_that_is_right_gets_no_warning():
    feeds = {"x": np.float16([0, -1, 1])}
    for precision in ("f16", "exact"):
        session = halfwise.Session(model([node("Log", "x")], feeds), precision, guard="raise")
        np.testing.assert_array_equal(session.run(None, feeds)[0], [-np.inf, np.nan, 0])


def test_exact_keeps_its_types_but_warns_or_raises():
    proto = in_half([node("MatMul", "x16 w", "y16", name="big")], {"x": X}, {"w": 1e5 * WEIGHT})
    with pytest.raises(halfwise.HalfOverflowError, match='"big"'):
        halfwise.Session(proto, "exact", guard="raise").run(None, {"x": X})
    session = halfwise.Session(proto, "exact")
    with pytest.warns(halfwise.OverflowWarning, match="the results may be wrong"):
        assert np.isinf(session.run(None, {"x": X})[0]).any()
    assert session.promoted == []


def test_a_result_that_its_declared_type_cannot_hold_is_said_to_be_infinite():
    feeds = {"x": X.astype(np.float16)}
    proto = model([node("MatMul", "x w")], feeds, {"w": (1e5 * WEIGHT).astype(np.float16)})
    with pytest.warns(halfwise.OverflowWarning, match="declares a float16 result that is still infinite"):
        assert np.isinf(halfwise.Session(proto).run(None, feeds)[0]).any()
