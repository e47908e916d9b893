"""Check halfwise's CUDA back end on this machine's first GPU, and benchmark it against PyTorch.

    python check.py [PART ...]

With no argument it runs every part, and ends within ten minutes. It belongs in the bundle that
`cargo xtask gpu-check` makes, and needs PyTorch and timm but no network. All that it prints is added to
findings.txt at once. The exit status is 1 if a check fails. A missed speed is only printed.
"""

import faulthandler
import importlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import common


class Part(NamedTuple):
    name: str
    command: list[str]
    seconds: float


# The most telling come first. Each is a function of the module named, and has a share of the seconds.
PARTS = {
    "transformer": ("with_numpy", 40),
    "networks": ("with_torch", 130),
    "repair": ("with_numpy", 20),
    "kernels": ("kernel_tests", 130),
    "start": ("with_numpy", 50),
    "tensors": ("with_torch", 30),
    "fork": ("with_numpy", 10),
    "benchmark": ("with_torch", 120),
    "sanitizer": ("kernel_tests", 40),
}
# A process that is stuck in the driver may outlive its signal.
SECONDS_TO_END = 5


def note(findings: Path, line: str) -> None:
    with findings.open("a") as file:
        print(line, file=file)
    print(line, flush=True)


def outcome(command: list[str], seconds: float, say: Callable[[str], None]) -> str:
    """Give a process and its children so many seconds, and pass on what they print."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
    process = subprocess.Popen(command, start_new_session=True, **pipes)

    def relay() -> None:
        with process.stdout as lines:
            for line in lines:
                say(line.rstrip())

    reader = threading.Thread(target=relay, daemon=True)
    reader.start()
    try:
        status = process.wait(seconds)
    except subprocess.TimeoutExpired:
        return "ran out of time"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        reader.join(SECONDS_TO_END)
    return "passed" if status == 0 else "failed" if status > 0 else f"crashed with signal {-status}"


def run_all(parts: Iterable[Part], findings: Path) -> bool:
    """Say whether all passed. The time that one part leaves goes to the next."""
    say, deadline, lines = partial(note, findings), time.monotonic(), {}
    for name, command, seconds in parts:
        say(f"\n== {name}")
        start, deadline = time.monotonic(), deadline + seconds
        result = outcome(command, deadline - start, say)
        lines[f"{name}: {result} after {time.monotonic() - start:.0f} s"] = result
        say(next(reversed(lines)))
    say("\n".join(["\n== summary", *lines]))
    return set(lines.values()) <= {"passed"}


def run_here(name: str) -> bool:
    faulthandler.enable()
    getattr(importlib.import_module(PARTS[name][0]), name)()
    return not common.failures


def main(arguments: list[str]) -> bool:
    if arguments[:1] == ["--here"]:
        return run_here(arguments[1])
    if not set(arguments) <= set(PARTS):
        sys.exit(f"{__doc__}\nThe parts are {', '.join(PARTS)}.")
    shares = {name: PARTS[name][1] for name in arguments or PARTS}
    stretch = sum(share for _, share in PARTS.values()) / sum(shares.values())
    parts = [
        Part(name, [sys.executable, "-u", __file__, "--here", name], share * stretch)
        for name, share in shares.items()
    ]
    findings = Path("findings.txt").resolve()
    note(
        findings,
        f"{time.ctime()}, Python {sys.version.split()[0]}, {os.cpu_count()} CPUs, writing to {findings}",
    )
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {common.FOLDER_VARIABLE: folder, common.CACHE_VARIABLE: str(Path(folder, "cache"))}
        return run_all(parts, findings)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
