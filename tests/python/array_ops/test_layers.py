"""Linear layers and convolutions with their gradients, against PyTorch's in float64."""

import os
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import halfwise
from halfwise import ops
from support.convolutions import random_convolution
from support.numerics import FLOATS, HALVES, assert_same_bits, bfloat16, normal, relative_error

# Rounding the result, and for float16 the error of int16 with Winograd's transforms.
BOUNDS = {np.dtype(np.float32): 1e-5, np.dtype(np.float16): 1.5e-3, np.dtype(bfloat16): 4e-3}

# Each is large enough for an algorithm of its own: the shapes of `x` and the weight, and the settings.
LAYERS = {
    "few_rows": ([5, 300], [70, 300], {}),
    "many_rows": ([3, 700, 130], [100, 130], {}),
    "signal": ([2, 40, 700], [50, 40, 5], {"dilation": 3, "padding": "same"}),
    "stem": ([3, 3, 60, 60], [64, 3, 7, 7], {"stride": 2, "padding": 3}),
    "patches": ([2, 3, 35, 32], [40, 3, 8, 8], {"stride": 8}),
    "small_tiles": ([4, 64, 6, 6], [96, 64, 3, 3], {"padding": 1}),
    "large_tiles": ([3, 48, 21, 22], [40, 48, 3, 3], {"padding": 1}),
    "strided": ([4, 36, 33, 32], [104, 36, 3, 3], {"stride": 2, "padding": 1}),
    "shortcut": ([4, 100, 14, 14], [128, 100, 1, 1], {"stride": 2}),
    "even_kernel": ([2, 8, 9, 9], [8, 8, 2, 4], {"padding": "same"}),
    "wide_groups": ([2, 80, 12, 12], [100, 40, 3, 3], {"groups": 2}),
    "narrow_groups": ([2, 32, 25, 25], [32, 4, 3, 3], {"groups": 8, "padding": 1}),
    "depthwise": ([3, 43, 19, 20], [43, 1, 5, 5], {"groups": 43, "padding": 2}),
    "strided_depthwise": ([3, 70, 30, 31], [70, 1, 3, 3], {"groups": 70, "stride": 2, "padding": 1}),
}

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def name_for(weight):
    return ["linear", "conv1d", "conv2d"][weight.ndim - 2]


def channels_last(array):
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1) if array.ndim > 2 else array


def operands(x, weight, settings, dtype):
    x, weight = normal(x, dtype, seed=1), normal(weight, dtype, deviation=0.1, seed=2)
    shape = getattr(ops, name_for(weight))(x, weight, **settings).shape
    return x, weight, normal(len(weight), np.float32, seed=3), normal(shape, dtype, seed=4)


def computed(x, weight, bias, dy, settings):
    forward, backward = (getattr(ops, name_for(weight) + suffix) for suffix in ("", "_backward"))
    return forward(x, weight, bias, **settings), *backward(dy, x, weight, **settings)


def exact(x, weight, bias, dy, settings):
    *inputs, dy = (
        torch.tensor(it.astype(np.float64, order="C"), requires_grad=True) for it in (x, weight, bias, dy)
    )
    y = getattr(F, name_for(weight))(*inputs, **settings)
    return [it.detach().numpy() for it in (y, *torch.autograd.grad(y, inputs, dy))]


def assert_near(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        assert got.shape == want.shape
        assert relative_error(got, want) <= BOUNDS[got.dtype] if want.any() else not got.any()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layer", LAYERS)
def test_each_algorithm_gives_the_same_bits_in_either_layout_and_on_any_threads(layer, dtype):
    *_, settings = LAYERS[layer]
    inputs = operands(*LAYERS[layer], dtype)
    actual = computed(*inputs, settings)
    assert [it.dtype for it in actual] == [dtype] * 3 + [np.float32]
    assert_near(actual, exact(*inputs, settings))
    try:
        halfwise.set_num_threads(1)
        again = computed(*map(channels_last, inputs), settings)
    finally:
        halfwise.set_num_threads(os.cpu_count())
    for got, want in zip(again[:3], actual, strict=False):
        assert_same_bits(got, want)
        assert inputs[1].ndim == 2 or np.moveaxis(got, 1, -1).flags.c_contiguous
    assert_near(again[3:], actual[3:])


@pytest.mark.parametrize("rank", [1, 2])
def test_random_shapes(rank):
    random.seed(rank)
    for _ in range(150):
        x, weight, settings = random_convolution(rank)
        inputs = operands(x, weight, settings, random.choice(FLOATS))
        inputs = [channels_last(it) if random.random() < 0.5 else it for it in inputs]
        assert_near(computed(*inputs, settings), exact(*inputs, settings))


def test_a_float32_weight_gets_a_float32_gradient():
    x, weight, bias, dy = operands(*LAYERS["many_rows"], np.float16)
    inputs = x, weight.astype(np.float32), bias, dy * np.float16(2048)
    dweight = computed(*inputs, {})[2]
    assert dweight.dtype == np.float32
    assert np.abs(dweight).max() > 65504
    assert relative_error(dweight, exact(*inputs, {})[2]) < 5e-4


@pytest.mark.parametrize(("dtype", "octaves"), [(np.float16, 9), (bfloat16, 30)])
@pytest.mark.parametrize("shapes", [([512, 128], [128, 128]), ([32, 64, 4, 4], [128, 64, 3, 3])])
def test_quiet_gradients_keep_their_bits_beside_loud_ones(shapes, dtype, octaves):
    settings = {} if len(shapes[0]) == 2 else {"padding": 1}
    x, weight, bias, dy = operands(*shapes, settings, dtype)
    samples = len(x)
    is_loud = np.arange(samples) % 8 == 0
    sizes = np.where(is_loud, 2.0**octaves, 2.0**-octaves).reshape(samples, *[1] * (x.ndim - 1))

    def assert_each_is_near(x, dy, result, axis):
        inputs = x.astype(dtype), weight, bias, dy.astype(dtype)
        got, want = (np.moveaxis(it(*inputs, settings)[result], axis, 0) for it in (computed, exact))
        assert_near(got, want)

    assert_each_is_near(x, dy * sizes, result=1, axis=0)
    # Behind a normalisation, a sample's gradient is large where its input is small.
    assert_each_is_near(x / sizes, dy * sizes, result=2, axis=0)
    # Some inputs, or some outputs, meet only the quiet samples.
    silenced_x, silenced_dy = x.copy(), dy.copy()
    silenced_x[is_loud, ::3] = silenced_dy[is_loud, ::7] = 0
    assert_each_is_near(silenced_x, dy * sizes, result=2, axis=1)
    assert_each_is_near(x, silenced_dy * sizes, result=2, axis=0)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("layer", ["many_rows", "large_tiles", "strided", "depthwise"])
def test_an_infinity_reaches_every_gradient_and_no_other_sample(layer, dtype):
    *_, settings = LAYERS[layer]
    x, weight, bias, dy = operands(*LAYERS[layer], dtype)
    dy[(0,) * dy.ndim] = np.inf
    # Zero times infinity is NaN, although the product may skip zeros.
    _, dx, dweight, dbias = computed(np.zeros_like(x), weight, bias, dy, settings)
    assert not np.isfinite(dx[0]).all()
    assert np.isfinite(dx[1:]).all()
    assert np.isnan(dweight[0]).any()
    assert not dweight[1:].any()
    assert np.isinf(dbias[0])


@pytest.mark.parametrize(
    ("x", "weight"),
    [([0, 3], [4, 3]), ([70, 0], [4, 0]), ([2, 0], [4, 0]), ([2, 3], [0, 3]), ([0, 2, 5, 5], [3, 2, 3, 3])],
)
def test_empty_operands(x, weight):
    inputs = operands(x, weight, {}, np.float16)
    assert_near(computed(*inputs, {}), exact(*inputs, {}))


def test_out_may_be_strided_or_an_input():
    x, weight = normal([70, 8], np.float16), normal([8, 8], np.float16)
    expected, wide = ops.linear(x, weight), np.zeros([70, 16], np.float16)
    ops.linear(x, weight, out=wide[:, ::2])
    assert ops.linear(x, weight, out=x) is x
    image, out = normal([2, 8, 3, 3], np.float16), channels_last(np.zeros([2, 8, 3, 3], np.float16))
    ops.conv2d(image, weight[..., None, None], out=out)
    for got, want in [
        (wide[:, ::2], expected),
        (x, expected),
        (out, ops.conv2d(image, weight[..., None, None])),
    ]:
        assert_same_bits(got, want)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": np.ones([1, 3, 5, 5], np.float16)}, ValueError, "x has 3 channels, but the weight expects 2"),
        ({"x": np.ones([2, 5, 5], np.float16)}, ValueError, "x has 3 axes, but the weight has 4"),
        ({"x": np.ones([1, 2, 5, 5])}, TypeError, "x is float64"),
        ({"weight": np.ones([4, 2, 3], np.float16)}, ValueError, "must have 4 axes"),
        ({"weight": np.ones([4, 2, 0, 3], np.float16)}, ValueError, "spatial axis 0 .* is empty"),
        ({"bias": np.ones(3)}, ValueError, "bias has 3 values, but the weight has 4 outputs"),
        ({"groups": 3}, ValueError, "4 outputs cannot form 3 groups"),
        ({"stride": 0}, ValueError, "stride is 0"),
        ({"stride": [1, 2, 3]}, ValueError, "one for each spatial axis"),
        ({"padding": 2**40}, ValueError, "padding is 1099511627776"),
        ({"padding": "same", "stride": 2}, ValueError, "needs a stride of 1"),
        ({"dilation": 3}, ValueError, "the kernel spans 7 along spatial axis 0, but the padded x has only 5"),
        ({"out": np.ones([1, 4, 3, 3], np.float32)}, TypeError, "out is float32, but must be float16"),
        ({"out": np.ones([1, 4, 3, 2], np.float16)}, ValueError, "out has shape"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    with pytest.raises(error, match=message):
        ops.conv2d(
            **{"x": np.ones([1, 2, 5, 5], np.float16), "weight": np.ones([4, 2, 3, 3], np.float16)} | change
        )
