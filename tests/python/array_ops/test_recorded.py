"""Batch norm against results recorded from TensorFlow and PaddlePaddle by fixtures/record.py."""

import ml_dtypes
import numpy as np
import pytest

from halfwise import ops
from support.paths import FIXTURES


@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize("mode", ["train", "frozen"])
@pytest.mark.parametrize(
    ("framework", "dtype"),
    [("tensorflow", "float16"), ("tensorflow", "bfloat16"), ("tensorflow", "float32"), ("paddle", "float32")],
)
def test_matches_the_framework(framework, dtype, mode, axis):
    saved = dict(np.load(FIXTURES / f"{framework}.npz"))
    x, dy = (np.moveaxis(saved[name], -1, axis).astype(dtype, order="C") for name in ("x", "dy"))
    scale, bias, mean, var = (saved[name] for name in ("scale", "bias", "mean", "var"))
    shared = {"eps": float(saved["eps"]), "axis": axis}
    if mode == "train":
        running = {"running_mean": mean, "running_var": var, "momentum": float(saved["momentum"])}
        y, *used = ops.batch_norm_train(
            x, scale, bias, unbiased=framework == "tensorflow", **running, **shared
        )
    else:
        y, used = ops.batch_norm(x, scale, bias, mean, var, **shared), (mean, var)
    dx, dscale, dbias = ops.batch_norm_backward(dy, x, scale, *used, training=mode == "train", **shared)

    for name, actual in {"mean": mean, "var": var, "dscale": dscale, "dbias": dbias}.items():
        np.testing.assert_allclose(actual, saved[f"{dtype}.{mode}.{name}"], rtol=1e-5, err_msg=name)
    one_step = float(ml_dtypes.finfo(x.dtype).eps)
    for name, actual in {"y": y, "dx": dx}.items():
        actual = np.moveaxis(actual, axis, -1).astype(np.float32)
        np.testing.assert_allclose(
            actual, saved[f"{dtype}.{mode}.{name}"], rtol=one_step, atol=2e-6, err_msg=name
        )
