"""In `exact` precision, every node's output is really rounded to float16."""

import numpy as np
import pytest
from onnx import TensorProto

from support.models import graph, model, node, run

X = np.array([[200, 300]], np.float16)
CONSTANTS = {"big": np.float16(300), "w": np.eye(2, dtype=np.float16) * 300, "yes": True}
SCALED = graph([node("Mul", "x big", "scaled")], {})


@pytest.mark.parametrize(
    "growing",
    [
        [node("Mul", "x big", "large")],
        [node("MatMul", "x w", "large")],
        [node("If", "yes", "large", then_branch=SCALED, else_branch=graph([], {}, outputs="x"))],
        [
            node("Cast", "x", "wide", to=TensorProto.FLOAT),
            node("Mul", "wide factor", "scaled"),
            node("Cast", "scaled", "large", to=TensorProto.FLOAT16),
        ],
    ],
)
def test_an_overflow_in_the_middle_reaches_the_output(growing):
    nodes = [*growing, node("Div", "large big")]
    proto = model(nodes, {"x": X}, {**CONSTANTS, "factor": np.float32(300)})
    assert run(proto, {"x": X})[0].tolist() == [[200, np.inf]]
    assert run(proto, {"x": X}, "f32")[0].tolist() == X.tolist()


def test_a_sum_may_overflow_on_its_way_inside_one_node():
    feeds = {"x": np.array([[60_000, 60_000, -60_000]], np.float16)}
    proto = model([node("MatMul", "x w")], feeds, {"w": np.ones((3, 1), np.float16)})
    assert run(proto, feeds)[0].tolist() == [[60_000]]
