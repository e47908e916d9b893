"""The script that checks a real GPU, as far as it can run without one."""

import importlib
import shutil
import subprocess
import sys

import torch
from torch import nn

from networks import bert, write_models_of_check
from support.paths import ROOT

SOURCES = ROOT / "crates/cuda/check"


def imported(name, monkeypatch):
    monkeypatch.syspath_prepend(SOURCES)
    return importlib.import_module(name)


def test_the_parts_that_need_only_numpy_pass(tmp_path):
    bundle = shutil.copytree(SOURCES, tmp_path / "bundle")
    write_models_of_check(bundle / "models", bert)
    parts = ["transformer", "repair", "start", "fork"]
    done = subprocess.run(
        [sys.executable, bundle / "check.py", *parts], cwd=tmp_path, capture_output=True, text=True
    )
    findings = (tmp_path / "findings.txt").read_text()
    assert (done.returncode, done.stdout) == (0, findings), findings
    assert [line.split(": passed")[0] for line in findings.splitlines()[-4:]] == parts
    assert findings.count("s to open") == 2


def test_it_goes_on_after_a_failure_a_crash_and_a_hang(tmp_path, monkeypatch):
    check, findings = imported("check", monkeypatch), tmp_path / "findings.txt"
    commands = {
        "hangs": "sleep 600 & wait",
        "fails": "echo wrong; exit 1",
        "crashes": "kill -KILL $$",
        "reads": f"grep -c wrong {findings}",
    }
    parts = [
        check.Part(name, ["sh", "-c", it], 0.2 if name == "hangs" else 60) for name, it in commands.items()
    ]
    assert not check.run_all(parts, findings)
    assert [line.split(" after")[0] for line in findings.read_text().splitlines()[-4:]] == [
        "hangs: ran out of time",
        "fails: failed",
        "crashes: crashed with signal 9",
        "reads: passed",
    ]


def test_every_part_exists_and_all_fit_ten_minutes(monkeypatch):
    check = imported("check", monkeypatch)
    for name, (module, _) in check.PARTS.items():
        assert callable(getattr(imported(module, monkeypatch), name))
    assert sum(seconds for _, seconds in check.PARTS.values()) + check.SECONDS_TO_END < 600


def test_each_kernel_test_has_a_process_and_a_verdict(tmp_path, monkeypatch):
    kernel_tests, program = imported("kernel_tests", monkeypatch), tmp_path / "tests"
    program.write_text(
        '#!/bin/sh\ncase $1 in --list) printf "bad: test\\ngood: test\\n";; *) test $2 = good;; esac'
    )
    program.chmod(0o700)
    monkeypatch.setattr(kernel_tests, "TESTS", str(program))
    monkeypatch.setattr("common.failures", failures := [])
    kernel_tests.kernels()
    assert failures == ["bad"]


def test_the_rival_folds_its_batch_norms(monkeypatch):
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
    net(x := torch.randn(2, 3, 5, 5))
    folded = imported("with_torch", monkeypatch).folded(net.eval())
    assert isinstance(folded[1], nn.Identity)
    torch.testing.assert_close(folded(x), net(x))
