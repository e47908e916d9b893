"""Measure what a session's checks cost over many varied runs.

    python benchmarks/checks.py MODELS_DIR [NAME ...] [--runs 1500]

MODELS_DIR is what real_models.py wrote. An image model gets random crops of the example photos, with their
brightness and contrast changed. A text model gets passages of the manual, of 8 to 128 tokens.
The session has one thread, and a run counts as checked if it takes 1.8 times the processor time of the
median run with its shapes.
"""

import argparse
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import transformers
from PIL import Image, ImageEnhance

import halfwise

ROOT = Path(__file__).resolve().parent.parent
TOKENIZERS = {"minilm": "sentence-transformers/all-MiniLM-L6-v2", "flan_t5_encoder": "google/flan-t5-small"}
Feeds = dict[str, np.ndarray]


def crops(rng: np.random.Generator) -> Iterator[Feeds]:
    photos = [Image.open(path) for path in sorted(ROOT.glob("examples/*.jpg"))]
    while True:
        photo = photos[rng.integers(len(photos))]
        side = rng.uniform(0.4, 1) * min(photo.size)
        left, top = (rng.uniform(0, length - side) for length in photo.size)
        crop = photo.resize((224, 224), box=(left, top, left + side, top + side))
        for change in (ImageEnhance.Brightness, ImageEnhance.Contrast):
            crop = change(crop).enhance(rng.uniform(0.6, 1.4))
        pixels = (np.asarray(crop) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
        yield {"image": np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)}


def passages(repository: str, rng: np.random.Generator) -> Iterator[Feeds]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    words = " ".join(path.read_text(encoding="utf-8") for path in sorted(ROOT.glob("docs/*.md"))).split()
    while True:
        start, length = rng.integers(len(words) - 128), int(rng.integers(8, 129))
        text = " ".join(words[start : start + 128])
        yield dict(tokenizer(text, truncation=True, max_length=length, return_tensors="np"))


def inputs(name: str) -> Iterator[Feeds]:
    rng = np.random.default_rng(0)
    return passages(TOKENIZERS[name], rng) if name in TOKENIZERS else crops(rng)


def seconds(session: halfwise.Session, feeds: Feeds) -> float:
    start = time.thread_time()
    session.run(None, feeds)
    return time.thread_time() - start


def measure(model: Path, runs: int) -> None:
    session, by_shapes = halfwise.Session(model / "model.onnx", threads=1), defaultdict(list)
    for feeds in islice(inputs(model.name), runs):
        by_shapes[tuple(array.shape for array in feeds.values())].append(seconds(session, feeds))
    pairs = [(own, statistics.median(times)) for times in by_shapes.values() for own in times]
    # The host's hiccups count as checks too, so the figures are upper bounds.
    extra = [(own - usual, own / usual - 1) for own, usual in pairs if own > 1.8 * usual]
    share = sum(added for added, _ in extra) / sum(usual for _, usual in pairs)
    each = statistics.median(in_runs for _, in_runs in extra)
    print(f"| {model.name} | {len(extra)} | {each:.1f} | {share:.1%} | {len(session.promoted)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--runs", type=int, default=1500)
    args = parser.parse_args()
    print("| Model | Checks | One check, in runs | All checks | Nodes promoted |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for model in [args.folder / name for name in args.names] or sorted(args.folder.iterdir()):
        measure(model, args.runs)


if __name__ == "__main__":
    main()
