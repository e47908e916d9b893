"""Resize against its definition in exact arithmetic, which decides every tie and every edge."""

import math
import random
from fractions import Fraction

import numpy as np
import pytest

from support.models import model, node, run

HALF = Fraction(1, 2)
OUTSIDE = -7.0
TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]
ROUNDINGS = {
    "round_prefer_floor": lambda position: math.ceil(position - HALF),
    "round_prefer_ceil": lambda position: math.floor(position + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}
MODES = [
    *({"nearest_mode": rounding} for rounding in ROUNDINGS),
    *(
        {"mode": mode, **option}
        for mode in ("linear", "cubic")
        for option in ({}, {"exclude_outside": 1}, {"antialias": 1})
    ),
]


def positions(transform, old, new, scale, roi=(0, 1)):
    """Yield where each output looks, or None if that is outside a crop."""
    for x in range(new):
        centre, share = (x + HALF) / scale, Fraction(x, new - 1) if new > 1 else HALF
        position = {
            "half_pixel": centre - HALF,
            "half_pixel_symmetric": (old - new / scale) / 2 + centre - HALF,
            "pytorch_half_pixel": (centre - HALF) * (new > 1),
            "tf_half_pixel_for_nn": centre,
            "align_corners": share * (old - 1) * (new > 1),
            "asymmetric": x / scale,
            "tf_crop_and_resize": (roi[0] + share * (roi[1] - roi[0])) * (old - 1),
        }[transform]
        yield position if transform != "tf_crop_and_resize" or 0 <= position <= old - 1 else None


def kernel(mode, distance):
    if mode == "linear":
        return max(1 - distance, 0)
    if distance <= 1:
        return (5 * distance - 9) * distance**2 / 4 + 1
    return -3 * (((distance - 5) * distance + 8) * distance - 4) / 4 if distance < 2 else 0


def weights(position, old, scale, mode="nearest", nearest_mode="round_prefer_floor", **options):
    """Return the weight of each input pixel in one output."""
    if position is None:
        return [OUTSIDE] * old
    row = [0] * old
    if mode == "nearest":
        row[min(max(ROUNDINGS[nearest_mode](position), 0), old - 1)] = 1
        return row
    squeeze = min(scale, 1) if "antialias" in options else Fraction(1)
    for pixel in range(math.floor(position - 2 / squeeze), math.ceil(position + 2 / squeeze)):
        if 0 <= pixel < old or "exclude_outside" not in options:
            row[min(max(pixel, 0), old - 1)] += kernel(mode, abs(pixel - position) * squeeze)
    total = sum(row) or 1
    return [weight / total for weight in row]


def assert_weights(actual, expected, case):
    expected = np.array(expected, float)
    np.testing.assert_allclose(actual, expected, atol=1e-6, err_msg=str(case))
    # A pixel of no weight is not read at all, or an infinity in it would spread.
    np.testing.assert_array_equal(actual == 0, expected == 0, err_msg=str(case))


def draw_scale(rng):
    """Return a length, and a scale that float32 mostly cannot hold, with the length that it gives."""
    while True:
        old, scale = rng.randint(1, 30), Fraction(rng.randint(1, 14), rng.randint(1, 10))
        # ONNX's shape inference multiplies in float32.
        new = int(np.float32(old) * np.float32(scale))
        if 0 < new <= 40 and scale != 1:
            return old, new, scale


@pytest.mark.parametrize("precision", ["f16", "bf16", "f32", "exact"])
@pytest.mark.parametrize(
    ("old", "new", "picked"),
    [(18, 21, {3: 2, 10: 8, 17: 14}), (20, 6, {1: 4, 4: 14}), (30, 9, {1: 4, 4: 14, 7: 24})],
)
def test_a_tie_takes_the_lower_pixel(old, new, picked, precision):
    feeds = {"x": np.arange(old, dtype=np.float32)}
    (y,) = run(model([node("Resize", "x _ _ sizes")], feeds, {"sizes": [new]}), feeds, precision)
    assert {index: y[index] for index in picked} == picked


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("mode", MODES, ids=str)
def test_sizes_and_scales(transform, mode):
    rng = random.Random(f"{transform} {mode}")
    sizes = [(18, 21), (20, 6), (30, 9), (7, 1), (1, 5), *(rng.sample(range(1, 32), 2) for _ in range(8))]
    cases = [(old, new, Fraction(new, old), "_ sizes") for old, new in sizes]
    cases += [(*draw_scale(rng), "scales") for _ in range(10)]
    attributes = {"coordinate_transformation_mode": transform, "extrapolation_value": OUTSIDE, **mode}
    for old, new, scale, given in cases:
        roi = [Fraction(rng.randint(*bounds), 10) for bounds in [(-3, 6), (5, 13)]]
        # Resizing the identity matrix shows each output's weights.
        feeds = {"x": np.eye(old, dtype=np.float32)}
        constants = {"roi": np.float32(roi), "scales": np.float32([scale]), "sizes": [new]}
        proto = model([node("Resize", f"x roi {given}", axes=[0], **attributes)], feeds, constants)
        expected = [weights(it, old, scale, **mode) for it in positions(transform, old, new, scale, roi)]
        assert_weights(run(proto, feeds)[0], expected, (old, new, scale, given, roi))


@pytest.mark.parametrize(("policy", "choose"), [("not_larger", min), ("not_smaller", max)])
@pytest.mark.parametrize("transform", ["half_pixel", "half_pixel_symmetric", "asymmetric"])
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_a_kept_aspect_ratio(policy, choose, transform, rounding):
    rng = random.Random(f"{policy} {transform} {rounding}")
    # In the first two, 11 × 15/22 is 7.5, which float64 puts just below.
    cases = [([22, 11], [15, 1]), ([22, 11], [15, 30])]
    cases += [[rng.choices(range(6, 31), k=2) for _ in range(2)] for _ in range(15)]
    attributes = {"coordinate_transformation_mode": transform, "nearest_mode": rounding}
    for shape, sizes in cases:
        feeds = {"x": np.arange(math.prod(shape), dtype=np.float32).reshape(shape)}
        resize = node("Resize", "x _ _ sizes", keep_aspect_ratio_policy=policy, **attributes)
        scale, expected = choose(map(Fraction, sizes, shape)), feeds["x"]
        for axis, old in enumerate(shape):
            looks = positions(transform, old, math.floor(old * scale + HALF), scale)
            expected = expected.take([ROUNDINGS[rounding](it) for it in looks], axis, mode="clip")
        (actual,) = run(model([resize], feeds, {"sizes": sizes}), feeds)
        np.testing.assert_array_equal(actual, expected, str((shape, sizes)), strict=True)


@pytest.mark.parametrize(
    ("op_type", "opset"), [("Upsample", 7), ("Upsample", 9), ("Resize", 10), ("Resize", 11)]
)
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_opsets(op_type, opset, mode):
    rng = random.Random(opset)
    for old, new, scale in (draw_scale(rng) for _ in range(40)):
        feeds, scales = {"x": np.eye(old, dtype=np.float32)}, np.float32([scale, 1])
        given = {"inputs": {7: "x", 11: "x roi scales"}.get(opset, "x scales"), "mode": mode}
        resize = node(op_type, **given, **({"scales": scales.tolist()} if opset == 7 else {}))
        proto = model([resize], feeds, {"scales": scales, "roi": np.float32([])}, opset=opset)
        rounding = "round_prefer_floor" if opset == 11 else "ceil" if scale < 1 else "floor"
        looks = positions("half_pixel" if opset == 11 else "asymmetric", old, new, scale)
        expected = [weights(it, old, scale, mode, rounding) for it in looks]
        assert_weights(run(proto, feeds)[0], expected, (old, scale))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("roi", "expected"),
    [
        ([-0.2, 1.2], [OUTSIDE, 0, 1, 2, 3, 4, 5, OUTSIDE]),
        ([-1e-30, 1], [OUTSIDE, 5]),
        ([1e-30, 1], [0, 5]),
        ([0, 3e38], [0, OUTSIDE]),
        ([np.nan, np.inf], [OUTSIDE, OUTSIDE]),
    ],
)
def test_the_edges_of_a_crop(roi, expected, dtype):
    feeds = {"x": np.arange(6, dtype=np.float32)}
    attributes = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": OUTSIDE}
    resize = node("Resize", "x roi _ sizes", mode="linear", **attributes)
    (y,) = run(model([resize], feeds, {"roi": dtype(roi), "sizes": [len(expected)]}), feeds)
    np.testing.assert_allclose(y, expected, atol=1e-20, rtol=0)
