"""Time packages that are built on ONNX Runtime, as they are and after `halfwise.onnxruntime.enable()`.

    python benchmarks/provider_packages.py [NAME ...]

Each package keeps its own settings, and runs in a new process, with and without halfwise in turns. A row
has the best round's median, how far apart the two results are, and the share of ONNX Runtime's profile that
halfwise's nodes took. Needs halfwise, onnxruntime and provider-packages.txt.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from model_peers import isolated
from PIL import Image, ImageDraw, ImageFont

import halfwise.onnxruntime

ROOT = Path(__file__).parents[1]
SENTENCES = [
    "Half precision halves the bytes that a network reads.",
    "The ferry to the island leaves twice a day in winter, and every hour in summer.",
    "Whisk the eggs with the sugar until they are pale.",
    "A session compares some of its runs with float32.",
]
# What a call gives: the labels, which must be equal, and the numbers, which must be close.
Job = Callable[[], tuple[Any, Any]]


def optimum() -> Job:
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    name = "Xenova/all-MiniLM-L6-v2"
    model = ORTModelForFeatureExtraction.from_pretrained(name, subfolder="onnx", file_name="model.onnx")
    tokenizer = AutoTokenizer.from_pretrained(name)
    return lambda: (None, model(**tokenizer(SENTENCES, padding=True, return_tensors="np")).last_hidden_state)


def sentence_transformers() -> Job:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", backend="onnx")
    return lambda: (None, model.encode(SENTENCES * 4))


def rapidocr() -> Job:
    from rapidocr import RapidOCR

    page, reader = Image.new("RGB", (1100, 300), "white"), RapidOCR()
    ImageDraw.Draw(page).text((20, 20), "\n".join(SENTENCES), "black", ImageFont.load_default(28), spacing=30)
    return lambda: ((text := reader(np.asarray(page))).txts, text.scores)


def nudenet() -> Job:
    from nudenet import NudeDetector

    detector, photo = NudeDetector(), str(ROOT / "examples/cat.jpg")
    # It finds nothing in a cat, so the boxes are compared before its threshold too.
    run, seen = detector.onnx_session.run, {}
    detector.onnx_session.run = lambda *args: seen.update(boxes=run(*args)) or seen["boxes"]
    return lambda: ([found["class"] for found in detector.detect(photo)], seen["boxes"][0])


def magika() -> Job:
    from magika import Magika

    detector, files = Magika(), sorted([*ROOT.glob("*.*"), *ROOT.glob("examples/*.*")])

    def identify() -> tuple[Any, Any]:
        found = detector.identify_paths(files)
        return [it.output.label for it in found], [it.score for it in found]

    return identify


PACKAGES = {load.__name__: load for load in [optimum, sentence_transformers, rapidocr, nudenet, magika]}


def timed(name: str, is_enabled: bool) -> tuple[float, Any, Any]:
    if is_enabled:
        halfwise.onnxruntime.enable()
    job, times = PACKAGES[name](), []
    labels, numbers = job()
    while len(times) < 5 or sum(times) < 1.5:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3, labels, np.asarray(numbers, np.float64)


def share_of_halfwise(name: str) -> float:
    halfwise.onnxruntime.enable()
    construct, sessions = onnxruntime.InferenceSession.__init__, []

    def profiled(session: Any, path: Any, sess_options: Any = None, *args: Any, **kwargs: Any) -> None:
        options = sess_options or onnxruntime.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/{len(sessions)}"
        construct(session, path, options, *args, **kwargs)
        sessions.append(session)

    with tempfile.TemporaryDirectory() as folder:
        onnxruntime.InferenceSession.__init__ = profiled
        PACKAGES[name]()()
        events = [it for session in sessions for it in json.loads(Path(session.end_profiling()).read_text())]
    nodes = [(it["args"]["provider"], it["dur"]) for it in events if it["name"].endswith("_kernel_time")]
    ours = sum(took for provider, took in nodes if provider in halfwise.onnxruntime.get_ep_names())
    return ours / sum(took for _, took in nodes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=PACKAGES, metavar="NAME", help=", ".join(PACKAGES))
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    print("| Package | Without, ms | With, ms | Times as fast | Same labels | Distance | halfwise's share |")
    print("| --- | ---: | ---: | ---: | --- | ---: | ---: |")
    for name in args.names:
        rounds = [
            [isolated(timed, name, is_enabled) for is_enabled in (False, True)] for _ in range(args.rounds)
        ]
        without, with_ours = (min(ms for ms, *_ in side) for side in zip(*rounds, strict=True))
        (_, labels, numbers), (_, our_labels, our_numbers) = rounds[0]
        distance = np.linalg.norm(our_numbers - numbers) / np.linalg.norm(numbers)
        same = "" if labels is None else "Yes" if labels == our_labels else "No"
        cells = [
            name,
            f"{without:.1f}",
            f"{with_ours:.1f}",
            f"{without / with_ours:.2f}",
            same,
            f"{distance:.1e}",
        ]
        print(f"| {' | '.join(cells)} | {isolated(share_of_halfwise, name):.0%} |", flush=True)


if __name__ == "__main__":
    main()
