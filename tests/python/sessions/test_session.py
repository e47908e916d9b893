import copy
import gc
import inspect
import json
import multiprocessing
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import torch

import halfwise
import halfwise.torch
from halfwise import _native
from support.numerics import assert_same_bits, bfloat16, normal


def parse(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 22, "mine" : 1]> {graph}')


MODEL = parse("g (float[N, 3] x, float k) => (float[N, 3] y, float[?, 3] z) { y = Mul(x, k) z = Relu(x) }")
X = normal((2, 3), np.float32)
FEEDS = {"x": X, "k": np.float32(2)}


@pytest.fixture(scope="module")
def session():
    return halfwise.Session(MODEL, "exact", threads=2)


@pytest.fixture
def path(tmp_path):
    onnx.save(MODEL, tmp_path / "modèle.onnx")
    return tmp_path / "modèle.onnx"


def test_every_form_of_model(path):
    for model in (path, str(path), path.read_bytes(), bytearray(path.read_bytes()), MODEL):
        y, z = halfwise.Session(model).run(None, FEEDS)
        assert y.dtype == np.float32
        np.testing.assert_allclose([y, z], [2 * X, np.maximum(X, 0)], rtol=1e-3)


def test_declarations_are_those_of_onnxruntime():
    model = parse(
        "g (float16[N, 3, ?] x, seq(double) s, int64 i) => (float16[N, 3, ?] y) { y = Identity(x) }"
    )
    ours, theirs = halfwise.Session(model), onnxruntime.InferenceSession(model.SerializeToString())
    for method in ("get_inputs", "get_outputs"):
        described = [
            [(it.name, it.type, it.shape) for it in getattr(engine, method)()] for engine in (ours, theirs)
        ]
        assert described[0] == described[1]


def test_outputs_by_name_are_the_callers_own(session):
    z, y, again = session.run(["z", "y", "y"], FEEDS)
    again[...] = 0
    session.run(None, {"x": -X, "k": 1.0})
    gc.collect()
    np.testing.assert_array_equal([y, z], [2 * X, np.maximum(X, 0)])


@pytest.mark.parametrize("x", [X.tolist(), np.asfortranarray(X), X.astype(">f4"), torch.from_numpy(X)])
@pytest.mark.parametrize("k", [2, np.array(2, np.float32), torch.tensor(2.0)])
def test_every_form_of_feed(session, x, k):
    assert_same_bits(session.run(["y"], {"x": x, "k": k})[0], 2 * X)


def test_sequences_bfloat16_and_empty_arrays():
    model = parse(
        "g (seq(bfloat16[?]) s, bfloat16[N] x) => (seq(bfloat16[?]) t, bfloat16[N] y)"
        "{ t = Identity(s) y = Identity(x) }"
    )
    items = [normal(3, bfloat16), normal(1, bfloat16)]
    sequence, y = halfwise.Session(model, "exact").run(None, {"s": items, "x": np.empty(0, bfloat16)})
    for actual, expected in zip([*sequence, y], [*items, np.empty(0, bfloat16)], strict=True):
        assert_same_bits(actual, expected)


def test_out(session):
    x, tensor = X.copy(), torch.empty(3, 2).T
    y, z = session.run(None, {"x": x, "k": 2}, out=[x, tensor])
    assert y is x
    assert z is tensor
    np.testing.assert_array_equal([x, tensor.numpy()], [2 * X, np.maximum(X, 0)])
    assert_same_bits(session.run(None, FEEDS, out=[None, x])[0], 2 * X)


@pytest.mark.parametrize(
    ("second", "error"), [([X.astype(np.float16)], TypeError), ([X[0].copy()], ValueError), ([], ValueError)]
)
def test_a_wrong_out_leaves_the_others_alone(session, second, error):
    first = np.zeros_like(X)
    with pytest.raises(error, match=r"^out "):
        session.run(None, FEEDS, out=[first, *second])
    assert not first.any()


@pytest.mark.parametrize(
    ("names", "feeds", "error", "message"),
    [
        (None, {"x": X}, ValueError, '"k" is missing'),
        (None, FEEDS | {"w": X}, ValueError, 'no input "w"'),
        (None, FEEDS | {"x": X.T}, ValueError, r"given float32 \[3, 2\]"),
        (None, FEEDS | {"x": X.astype(np.int32)}, TypeError, "given int32"),
        (None, FEEDS | {"x": "text"}, TypeError, "input 'x': halfwise has no type <U4"),
        (None, [X], TypeError, "input_feed is a list"),
        (["w"], FEEDS, ValueError, 'no output "w"'),
        ("y", FEEDS, TypeError, "list of names"),
    ],
)
def test_wrong_arguments(session, names, feeds, error, message):
    with pytest.raises(error, match=message):
        session.run(names, feeds)


def test_each_kind_of_failure_has_its_exception(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        halfwise.Session(tmp_path / "absent.onnx")
    with pytest.raises(ValueError, match="f64"):
        halfwise.Session(MODEL, "f64")
    with pytest.raises(halfwise.ModelError, match="Mystery"):
        halfwise.Session(parse("g (float[1] x) => (float[1] y) { y = mine.Mystery(x) }"))
    session = halfwise.Session(parse("g (float[N] a, float[M] b) => (float[?] y) { y = Add(a, b) }"))
    with pytest.raises(halfwise.RunError, match="Add"):
        session.run(None, {"a": [1, 2], "b": [1, 2, 3]})


def test_threads_share_a_session(session):
    inputs = [normal((rows, 3), np.float32) for rows in range(200)]
    with ThreadPoolExecutor(4) as pool:
        outputs = pool.map(lambda x: session.run(["y"], {"x": x, "k": 2})[0], inputs)
    for x, y in zip(inputs, outputs, strict=True):
        assert_same_bits(y, 2 * x)


def test_float16_sums_may_be_allowed_on_any_cpu(path):
    assert_same_bits(halfwise.Session(path, accumulate="f16").run(["y"], FEEDS)[0], 2 * X)
    with pytest.raises(ValueError, match='"bf16", but must be one of f32, f16'):
        halfwise.Session(path, accumulate="bf16")


def test_a_pickled_session_opens_in_another_directory(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    pickled = pickle.dumps(halfwise.Session(path.name, "exact"))
    monkeypatch.chdir(path.parent.parent)
    assert_same_bits(pickle.loads(pickled).run(["y"], FEEDS)[0], 2 * X)


class Named(halfwise.Session):
    def __init__(self, name):
        super().__init__(MODEL, "exact")
        self.name = name


def test_a_subclass_can_be_pickled():
    session = pickle.loads(pickle.dumps(Named("twice")))
    assert session.name == "twice"
    assert_same_bits(session.run(["y"], FEEDS)[0], 2 * X)


def test_a_pickle_names_nothing_private(session):
    for value in [session, halfwise.ModelError(), session.get_inputs(), halfwise.torch.BatchNorm2d(1)]:
        assert not re.search(rb"halfwise[.\w]*\._", pickle.dumps(value))


def test_a_copy_needs_no_file(path):
    session = halfwise.Session(path, "exact")
    path.unlink()
    assert_same_bits(copy.copy(session).run(["y"], FEEDS)[0], 2 * X)


def test_a_pickle_keeps_every_option(monkeypatch):
    options = {"precision": "bf16", "device": "cpu", "threads": 1, "guard": "raise", "accumulate": "f16"}
    options |= {"tolerance": 0.1, "limits": {"rank": 5}}
    assert {"model", *options} == set(inspect.signature(halfwise.Session).parameters)
    opened, native = [], _native.Session
    monkeypatch.setattr(_native, "Session", lambda *arguments: opened.append(arguments) or native(*arguments))
    pickle.loads(pickle.dumps(halfwise.Session(MODEL, **options)))
    assert opened[0] == opened[1]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_session_survives_fork(session):
    def check():
        x = normal((100_000, 3), np.float32)
        assert_same_bits(session.run(["y"], {"x": x, "k": 2})[0], 2 * x)

    check()
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_the_command(path):
    def command(*args):
        return subprocess.run([sys.executable, "-m", "halfwise", *args], capture_output=True, text=True)

    assert json.loads(command("bench", path, "--json", "--threads", "1").stdout)["threads"] == 1
    failed = command("info", path.with_name("absent.onnx"))
    assert (failed.returncode, failed.stdout) == (2, "")
    assert "absent.onnx" in failed.stderr
