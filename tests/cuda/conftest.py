"""The Python package on the test device.

Run `pytest tests/cuda` by itself: once loaded, the test device is the driver of its whole process.
"""

import ctypes
import os
import subprocess
from pathlib import Path

import pytest

from support.paths import ROOT


@pytest.fixture(scope="session", autouse=True)
def device_folder(tmp_path_factory):
    built = subprocess.run([ROOT / "crates/cuda/tests/device/build"], capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    os.environ["HALFWISE_CUDA_PATH"] = built.stdout.strip()
    os.environ["HALFWISE_CUDA_CACHE"] = str(tmp_path_factory.mktemp("cuda-cache"))
    return Path(built.stdout.strip())


@pytest.fixture
def count_of(device_folder):
    """Tell how often this thread does something on the test device during some work."""
    count = ctypes.CDLL(device_folder / "device.so").test_device_count

    def during(what, work):
        before = count(what.encode())
        work()
        return count(what.encode()) - before

    return during
