"""The guard, conversion and comparison as Python and the command present them."""

import html.parser
import json
import pickle
import subprocess
import sys
import warnings

import numpy as np
import onnx
import onnx.parser
import pytest
from PIL import Image

import halfwise
from support.models import model, node
from support.paths import FIXTURES

NASTY = '<img src=x onerror="alert(1)">\x1b[2J'
FEEDS = {"x": np.random.default_rng(0).standard_normal((4, 256)).astype(np.float32)}


def network(dtype=np.float32):
    """Three products, of which the second reaches a million."""
    weights = {
        name: (gain * np.eye(256)).astype(dtype) for name, gain in [("a", 900), ("b", 700), ("c", 1e-3)]
    }
    nodes = [
        node("Cast", "x", "h0", to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))),
        node("MatMul", "h0 a", "h1", name="first"),
        node("MatMul", "h1 b", "h2", name=NASTY),
        node("MatMul", "h2 c", "h3", name="last"),
        node("Cast", "h3", to=onnx.TensorProto.FLOAT),
    ]
    return model(nodes, FEEDS, weights)


@pytest.fixture
def files(tmp_path):
    onnx.save(network(), tmp_path / "wide.onnx")
    onnx.save(network(np.float16), tmp_path / "naive.onnx")
    np.savez(tmp_path / "x.npz", **FEEDS)
    return tmp_path


def command(folder, line):
    return subprocess.run(
        [sys.executable, "-m", "halfwise", *line.split()], cwd=folder, capture_output=True, encoding="utf-8"
    )


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_the_guard_repairs_and_warns_once():
    session = halfwise.Session(network())
    with pytest.warns(halfwise.OverflowWarning, match="<img") as heard:
        results = [session.run(None, FEEDS)[0] for _ in range(2)]
    assert (len(heard), session.promoted) == (1, [NASTY, "last"])
    np.testing.assert_allclose(results, [630 * FEEDS["x"]] * 2, rtol=5e-3)


def test_the_guard_raises_or_looks_away_even_after_pickling():
    with pytest.raises(halfwise.HalfOverflowError, match=r"MatMul\) overflows"):
        pickle.loads(pickle.dumps(halfwise.Session(network(), guard="raise"))).run(None, FEEDS)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert not np.isfinite(halfwise.Session(network(), guard="off").run(None, FEEDS)[0]).any()
    with pytest.raises(ValueError, match="repair, raise, off"):
        halfwise.Session(network(), guard="on")


def test_samples_come_in_any_form(files):
    for samples in [
        FEEDS,
        [FEEDS],
        iter([FEEDS]),
        np.load(files / "x.npz"),
        files / "x.npz",
        [files / "x.npz"],
    ]:
        report = halfwise.convert(network(), files / "out.onnx", samples)
        products = [layer.name for layer in report.kept_f32 if layer.op_type == "MatMul"]
        assert (report.status, report.passed, products) == ("verified", True, [NASTY, "last"])
    assert halfwise.convert(network(), files / "out.onnx").status == "unverified"


def test_an_exception_among_the_samples_writes_nothing(files):
    def samples():
        yield FEEDS
        raise KeyError("the data set broke")

    with pytest.raises(KeyError, match="broke"):
        halfwise.convert(network(), files / "out.onnx", samples())
    assert not (files / "out.onnx").exists()


def test_a_missed_tolerance_raises_with_its_report(files):
    with pytest.raises(halfwise.ToleranceError) as raised:
        halfwise.convert(network(), files / "out.onnx", FEEDS, force_half="MatMul")
    assert (raised.value.report.passed, (files / "out.onnx").exists()) == (False, False)


def test_a_report_survives_pickling_as_a_process_pool_needs(files):
    with pytest.raises(halfwise.ToleranceError) as raised:
        halfwise.convert(network(), files / "out.onnx", FEEDS, force_half="MatMul")
    error = pickle.loads(pickle.dumps(raised.value))
    report, copy = raised.value.report, error.report
    report.save_html(files / "report.html")
    copy.save_html(files / "copy.html")
    assert (str(error), str(copy), copy.layers) == (str(raised.value), str(report), report.layers)
    assert (files / "copy.html").read_text() == (files / "report.html").read_text()
    with pytest.raises(FileNotFoundError, match="nowhere"):
        copy.save_html(files / "nowhere" / "report.html")


def test_a_report_that_version_0_1_0_pickled_opens_whole(files):
    """The bytes are that version's error for the example model with `force_half="*"`."""
    pickled = FIXTURES / "tolerance_error_0.1.0.pickle"
    report = pickle.loads(pickled.read_bytes()).report
    assert (report.status, report.reference, report.culprit.name) == ("tolerance_missed", None, "energy")
    assert (len(report.layers), report.to_dict()["casts"], len(str(report).splitlines())) == (7, 2, 5)
    pickle.loads(pickle.dumps(report)).save_html(files / "page.html")
    assert "energy" in Page(files / "page.html").text
    with pytest.raises(ValueError, match="it is an ONNX model"):
        report.save_html(files / "wide.onnx")


@pytest.mark.parametrize("x", [np.zeros((0, 256), np.float32), np.full((4, 256), np.inf, np.float32)])
def test_samples_that_give_nothing_to_compare_verify_nothing(files, x):
    np.savez(files / "x.npz", x=x)
    for report in [
        halfwise.compare(network(), network(np.float16), {"x": x}),
        halfwise.convert(network(), files / "out.onnx", {"x": x}),
    ]:
        assert (report.status, report.passed, report.outputs[0].error) == ("unverified", False, None)
    done = command(files, "compare wide.onnx naive.onnx x.npz")
    assert (done.returncode, "no finite value" in done.stdout) == (2, True)


def test_photos_are_prepared_as_asked(tmp_path):
    Image.new("L", (8, 8), 255).save(tmp_path / "white.png")
    proto = model([node("Relu", "x")], {"x": np.zeros((1, 3, 4, 4), np.float32)})
    photos = halfwise.Photos(size=(4, 4), mean=[0.5], std=[0.125])
    report = halfwise.compare(proto, proto, tmp_path.glob("*.png"), photos=photos)
    assert report.layers[0].range.largest == 4
    with pytest.raises(ValueError, match="no setting 'scale'"):
        halfwise.compare(proto, proto, tmp_path, photos={"scale": 2})
    assert (
        halfwise.compare(proto, proto, tmp_path, photos={"size": 4, "mean": 0.5, "std": 0.125}).layers
        == report.layers
    )
    for wrong in [{"size": 4.5}, {"size": (1, 2, 3)}, {"size": -1}, {"crop": [1, 1]}, {"mean": "grey"}]:
        with pytest.raises((ValueError, halfwise.Error), match=f"the (photo )?{min(wrong)} "):
            halfwise.compare(proto, proto, tmp_path, photos=wrong)
    with pytest.raises(ValueError, match="the samples are arrays"):
        halfwise.compare(proto, proto, {"x": np.zeros((1, 3, 4, 4), np.float32)}, photos=photos)


def test_an_output_without_a_finite_value_is_not_verified_by_its_neighbour():
    def pair(operator):
        text = f"g (float[2] x) => (float[2] y, float[2] z) {{ y = {operator}(x) z = Neg(x) }}"
        return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {text}')

    report = halfwise.compare(pair("Log"), pair("Exp"), {"x": np.float32([-1, -2])})
    assert (report.status, [output.error for output in report.outputs]) == ("partly_verified", [None, 0])
    assert "no finite value" in report.notes[-1]


def test_compare_names_the_node():
    report = halfwise.compare(network(), network(np.float16), FEEDS)
    assert (report.passed, report.culprit.name, report.culprit.fault) == (False, NASTY, "overflows")


def test_names_stay_text_in_the_terminal_and_the_page(files):
    done = command(files, "convert wide.onnx -o out.onnx --calibration x.npz --report page.html")
    assert (done.returncode, "\x1b" in done.stdout) == (0, False)
    assert "float16 ends at 65504" in done.stdout
    page = Page(files / "page.html")
    assert (page.tags.count("svg"), {"img", "script", "link"} & set(page.tags)) == (2, set())
    assert '<img src=x onerror="alert(1)">' in page.text


@pytest.mark.parametrize(
    ("line", "status", "outcome"),
    [
        ("convert wide.onnx -o out.onnx", 0, "unverified"),
        ("convert wide.onnx -o out.onnx --calibration x.npz --force-half *", 1, "tolerance_missed"),
        ("compare wide.onnx wide.onnx x.npz", 0, "verified"),
        ("compare wide.onnx naive.onnx x.npz", 1, "tolerance_missed"),
    ],
)
def test_the_exit_status_follows_the_report(files, line, status, outcome):
    done = command(files, f"{line} --json")
    assert (done.returncode, json.loads(done.stdout)["status"]) == (status, outcome)


def test_the_command_has_the_guard_too(files):
    repaired, raised = (
        command(files, f"run wide.onnx x.npz --guard {guard}") for guard in ("repair", "raise")
    )
    assert (repaired.returncode, repaired.stderr.count("warning: "), raised.returncode) == (0, 1, 2)
