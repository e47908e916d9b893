"""halfwise inside ONNX Runtime: what it claims, and that the results are right."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import halfwise
from support.default_cases import CASES, TOLERANCE, Net, distance, scaler_folded_into_the_weights
from support.models import graph, model, node, normal, run_onnxruntime
from support.provider import NAME, WIDTH, X, layers, provided

CPU = "CPUExecutionProvider"


def providers_of_a_run(proto, feeds, folder):
    """Checks the results, and gives the provider of each node that ran."""
    session = provided(proto, enable_profiling=True, profile_file_prefix=str(folder / "profile"))
    results = session.run(None, feeds)
    assert max(map(distance, results, run_onnxruntime(proto, feeds))) < TOLERANCE
    events = json.loads(Path(session.end_profiling()).read_text())
    return [event["args"]["provider"] for event in events if event["name"].endswith("_kernel_time")]


def test_a_whole_model_is_one_node_in_half_precision(tmp_path):
    assert providers_of_a_run(layers(), {"x": X}, tmp_path) == [NAME]
    (result,), (own,) = (it.run(None, {"x": X}) for it in (provided(layers()), halfwise.Session(layers())))
    assert np.array_equal(result, own)
    assert not np.array_equal(result, provided(layers(), {"precision": "f32"}).run(None, {"x": X})[0])


def test_an_operator_that_halfwise_lacks_parts_the_model_in_two(tmp_path):
    nodes = [node("MatMul", "x w", "a"), node("Inverse", "a", "b", domain="com.microsoft")]
    # This path goes round the operator, and must not join the two parts.
    nodes += [node("Tanh", "a", "c"), node("Add", "b c", "d"), node("MatMul", "d w")]
    feeds = {"x": np.eye(WIDTH, dtype=np.float32)}
    proto = model(nodes, feeds, {"w": feeds["x"] + normal(WIDTH, WIDTH) / 100})
    assert providers_of_a_run(proto, feeds, tmp_path) == [NAME, CPU, NAME]


def test_a_sequence_stays_with_onnxruntime(tmp_path):
    nodes = [node("MatMul", "x w", "a"), node("SplitToSequence", "a", "s")]
    nodes += [node("ConcatFromSequence", "s", "b", axis=1), node("Tanh", "b")]
    proto = model(nodes, {"x": X}, {"w": normal(WIDTH, WIDTH) / 16})
    assert providers_of_a_run(proto, {"x": X}, tmp_path) == [NAME, CPU, CPU, NAME]


def branching(last):
    """Its branches have weights, and read a fed value, a computed one and a constant from outside."""
    nodes = [node("MatMul", "a w", "b"), node("Add", "b z", "c"), node("MatMul", "c v", "d"), last]
    then, otherwise = (
        graph(nodes, {}, {"v": np.eye(WIDTH, dtype=np.float32)}),
        graph([node("Neg", "a", "n")], {}),
    )
    nodes = [node("Tanh", "x", "a"), node("If", "flag", then_branch=then, else_branch=otherwise)]
    return model(nodes, {"x": X, "z": X, "flag": np.array(True)}, {"w": normal(WIDTH, WIDTH) / 16})


@pytest.mark.parametrize("flag", [True, False])
def test_control_flow_is_claimed_with_what_it_captures(flag, tmp_path):
    ran = providers_of_a_run(
        branching(node("Tanh", "d", "e")), {"x": X, "z": X, "flag": np.array(flag)}, tmp_path
    )
    assert ran == [NAME]


def test_control_flow_round_a_lacking_operator_is_left_whole(tmp_path):
    proto = branching(node("Inverse", "d", "e", domain="com.microsoft"))
    square = 30 * np.eye(WIDTH, dtype=np.float32)
    feeds = {"x": square, "z": square, "flag": np.array(True)}
    ran = providers_of_a_run(proto, feeds, tmp_path)
    assert (ran[0], set(ran[1:])) == (NAME, {CPU})


def test_a_statically_quantised_model_keeps_its_integer_kernels(tmp_path):
    nodes = [node("QuantizeLinear", "x scale", "q"), node("DequantizeLinear", "q scale", "a")]
    nodes += [node("DequantizeLinear", "w scale", "b"), node("MatMul", "a b")]
    constants = {"scale": np.float32(0.05), "w": (normal(WIDTH, WIDTH) * 10).astype(np.int8)}
    assert set(providers_of_a_run(model(nodes, {"x": X}, constants), {"x": X}, tmp_path)) == {CPU}


def test_an_initializer_can_be_overridden():
    proto = layers()
    proto.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [WIDTH, WIDTH]))
    session = provided(proto)
    for feeds in [{"x": X}, {"x": X, "w": np.eye(WIDTH, dtype=np.float32)}]:
        assert distance(session.run(None, feeds)[0], run_onnxruntime(proto, feeds)[0]) < TOLERANCE


@pytest.mark.parametrize("make", CASES)
def test_a_default_session_is_right(make, tmp_path):
    case, path = make(Net()), tmp_path / "model.onnx"
    path.write_bytes(case.model)
    if case.converted is not None:
        halfwise.convert(case.model, path, **case.converted)
    session, original = provided(path, case.options), onnx.load_from_string(case.model)
    errors = [max(map(distance, session.run(None, it), run_onnxruntime(original, it))) for it in case.runs]
    assert max(errors[case.warm_ups :]) <= (4e-2 if case.options.get("precision") == "bf16" else TOLERANCE)


@pytest.mark.parametrize("is_external", [False, True])
def test_a_repair_needs_no_file_and_is_told_to_the_log(is_external, tmp_path, capfd):
    case = scaler_folded_into_the_weights(Net())
    proto = onnx.load_from_string(case.model)
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=is_external)
    session = provided(tmp_path / "model.onnx")
    for file in tmp_path.iterdir():
        file.write_bytes(b"")
    expected = run_onnxruntime(onnx.load_from_string(case.model), case.runs[0])
    assert distance(session.run(None, case.runs[0])[0], expected[0]) < TOLERANCE
    assert "in float32" in capfd.readouterr().err


def test_a_miss_can_be_an_error():
    case = scaler_folded_into_the_weights(Net())
    with pytest.raises(onnxruntime.capi.onnxruntime_pybind11_state.Fail, match="beyond the tolerance"):
        provided(case.model, {"guard": "raise"}).run(None, case.runs[0])


def test_a_failed_run_names_its_node_and_leaves_the_session_usable():
    session = provided(layers())
    with pytest.raises(Exception, match=r"halfwise: node .*\(MatMul\)"):
        session.run(None, {"x": X[:, 1:]})
    assert session.run(None, {"x": X[:0]})[0].shape == (0, WIDTH)
