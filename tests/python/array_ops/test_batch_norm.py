import numpy as np
import pytest

import halfwise
from halfwise import ops
from support.numerics import (
    FLOATS,
    HALVES,
    assert_rounded_once,
    assert_same_bits,
    bfloat16,
    normal,
    relative_error,
)

EPS = 1e-5


def parameters(channels):
    return normal(channels, np.float32, 1, 0.3, seed=2), normal(channels, np.float32, seed=3)


def running(channels):
    return {
        "running_mean": np.full(channels, 0.5, np.float32),
        "running_var": np.full(channels, 2, np.float32),
    }


def exact(x, dy, scale, bias, relu=False, frozen=None):
    """Batch norm in float64, for channels last."""
    x, dy, others = x.astype(np.float64), dy.astype(np.float64), tuple(range(x.ndim - 1))
    mean, var = (x.mean(others), x.var(others)) if frozen is None else np.array(frozen, np.float64)
    deviation = np.sqrt(var + EPS)
    normalised = (x - mean) / deviation
    y = normalised * scale + bias
    if relu:
        y, dy = np.maximum(y, 0), np.where(y > 0, dy, 0)
    dscale, dbias = (dy * normalised).sum(others), dy.sum(others)
    if frozen is None:
        dy = dy - (dbias + normalised * dscale) / (x.size // x.shape[-1])
    return (y, dy * scale / deviation), (mean, var, dscale, dbias)


def check(x, dy, activation=None, frozen=None):
    """Compare both layouts of channels-last data with float64."""
    scale, bias = parameters(x.shape[-1])
    tensors, vectors = exact(x, dy, scale, bias, activation == "relu", frozen)
    for axis in (-1, 1):
        x_moved, dy_moved = (np.ascontiguousarray(np.moveaxis(array, -1, axis)) for array in (x, dy))
        options = {"axis": axis, "activation": activation}
        if frozen is None:
            y, mean, var = ops.batch_norm_train(x_moved, scale, bias, **options)
        else:
            y, (mean, var) = ops.batch_norm(x_moved, scale, bias, *frozen, **options), frozen
        dx, dscale, dbias = ops.batch_norm_backward(
            dy_moved, x_moved, scale, mean, var, training=frozen is None, bias=bias, **options
        )
        for actual, expected in zip((y, dx), tensors, strict=True):
            assert actual.dtype == x.dtype
            assert_rounded_once(np.moveaxis(actual, axis, -1), expected)
        for actual, expected in zip((mean, var, dscale, dbias), vectors, strict=True):
            assert actual.dtype == np.float32
            assert relative_error(actual, expected) <= 1e-4


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("activation", [None, "relu"])
@pytest.mark.parametrize("shape", [(50, 3), (6, 7, 19), (4, 9, 11, 16), (2, 3, 5, 7, 1)])
def test_two_to_five_dimensions(shape, activation, dtype):
    x, dy = normal(shape, dtype, 0.5, 2), normal(shape, dtype, seed=1)
    check(x, dy, activation)
    check(x, dy, activation, frozen=(normal(shape[-1], np.float32), np.full(shape[-1], 3, np.float32)))


@pytest.mark.parametrize(
    ("dtype", "mean", "deviation"),
    [(np.float16, 1e4, 8), (bfloat16, 256, 4), (np.float16, 0, 1e3), (bfloat16, 0, 1e12)],
)
@pytest.mark.parametrize("dy_mean", [0, 1])
def test_a_large_mean_or_variance(dtype, mean, deviation, dy_mean):
    shape = (16, 24, 24, 5)
    check(normal(shape, dtype, mean, deviation), normal(shape, dtype, dy_mean, seed=1))


@pytest.mark.parametrize(("dtype", "mean", "deviation"), [(np.float16, 0, 1), (bfloat16, 256, 4)])
def test_more_values_in_a_channel_than_float32_can_count(dtype, mean, deviation):
    block, repeats = (65_539, 1), 260
    x, dy = normal(block, dtype, mean, deviation), normal(block, dtype, 0.5, seed=1)
    scale, bias = parameters(1)
    tensors, (mean, var, dscale, dbias) = exact(x, dy, scale, bias)
    for shape in [(-1, 1), (1, 1, -1)]:
        long_x, long_dy = (np.tile(array.ravel(), repeats).reshape(shape) for array in (x, dy))
        y, *statistics = ops.batch_norm_train(long_x, scale, bias)
        dx, *gradients = ops.batch_norm_backward(long_dy, long_x, scale, *statistics)
        for actual, expected in zip(
            statistics + gradients, (mean, var, dscale * repeats, dbias * repeats), strict=True
        ):
            assert relative_error(actual, expected) <= 1e-4
        for actual, expected in zip((y, dx), tensors, strict=True):
            assert_rounded_once(actual.reshape(repeats, *block)[-1], expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_one_value_in_a_channel(dtype):
    x, (scale, bias), state = normal((1, 4), dtype, 100), parameters(4), running(4)
    check(x, normal((1, 4), dtype, seed=1))
    ops.batch_norm_train(x, scale, bias, **state)
    np.testing.assert_allclose(state["running_var"], 1.8)


@pytest.mark.parametrize("shape", [(0, 3), (0, 3, 4, 4), (2, 3, 0), (2, 0, 4)])
def test_an_empty_batch(shape):
    x, (scale, bias), state = np.empty(shape, np.float16), parameters(shape[1]), running(shape[1])
    y, mean, var = ops.batch_norm_train(x, scale, bias, **state)
    dx, dscale, dbias = ops.batch_norm_backward(x, x, scale, mean, var)
    assert y.shape == dx.shape == ops.batch_norm(x, scale, bias, mean, var).shape == shape
    np.testing.assert_equal([dscale, dbias], np.zeros((2, shape[1])))
    np.testing.assert_equal(state, running(shape[1]))


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("activation", [None, "relu"])
@pytest.mark.parametrize("fault", [np.inf, -np.inf, np.nan])
def test_a_fault_reaches_the_gradients_but_not_the_running_statistics(fault, activation, dtype):
    x, (scale, bias), state = normal((4, 3, 50), dtype), parameters(3), running(3)
    x[2, 1, 7] = fault
    y, mean, var = ops.batch_norm_train(x, scale, bias, activation=activation, **state)
    _, dscale, _ = ops.batch_norm_backward(
        np.ones_like(x), x, scale, mean, var, activation=activation, bias=bias
    )
    np.testing.assert_equal(state, running(3))
    assert np.isfinite(y).all((0, 2)).tolist() == np.isfinite(dscale).tolist() == [True, False, True]


@pytest.mark.parametrize("unbiased", [True, False])
def test_running_statistics(unbiased):
    x, state = normal((5, 3, 2), np.float16, 3), running(3)
    state["running_var"] = np.repeat(state["running_var"], 2)[::2]
    ops.batch_norm_train(x, *parameters(3), momentum=0.25, unbiased=unbiased, **state)
    wide = x.astype(np.float64)
    np.testing.assert_allclose(state["running_mean"], 0.75 * 0.5 + 0.25 * wide.mean((0, 2)), 1e-6)
    np.testing.assert_allclose(state["running_var"], 0.75 * 2 + 0.25 * wide.var((0, 2), ddof=unbiased), 1e-6)


@pytest.mark.parametrize("axis", [1, -1])
def test_neither_threads_nor_working_in_place_change_a_bit(axis):
    def results(threads, in_place):
        halfwise.set_num_threads(threads)
        x, dy = normal((9, 24, 31, 24), np.float16), normal((9, 24, 31, 24), np.float16, seed=1)
        y, (scale, bias) = x.copy(), parameters(24)
        forward = ops.batch_norm_train(y, scale, bias, axis=axis, out=y if in_place else None)
        return forward + ops.batch_norm_backward(
            dy, x, scale, *forward[1:], axis=axis, out=x if in_place else None
        )

    for actual, expected in zip(results(1, True), results(3, False), strict=True):
        assert_same_bits(actual, expected)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"scale": np.ones(4, np.float32)}, ValueError, "scale has 4 values, but x has 3 channels"),
        ({"bias": np.ones((1, 3), np.float32)}, ValueError, "bias has shape"),
        ({"axis": 2}, ValueError, "no axis 2"),
        ({"eps": -1}, ValueError, "eps is -1"),
        ({"activation": "gelu"}, ValueError, "activation is 'gelu'"),
        ({"momentum": 2}, ValueError, "momentum is 2"),
        ({"running_var": None}, ValueError, "together"),
        ({"running_var": np.ones(2, np.float32)}, ValueError, "running_var has 2 values"),
        ({"running_var": np.ones(3, np.float16)}, TypeError, "running_var is float16"),
        ({"running_var": [1.0, 1.0, 1.0]}, TypeError, "running_var is a list"),
    ],
)
def test_a_refusal_changes_nothing(change, error, message):
    x, (scale, bias), state = normal((2, 3), np.float16), parameters(3), running(3)
    with pytest.raises(error, match=message):
        ops.batch_norm_train(x, out=x, **({"scale": scale, "bias": bias} | state | change))
    assert_same_bits(x, normal((2, 3), np.float16))
    np.testing.assert_equal(state, running(3))


def test_the_fused_gradient_needs_the_bias():
    x, ones = np.ones((2, 3), np.float16), np.ones(3, np.float32)
    with pytest.raises(ValueError, match="needs bias"):
        ops.batch_norm_backward(x, x, ones, ones, ones, activation="relu")
