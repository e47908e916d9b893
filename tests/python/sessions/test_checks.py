"""A session checks itself against float32, and repairs what it finds."""

import json
import pickle
import subprocess
import sys
import warnings

import numpy as np
import onnx
import onnx.parser
import pytest

import halfwise
from support.default_cases import CASES, TOLERANCE, WIDTH, Net, distance, scaler_folded_into_the_weights
from support.models import run_onnxruntime

pytestmark = pytest.mark.filterwarnings("error::halfwise.PrecisionWarning")
SCALER = scaler_folded_into_the_weights(Net())
RAW = SCALER.runs[0]
CENTRED = {"x": RAW["x"] - 990}


def error(session, model, feeds):
    expected = run_onnxruntime(onnx.load_from_string(model), feeds)
    return max(map(distance, session.run(None, feeds), expected))


def repaired(model, feeds, **options):
    session = halfwise.Session(model, **options)
    with pytest.warns(halfwise.PrecisionWarning):
        session.run(None, feeds)
    return session


def record(path):
    (text,) = (it.value for it in onnx.load(path).metadata_props if it.key == "halfwise.conversion")
    return json.loads(text)


@pytest.mark.parametrize("precision", ["f16", "bf16"])
@pytest.mark.parametrize("make", CASES)
def test_a_default_session_is_right(make, precision, tmp_path):
    case, path = make(Net()), tmp_path / "converted.onnx"
    if case.converted is not None:
        halfwise.convert(case.model, path, **case.converted)
    options = {"precision": precision} | case.options
    session = halfwise.Session(case.model if case.converted is None else path, **options)
    with warnings.catch_warnings(action="ignore", category=halfwise.PrecisionWarning):
        errors = [error(session, case.model, feeds) for feeds in case.runs]
    assert max(errors[case.warm_ups :]) <= (4e-2 if options["precision"] == "bf16" else TOLERANCE)


def test_a_miss_gives_the_float32_result_moves_few_nodes_and_warns_once():
    session = halfwise.Session(SCALER.model)
    assert error(session, SCALER.model, CENTRED) > 1e-5
    with pytest.warns(
        halfwise.PrecisionWarning, match='beyond the tolerance of 5e-3; "Gemm_0" now runs'
    ) as heard:
        result = session.run(None, RAW)[0]
    assert (len(heard), heard[0].category, session.promoted) == (1, halfwise.PrecisionWarning, ["Gemm_0"])
    assert distance(result, halfwise.Session(SCALER.model, "f32").run(None, RAW)[0]) < 1e-6
    assert 1e-4 < error(session, SCALER.model, {"x": RAW["x"][::-1] + 1}) < TOLERANCE


def test_one_bad_row_among_good_ones_is_found_and_blamed():
    session = halfwise.Session(SCALER.model)
    feeds = {"x": 100 * CENTRED["x"]}
    session.run(None, feeds)
    feeds["x"][5] = RAW["x"][5]
    with pytest.warns(halfwise.PrecisionWarning, match="row 5 of output"):
        assert error(session, SCALER.model, feeds) < TOLERANCE
    assert session.promoted == ["Gemm_0"]


def test_raise_changes_nothing_and_raises_every_time():
    session = halfwise.Session(SCALER.model, guard="raise")
    for shift in range(20):
        session.run(None, {"x": CENTRED["x"] + shift})
        with pytest.raises(halfwise.PrecisionError, match="beyond the tolerance") as caught:
            session.run(None, RAW)
    assert not isinstance(caught.value, halfwise.HalfOverflowError)
    assert session.promoted == []
    assert error(halfwise.Session(SCALER.model, guard="off"), SCALER.model, RAW) > 10 * TOLERANCE


def test_the_classes_of_findings():
    assert issubclass(halfwise.OverflowWarning, halfwise.PrecisionWarning)
    assert issubclass(halfwise.HalfOverflowError, halfwise.PrecisionError)
    assert issubclass(halfwise.PrecisionError, halfwise.RunError)


def test_the_tolerance_is_the_users():
    assert error(halfwise.Session(SCALER.model, tolerance=1), SCALER.model, RAW) > 10 * TOLERANCE
    for tolerance in (1e-5, 0):
        session = repaired(SCALER.model, CENTRED, tolerance=tolerance)
        assert len(session.promoted) == 4
        assert error(session, SCALER.model, {"x": 2 * CENTRED["x"]}) < 1e-5
    for wrong in (-1, np.nan, np.inf):
        with pytest.raises(ValueError, match="must be a finite number from 0 up"):
            halfwise.Session(SCALER.model, tolerance=wrong)


def test_drift_that_no_range_shows_is_found_on_schedule():
    net = Net()
    table = net.normal(64, WIDTH)
    # The last tokens have a large offset, which the model takes off again.
    table[60:] += 2000
    offsets = np.where(np.arange(64) >= 60, 2000.0, 0.0)[:, None]
    tokens = net.MatMul(net.Gather(table, "x"), np.eye(WIDTH))
    shift = net.Gather(-offsets, "x")
    case = net.case(net.head(net.Add(tokens, shift)), np.arange(40, 56)[None], dtype=np.int64)
    session, rng = halfwise.Session(case.model), np.random.default_rng(0)
    for _ in range(20):
        session.run(None, {"x": rng.integers(40, 60, (1, 16))})
    with pytest.warns(halfwise.PrecisionWarning):
        errors = [error(session, case.model, {"x": rng.integers(44, 64, (1, 16))}) for _ in range(80)]
    assert max(errors[-10:]) < TOLERANCE


def test_an_unusually_small_result_is_checked():
    net = Net()
    weight = net.matrix()
    halves = [net.Slice("x", [start], [start + WIDTH], [1]) for start in (0, WIDTH)]
    left, right = (net.MatMul(net.Relu(net.MatMul(half, weight)), weight) for half in halves)
    pairs = [net.normal(4, 2 * WIDTH) for _ in range(6)]
    twins = np.tile(net.normal(4, WIDTH), 2) + 1e-3 * net.normal(4, 2 * WIDTH)
    case = net.case(net.Sub(left, right), *pairs, twins)
    session = halfwise.Session(case.model)
    with pytest.warns(halfwise.PrecisionWarning):
        assert max(error(session, case.model, feeds) for feeds in case.runs) < TOLERANCE


def test_a_near_tie_may_go_either_way():
    net = Net()
    case = net.case(net.ArgMax(net.head(net.head("x")), axis=1), net.normal(4000, WIDTH))
    session = halfwise.Session(case.model)
    assert error(session, case.model, case.runs[0]) == np.inf
    assert session.promoted == []
    assert error(repaired(case.model, case.runs[0], tolerance=1e-7), case.model, case.runs[0]) == 0


def test_random_numbers_are_no_error_and_checks_do_not_use_them_up():
    net = Net()
    case = net.case(net.head(net.Add("x", net.RandomNormalLike("x", seed=1.0))), net.normal(4, WIDTH))
    checked, plain = (halfwise.Session(case.model, guard=guard) for guard in ("repair", "off"))
    for _ in range(5):
        np.testing.assert_array_equal(checked.run(None, case.runs[0]), plain.run(None, case.runs[0]))


def test_a_small_model_stays_in_float32():
    net = Net()
    case = net.case(
        net.MatMul(net.Relu(net.MatMul("x", net.matrix(64, 128))), net.matrix(128, 128)), net.normal(4, 64)
    )
    assert error(halfwise.Session(case.model, guard="off"), case.model, case.runs[0]) < 1e-6


@pytest.mark.parametrize("external", [False, True])
def test_replacing_the_files_changes_nothing(external, tmp_path):
    onnx.save(onnx.load_from_string(SCALER.model), tmp_path / "model.onnx", save_as_external_data=external)
    session = halfwise.Session(tmp_path / "model.onnx")
    for file in list(tmp_path.iterdir()):
        (tmp_path / "new").write_text("something else")
        (tmp_path / "new").replace(file)
    with pytest.warns(halfwise.PrecisionWarning, match="now runs in float32"):
        assert error(session, SCALER.model, RAW) < TOLERANCE
    assert session.save(tmp_path / "saved.onnx").status == "verified"


def test_a_file_overwritten_in_place_is_no_reference(tmp_path):
    (tmp_path / "model.onnx").write_bytes(SCALER.model)
    session = halfwise.Session(tmp_path / "model.onnx")
    (tmp_path / "model.onnx").write_bytes(b"")
    with pytest.warns(halfwise.PrecisionWarning, match="cannot be checked.*overwritten in place"):
        assert error(session, SCALER.model, CENTRED) < TOLERANCE
    with pytest.raises(OSError, match=r"overflows.*overwritten in place"):
        session.run(None, {"x": 1e3 * RAW["x"]})


def test_a_saved_session_opens_as_it_was(tmp_path):
    path = tmp_path / "saved.onnx"
    report = repaired(SCALER.model, RAW, tolerance=4e-3).save(path)
    assert (report.status, [it.name for it in report.kept_f32]) == ("verified", ["Gemm_0"])
    assert record(path)["tolerance"] == 4e-3
    onnx.checker.check_model(path, full_check=True)
    session = halfwise.Session(path, guard="raise")
    assert 1e-4 < error(session, SCALER.model, RAW) < 4e-3
    with pytest.raises(ValueError, match="it is the source model"):
        session.save(path)
    session.save(tmp_path / "copy.onnx")
    assert record(tmp_path / "copy.onnx") == record(path)


def test_a_session_in_float32_is_saved_and_opened_in_float32(tmp_path):
    report = repaired(SCALER.model, CENTRED, tolerance=1e-5).save(tmp_path / "saved.onnx")
    assert (report.status, report.casts) == ("verified", 0)
    assert error(halfwise.Session(tmp_path / "saved.onnx", guard="off"), SCALER.model, CENTRED) < 1e-5


def test_a_session_that_has_not_run_saves_an_unverified_file(tmp_path):
    assert halfwise.Session(SCALER.model).save(tmp_path / "saved.onnx").status == "unverified"
    assert record(tmp_path / "saved.onnx")["inputs"] == {}


def test_a_save_that_misses_the_tolerance_raises_with_its_report(tmp_path):
    halfwise.convert(SCALER.model, tmp_path / "half.onnx", half_io=True)
    session = halfwise.Session(tmp_path / "half.onnx", tolerance=0)
    with pytest.warns(halfwise.PrecisionWarning):
        session.run(None, {"x": CENTRED["x"].astype(np.float16)})
    with pytest.raises(
        halfwise.ToleranceError, match=r"half-precision outputs.*nothing was written"
    ) as raised:
        session.save(tmp_path / "saved.onnx")
    assert (raised.value.report.status, raised.value.report.tolerance) == ("tolerance_missed", 0)
    assert not (tmp_path / "saved.onnx").exists()


def test_a_verified_file_starts_with_its_ranges_checked(tmp_path):
    """A check needs the file, so overwriting it shows which runs are checked."""
    path = tmp_path / "half.onnx"
    halfwise.convert(SCALER.model, path, CENTRED)
    like, unlike, stricter = (
        halfwise.Session(path),
        halfwise.Session(path),
        halfwise.Session(path, tolerance=1e-3),
    )
    path.write_bytes(b"")
    like.run(None, {"x": CENTRED["x"][:3] * 1.2})
    for session, feeds in [(unlike, RAW), (stricter, CENTRED)]:
        with pytest.warns(halfwise.PrecisionWarning, match="cannot be checked"):
            session.run(None, feeds)


def test_a_half_precision_file_is_checked_against_itself_widened(tmp_path):
    halfwise.convert(SCALER.model, tmp_path / "half.onnx", CENTRED)
    session = repaired(tmp_path / "half.onnx", RAW)
    expected = halfwise.Session(tmp_path / "half.onnx", "f32").run(None, RAW)[0]
    assert session.promoted == ["Gemm_0"]
    assert 1e-5 < distance(session.run(None, RAW)[0], expected) < TOLERANCE
    assert session.save(tmp_path / "saved.onnx").status == "verified"
    assert distance(halfwise.Session(tmp_path / "saved.onnx").run(None, RAW)[0], expected) < TOLERANCE


@pytest.mark.parametrize("text", ["", "[]", '{"tolerance": -1, "inputs": {}}'])
def test_a_damaged_record_vouches_for_nothing(text, tmp_path):
    halfwise.convert(SCALER.model, tmp_path / "half.onnx", CENTRED)
    proto = onnx.load(tmp_path / "half.onnx")
    proto.metadata_props[0].value = text
    assert repaired(proto, RAW).promoted == ["Gemm_0"]


def test_a_session_pickled_without_a_tolerance_opens():
    session = halfwise.Session(SCALER.model)
    del session._arguments["tolerance"]
    with pytest.warns(halfwise.PrecisionWarning):
        assert error(pickle.loads(pickle.dumps(session)), SCALER.model, RAW) < TOLERANCE


def test_the_command_checks_too(tmp_path):
    (tmp_path / "model.onnx").write_bytes(SCALER.model)
    np.savez(tmp_path / "x.npz", **RAW)

    def run(options):
        line = [sys.executable, "-m", "halfwise", "run", "model.onnx", "x.npz", *options.split()]
        done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stderr.partition(":")[0]

    options = ["", "--profile", "--guard raise", "--tolerance 1"]
    assert [*map(run, options)] == [(0, "warning"), (0, "warning"), (2, "error"), (0, "")]


def test_the_reference_of_a_huge_filter_is_right(tmp_path):
    """Its weights are packed in bands of channels, each with its part of the bias and the residual."""
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        huge (float[2, 1024, 4, 3] x, float[2, 1000, 2, 1] r) => (float[2, 1000, 2, 1] y) {
            c = Conv(x, w, b)
            s = Add(c, r)
            y = Relu(s)
        }""")
    weights, bias, x, r = (
        random.standard_normal(shape, np.float32)
        for shape in [(1000, 1024, 3, 3), 1000, (2, 1024, 4, 3), (2, 1000, 2, 1)]
    )
    for name, values in {"w": weights / 96, "b": bias}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, tmp_path / "huge.onnx")
    feeds = {"x": x, "r": r}
    # A miss returns the reference's result.
    with pytest.warns(halfwise.PrecisionWarning):
        (y,) = halfwise.Session(tmp_path / "huge.onnx", tolerance=1e-5).run(None, feeds)
    np.testing.assert_allclose(y, run_onnxruntime(model, feeds)[0], atol=5e-5)


@pytest.mark.parametrize("batch", [0, 2])
@pytest.mark.parametrize("types", ["dfd", "ffd", "ddf"])
def test_an_output_keeps_its_type_where_a_node_mixes_float32_with_another(types, batch):
    feeds = {name: np.ones((batch, 3, 4, 8), dtype) for name, dtype in zip("qkv", types, strict=True)}
    q, k, v = ({"d": "double", "f": "float"}[it] + "[n,3,4,8]" for it in types)
    text = f"g ({q} q, {k} k, {v} v) => ({q} y, {v} values) {{ y, keys, values = Attention(q, k, v) }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 23]> {text}')
    y, values = halfwise.Session(model).run(None, feeds)
    np.testing.assert_allclose(y, feeds["q"], 1e-3, strict=True)
    np.testing.assert_array_equal(values, feeds["v"], strict=True)
