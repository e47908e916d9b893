"""What the tests share: the float types and ways to compare them."""

import ml_dtypes
import numpy as np

bfloat16 = ml_dtypes.bfloat16
HALVES = [np.float16, bfloat16]
FLOATS = [*HALVES, np.float32]


def every_value(dtype):
    return np.arange(2**16, dtype=np.uint16).view(dtype)


def normal(shape, dtype, mean=0.0, deviation=1.0, seed=0):
    return np.random.default_rng(seed).normal(mean, deviation, shape).astype(dtype)


def assert_same_bits(actual, expected):
    """Every NaN counts as the same."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    bits = f"u{expected.itemsize}"
    with np.errstate(invalid="ignore"):
        both_nan = (actual != actual) & (expected != expected)
    np.testing.assert_array_equal(actual.view(bits)[~both_nan], expected.view(bits)[~both_nan])


def relative_error(actual, exact):
    distance = np.linalg.norm(np.asarray(actual, np.float64) - exact)
    return distance / np.linalg.norm(exact) if distance else 0.0


def assert_rounded_once(actual, exact):
    """A half result may have 1.5 times the error of rounding the exact one. Float32 gets 1e-4."""
    bound = 1e-4 if actual.dtype == np.float32 else 1.5 * relative_error(exact.astype(actual.dtype), exact)
    assert relative_error(actual, exact) <= bound
