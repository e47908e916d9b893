"""RNN, GRU and LSTM."""

import numpy as np
import onnx
import pytest

import halfwise
from support.models import assert_same, model, node, normal, run, run_onnxruntime

STEPS, BATCH, INPUT, HIDDEN = 5, 3, 4, 11
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def network(op_type, direction="bidirectional", **attributes):
    """A node with every input and output, its feeds and its weights."""
    directions, rows = 1 + (direction == "bidirectional"), GATES[op_type] * HIDDEN
    shapes = {"w": (rows, INPUT), "r": (rows, HIDDEN), "b": (2 * rows,), "p": (3 * HIDDEN,)}
    weights = {name: normal(directions, *shape) * 0.3 for name, shape in shapes.items()}
    state = normal(directions, BATCH, HIDDEN)
    feeds = {"x": normal(STEPS, BATCH, INPUT), "lens": np.array([5, 0, 3], np.int32), "h": state, "c": -state}
    names = ("x w r b lens h c p", "y y_h y_c") if op_type == "LSTM" else ("x w r b lens h", "y y_h")
    return [node(op_type, *names, direction=direction, hidden_size=HIDDEN, **attributes)], feeds, weights


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("RNN", {}),
        ("RNN", {"clip": 0.4}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.4}),
        ("LSTM", {}),
        ("LSTM", {"input_forget": 1, "clip": 0.4}),
    ],
)
def test_matches_onnxruntime(op_type, attributes, direction, tmp_path):
    nodes, feeds, weights = network(op_type, direction, **attributes)
    proto = model(nodes, feeds, weights, opset=7)
    expected = run_onnxruntime(proto, feeds)
    assert_same(run(proto, feeds), expected)
    halfwise.convert(proto, tmp_path / "half.onnx")
    assert_same(run(onnx.load(tmp_path / "half.onnx"), feeds), expected, 5e-3, 5e-3)
    assert_same(run(model(nodes, feeds | weights), feeds | weights), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("names", "alpha", "beta"),
    [
        ("HardSigmoid Softsign Affine Sigmoid LeakyRelu Elu", [0.3, 0.7, 0.1, 0.8], [0.4, 0.2]),
        ("Sigmoid ScaledTanh Softplus Sigmoid ThresholdedRelu Relu", [1.5, 0.1], [0.6]),
    ],
)
def test_activations(dtype, names, alpha, beta):
    nodes, feeds, weights = network(
        "LSTM", activations=names.split(), activation_alpha=alpha, activation_beta=beta
    )
    feeds |= weights
    expected = [each.astype(dtype) for each in run_onnxruntime(model(nodes, feeds), feeds)]
    feeds = {name: value if name == "lens" else value.astype(dtype) for name, value in feeds.items()}
    assert_same(run(model(nodes, feeds), feeds), expected)


@pytest.mark.parametrize("op_type", GATES)
def test_the_batch_can_come_first(op_type):
    nodes, feeds, weights = network(op_type)
    y, *last = run(model(nodes, feeds, weights), feeds)
    feeds = {name: value if name == "lens" else value.swapaxes(0, 1) for name, value in feeds.items()}
    actual = run(model(network(op_type, layout=1)[0], feeds, weights), feeds)
    assert_same(actual, [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in last)], 0, 0)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (
            {"lens": np.array([1, 6, 2], np.int32)},
            "sequence length 6 is out of range for an input of 5 steps",
        ),
        ({"h": normal(1, 3, 11)}, r"initial_h is \[1, 3, 11\], but must be \[2, 3, 11\]"),
        ({"x": normal(5, 3, 2)}, r"the input \[5, 3, 2\] .* expect 4"),
        ({"r": normal(2, 33, 10)}, r"R is \[2, 33, 10\], but must be \[2, 33, 11\]"),
    ],
)
def test_misfits_are_named(changed, message):
    nodes, feeds, weights = network("GRU")
    feeds |= weights | changed
    with pytest.raises(halfwise.Error, match=message):
        run(model(nodes, feeds), feeds)
