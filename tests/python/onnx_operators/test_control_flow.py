"""If, Loop, Scan and sequences."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import halfwise
from support.models import assert_like_onnxruntime, assert_same, graph, model, node, run

RNG = np.random.default_rng(0)
ROW, WEIGHTS = (RNG.standard_normal(shape).astype(np.float32) / 2 for shape in [(1, 4), (4, 4)])
COUNTER = {"i": np.array(0), "go": np.array(True)}


def loop_body():
    """Multiplies by outer weights in one branch and adds an outer input in the other, until `stop`."""
    branches = {
        "then_branch": graph([node("MatMul", "h w", "product")], {}),
        "else_branch": graph([node("Add", "h x", "sum")], {}),
    }
    nodes = [
        node("Less", "i stop", "goes_on"),
        node("Less", "i two", "is_early"),
        node("If", "is_early", "next", **branches),
        node("Neg", "next", "row"),
    ]
    body = graph(nodes, {**COUNTER, "h": ROW}, {"two": 2}, "goes_on next row")
    body.output[2].CopyFrom(helper.make_tensor_value_info("row", TensorProto.FLOAT, [1, 4]))
    return body


@pytest.mark.parametrize("limits", ["n c", "n _", "_ c"])
@pytest.mark.parametrize(("count", "condition"), [(3, True), (9, True), (0, True), (3, False)])
def test_loop_reads_outer_scopes(limits, count, condition):
    feeds = {"x": ROW, "n": np.array(count), "c": np.array(condition), "stop": np.array(4)}
    assert_like_onnxruntime([node("Loop", f"{limits} x", "y rows", body=loop_body())], feeds, {"w": WEIGHTS})


def test_loop_carries_a_sequence_and_a_growing_tensor():
    nodes = [node("Concat", "h x", "longer", axis=0), node("SequenceInsert", "list longer", "more")]
    body = graph(nodes, {**COUNTER, "h": ROW, "list": [ROW]}, outputs="go longer more")
    nodes = [node("SequenceEmpty", "", "empty"), node("Loop", "n _ x empty", "y all", body=body)]
    assert_like_onnxruntime(nodes, {"x": ROW}, {"n": 40})


def test_only_the_branch_taken_can_fail():
    branches = {
        "then_branch": graph([node("Gather", "w i", "row")], {}),
        "else_branch": graph([], {}, outputs="w"),
    }
    proto = model([node("If", "c", **branches)], {"c": np.array(True)}, {"w": WEIGHTS, "i": 7})
    assert_same(run(proto, {"c": np.array(False)}), [WEIGHTS])
    with pytest.raises(halfwise.RunError, match=r'\(If\): then_branch: node "row" \(Gather\): index 7'):
        run(proto, {"c": np.array(True)})


def scan_body():
    nodes = [node("Sub", "item h", "next"), node("MatMul", "next w", "row")]
    body = graph(nodes, {"h": ROW, "item": ROW}, outputs="next row")
    body.output[1].CopyFrom(helper.make_tensor_value_info("row", TensorProto.FLOAT, [1, 4]))
    return body


@pytest.mark.parametrize(("read", "write"), [(0, 0), (1, -1), (-1, 1)])
@pytest.mark.parametrize("directions", [(0, 1), (1, 0)])
def test_scan_axes_and_directions(read, write, directions):
    walks = {"scan_input_axes": [read], "scan_input_directions": directions[:1]}
    walks |= {"scan_output_axes": [write], "scan_output_directions": directions[1:]}
    scan = node("Scan", "start x", "y rows", body=scan_body(), num_scan_inputs=1, **walks)
    feeds = {"start": ROW, "x": np.stack([ROW * step for step in range(3)], read)}
    assert_like_onnxruntime([scan], feeds, {"w": WEIGHTS})


def test_scan_of_nothing_keeps_its_state():
    scan = node("Scan", "start x", "y rows", body=scan_body(), num_scan_inputs=1, scan_output_axes=[1])
    feeds = {"start": ROW, "x": np.zeros((0, 1, 4), np.float32)}
    assert_same(run(model([scan], feeds, {"w": WEIGHTS}), feeds), [ROW, np.zeros((1, 0, 4), np.float32)])


def test_scan_8_has_a_batch_with_lengths():
    scan = node("Scan", "n start x", "y rows", body=scan_body(), num_scan_inputs=1)
    x = RNG.standard_normal((2, 3, 1, 4)).astype(np.float32)
    feeds = {"n": np.array([3, 2]), "start": np.stack([ROW, -ROW]), "x": x}
    assert_like_onnxruntime([scan], feeds, {"w": WEIGHTS}, opset=8)


@pytest.mark.parametrize("new_axis", [0, 1])
def test_sequences(new_axis):
    body = graph([node("Mul", "a b", "c")], {"a": ROW[0], "b": ROW[0]})
    body.output[0].CopyFrom(helper.make_tensor_value_info("c", TensorProto.FLOAT, [4]))
    nodes = [
        node("SplitToSequence", "x", "columns", axis=1, keepdims=0),
        node("SequenceAt", "columns second_last", "column"),
        node("SequenceErase", "columns", "fewer"),
        node("SequenceInsert", "fewer column second_last", "mixed"),
        node("SequenceMap", "mixed column", "mapped", body=body),
        node("Identity", "mapped", "same"),
        node("SequenceLength", "fewer", "n"),
        node("ConcatFromSequence", "same", axis=-1, new_axis=new_axis),
    ]
    assert_like_onnxruntime(nodes, {"x": WEIGHTS}, {"second_last": -2}, "y n same")


def test_a_position_out_of_range_is_an_error():
    feeds = {"list": [ROW, ROW]}
    with pytest.raises(halfwise.RunError, match="index -3 is out of range for a length of 2"):
        run(model([node("SequenceAt", "list i")], feeds, {"i": -3}), feeds)
