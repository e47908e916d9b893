"""What a verdict rests on: the reference, the margin, and the outputs that were measured."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import halfwise
from halfwise import _native
from support.judge import assert_close, interface, weight_bytes
from support.models import model, node, normal
from support.paths import EXAMPLES

TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}
CODES = {"f16": TensorProto.FLOAT16, "bf16": TensorProto.BFLOAT16}
FEEDS = {"x": normal(16, 64)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def half_model(half="f16", gain=1.0, middle=None, opset=21):
    """Two products, wholly in half precision, as a blind converter writes them."""
    dtype, rng = TYPES[half], np.random.default_rng(0)
    a, b = ((rng.standard_normal((64, 64)) * it / 8).astype(dtype) for it in (gain, 1 / gain))
    nodes = [
        node("Constant", "", "b", value=numpy_helper.from_array(b)),
        node("MatMul", "x a", "p", name="first"),
        middle or node("Relu", "p", "q"),
        node("MatMul", "q b", name="second"),
    ]
    proto = model(nodes, {"x": FEEDS["x"].astype(dtype)}, {"a": a}, opset=opset)
    proto.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", CODES[half], [None, 64]))
    return proto


def true_error(source, result, x):
    """Measure a result of `half_model` against NumPy's float64 on the source's weights."""
    stored = [source.graph.initializer[0], source.graph.node[0].attribute[0].t]
    a, b = (numpy_helper.to_array(it) for it in stored)
    x = x.astype(a.dtype)
    expected = np.maximum(x.astype(float) @ a.astype(float), 0) @ b.astype(float)
    (actual,) = halfwise.Session(result, precision="exact").run(None, {"x": x})
    return np.linalg.norm(actual.astype(float) - expected) / np.linalg.norm(expected)


def stored_types(proto):
    constants = [it.attribute[0].t for it in proto.graph.node if it.op_type == "Constant"]
    return {it.data_type for it in [*proto.graph.initializer, *constants]}


@pytest.mark.parametrize("half", TYPES)
@pytest.mark.parametrize("to", TYPES)
def test_a_half_source_is_measured_against_itself_widened(half, to):
    source = half_model(half)
    report = halfwise.convert(source, "new.onnx", FEEDS, to=to)
    assert (report.status, report.reference) == ("verified", "widened")
    # A report may judge rows one by one, and the worst of them is somewhat above the whole.
    assert 0.99 < report.outputs[0].error / true_error(source, "new.onnx", FEEDS["x"]) < 2
    assert {it.dtype for it in report.layers if it.op_type == "MatMul"} == {np.dtype(TYPES[to]).name}

    onnx.checker.check_model("new.onnx", full_check=True)
    result = onnx.load("new.onnx")
    assert (stored_types(result), interface(result, FEEDS)) == ({CODES[to]}, interface(source, FEEDS))
    assert (weight_bytes(result), report.casts) == (weight_bytes(source), 0 if half == to else 2)


def test_an_earlier_conversion_changes_type_and_back_without_growing():
    source = EXAMPLES / "digits.onnx"
    samples = source.with_suffix(".npz")
    first = halfwise.convert(source, "a.onnx", samples)
    halfwise.convert("a.onnx", "b.onnx", samples, to="bf16", require_verified=True)
    last = halfwise.convert("b.onnx", "c.onnx", samples, require_verified=True)
    assert stored_types(onnx.load("b.onnx")) & set(CODES.values()) == {TensorProto.BFLOAT16}
    assert (last.after, last.casts) == (first.after, first.casts)


@pytest.mark.parametrize("ir_version", [3, 7])
def test_weights_that_are_listed_as_inputs_change_type_too(ir_version):
    source = half_model(opset=8)
    source.ir_version = ir_version
    source.graph.input.append(helper.make_tensor_value_info("a", TensorProto.FLOAT16, [64, 64]))
    assert halfwise.convert(source, "new.onnx", FEEDS, to="bf16").status == "verified"
    onnx.checker.check_model("new.onnx", full_check=True)
    assert stored_types(onnx.load("new.onnx")) == {TensorProto.BFLOAT16}


def test_a_half_source_that_overflows_is_blamed_and_repaired():
    source, feeds = half_model(gain=300), {"x": FEEDS["x"] * 300}
    report = halfwise.compare(source, source, feeds)
    assert (report.status, report.reference, report.culprit.name) == ("tolerance_missed", "widened", "first")

    # One product must be able to stay in half precision.
    source.graph.node.append(node("MatMul", "x b", "z"))
    source.graph.output.append(helper.make_tensor_value_info("z", TensorProto.FLOAT16, [None, 64]))
    report = halfwise.convert(source, "new.onnx", feeds)
    assert (report.status, "first" in [it.name for it in report.kept_f32]) == ("verified", True)
    onnx.checker.check_model("new.onnx", full_check=True)
    feeds = {"x": feeds["x"].astype(np.float16)}
    results = (halfwise.Session(*it).run(None, feeds) for it in [(source, "f32"), ("new.onnx", "exact")])
    assert_close(*results, 5e-3)


def test_an_output_that_overflows_its_own_type_is_no_reference():
    feeds = {"x": np.full(8, 300, np.float16)}
    proto = model([node("Mul", "x x")], feeds)
    proto.graph.output[0].type.CopyFrom(proto.graph.input[0].type)
    assert halfwise.compare(proto, proto, feeds).culprit.fault == "overflows"
    with pytest.raises(halfwise.ToleranceError, match="with the source's half-precision outputs"):
        halfwise.convert(proto, "new.onnx", feeds)


def test_a_half_node_can_be_asked_back_to_float32():
    report = halfwise.convert(half_model(), "new.onnx", keep_f32="second")
    assert (report.reference, "second" in [it.name for it in report.kept_f32]) == (None, True)


@pytest.mark.parametrize("to", TYPES)
def test_an_unknown_operator_in_a_half_source_keeps_its_types(to):
    source = half_model(middle=node("Mystery", "p k", "q", domain="custom"))
    source.graph.initializer.append(numpy_helper.from_array(np.ones(2000, np.float16), "k"))
    source.graph.value_info.append(helper.make_tensor_value_info("q", TensorProto.FLOAT16, None))
    report = halfwise.convert(source, "new.onnx", FEEDS, to=to)
    assert (report.status, report.after.weight_bytes) == ("partly_verified", report.before.weight_bytes)
    graph = onnx.shape_inference.infer_shapes(onnx.load("new.onnx"), strict_mode=True).graph
    types = {it.name: it.type.tensor_type.elem_type for it in graph.value_info}
    types |= {it.name: it.data_type for it in graph.initializer}
    (mystery,) = (it for it in graph.node if it.domain)
    assert {types[name] for name in mystery.input} == {TensorProto.FLOAT16}


@pytest.mark.parametrize(
    ("line", "reference", "words"),
    [
        ("convert wide.onnx -o a --calibration", "original", "the result with the float32 source"),
        (
            "convert half.onnx -o a --calibration",
            "widened",
            "the result with the half-precision source, widened",
        ),
        ("compare wide.onnx half.onnx", "original", "the candidate with the float32 reference"),
        (
            "compare half.onnx half.onnx",
            "widened",
            "the candidate with the half-precision reference, widened",
        ),
    ],
)
def test_every_form_of_the_report_says_what_was_compared(line, reference, words, capfd):
    onnx.save(model([node("MatMul", "x w")], FEEDS, {"w": normal(64, 64)}), "wide.onnx")
    halfwise.convert("wide.onnx", "half.onnx")
    np.savez("x.npz", **FEEDS)
    assert _native.main(["halfwise", *line.split(), "x.npz", "--report", "page.html"]) == 0
    assert words in capfd.readouterr().out
    assert words in Path("page.html").read_text()
    assert _native.main(["halfwise", *line.split(), "x.npz", "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["reference"] == reference


def test_an_output_of_infinities_that_all_match_was_measured():
    constants = {"w": normal(64, 64), "k": np.float32(-np.inf)}
    proto = model([node("MatMul", "x w"), node("Add", "x k", "mask")], FEEDS, constants, "y mask")
    report = halfwise.convert(proto, "new.onnx", FEEDS)
    assert (report.status, report.outputs[1].error) == ("verified", 0)


def chain(length):
    rng = np.random.default_rng(0)
    weights = {f"w{it}": np.linalg.qr(rng.standard_normal((64, 64)))[0].astype("f4") for it in range(length)}
    names = ["x", *(f"h{it}" for it in range(length))]
    return model(
        [node("MatMul", f"{names[it]} w{it}", names[it + 1]) for it in range(length)], FEEDS, weights
    )


def test_a_margin_keeps_other_inputs_inside_the_tolerance():
    source = chain(16)
    tolerance = 1.001 * halfwise.convert(source, "new.onnx", FEEDS).outputs[0].error
    report = halfwise.convert(source, "new.onnx", FEEDS, tolerance=tolerance)
    assert 0.4 * tolerance < report.outputs[0].error <= 0.7 * tolerance
    others = [{"x": x} for x in normal(20, 16, 64)]
    assert halfwise.compare(source, "new.onnx", others, tolerance).status == "verified"


def test_a_margin_out_of_reach_fails_nothing_and_costs_nothing():
    source = model([node("MatMul", "x w", "p"), node("Relu", "p")], FEEDS, {"w": normal(64, 64)})
    loose = halfwise.convert(source, "new.onnx", FEEDS)
    tight = halfwise.convert(source, "new.onnx", FEEDS, tolerance=1.01 * loose.outputs[0].error)
    assert (tight.status, tight.layers) == ("verified", loose.layers)
    assert "other inputs may exceed it" in tight.notes[-1]


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ("known.onnx --calibration x.npz", "verified"),
        ("known.onnx", "unverified"),
        ("unknown.onnx --calibration x.npz", "partly_verified"),
    ],
)
def test_verification_can_be_required(options, status, capfd):
    onnx.save(chain(1), "known.onnx")
    onnx.save(half_model(middle=node("Mystery", "p", "q", domain="custom")), "unknown.onnx")
    np.savez("x.npz", **FEEDS)
    code = _native.main(
        ["halfwise", "convert", *options.split(), "-o", "new", "--require-verified", "--json"]
    )
    assert json.loads(capfd.readouterr().out)["status"] == status
    assert (code, Path("new").exists()) == ((0, True) if status == "verified" else (1, False))


def test_python_can_require_it_too():
    with pytest.raises(halfwise.ToleranceError, match="it is unverified: there are no samples") as caught:
        halfwise.convert(chain(1), "new.onnx", require_verified=True)
    assert caught.value.report.status == "unverified"
