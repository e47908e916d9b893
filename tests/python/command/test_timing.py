"""How `bench` and `run --profile` step a decoder, and what they count. No test looks at a time."""

import json

import onnx
import pytest

from halfwise import _native
from support.decoders import WORDS, decoder
from support.paths import ROOT


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    for form in ("optimum", "genai"):
        onnx.save(decoder(form), f"{form}.onnx")

    def command(line, status=0):
        assert _native.main(["halfwise", *line.split()]) == status
        return capfd.readouterr()[bool(status)]

    return command


@pytest.mark.parametrize("way", ["", "--feed-back"])
@pytest.mark.parametrize("form", ["optimum", "genai"])
def test_bench_steps_a_decoder(command, form, way):
    timing = json.loads(command(f"bench {form}.onnx --tokens 20 --prompt 9 --batch 2 --json {way}"))
    assert (timing["runs"], timing["inputs"]) == (20, [{"name": "input_ids", "shape": [2, 9]}])
    assert timing["prompt_ms"] is not None
    assert 3 <= timing["checks"]["count"] < 10


def test_every_token_that_is_fed_back_is_planned_for(command):
    line = "run optimum.onnx --profile --tokens 6 --feed-back --json"
    (checked,), (unchecked,) = (json.loads(command(f"{line} --guard {it}")) for it in ("repair", "off"))
    assert unchecked["checks"] == {"count": 0, "median_ms": None, "total_ms": 0}
    # The plans of the float32 reference belong to the checks.
    assert checked["planning"]["count"] == unchecked["planning"]["count"] >= 7
    assert checked["profile"][-1].keys() == {"name", "operation", "device", "shape", "ms", "flops", "gflops"}
    assert [(it["name"], it["shape"]) for it in checked["outputs"]] == [("logits", [1, 1, WORDS])]


def test_a_stream_and_the_usual_loop_read_the_same_text(command):
    line = "run genai.onnx --profile --tokens 5 --precision f32 --json"
    (stream,), (loop,) = (json.loads(command(f"{line} {way}")) for way in ("", "--feed-back"))
    assert stream["outputs"][0]["first"] == pytest.approx(loop["outputs"][0]["first"], abs=1e-5)


@pytest.mark.parametrize("line", ["bench genai.onnx --tokens 2", "run genai.onnx --profile --tokens 2"])
def test_planning_and_checks_have_rows(command, line):
    assert {"planning", "checks"} <= {row.split(" ")[0] for row in command(line).splitlines()}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"bench {ROOT}/examples/digits.onnx --tokens 2", "--tokens needs a decoder"),
        ("run genai.onnx --tokens 2", "--profile"),
        ("bench genai.onnx --prompt 2", "--tokens"),
        ("bench genai.onnx x.npz --tokens 2", "cannot be used with"),
        (f"bench genai.onnx --tokens 2 --prompt {2**62}", "does not fit in memory"),
    ],
)
def test_mistakes_are_named(command, line, cause):
    assert cause in command(line, status=2)
