"""The parts that run the back end's own tests."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from common import BUNDLE, attempt

TESTS = str(BUNDLE / "kernel-tests")
# Most of their time goes to compiling kernels, on one core each.
PROCESSES = min(os.cpu_count() or 1, 8)
SANITIZER_OPTIONS = ["--report-api-errors", "no", "--error-exitcode", "1"]


def environment() -> dict[str, str]:
    """The tests are no Python program, so they are told where the wheels are."""
    wheels = [folder for path in sys.path for folder in Path(path).glob("nvidia/*/lib")]
    has_cudnn = any((folder / "libcudnn.so.9").exists() for folder in wheels)
    found = {"HALFWISE_CUDA_PATH": os.pathsep.join(map(str, wheels))} if has_cudnn else {}
    return found | os.environ | {"HALFWISE_TEST_DEVICE": "gpu"}


def run_test(launcher: list[str], name: str) -> None:
    with attempt(" ".join([name, *launcher[1:3]])):
        command = [*launcher, TESTS, "--exact", name]
        done = subprocess.run(command, env=environment(), capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, f"status {done.returncode}\n{done.stdout}{done.stderr}"


def run_tests(launcher: list[str], filters: list[str]) -> None:
    """Each has a process of its own, since a kernel's fault spoils all that its process does later."""
    listed = subprocess.check_output([TESTS, "--list", "--format", "terse", *filters], text=True)
    names = [line.removesuffix(": test") for line in listed.splitlines()]
    assert names
    with ThreadPoolExecutor(PROCESSES) as pool:
        list(pool.map(partial(run_test, launcher), names))


def kernels() -> None:
    run_tests([], [])


def sanitizer() -> None:
    program = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if program is None:
        print("skipped: compute-sanitizer is not installed")
        return
    memcheck, racecheck = ([program, "--tool", it, *SANITIZER_OPTIONS] for it in ("memcheck", "racecheck"))
    run_tests(memcheck, ["operators", "networks", "batch_norm", "strided"])
    # It reports races inside cuDNN's attention kernel, which are not ours to mend.
    run_tests([*racecheck, "--kernel-name", "kns=halfwise_"], ["attention", "softmax", "views"])
