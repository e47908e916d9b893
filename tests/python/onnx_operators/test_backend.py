"""ONNX's standard back-end interface."""

import subprocess
import sys

import numpy as np
import pytest

from halfwise import backend
from support.models import assert_same, model, node

X = np.array([[1, -2, 3]], np.float32)


def test_inputs_by_position_or_name_and_outputs_likewise():
    prepared = backend.prepare(model([node("Relu", "x"), node("Neg", "y", "z/0")], {"x": X}, outputs="y z/0"))
    for inputs in (X, [X], {"x": X}):
        outputs = prepared.run(inputs)
        assert outputs[0].tolist() == outputs["y"].tolist() == [[1, 0, 3]]
        assert outputs["z/0"].tolist() == [[-1, 0, -3]]
    with pytest.raises(ValueError, match=r"2 inputs were given, but the model takes \['x'\]"):
        prepared.run([X, X])


def test_run_node():
    assert_same(backend.run_node(node("Squeeze", "x", axes=[0]), [X], opset_version=11), [X[0]])
    assert_same(backend.run_node(node("Mul", "x x"), [X, X]), [X * X])
    assert_same(backend.run_node(node("SequenceLength", "list"), [[X, X]]), [np.array(2)])


def test_says_what_it_cannot_run():
    relu = model([node("Relu", "x")], {"x": X})
    assert backend.is_compatible(relu)
    assert not backend.is_compatible(model([node("Unheard", "x")], {"x": X}))
    assert not backend.is_compatible(relu, "TPU")
    with pytest.raises(ValueError, match="'TPU' is not supported"):
        backend.prepare(relu, "TPU")


def test_the_rest_of_the_package_does_not_need_onnx():
    subprocess.run(
        [sys.executable, "-c", "import sys; sys.modules['onnx'] = None; import halfwise"], check=True
    )
