"""Time one ONNX model in several engines, side by side.

    python benchmarks/model_peers.py MODELDIR [--engines ort,openvino,halfwise] [--threads 2] [--batch 1]

MODELDIR holds model.onnx, calib.npz and test.npz (see real_models.py). Each engine runs in a process
of its own, the engines take turns for --rounds rounds, and the best round's median is kept.
Prints one JSON object: per engine, the latency, the time from file to first answer, the
resident memory the model added, and the relative L2 error from ONNX Runtime's float32 result.
`halfwise` runs the file that halfwise converted; `halfwise-direct` is given the float32 file, and so is
`ort-halfwise`, which is ONNX Runtime with halfwise as its execution provider.
The other engines compute in float32 unless their names say otherwise. `openvino-bf16` is what OpenVINO
does by default on a CPU with bfloat16 instructions (Zen 4, Sapphire Rapids and later).
Needs: numpy psutil onnxruntime, plus openvino, ncnn and pnnx, onnx or halfwise for those engines.
"""

import argparse
import importlib.util
import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import psutil

Feeds = dict[str, np.ndarray]
Runner = Callable[[Feeds], np.ndarray]
Result = TypeVar("Result")


def ort(path: Path, threads: int, with_halfwise: bool = False) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if with_halfwise:
        importlib.import_module("halfwise.onnxruntime").add_to(options)
    session = onnxruntime.InferenceSession(path, options)
    return lambda feeds: session.run(None, feeds)[0]


def openvino(path: Path, threads: int, precision: str = "f32") -> Runner:
    import openvino as ov

    config = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    config["INFERENCE_PRECISION_HINT"] = precision
    core = ov.Core()

    def run(feeds: Feeds) -> np.ndarray:
        if not requests:  # static shapes are its fast path
            model = core.read_model(path)
            model.reshape({name: list(value.shape) for name, value in feeds.items()})
            requests.append(core.compile_model(model, "CPU", config).create_infer_request())
        return requests[0].infer(feeds)[0]

    requests: list = []
    return run


def ncnn(path: Path, threads: int, bfloat16: bool = False) -> Runner:
    """Image classifiers at batch 1 only."""
    import ncnn as nc

    net = nc.Net()
    net.opt.num_threads, net.opt.use_vulkan_compute = threads, False
    net.opt.use_bf16_storage = bfloat16
    net.load_param(str(path.with_suffix(".param")))
    net.load_model(str(path.with_suffix(".bin")))

    def run(feeds: Feeds) -> np.ndarray:
        (image,) = feeds.values()
        with net.create_extractor() as extractor:
            extractor.input("in0", nc.Mat(image[0]).clone())
            return np.array(extractor.extract("out0")[1])

    return run


def halfwise(path: Path, threads: int, **options: str) -> Runner:
    import halfwise as hw

    session = hw.Session(path, threads=threads, **options)
    return lambda feeds: session.run(None, feeds)[0]


# engine -> (module to import before the clock starts, loader, which file it is given)
ENGINES = {
    "ort": ("onnxruntime", ort, "float32"),
    "ort-f16": ("onnxruntime", ort, "ort-converted"),
    "openvino": ("openvino", openvino, "float32"),
    "openvino-bf16": ("openvino", partial(openvino, precision="bf16"), "float32"),
    "ncnn": ("ncnn", ncnn, "pnnx-converted"),
    "ncnn-bf16": ("ncnn", partial(ncnn, bfloat16=True), "pnnx-converted"),
    "halfwise": ("halfwise", halfwise, "halfwise-converted"),
    "ort-halfwise": ("halfwise.onnxruntime", partial(ort, with_halfwise=True), "float32"),
    "halfwise-direct": ("halfwise", halfwise, "float32"),
    "halfwise-f32": ("halfwise", partial(halfwise, precision="f32"), "float32"),
}


def prepare(kind: str, folder: Path, scratch: Path) -> Path:
    source, target = folder / "model.onnx", scratch / f"{kind}.onnx"
    if kind == "pnnx-converted":
        (scratch / "net.onnx").symlink_to(source.resolve())
        pnnx = Path(importlib.util.find_spec("pnnx").origin).with_name("pnnx")
        (images,) = np.load(folder / "test.npz").values()
        shape = ",".join(map(str, images[:1].shape))
        subprocess.run(
            [pnnx, "net.onnx", f"inputshape=[{shape}]"], cwd=scratch, capture_output=True, check=True
        )
        return scratch / "net.ncnn.param"
    if kind == "ort-converted":
        import onnx
        from onnxruntime.transformers.float16 import convert_float_to_float16

        onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)
    else:
        import halfwise as hw

        hw.convert(source, target, calibration=dict(np.load(folder / "calib.npz")))
    return target


def measure(engine: str, path: Path, feeds: Feeds, threads: int, seconds: float) -> dict:
    module, load, _ = ENGINES[engine]
    importlib.import_module(module)
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    run = load(path, threads)
    output = np.array(run(feeds), dtype=np.float64)
    first = time.perf_counter() - start
    times: list[float] = []
    while len(times) < 5 or sum(times) < seconds:
        start = time.perf_counter()
        run(feeds)
        times.append(time.perf_counter() - start)
    added = psutil.Process().memory_info().rss - before
    return {
        "ms": statistics.median(times) * 1e3,
        "first_ms": first * 1e3,
        "mb": added / 1e6,
        "output": output,
    }


def isolated(function: Callable[..., Result], *args: object) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--engines", default="ort,openvino,halfwise")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--tokens", type=int, help="cut a text model's inputs to this length")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0)
    args = parser.parse_args()
    samples = np.load(args.folder / "test.npz")
    feeds = {name: value[np.arange(args.batch) % len(value)] for name, value in samples.items()}
    if args.tokens:
        feeds = {name: value[:, : args.tokens].copy() for name, value in feeds.items()}
    engines = list(dict.fromkeys(["ort", *args.engines.split(",")]))
    with tempfile.TemporaryDirectory() as scratch:
        kinds = {ENGINES[e][2] for e in engines} - {"float32"}
        files = {kind: isolated(prepare, kind, args.folder, Path(scratch)) for kind in kinds}
        paths = {e: files.get(ENGINES[e][2], args.folder / "model.onnx") for e in engines}
        rounds: list[dict] = [{} for _ in range(args.rounds)]
        for figures in rounds:
            for e in list(engines):
                try:
                    figures[e] = isolated(measure, e, paths[e], feeds, args.threads, args.seconds)
                except RuntimeError as error:
                    if not e.startswith("openvino"):
                        raise
                    print(f"{e} cannot run {args.folder.name}: {error}", file=sys.stderr)
                    engines.remove(e)
    reference = rounds[0]["ort"]["output"]
    table = {}
    for e in engines:
        table[e] = {key: round(min(r[e][key] for r in rounds), 2) for key in ("ms", "first_ms", "mb")}
        table[e]["error"] = float(
            np.linalg.norm(rounds[0][e]["output"] - reference) / np.linalg.norm(reference)
        )
    print(json.dumps(table))


if __name__ == "__main__":
    main()
