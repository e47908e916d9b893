import numpy as np
import pytest

from halfwise import ops
from support.numerics import FLOATS, HALVES, assert_same_bits, bfloat16, every_value, normal

ARITHMETIC = ["add", "subtract", "multiply", "divide"]
COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def pairs(dtype):
    """Every value, against itself, the special values and a few shuffles of all."""
    a = every_value(dtype)
    special = [np.full_like(a, value) for value in (0.0, -0.0, 1.0, np.inf, -np.inf, np.nan)]
    return a, np.stack([a, *special, *(np.random.default_rng(seed).permutation(a) for seed in range(3))])


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", ARITHMETIC + COMPARISONS)
def test_matches_numpy_bit_for_bit(name, dtype):
    a, b = pairs(dtype)
    assert_same_bits(getattr(ops, name)(a, b), getattr(np, name)(a, b))


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", ["minimum", "maximum"])
def test_extremes_match_numpy_but_for_the_sign_of_a_tie_of_zeros(name, dtype):
    a, b = pairs(dtype)
    assert_same_bits(getattr(ops, name)(a, b) + dtype(0), getattr(np, name)(a, b) + dtype(0))


@pytest.mark.parametrize("dtype", HALVES)
def test_power_is_within_one_step(dtype):
    a, b = pairs(dtype)
    actual, expected = ops.power(a, b), np.power(a.astype(np.float64), b.astype(np.float64)).astype(dtype)
    near = np.abs(actual.view(np.uint16).astype(int) - expected.view(np.uint16)) <= 1
    # The C library may treat a signalling NaN unlike the quiet one that widening makes of it.
    assert (
        near | np.isnan(actual) & np.isnan(expected) | np.isnan(a) & (b == 0) | (a == 1) & np.isnan(b)
    ).all()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shapes", [((3, 1, 5), (4, 1)), ((), (7,)), ((0, 3), (1, 3)), ((), ())])
def test_broadcasts(shapes, dtype):
    a, b = normal(shapes[0], dtype), normal(shapes[1], dtype, seed=1)
    assert_same_bits(ops.subtract(a, b), np.asarray(a - b))
    assert_same_bits(ops.less(a, b), np.asarray(a < b))


def test_two_types_give_float32_and_python_numbers_adapt():
    a, b = normal(9, np.float16), normal(9, bfloat16, seed=1)
    assert_same_bits(ops.add(a, b), a.astype(np.float32) + b.astype(np.float32))
    assert_same_bits(ops.multiply(a, 0.1), a * 0.1)
    assert_same_bits(ops.divide(3, a), 3 / a)


def test_a_number_outside_float16s_range_is_not_lost():
    x = np.float16([2**-10, 0, 1024])
    assert_same_bits(ops.multiply(x[:2], 65536.0), np.float16([64, 0]))
    assert_same_bits(ops.divide(x, 65536, out=x.copy()), np.float16([0, 0, 2**-6]))
    assert_same_bits(ops.multiply(2.0**-30, x), np.float16([0, 0, 2**-20]))
    assert_same_bits(ops.less(x, 1e-9), np.array([False, True, False]))
    for number in [1e-5, 6.1035e-5, 65510]:
        assert ops.equal(np.float16([number]), number).all()


def test_either_operand_may_be_the_output():
    a, b = normal((4, 9), np.float16), normal((4, 9), np.float16, seed=1)
    expected = [a - b, a - (a - b), (a - b) - (a - b)[0]]
    c, d = a.copy(), b.copy()
    assert_same_bits(ops.subtract(a, d, out=d), expected[0])
    assert_same_bits(ops.subtract(c, d, out=c), expected[1])
    assert_same_bits(ops.subtract(d, d[0], out=d), expected[2])


def test_refusals():
    x = np.ones((2, 3), np.float16)
    with pytest.raises(ValueError, match=r"\[2, 3\] and \[2\] do not broadcast"):
        ops.add(x, x[:, 0])
    with pytest.raises(TypeError, match="b is int64"):
        ops.add(x, np.ones(3, np.int64))
    with pytest.raises(TypeError, match="out is float16, but must be bool"):
        ops.less(x, x, out=x)
