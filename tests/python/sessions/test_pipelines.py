"""A scikit-learn pipeline as skl2onnx writes it: strings and gaps in, labels and maps out."""

import json
import pickle

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import halfwise
from halfwise import _native
from support.models import assert_same, ml, model, node, normal, run_onnxruntime

CLASSES = ["wet", "dry", "red\x1b[31m"]
FEEDS = {
    "age": np.float32([[30], [np.nan], [50], [7]]),
    "port": np.array([["Cork"], ["Oslo"], ["Lima"], ["Åre"]], object),
}


def pipeline(head=None):
    nodes = [
        ml("Imputer", "age", "filled", imputed_value_floats=[29.0], replaced_value_float=np.nan),
        ml("Scaler", "filled", "scaled", offset=[29.0], scale=[0.1]),
        ml("OneHotEncoder", "port", "hot", cats_strings=["Cork", "Oslo", "Åre"]),
        node("Flatten", "hot", "flat"),
        node("Concat", "scaled flat", "features", axis=1),
        node("MatMul", "features first", "a"),
        node("Relu", "a", "b"),
        node("MatMul", "b second", "c"),
        node("MatMul", "c head", "scores"),
        node("Softmax", "scores", "chances"),
        node("ArgMax", "chances", "best", axis=1),
        ml("ArrayFeatureExtractor", "classes best", "row"),
        node("Reshape", "row vector", "label"),
        ml("ZipMap", "chances", "maps", classlabels_strings=CLASSES),
    ]
    weights = {"first": normal(4, 256), "second": normal(256, 256) / 16, "head": normal(256, 3) / 16}
    weights |= {"classes": np.array(CLASSES, object), "vector": [-1]} | (
        {} if head is None else {"head": head}
    )
    proto = model(nodes, FEEDS, weights, "label maps")
    one_map = helper.make_map_type_proto(
        TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    )
    proto.graph.output[0].type.CopyFrom(helper.make_tensor_type_proto(TensorProto.STRING, [None]))
    proto.graph.output[1].type.CopyFrom(helper.make_sequence_type_proto(one_map))
    return proto


def assert_right(outputs, feeds=FEEDS):
    assert_same(outputs, run_onnxruntime(pipeline(), feeds), 5e-3, 1e-3)


def test_a_session_declares_and_gives_what_onnxruntime_does():
    session = pickle.loads(pickle.dumps(halfwise.Session(pipeline(), guard="raise")))
    declared = [value.type for value in session.get_inputs() + session.get_outputs()]
    assert declared == ["tensor(float)", "tensor(string)", "tensor(string)", "seq(map(string,tensor(float)))"]
    assert_right(session.run(None, FEEDS))
    assert_right(session.run(["maps", "label"], FEEDS)[::-1])


@pytest.mark.parametrize(
    "ports",
    [
        FEEDS["port"].tolist(),
        FEEDS["port"].astype(str),
        FEEDS["port"].astype(np.dtypes.StringDType()),
        np.strings.encode(FEEDS["port"].astype(str)),
        np.array([["Cork", "Oslo", None, "Åre"]], object).T,
    ],
)
def test_strings_may_come_in_any_form(ports):
    assert_right(halfwise.Session(pipeline()).run(None, FEEDS | {"port": ports}))


@pytest.mark.parametrize(
    ("ports", "kind", "given"),
    [(np.zeros((4, 1), np.int64), TypeError, r"int64 \[4, 1\]"), (["Cork"], ValueError, r"string \[1\]")],
)
def test_other_feeds_are_refused(ports, kind, given):
    with pytest.raises(kind, match=rf'input "port" takes string \[\?, \?\], but was given {given}'):
        halfwise.Session(pipeline()).run(None, FEEDS | {"port": ports})


def test_a_check_sees_a_wrong_label_and_a_wrong_map():
    hidden = model(pipeline().graph.node, FEEDS, outputs="c")
    hidden.graph.initializer.extend(pipeline().graph.initializer)
    (rows,) = run_onnxruntime(hidden, FEEDS)
    # Large weights that cancel on these rows leave little but the rounding of the layers before.
    noise = normal(256, 3, dtype=np.float64)
    head = 1e4 * (noise - np.linalg.pinv(rows.astype(np.float64)) @ (rows @ noise)) + normal(256, 3) / 16
    proto = pipeline(head.astype(np.float32))
    expected = halfwise.Session(proto, "f32").run(None, FEEDS)
    for index, name in enumerate(["label", "maps"]):
        alone = pipeline(head.astype(np.float32))
        del alone.graph.output[1 - index]
        with pytest.raises(halfwise.PrecisionError, match=f'output "{name}"'):
            halfwise.Session(alone, guard="raise").run(None, FEEDS)
    with pytest.warns(halfwise.PrecisionWarning):
        assert halfwise.Session(proto).run(None, FEEDS)[0].tolist() == expected[0].tolist()


def test_a_stream_takes_strings_but_keeps_none():
    feeds = {"x": np.array(["new"], object), "count": np.int64([0])}
    nodes = [node("Identity", "x", "y"), node("Add", "count one", "next")]
    session = halfwise.Session(model(nodes, feeds, {"one": [1]}, "y next"))
    assert_same(session.stream({"next": "count"}).run(None, feeds), [feeds["x"]])
    with pytest.raises(TypeError, match='input "x" takes strings, which cannot be state'):
        session.stream({"y": "x"})


def test_converted_and_saved_files_run_in_onnxruntime(tmp_path):
    session = halfwise.Session(pipeline())
    session.run(None, FEEDS)
    reports = [halfwise.convert(pipeline(), tmp_path / "0.onnx", FEEDS), session.save(tmp_path / "1.onnx")]
    for index, report in enumerate(reports):
        converted = onnx.load(tmp_path / f"{index}.onnx")
        assert report.status == "verified"
        assert report.after.weight_bytes < 0.6 * report.before.weight_bytes
        onnx.checker.check_model(converted, full_check=True)
        assert_right(run_onnxruntime(converted, FEEDS))
        assert halfwise.compare(pipeline(), converted, FEEDS).passed


def test_compare_tells_labels_apart_by_their_text():
    renamed = pipeline()
    (classes,) = (tensor for tensor in renamed.graph.initializer if tensor.name == "classes")
    classes.string_data[:] = [label + b"!" for label in classes.string_data]
    assert not halfwise.compare(pipeline(), renamed, FEEDS).passed


@pytest.mark.parametrize("order", ["<", ">"])
def test_the_command_reads_prints_and_saves_strings(tmp_path, monkeypatch, capfd, order):
    monkeypatch.chdir(tmp_path)
    onnx.save(pipeline(), "m.onnx")
    np.savez("x.npz", age=FEEDS["age"], port=FEEDS["port"].astype(f"{order}U6"))
    labels, maps = run_onnxruntime(pipeline(), FEEDS)

    assert _native.main(["halfwise", "run", "m.onnx", "x.npz", "x.npz", "-o", "y.npz"]) == 0
    text, saved = capfd.readouterr().out, np.load("y.npz")
    assert "\x1b" not in text
    assert '"red\\u{1b}[31m"=0.' in text
    assert (saved["label"].tolist(), saved["maps.keys"].tolist()) == (2 * labels.tolist(), CLASSES)
    np.testing.assert_allclose(saved["maps"], [[row[key] for key in CLASSES] for row in 2 * maps], atol=1e-3)

    assert _native.main(["halfwise", "run", "m.onnx", "x.npz", "--json"]) == 0
    first, second = json.loads(capfd.readouterr().out)[0]["outputs"]
    assert (first["dtype"], first["first"], second["keys"]) == ("string", labels.tolist(), CLASSES)
