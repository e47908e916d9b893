"""No output replaces a file that the work needs, and a failed write loses nothing."""

import os
import pickle
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import halfwise
from halfwise import _native
from support.models import model, node, normal

FEEDS = {"x": normal(4, 128)}


def product():
    return model([node("MatMul", "x w")], FEEDS, {"w": normal(128, 128)})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        onnx.save(product(), f"{name}.onnx", save_as_external_data=True, location=f"{name}.weights")
    np.savez("x.npz", **FEEDS)
    Path("sub").mkdir()
    Path("here").symlink_to(".")
    return tmp_path


def contents():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def linked(link):
    def alias(name):
        link(name, "alias")
        return "alias"

    return alias


ALIASES = {
    "itself": str,
    "absolute": os.path.abspath,
    "up and down": "sub/../{}".format,
    "linked folder": "here/here/{}".format,
    "symbolic link": linked(os.symlink),
    "hard link": linked(os.link),
}
every_alias = pytest.mark.parametrize("alias", ALIASES.values(), ids=ALIASES)


@every_alias
@pytest.mark.parametrize("name", ["a.onnx", "a.weights", "x.npz"])
def test_the_command_replaces_nothing_that_it_reads(name, alias, capfd):
    target, before = alias(name), contents()
    for line in [
        "convert a.onnx --calibration x.npz -o",
        "convert a.onnx --calibration x.npz -o new.onnx --report",
        "compare a.onnx b.onnx x.npz --report",
        "compare b.onnx a.onnx x.npz --report",
        "run a.onnx x.npz -o",
    ]:
        assert _native.main(["halfwise", *line.split(), target]) == 2
        printed, message = capfd.readouterr()
        assert (printed, f"cannot write {target}: it is " in message) == ("", True), line
    assert contents() == before


@every_alias
@pytest.mark.parametrize("name", ["a.onnx", "a.weights"])
def test_python_refuses_before_it_reads_a_sample(name, alias):
    target, before, samples = alias(name), contents(), iter([FEEDS] * 3)
    with pytest.raises(ValueError, match=rf"it is part of the source model \(.*{name}\)"):
        halfwise.convert("a.onnx", target, samples)
    # The first sample only tells arrays from paths.
    assert (len(list(samples)), contents()) == (2, before)


def test_a_source_that_is_a_link_is_protected_at_both_ends():
    Path("link.onnx").symlink_to("a.onnx")
    before = contents()
    for target in ["link.onnx", "link.onnx/", "a.onnx", "a.onnx/", "a.weights/."]:
        with pytest.raises((ValueError, NotADirectoryError), match="cannot write"):
            halfwise.convert("link.onnx", target)
    assert contents() == before


@pytest.mark.parametrize("page", ["new.onnx", "here/new.onnx", "sub/../new.onnx", "dangling"])
def test_the_page_is_not_the_result_that_is_yet_to_be_written(page, capfd):
    Path("dangling").symlink_to("new.onnx")
    assert _native.main(["halfwise", "convert", "a.onnx", "-o", "new.onnx", "--report", page]) == 2
    assert ("it is the converted model" in capfd.readouterr().err, Path("new.onnx").exists()) == (True, False)


def test_a_pickled_report_knows_its_files_from_any_folder():
    with pytest.raises(halfwise.ToleranceError) as missed:
        halfwise.convert("a.onnx", "new.onnx", "x.npz", tolerance=0)
    reports = [
        (missed.value.report, []),
        (halfwise.convert("a.onnx", "new.onnx", "x.npz"), ["new.onnx", "new.onnx.data"]),
        (halfwise.compare("a.onnx", "b.onnx", "x.npz"), ["b.onnx", "b.weights"]),
    ]
    os.chdir("sub")
    for report, others in reports:
        copy = pickle.loads(pickle.dumps(report))
        for name in ["a.onnx", "a.weights", "x.npz", *others]:
            with pytest.raises(ValueError, match=rf"it is .* \(.*{name}\)"):
                copy.save_html(f"../{name}")
        copy.save_html("page.html")
        assert Path("page.html").read_text().startswith("<!doctype html>")


def test_a_page_replaces_no_model_that_was_given_in_memory():
    report = halfwise.convert(onnx.load("a.onnx"), "new.onnx")
    with pytest.raises(ValueError, match="it is an ONNX model"):
        report.save_html("a.onnx")


def test_the_new_weights_take_no_name_that_the_source_needs():
    onnx.save(product(), "c.onnx", save_as_external_data=True, location="new.onnx.data")
    before = contents()
    for _ in range(3):
        halfwise.convert("c.onnx", "new.onnx")
    assert before.items() <= contents().items()
    assert set(contents()) - set(before) == {Path("new.onnx"), Path("new.onnx.1.data")}


def test_only_a_file_is_replaced():
    os.mkfifo("pipe")
    report = halfwise.convert("a.onnx", "new.onnx")
    for target, cause in [
        ("pipe", "it is a pipe"),
        ("sub", "it is a folder"),
        ("no/a", "its folder does not"),
    ]:
        for write in [report.save_html, lambda target: halfwise.convert("a.onnx", target)]:
            with pytest.raises(OSError, match=f"cannot write {target}: {cause}"):
                write(target)
    assert Path("pipe").is_fifo()


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("convert whole.onnx -o old", "old"),
        ("convert a.onnx -o old", 'old: its data file old.data: tensor "w"'),
        ("convert tiny.onnx -o sub/new --report old", "old"),
        ("run a.onnx x.npz -o old", "old"),
    ],
)
def test_a_failed_write_is_named_and_leaves_the_old_file(line, file):
    onnx.save(product(), "whole.onnx")
    onnx.save(model([node("Relu", "x")], FEEDS), "tiny.onnx")
    Path("old").write_text("earlier")
    before = contents()
    done = subprocess.run(
        [sys.executable, "-B", "-m", "halfwise", *line.split()],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, contents()) == (2, before)
    assert done.stderr.startswith(f"error: cannot write {file}: File too large")
