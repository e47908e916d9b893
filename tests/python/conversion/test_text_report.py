"""The text of a report fits one screen, and the page and the JSON hold the rest."""

import re
import unicodedata

import numpy as np
import onnx
import pytest

import halfwise
from halfwise import _native
from support.models import model, node, normal

FEEDS = {"x": normal(4, 32)}
STEMS = {
    "plain": "layer",
    "long": "/encoder/block" * 500,
    "wide": "层" * 200,
    "spaced": "a b " * 300,
    "control": "\n\x1b[2J" * 100,
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def crowded(stem):
    """Forty outputs, each with nodes that stay in float32 for several reasons, and some that cannot run."""
    nodes, constants = [node("MatMul", "x w", "p")], {"w": normal(32, 32)}
    for index in range(40):
        constants[f"k{index}"] = np.float32(3e3 + 300 * index)
        nodes.append(node("Mul", f"p k{index}", f"a{index}", name=f"{stem}/scale{index}"))
        op_type = ["Exp", "Floor", "Sin", "Reciprocal", "Mystery"][index % 5]
        domain = "custom" * (op_type == "Mystery")
        nodes.append(node("Sigmoid", f"a{index}", f"b{index}"))
        nodes.append(node(op_type, f"b{index}", f"y{index}", name=f"{stem}/last{index}", domain=domain))
    proto = model(nodes, FEEDS, constants, " ".join(f"y{index}" for index in range(40)))
    for last, output in zip(proto.graph.node[3::3], proto.graph.output, strict=True):
        last.output[0] = output.name = stem + output.name
    return proto


def assert_one_screen(text):
    lines = text.splitlines()
    widths = [sum(1 + (unicodedata.east_asian_width(it) == "W") for it in line) for line in lines]
    assert len(lines) <= 24
    assert max(widths) <= 100
    assert all(line.isprintable() for line in lines)
    assert lines[-1].startswith("result ")


@pytest.mark.parametrize("stem", STEMS.values(), ids=STEMS)
def test_any_report_fits_one_screen(stem, capfd):
    onnx.save(crowded(stem), "wide.onnx")
    np.savez("x.npz", **FEEDS)
    patterns = [f"{stem}/absent{index}" for index in range(30)]
    with pytest.raises(halfwise.ToleranceError) as missed:
        halfwise.convert("wide.onnx", "new.onnx", FEEDS, tolerance=0, keep_f32=patterns)
    halfwise.convert("wide.onnx", "blind.onnx", force_half="*")
    comparison = halfwise.compare("wide.onnx", "blind.onnx", FEEDS)
    for report in [
        missed.value.report,
        comparison,
        halfwise.convert("wide.onnx", "new.onnx", keep_f32=patterns),
    ]:
        assert_one_screen(str(report))
    assert "to blame" in str(comparison)
    assert _native.main(["halfwise", "compare", "wide.onnx", "blind.onnx", "x.npz"]) == 0
    assert capfd.readouterr().out == f"{comparison}\n"


def test_what_is_left_out_is_counted_and_is_in_the_page(tmp_path):
    report = halfwise.convert(crowded("layer"), "new.onnx", FEEDS, tolerance=1)
    text = str(report)
    counts = re.findall(r"^float32 +(\d+|)|and (\d+) more node", text, re.MULTILINE)
    assert sum(int(shown or left_out or 1) for shown, left_out in counts) == len(report.kept_f32)
    assert "and 37 more outputs" in text

    # The worst output comes first, and reasons that differ only in their figures share an entry.
    worst = max(report.outputs, key=lambda output: output.error or 0)
    assert re.search(r'^output +"(\w+)"', text, re.MULTILINE)[1] == worst.name
    reaching = {layer.reason for layer in report.kept_f32 if layer.reason.startswith("reaches")}
    assert (len(reaching) > 10, text.count(") reaches")) == (True, 1)

    report.save_html("page.html")
    page = (tmp_path / "page.html").read_text()
    assert all(f"{it.name.split('/')[-1]}</code>" in page for it in [*report.kept_f32, *report.outputs])
