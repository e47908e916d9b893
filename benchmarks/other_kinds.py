"""Check a default halfwise session against ONNX Runtime's float32 on trained models of many kinds.

    python other_kinds.py FOLDER [NAME ...]

Makes FOLDER/NAME/model.onnx and a series of feeds FOLDER/NAME/runs/NNN.npz unless they are there, runs
each series through one session, and prints the worst relative L2 error of any row of any output.
Exits with 1 if a default session is beyond TOLERANCE, or gives other integers or shapes.

Checking needs onnxruntime. Making also needs Hugging Face's hub, and torch, transformers, timm, onnx,
onnxscript, pillow, scipy, scikit-learn, skl2onnx, statsmodels, chronos-forecasting and piper-tts.
From rapidocr, silero-vad and nudenet it takes only a model file, so `--no-deps` will do for those.

Models: PaddlePaddle's PP-OCRv6 as RapidAI converted it, Piper's voice trained on Keith Ito's LJ Speech,
Silero VAD, OpenAI's Whisper, Meta's wav2vec 2.0 and DETR, notAI.tech's YOLOv8n and Amazon's Chronos-Bolt.
Tables, from scikit-learn: breast cancer (Wolberg, Street and Mangasarian), wine (Forina and others) and
diabetes (Efron, Hastie, Johnstone and Tibshirani). Series, from statsmodels: Mauna Loa's CO2 (Keeling and
Whorf), sunspots and sea temperatures (NOAA), and US economic figures (FRED and the Bureau of Labor
Statistics). The photos are credited in examples/README.md. All speech is Piper's.
"""

import argparse
import importlib.metadata
import io
import shutil
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

Feeds = dict[str, np.ndarray]
Runs = Iterator[Feeds]
Random = np.random.Generator
TOLERANCE = 5e-3
RATE = 16000
PHOTOS = sorted((Path(__file__).resolve().parent.parent / "examples").glob("*.jpg"))
SENTENCES = [
    "The harbour was closed for three days because of the storm.",
    "Yes.",
    "Invoice 20417 comes to $1,284.50, due on 3 March.",
    "Why does bread go stale faster in the fridge?",
    "Turn left, then take the second exit.",
    "A grey heron stood in the shallows and waited for the tide to turn.",
    "Mind the gap!",
    "Revenue rose 12% in the third quarter, while costs stayed flat.",
    "Please hold the line.",
    "Take two tablets with water, at most four times a day.",
    "Which planet has the shortest day?",
    "The 7:45 to Leeds now leaves from platform 9.",
]


def copy(package: str, file: str, path: Path) -> None:
    shutil.copyfile(str(importlib.metadata.distribution(package).locate_file(file)), path)


def export(net: Any, call: Callable[..., Any], x: np.ndarray, axes: list[int], path: Path) -> None:
    """Writes `call(x)`, which uses `net`, as a model whose input x may vary along `axes`."""
    import torch

    wrapper = torch.nn.Module()
    wrapper.net, wrapper.forward = net, call
    options: dict[str, Any] = {"input_names": ["x"], "dynamic_axes": {"x": axes}, "opset_version": 17}
    torch.onnx.export(wrapper.eval(), (torch.from_numpy(x),), path, dynamo=False, **options)


def reference(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options)


# Pictures


def pixels(image: Any, rng: Random) -> np.ndarray:
    """Channels from 0 to 1, after a camera has dimmed, blurred and compressed the image."""
    from PIL import Image, ImageEnhance, ImageFilter

    image = ImageEnhance.Brightness(image).enhance(rng.choice([1, 1, 0.7, 0.3]))
    file = io.BytesIO()
    image.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1))).save(file, "JPEG", quality=85)
    return np.asarray(Image.open(file), np.float32).transpose(2, 0, 1) / 255


def photo(width: int, height: int, rng: Random) -> Any:
    from PIL import Image, ImageOps

    image = Image.open(PHOTOS[rng.integers(len(PHOTOS))])
    return ImageOps.fit(image, (width, height), bleed=rng.uniform(0, 0.15), centering=tuple(rng.random(2)))


def page(width: int, height: int, rng: Random) -> Any:
    from PIL import Image, ImageDraw

    paper, ink = [("white", "black"), ("wheat", "navy"), ("#202020", "silver")][rng.integers(3)]
    image, size = Image.new("RGB", (width, height), paper), int(rng.integers(12, 28))
    text = "\n".join(rng.choice(SENTENCES, rng.integers(1, height // (2 * size))))
    ImageDraw.Draw(image).text((20, 20), text, ink, font_size=size, spacing=size // 2)
    return image.rotate(rng.normal(0, 2), Image.Resampling.BICUBIC, fillcolor=paper)


def text_detection(path: Path, rng: Random) -> Runs:
    """Pages, photos with a caption, and photos without any text."""
    from PIL import ImageDraw

    copy("rapidocr", "rapidocr/models/PP-OCRv6_det_small.onnx", path)
    for run in range(16):
        width, height = (32 * rng.integers(10, 23, 2)).tolist()
        image = (photo if run % 2 else page)(width, height, rng)
        if run % 4 == 1:
            ImageDraw.Draw(image).text((10, height - 50), rng.choice(SENTENCES), "yellow", font_size=24)
        yield {"x": 2 * pixels(image, rng)[None, ::-1] - 1}


def line(text: str, rng: Random) -> np.ndarray:
    from PIL import Image, ImageDraw, ImageFont

    font = ImageFont.load_default(int(rng.integers(24, 38)))
    image = Image.new("RGB", (int(font.getlength(text)) + 16, 48), rng.choice(["white", "wheat", "gray"]))
    ImageDraw.Draw(image).text((8, 24), text, "black", font, anchor="lm")
    return 2 * pixels(image, rng)[::-1] - 1


def text_recognition(path: Path, rng: Random) -> Runs:
    """Batches of lines, padded with zeros to the longest."""
    copy("rapidocr", "rapidocr/models/PP-OCRv6_rec_small.onnx", path)
    for _ in range(16):
        lines = [line(text, rng) for text in rng.choice(SENTENCES, rng.integers(1, 4))]
        width = max(320, *(x.shape[2] for x in lines))
        yield {"x": np.stack([np.pad(x, [(0, 0), (0, 0), (0, width - x.shape[2])]) for x in lines])}


def detr(path: Path, rng: Random) -> Runs:
    import transformers

    mean, deviation = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    images = [photo(*rng.integers(256, 448, 2).tolist(), rng) for _ in range(12)]
    xs = [(pixels(image, rng)[None] - mean) / deviation for image in images]
    net = transformers.DetrForObjectDetection.from_pretrained(
        "facebook/detr-resnet-50", attn_implementation="eager"
    )
    export(net, lambda x: net(x)[:2], xs[0], [2, 3], path)
    yield from ({"x": x} for x in xs)


def yolo(path: Path, rng: Random) -> Runs:
    """A content filter. As in most uploads, there is nothing in these photos for it to find."""
    copy("nudenet", "nudenet/320n.onnx", path)
    for _ in range(24):
        width, height = (32 * rng.integers(7, 14, 2)).tolist()
        images = [photo(width, height, rng) for _ in range(rng.integers(1, 4))]
        yield {"images": np.stack([pixels(image, rng) for image in images])}


# Sound


@cache
def voice_file() -> str:
    from huggingface_hub import hf_hub_download

    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    hf_hub_download("rhasspy/piper-voices", f"{file}.json")
    return hf_hub_download("rhasspy/piper-voices", file)


@cache
def voice() -> Any:
    from piper import PiperVoice

    return PiperVoice.load(voice_file())


def phonemes(text: str, slowness: float) -> Feeds:
    """Both noise scales are zero, so that two engines can agree."""
    ids = voice().phonemes_to_ids(voice().phonemize(text)[0])
    scales = np.array([0, slowness, 0], np.float32)
    return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": scales}


def recording(text: str, rng: Random) -> np.ndarray:
    """16-bit speech between pauses, with a peak of -40 to 0 dB and noise 20 to 60 dB below that."""
    from scipy.signal import resample_poly

    sound = voice().session.run(None, phonemes(text, rng.uniform(0.85, 1.2)))[0].ravel()
    sound = np.pad(resample_poly(sound, RATE, voice().config.sample_rate), RATE // 5)
    sound = sound / np.abs(sound).max() + rng.normal(0, 10 ** rng.uniform(-3, -1), len(sound))
    return (np.round(sound * 10 ** rng.uniform(-2, 0) * 32768).clip(-32768, 32767) / 32768).astype(np.float32)


def piper(path: Path, rng: Random) -> Runs:
    shutil.copyfile(voice_file(), path)
    yield from (phonemes(text, rng.uniform(0.85, 1.2)) for text in SENTENCES)


def silero_vad(path: Path, rng: Random) -> Runs:
    """Four streams, in chunks of 512 samples with the 64 before them, and with float32's state."""
    copy("silero-vad", "silero_vad/data/silero_vad.onnx", path)
    sounds = [np.pad(recording(text, rng), (64, 2 * RATE)) for text in SENTENCES[:4]]
    session, state = reference(path), np.zeros((2, len(sounds), 128), np.float32)
    for start in range(0, 40 * 512, 512):
        chunks = np.stack([sound[start : start + 576] for sound in sounds])
        feeds = {"input": chunks, "state": state, "sr": np.array(RATE)}
        yield feeds
        state = session.run(None, feeds)[1]


def whisper_encoder(path: Path, rng: Random) -> Runs:
    import transformers

    extract = partial(transformers.WhisperFeatureExtractor(), sampling_rate=RATE, return_tensors="np")
    xs = [extract(recording(text, rng)).input_features for text in SENTENCES]
    net = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    export(net, lambda x: net(x)[0], xs[0], [0], path)
    yield from ({"x": x} for x in xs)


def wav2vec2(path: Path, rng: Random) -> Runs:
    import transformers

    extract = partial(transformers.Wav2Vec2FeatureExtractor(), sampling_rate=RATE, return_tensors="np")
    xs = [extract(recording(text, rng)).input_values for text in SENTENCES]
    net = transformers.Wav2Vec2ForCTC.from_pretrained(
        "facebook/wav2vec2-base-960h", attn_implementation="eager"
    )
    export(net, lambda x: net(x).logits, xs[0], [1], path)
    yield from ({"x": x} for x in xs)


# Tables and series, in their own units


def batches(x: np.ndarray, rng: Random) -> Runs:
    for _ in range(40):
        yield {"x": rng.choice(x, rng.choice([1, 1, 4, 32, 128]), replace=False).astype(np.float32)}


def pipeline(table: str, path: Path, rng: Random) -> Runs:
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import FloatTensorType
    from sklearn import datasets, neural_network, preprocessing
    from sklearn.pipeline import make_pipeline

    if table == "diabetes":
        x, y = datasets.load_diabetes(return_X_y=True, scaled=False)
        kind, options = neural_network.MLPRegressor, None
    else:
        x, y = datasets.load_breast_cancer(return_X_y=True)
        kind, options = neural_network.MLPClassifier, {"zipmap": False}
    mlp = kind(hidden_layer_sizes=(512, 512), max_iter=60, random_state=0)
    net = make_pipeline(preprocessing.StandardScaler(), mlp).fit(x[::2], y[::2])
    inputs = [("x", FloatTensorType([None, x.shape[1]]))]
    path.write_bytes(to_onnx(net, initial_types=inputs, options=options, target_opset=17).SerializeToString())
    yield from batches(x, rng)


def torch_wine(path: Path, rng: Random) -> Runs:
    """No scaler: the first layer sees features from 0.1 to 1,700, and a batch norm follows it."""
    import torch
    from sklearn.datasets import load_wine
    from torch import nn

    x, y = load_wine(return_X_y=True)
    x = x.astype(np.float32)
    torch.manual_seed(0)
    layers = [nn.Linear(13, 512), nn.BatchNorm1d(512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU()]
    net = nn.Sequential(*layers, nn.Linear(512, 3))
    optimizer = torch.optim.Adam(net.parameters(), 3e-4)
    for _ in range(300):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(torch.tensor(x[::2])), torch.tensor(y[::2])).backward()
        optimizer.step()
    export(net, lambda x: net(x).softmax(1), x, [0], path)
    yield from batches(x, rng)


def chronos_bolt(path: Path, rng: Random) -> Runs:
    """Histories of up to 512 steps. NaN stands for gaps and for padding, as the model expects."""
    import torch
    from chronos.chronos_bolt import ChronosBoltModelForForecasting
    from statsmodels.datasets import co2, elnino, macrodata, sunspots

    economy = macrodata.load().data
    series = [co2.load().data.co2, sunspots.load().data.SUNACTIVITY, elnino.load().data.iloc[:, 1:]]
    series += [economy.realgdp, economy.unemp, economy.infl, economy["pop"] * 1e6]

    def history() -> np.ndarray:
        values = np.asarray(series[rng.integers(len(series))], np.float32).ravel()
        return np.pad(values[: rng.integers(64, len(values))], (512, 0), constant_values=np.nan)[-512:]

    net = ChronosBoltModelForForecasting.from_pretrained(
        "amazon/chronos-bolt-tiny", attn_implementation="eager"
    ).eval()
    example = torch.from_numpy(np.stack([history(), history()]))
    options: dict[str, Any] = {"dynamic_shapes": [{0: "batch"}], "external_data": False, "verbose": False}
    torch.onnx.export(net, (example,), path, input_names=["x"], **options)
    for _ in range(32):
        yield {"x": np.stack([history() for _ in range(rng.choice([1, 2, 8]))])}


MODELS: dict[str, Callable[[Path, Random], Runs]] = {
    "text_detection": text_detection,
    "text_recognition": text_recognition,
    "detr": detr,
    "yolo": yolo,
    "piper": piper,
    "silero_vad": silero_vad,
    "whisper_encoder": whisper_encoder,
    "wav2vec2": wav2vec2,
    "sklearn_cancer": partial(pipeline, "cancer"),
    "sklearn_diabetes": partial(pipeline, "diabetes"),
    "torch_wine": torch_wine,
    "chronos_bolt": chronos_bolt,
}


def make(folder: Path) -> None:
    """The folder gets its name last, so that an interrupted attempt is made again."""
    draft = folder.with_suffix(".draft")
    (draft / "runs").mkdir(parents=True, exist_ok=True)
    for run, feeds in enumerate(MODELS[folder.name](draft / "model.onnx", np.random.default_rng(0))):
        np.savez(draft / "runs" / f"{run:03}.npz", allow_pickle=False, **feeds)
    draft.rename(folder)


def distance(got: np.ndarray, want: np.ndarray) -> float:
    """The worst row's relative L2 error. A row that is not finite in float32 is passed over."""
    if got.shape != want.shape or (want.dtype.kind != "f" and (got != want).any()):
        return np.inf
    got, want = (np.atleast_2d(a).astype(np.float64).reshape(len(np.atleast_2d(a)), -1) for a in (got, want))
    rows = np.isfinite(want).all(1)
    errors = np.linalg.norm(got[rows] - want[rows], axis=1) / np.linalg.norm(want[rows], axis=1).clip(1e-30)
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max(initial=0))


def check(folder: Path) -> bool:
    """Prints the model's row of the table, and says whether the default session was right."""
    import halfwise

    model = folder / "model.onnx"
    runs = [dict(np.load(file)) for file in sorted((folder / "runs").glob("*.npz"))]
    float32 = reference(model)
    wanted = [float32.run(None, feeds) for feeds in runs]

    def measure(**options: Any) -> tuple[float, int]:
        try:
            session = halfwise.Session(model, **options)
            errors = [
                distance(got, want)
                for feeds, outputs in zip(runs, wanted, strict=True)
                for got, want in zip(session.run(None, feeds), outputs, strict=True)
            ]
        except halfwise.Error as failure:
            print(f"{folder.name}: {failure}", file=sys.stderr)
            return np.inf, 0
        return max(errors), len(session.promoted)

    (unguarded, _), (error, promoted) = measure(guard="off"), measure()
    print(f"| {folder.name} | {len(runs)} | {unguarded:.1e} | {error:.1e} | {promoted} |", flush=True)
    return error <= TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(MODELS), help=" ".join(MODELS))
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in MODELS]:
        parser.error(f"no such model: {', '.join(unknown)}")
    warnings.simplefilter("ignore")
    folders = [args.folder / name for name in args.names]
    for folder in folders:
        if not folder.exists():
            make(folder)
    print('| Model | Runs | Error with `guard="off"` | Error by default | Nodes promoted |')
    print("| --- | ---: | ---: | ---: | ---: |")
    right = [check(folder) for folder in folders]
    sys.exit(not all(right))


if __name__ == "__main__":
    main()
