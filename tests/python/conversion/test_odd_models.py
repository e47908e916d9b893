"""Conversions of valid models that exporters seldom write, and of ones that only seem to be valid."""

import shutil

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import halfwise
from halfwise import _native
from support.models import normal, run_onnxruntime

OPSETS = 'opset_import: ["" : 18, "f" : 1]'
FEEDS = {"x": normal(32, 32)}


def model(body, functions="", **weights):
    signature = "g (float[32, 32] x) => (float[?, ?] y)"
    proto = onnx.parser.parse_model(f"<ir_version: 10, {OPSETS}> {signature} {{ {body} }} {functions}")
    weights = {"w": np.eye(32, dtype=np.float32) / 2, **weights}
    proto.graph.initializer.extend(numpy_helper.from_array(it, name) for name, it in weights.items())
    return proto


def branching(declare_in):
    then = "t () => (float[?, ?] p) { b = MatMul(a, w) p = MatMul(b, w) }"
    other = "e () => (float[?, ?] q) { q = MatMul(w, a) }"
    proto = model(
        f"a = MatMul(x, w) y = If(c) <then_branch = {then}, else_branch = {other}>", c=np.array(True)
    )
    graph = declare_in(proto.graph)
    graph.value_info.extend(helper.make_tensor_value_info(name, 1, [32, 32]) for name in "ab")
    return proto


PIECES = ", ".join(f"p{index}" for index in range(130))
VALID = {
    "a body with a float32 constant": model(
        "a = MatMul(x, w) b = MeanVarianceNormalization<axes = [1]>(a) y = MatMul(b, w)"
    ),
    "a node named as another's output": model("[y] a = MatMul(x, w) y = MatMul(a, w)"),
    "an outer value declared in a branch": branching(lambda graph: graph.node[1].attribute[0].g),
    "a branch's value declared outside": branching(lambda graph: graph),
    "a long list of sizes": model(
        f"n = Constant<value = int64[130] {{{', '.join('1' * 130)}}}>() a = MatMul(x, v) "
        f"{PIECES} = Split<axis = 1>(a, n) y = Add(p0, p1)",
        v=normal(32, 130),
    ),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def save_with_data(proto, name):
    onnx.save(
        onnx.load_from_string(proto.SerializeToString()),
        name,
        save_as_external_data=True,
        location=f"{name}.data",
    )


@pytest.mark.parametrize("proto", VALID.values(), ids=VALID)
def test_other_runtimes_take_the_result(proto):
    save_with_data(proto, "a.onnx")
    assert halfwise.convert("a.onnx", "b.onnx", FEEDS).status == "verified"
    onnx.checker.check_model("b.onnx", full_check=True)
    [actual], [expected] = run_onnxruntime(onnx.load("b.onnx"), FEEDS), run_onnxruntime(proto, FEEDS)
    assert np.linalg.norm(actual - expected) <= 5e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("source", ["a = MatMul(x, w)", "p = MatMul(x, w) a = Add(p, bias)"])
def test_onnxruntime_can_fuse_a_written_out_layer_norm(source):
    norm = (
        "m = ReduceMean(a, last) c = Sub(a, m) s = Pow(c, two) v = ReduceMean(s, last) e = Add(v, epsilon) "
    )
    norm += "d = Sqrt(e) n = Div(c, d) g = Mul(n, scale) b = Add(g, bias) y = MatMul(b, w)"
    constants = {"last": np.array([-1]), "two": np.array(2, "f"), "epsilon": np.array(1e-5, "f")}
    proto = model(f"{source} {norm}", scale=2 + normal(32), bias=normal(32), **constants)
    assert halfwise.convert(proto, "b.onnx", FEEDS).status == "verified"
    [actual], [expected] = (
        onnxruntime.InferenceSession("b.onnx").run(None, FEEDS),
        run_onnxruntime(proto, FEEDS),
    )
    assert np.linalg.norm(actual - expected) <= 5e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("pattern", ["Inner", "block/in"])
def test_a_pattern_finds_a_call_inside_a_function(pattern):
    functions = [
        f'<domain: "f", {OPSETS}> {name} (a, w) => (b) {{ {body} }}'
        for name, body in [("Inner", "[mm] b = MatMul(a, w)"), ("Outer", "[in] b = f.Inner(a, w)")]
    ]
    proto = model("[top] a = MatMul(x, w) [block] y = f.Outer(a, w)", " ".join(functions))
    report = halfwise.convert(proto, "b.onnx", keep_f32=[pattern])
    assert [layer.name for layer in report.kept_f32] == ["block/in/mm"]


def test_a_broken_node_or_sample_is_not_taken_for_an_unsupported_one():
    with pytest.raises(halfwise.ModelError, match="takes at least 2"):
        halfwise.convert(model("a = MatMul(x, w) y = Add(a)"), "b.onnx", FEEDS)
    picking = model('a = MatMul(x, w) ["not supported"] y = Gather(a, i)', i=np.array([99]))
    with pytest.raises(halfwise.RunError, match="index 99"):
        halfwise.convert(picking, "b.onnx", FEEDS)


def test_a_model_of_which_nothing_runs_is_unverified():
    report = halfwise.convert(model("a = f.Mystery(x) y = MatMul(a, w)"), "b.onnx", FEEDS)
    assert (report.status, "no finite value" in str(report)) == ("unverified", False)


def test_many_refused_nodes_leave_the_rest_verified():
    odd = " ".join(f"p{index} = Relu<odd = 1>(a)" for index in range(130))
    report = halfwise.convert(model(f"b = MatMul(x, w) a = Relu(b) {odd} y = Sum({PIECES})"), "b.onnx", FEEDS)
    assert (report.status, '"a"' in report.notes[-1]) == ("partly_verified", True)


@pytest.mark.parametrize(
    ("masked", "passed"), [(-np.inf, True), (np.nan, False), (np.inf, False), (7, False)]
)
def test_an_infinity_must_be_matched(masked, passed):
    models = [model("y = Add(x, k)", k=np.float32([0, it] * 16)) for it in (-np.inf, masked)]
    assert halfwise.compare(*models, FEEDS).passed == passed


def test_no_report_replaces_the_new_weights(folder):
    save_with_data(model("y = MatMul(x, w)"), "a.onnx")
    assert _native.main(["halfwise", "convert", "a.onnx", "-o", "b.onnx", "--report", "b.onnx.data"]) == 2
    assert not list(folder.glob("b.*"))


def test_a_data_file_stays_while_the_source_in_another_folder_needs_it(folder):
    (folder / "sub").mkdir()
    save_with_data(model("y = MatMul(x, w)"), "b.onnx")
    for name in ["b.onnx", "b.onnx.data"]:
        shutil.move(name, "sub")
    source = onnx.load("sub/b.onnx", load_external_data=False)
    for entry in (entry for weight in source.graph.initializer for entry in weight.external_data):
        entry.value = "sub/b.onnx.data" if entry.key == "location" else entry.value
    onnx.save(source, "a.onnx")
    halfwise.convert("a.onnx", "sub/b.onnx")
    np.testing.assert_array_equal(halfwise.Session("a.onnx", "f32").run(None, FEEDS)[0], FEEDS["x"] / 2)


def test_a_data_file_stays_while_a_model_that_cannot_be_read_may_need_it(folder):
    save_with_data(model("y = MatMul(x, w)"), "a.onnx")
    save_with_data(model("y = MatMul(x, w)"), "source.onnx")
    shutil.copy("a.onnx", "other.onnx")
    with (folder / "other.onnx").open("ab") as file:
        file.write(b"\xff")
    halfwise.convert("source.onnx", "a.onnx")
    assert (folder / "a.onnx.data").exists()
    halfwise.convert("source.onnx", "a.onnx")
    assert sorted(path.name for path in folder.glob("a.*.data")) == ["a.onnx.2.data", "a.onnx.data"]


def test_only_the_files_that_are_read_are_protected(folder):
    onnx.save(model("y = MatMul(x, w)"), "a.onnx")
    np.savez("x.npz", **FEEDS)
    (folder / "in").mkdir()
    (folder / "in" / "link.npz").symlink_to("../x.npz")
    assert _native.main(["halfwise", "run", "a.onnx", "in", "-o", "x.npz"]) == 2
    with pytest.raises(ValueError, match="it is a sample"):
        halfwise.convert("a.onnx", "x.npz", "in")
    for _ in range(2):
        assert _native.main(["halfwise", "run", "a.onnx", "in", "-o", "in/saved"]) == 0


@pytest.mark.parametrize(
    ("opset", "outputs", "mode"), [(18, 'n, "", y', "<training_mode = 1>"), (13, 'y, "", ""', "")]
)
def test_raising_the_opset_keeps_the_named_outputs_of_a_batch_norm(opset, outputs, mode):
    ones = np.ones(32, np.float32)
    proto = model(
        f"p = MatMul(x, w) {outputs} = BatchNormalization{mode}(p, s, s, s, s) e = Softplus(p)", s=ones
    )
    proto.opset_import[0].version = opset
    proto.graph.output.append(helper.make_tensor_value_info("e", 1, None))
    halfwise.convert(proto, "half.onnx", to="bf16")
    assert onnx.load("half.onnx").opset_import[0].version > opset
    expected, _ = halfwise.Session(proto, "f32").run(None, FEEDS)
    np.testing.assert_allclose(halfwise.Session("half.onnx").run(None, FEEDS)[0], expected, atol=0.05)
