"""Resizing, sampling on grids and in regions, and suppression of boxes."""

import itertools

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import halfwise
from support.models import assert_like_onnxruntime, assert_same, model, node, normal, run, run_onnxruntime

TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
MODES = [
    *({"nearest_mode": mode} for mode in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")),
    {"mode": "linear"},
    {"mode": "cubic"},
    {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
]
# A pool of one pixel changes nothing but the layout.
TO_CHANNELS_LAST = node("MaxPool", "x", "last", kernel_shape=[1, 1])


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("mode", MODES, ids=str)
def test_resize(transform, mode):
    # ONNX Runtime rounds positions, so ties are left to test_resize_exactly.py.
    targets = [
        ("_ target", floats(1, 1, 2, 3)),
        ("_ target", floats(1, 1, 0.7, 1.7)),
        ("_ _ target", np.array([2, 9, 23, 4])),
        ("_ _ target", np.array([2, 9, 1, 18])),
    ]
    for source, (inputs, target) in itertools.product(["x", "last"], targets):
        resize = node("Resize", f"{source} {inputs}", coordinate_transformation_mode=transform, **mode)
        assert_like_onnxruntime([TO_CHANNELS_LAST, resize], {"x": normal(2, 9, 10, 6)}, {"target": target})


@pytest.mark.parametrize(("op_type", "opset"), [("Upsample", 7), ("Upsample", 9), ("Resize", 10)])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_resizing(op_type, opset, mode):
    scales = floats(1, 1, 2.5, 0.6 if op_type == "Resize" else 3)
    given = {"inputs": "x", "scales": scales.tolist()} if opset == 7 else {"inputs": "x scales"}
    nodes = [node(op_type, mode=mode, **given)]
    assert_like_onnxruntime(nodes, {"x": normal(1, 2, 4, 7)}, {"scales": scales}, opset=opset)


@pytest.mark.parametrize("dtype", [np.float64, np.float16, np.uint8, np.int32])
@pytest.mark.parametrize(
    "attributes",
    [
        {"mode": "linear", "antialias": 1, "keep_aspect_ratio_policy": "not_larger"},
        {"mode": "cubic", "antialias": 1, "exclude_outside": 1},
        {
            "mode": "linear",
            "coordinate_transformation_mode": "tf_crop_and_resize",
            "extrapolation_value": 7.0,
        },
        {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0},
    ],
    ids=str,
)
def test_resizing_any_axes_and_type(dtype, attributes):
    feeds = {"x": (np.abs(normal(9, 2, 11)) * 60).astype(dtype)}
    constants = {"roi": floats(-0.21, 0.13, 0.83, 1.31), "sizes": np.array([7, 4])}
    proto = model([node("Resize", "x roi _ sizes", axes=[2, 0], **attributes)], feeds, constants)
    tolerance = 1e-3 if dtype == np.float16 else 1e-5
    assert_same(run(proto, feeds), ReferenceEvaluator(proto).run(None, feeds), tolerance, 1e-4)


def test_nearest_keeps_every_bit():
    feeds = {"x": np.array([2**62 + 1, -3])}
    (y,) = run(model([node("Resize", "x _ scales")], feeds, {"scales": floats(2)}), feeds)
    assert_same(y, np.repeat(feeds["x"], 2))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align", [0, 1])
@pytest.mark.parametrize(
    ("mode", "opset", "rank"), [("bilinear", 16, 2), ("cubic", 20, 2), ("nearest", 20, 3), ("linear", 20, 3)]
)
def test_grid_sample(padding, align, mode, opset, rank):
    feeds = {"x": normal(2, 11, *[5, 4, 3][:rank]), "grid": normal(2, *[6, 7, 2][:rank], rank) * 1.5}
    nodes = [node("GridSample", "x grid", mode=mode, padding_mode=padding, align_corners=align)]
    assert_like_onnxruntime(nodes, feeds, opset=opset, atol=1e-4)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_wild_grids_stay_inside(padding):
    feeds = {
        "x": np.ones((1, 1, 1, 3), np.float32),
        "grid": floats(3e38, 0, -np.inf, 0, np.nan, 0).reshape(1, 1, 3, 2),
    }
    (y,) = run(model([node("GridSample", "x grid", padding_mode=padding)], feeds), feeds)
    assert_same(y.ravel(), floats(*[padding != "zeros"] * 2, np.nan))


@pytest.mark.parametrize("size", [[2, 1, 4, 5], [2, 1, 3, 4, 2]])
@pytest.mark.parametrize("align", [0, 1])
def test_affine_grid(size, align):
    feeds = {"theta": normal(2, len(size) - 2, len(size) - 1)}
    nodes = [node("AffineGrid", "theta size", align_corners=align)]
    assert_like_onnxruntime(nodes, feeds, {"size": np.array(size)})


REGIONS = floats([1, 2, 17, 13], [-9, -7, 40.5, 90], [5, 5, 5.2, 5.1], [50, 50, 60, 60], [-300, 3, 8, 9])


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align(mode, ratio, opset):
    feeds = {"x": normal(2, 9, 8, 10), "rois": REGIONS, "images": np.array([0, 1, 1, 0, 1])}
    attributes = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5, "sampling_ratio": ratio}
    assert_like_onnxruntime(
        [node("RoiAlign", "x rois images", mode=mode, **attributes)], feeds, opset=opset, atol=1e-4
    )


def test_a_vast_region_is_mostly_empty():
    feeds = {"x": normal(1, 1, 4, 4), "rois": floats([-1e30, -1e9, 1e30, 1e9]), "images": np.array([0])}
    assert abs(run(model([node("RoiAlign", "x rois images")], feeds), feeds)[0].item()) < 1e-30


def test_max_roi_pool():
    feeds = {"x": normal(2, 3, 8, 10), "rois": np.c_[floats(0, 1, 1, 0, 1), REGIONS]}
    assert_like_onnxruntime([node("MaxRoiPool", "x rois", pooled_shape=[3, 7], spatial_scale=0.5)], feeds)


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("count", [0, 300])
@pytest.mark.parametrize("inputs", ["", "most", "most overlap", "most overlap least"])
def test_non_max_suppression(centred, count, inputs):
    feeds = {"boxes": np.abs(normal(2, count, 4)), "scores": normal(2, 3, count).round(1)}
    constants = {"most": np.array([40]), "overlap": floats(0.3), "least": floats(0.5)}
    nodes = [node("NonMaxSuppression", f"boxes scores {inputs}", center_point_box=centred)]
    assert_like_onnxruntime(nodes, feeds, constants)


def test_half_precision_keeps_coordinates_exact():
    nodes = [node("Conv", "x w", "features"), node("GridSample", "features grid")]
    feeds = {"x": normal(1, 2, 2, 900), "grid": np.tanh(normal(1, 5, 9, 2))}
    proto = model(nodes, feeds, {"w": normal(128, 2, 1, 1)})
    assert_same(run(proto, feeds, "f16"), run_onnxruntime(proto, feeds), 1e-2, 1e-2)


@pytest.mark.parametrize(
    ("tested", "given", "message"),
    [
        (
            node("Resize", "x _ given"),
            floats(1, 1, -2, 2),
            r"scales \[1.0, 1.0, -2.0, 2.0\] must be 4 positive",
        ),
        (node("Resize", "x _ _ given"), np.array([1, 1, 2**40, 1]), "cannot be resized to"),
        (node("Resize", "x _ given"), floats(), "exactly one of scales and sizes"),
        (node("Resize", "x _ given", mode="area"), floats(), 'mode "area" is not supported'),
        (node("GridSample", "x given"), normal(1, 2, 2, 3), r"the grid \[1, 2, 2, 3\] does not suit"),
        (node("MaxRoiPool", "x given", pooled_shape=[1, 1]), floats([4, 0, 0, 1, 1]), "batch index 4"),
        (node("NonMaxSuppression", "given given"), normal(1, 3, 4), r"scores \[1, 3, 4\] must be"),
    ],
)
def test_misfits_are_named(tested, given, message):
    feeds = {"x": normal(1, 1, 3, 3), "given": given}
    with pytest.raises(halfwise.Error, match=message):
        run(model([tested], feeds), feeds)


def test_regions_of_more_taps_than_are_gathered_at_once():
    feeds = {"x": normal(1, 1, 200, 200), "r": np.float32([[0, 0, 200 - it, 200] for it in range(7)])}
    assert_like_onnxruntime([node("RoiAlign", "x r i")], feeds, {"i": np.zeros(7, np.int64)})
