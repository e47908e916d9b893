"""Time conversions against one float32 run of their samples, and measure their memory.

    python benchmarks/conversion.py MODELDIR... [--halfwise PATH] [--threads 2] [--rounds 3]

MODELDIR holds model.onnx and calib.npz (see real_models.py). Prints a table with the best round of each.
Memory is the peak of the process's anonymous pages, so that mapped files do not count. It needs Linux.
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
from pathlib import Path


def watch(command: list[str | Path]) -> tuple[float, int]:
    """Run a command, and return its seconds and its peak anonymous bytes."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *(1024 * int(kib) for kib in re.findall(r"RssAnon:\s*(\d+)", status))])
            time.sleep(0.01)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, peak


def row(folder: Path, halfwise: str, threads: int, rounds: int) -> str:
    model, samples, common = folder / "model.onnx", folder / "calib.npz", ["--threads", str(threads)]
    bench = [halfwise, "bench", model, samples, "--precision", "f32", "--json", *common]
    run = json.loads(subprocess.run(bench, stdout=subprocess.PIPE, check=True).stdout)["median_ms"] / 1e3
    with tempfile.TemporaryDirectory() as scratch:
        convert = [halfwise, "convert", model, "-o", Path(scratch, "half.onnx"), "--calibration", samples]
        seconds, peak = min(watch([*convert, *common]) for _ in range(rounds))
    size = sum(file.stat().st_size for file in folder.glob("model.*"))
    cells = [f"{run:.2f}", f"{seconds:.2f}", f"{seconds / run:.1f}", f"{size / 1e6:.0f}", f"{peak / 1e6:.0f}"]
    return f"| {folder.name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--halfwise", default="halfwise")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print("| Model | Float32 run, s | Conversion, s | Ratio | Model, MB | Peak memory, MB |")
    print(f"| --- |{' ---: |' * 5}")
    for folder in args.folders:
        print(row(folder, args.halfwise, args.threads, args.rounds), flush=True)


if __name__ == "__main__":
    main()
