import itertools

import ml_dtypes
import numpy as np
import pytest

from halfwise import ops
from support.numerics import FLOATS, HALVES, assert_same_bits, bfloat16, every_value

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def around_ties(half, wide):
    """Each finite half value, each tie between two, and the nearest wide values on both sides."""
    values = np.sort(every_value(half).astype(np.float64))
    values = values[np.isfinite(values)]
    beyond = 2 * values[-1] - values[-2]
    values = np.concatenate([[-beyond], values, [beyond]])
    points = np.concatenate([values, (values[:-1] + values[1:]) / 2]).astype(wide)
    return np.concatenate([points, np.nextafter(points, wide(np.inf)), np.nextafter(points, wide(-np.inf))])


def random_bits(dtype, count=200_000):
    return np.frombuffer(np.random.default_rng(0).bytes(count * np.dtype(dtype).itemsize), dtype)


@pytest.mark.parametrize(
    ("source", "target"), list(itertools.product(HALVES, [*FLOATS, np.float64, np.bool_]))
)
def test_every_half_value(source, target):
    x = every_value(source)
    assert_same_bits(ops.cast(x, target), x.astype(np.float32).astype(target))


@pytest.mark.parametrize(
    ("wide", "half"), [(np.float32, np.float16), (np.float32, bfloat16), (np.float64, np.float16)]
)
def test_narrowing_matches_numpy(wide, half):
    x = np.concatenate([around_ties(half, wide), random_bits(wide), np.array([np.inf, -np.inf, -0.0], wide)])
    assert_same_bits(ops.cast(x, half), x.astype(half))


def test_float64_to_bfloat16_rounds_once():
    """ml_dtypes rounds twice here, so the reference rounds to bfloat16's grid within float64."""
    x = around_ties(bfloat16, np.float64)
    step = np.ldexp(1.0, np.maximum(np.frexp(x)[1] - 8, -133))
    assert_same_bits(ops.cast(x, bfloat16), (np.rint(x / step) * step).astype(bfloat16))


def test_values_that_two_roundings_get_wrong():
    assert ops.cast(1 + 2**-11 + 2**-30, np.float16).view(np.uint16) == 0x3C01
    assert ops.cast(2047.49999998, np.float16) == 2047
    assert float(ops.cast(np.int64(2**40 + 2**32 + 1), bfloat16)) == 2**40 + 2**33


@pytest.mark.parametrize("source", INTEGERS)
def test_integers_match_numpy(source):
    x = random_bits(source, 5000)
    x = x >> (np.arange(x.size) % (8 * source.itemsize)).astype(source)
    for target in [*INTEGERS, np.bool_, np.float16, np.float32, np.float64]:
        assert_same_bits(ops.cast(x, target), x.astype(target))


@pytest.mark.parametrize("target", INTEGERS)
def test_floats_truncate_and_clamp_to_integers(target):
    limits = np.iinfo(target)
    for source in [*FLOATS, np.float64]:
        x = np.array([2.75, -0.5, 127, np.inf, -np.inf, np.nan], source)
        assert ops.cast(x, target).tolist() == [2, 0, 127, limits.max, limits.min, 0]


@pytest.mark.parametrize("target", FLOATS)
def test_saturation(target):
    largest = ml_dtypes.finfo(target).max
    expected = np.array([largest, -largest, largest, np.nan, -0.0, 1.5], target)
    x = np.array([1e300, -1e300, np.inf, np.nan, -0.0, 1.5])
    assert_same_bits(ops.cast(x, target, saturate=True), expected)
    in_place = x.astype(target)
    assert_same_bits(ops.cast(in_place, target, saturate=True, out=in_place), expected)
    assert ops.cast(np.array([300, -300]), np.int8, saturate=True).tolist() == [127, -128]


@pytest.mark.parametrize(("source", "target"), list(itertools.product(FLOATS, repeat=2)))
def test_amp_cast(source, target):
    x = np.array([0.1, -3e4], source)
    assert_same_bits(ops.amp_cast(x, target), x.astype(np.float32).astype(target))


@pytest.mark.parametrize("dtype", [np.int32, np.bool_, np.float64])
def test_amp_casts_pass_other_types_through(dtype):
    x = np.ones(3, dtype)
    assert ops.amp_cast(x, np.float16) is x
    assert ops.amp_multicast(x, np.ones(1, np.float16), narrow=True)[0] is x


@pytest.mark.parametrize(
    ("types", "widest", "narrowest"),
    [
        (["float16", "float16"], "float16", "float16"),
        (["bfloat16"], "bfloat16", "bfloat16"),
        (["float32"], "float32", "float32"),
        (["float16", "float32"], "float32", "float16"),
        (["float32", "bfloat16"], "float32", "bfloat16"),
        (["float16", "bfloat16"], "float32", "float32"),
        (["float16", "float32", "bfloat16"], "float32", "float32"),
    ],
)
def test_amp_multicast(types, widest, narrowest):
    xs = [np.array([1.5], dtype) for dtype in types]
    for narrow, expected in [(False, widest), (True, narrowest)]:
        for y in ops.amp_multicast(*xs, narrow=narrow):
            assert_same_bits(y, np.array([1.5], expected))
