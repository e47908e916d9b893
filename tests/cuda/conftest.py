"""The Python package on the test device.

Run `pytest tests/cuda` by itself: once loaded, the test device is the driver of its whole process.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests/python"))


@pytest.fixture(scope="session", autouse=True)
def device_folder():
    built = subprocess.run([ROOT / "crates/cuda/tests/device/build"], capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    os.environ["HALFWISE_CUDA_PATH"] = built.stdout.strip()
    return Path(built.stdout.strip())
