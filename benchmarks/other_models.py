"""Export or fetch architectures from several exporters, and compare halfwise with ONNX Runtime on them.

    python other_models.py export DIR [NAME ...]
    python other_models.py compare DIR [NAME ...]

Each model is DIR/NAME/model.onnx, with inputs in test.npz. Seeded weights are good for checking an
engine and for timing, but predict nothing. Exporting needs torch, torchvision, timm, transformers,
onnxscript, silero-vad, jax2onnx and flax.
"""

import argparse
import importlib.util
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Feeds = dict[str, np.ndarray]
PHOTO = Path(__file__).resolve().parent.parent / "examples" / "cat.jpg"
TOKENS = [464, 11858, 6204, 287, 262, 2236, 1666, 290, 13488, 329, 262, 19892, 284, 1210, 13, 632]


def photo(side: int) -> np.ndarray:
    from PIL import Image

    pixels = np.asarray(Image.open(PHOTO).resize((side, side)), np.float32) / 255
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None])


def export(net: Any, feeds: Feeds, path: Path, *, dynamo: bool) -> Feeds:
    import torch

    inputs = tuple(map(torch.from_numpy, feeds.values()))
    options: dict[str, Any] = {"external_data": False, "verbose": False} if dynamo else {"opset_version": 17}
    torch.onnx.export(net.eval(), inputs, path, input_names=list(feeds), dynamo=dynamo, **options)
    return feeds


def seeded(build: Callable[[], Any], part: Callable[[Any], Any] = lambda net: net) -> Any:
    """A network with random weights, whose batch norms in `part` have the photo's statistics."""
    import torch

    torch.manual_seed(0)
    net = build()
    for layer in net.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
            torch.nn.init.uniform_(layer.weight, 0.3, 0.6)
            torch.nn.init.uniform_(layer.bias, 0.2, 0.6)
    image = torch.from_numpy(photo(256))
    with torch.no_grad():
        part(net).train()(torch.cat([image, image.flip(2), 1 - image, image.flip(1) ** 2]))
    return net


def calling(net: Any, call: Callable[..., Any]) -> Any:
    """A module whose forward pass is `call(net, *inputs)`."""
    import torch

    class Wrapper(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.net = net

        def forward(self, *inputs: Any) -> Any:
            return call(self.net, *inputs)

    return Wrapper()


def fetch(repository: str, file: str, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, file), path)


def faster_rcnn(path: Path) -> Feeds:
    """Its seeded scores are nearly equal, so rounding to float16 changes the order of the boxes."""
    from torchvision.models import detection

    def build() -> Any:
        return detection.fasterrcnn_mobilenet_v3_large_320_fpn(weights_backbone=None, num_classes=8)

    return export(seeded(build, lambda net: net.backbone), {"image": photo(320)}, path, dynamo=False)


def deeplab(path: Path) -> Feeds:
    from torchvision.models import segmentation

    net = seeded(lambda: segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None))
    return export(calling(net, lambda net, x: net(x)["out"]), {"image": photo(384)}, path, dynamo=True)


def classifier(name: str, *, dynamo: bool) -> Callable[[Path], Feeds]:
    def write(path: Path) -> Feeds:
        import timm
        import torch

        torch.manual_seed(0)
        return export(timm.create_model(name), {"image": photo(224)}, path, dynamo=dynamo)

    return write


def whisper_tiny(path: Path) -> Feeds:
    import transformers

    net = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    extract = transformers.WhisperFeatureExtractor()
    features = extract(chirp(48000), sampling_rate=16000, return_tensors="np").input_features
    feeds = {"features": features, "tokens": np.array([[50258, 50259, 50359, 50363]])}
    logits = calling(net, lambda net, x, tokens: net(x, decoder_input_ids=tokens, use_cache=False).logits)
    return export(logits, feeds, path, dynamo=True)


def distilgpt2(path: Path) -> Feeds:
    import transformers

    net = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    logits = calling(net, lambda net, tokens: net(tokens, use_cache=False).logits)
    return export(logits, {"tokens": np.array([TOKENS * 4])}, path, dynamo=True)


def piper(path: Path) -> Feeds:
    fetch("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", path)
    phonemes = [1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 3, 0, 35, 0, 120, 0, 62, 0, 24, 0, 17, 0, 2]
    # Both noise scales are zero, so that two engines can agree.
    scales = np.array([0, 1, 0], np.float32)
    return {"input": np.array([phonemes]), "input_lengths": np.array([len(phonemes)]), "scales": scales}


def kokoro(path: Path) -> Feeds:
    """For timing only: it takes the phase of silent bins, so the last bit decides its waveform."""
    fetch("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx", path)
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    phonemes = [0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 0]
    return {"input_ids": np.array([phonemes]), "style": style, "speed": np.ones(1, np.float32)}


def silero_vad(path: Path) -> Feeds:
    package = importlib.util.find_spec("silero_vad")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("silero_vad")
    shutil.copyfile(Path(package.origin).parent / "data" / "silero_vad.onnx", path)
    return {"input": chirp(576)[None], "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(16000)}


def flax_unet(path: Path) -> Feeds:
    import jax.numpy as jnp
    import onnx
    from flax import nnx
    from jax2onnx import to_onnx

    rngs, widths = nnx.Rngs(0), [32, 64, 128]
    down = [nnx.Conv(a, b, (3, 3), rngs=rngs) for a, b in zip([3, *widths], widths, strict=False)]
    norms = [nnx.GroupNorm(width, num_groups=8, rngs=rngs) for width in widths]
    up = [nnx.ConvTranspose(2 * width, width, (2, 2), (2, 2), rngs=rngs) for width in (64, 32)]
    merge = [nnx.Conv(2 * width, width, (3, 3), rngs=rngs) for width in (64, 32)]

    def forward(x: Any) -> Any:
        skips: list[Any] = []
        for conv, norm in zip(down, norms, strict=True):
            x = nnx.max_pool(x, window_shape=(2, 2), strides=(2, 2)) if skips else x
            x = nnx.gelu(norm(conv(x)))
            skips.append(x)
        for grow, conv, skip in zip(up, merge, skips[-2::-1], strict=True):
            x = nnx.relu(conv(jnp.concatenate([grow(x), skip], axis=-1)))
        return x

    model = to_onnx(forward, [(1, 128, 128, 3)])
    onnx.save(model, path)
    return {model.graph.input[0].name: np.ascontiguousarray(photo(128).transpose(0, 2, 3, 1))}


def chirp(samples: int) -> np.ndarray:
    seconds = np.arange(samples) / 16000
    return (0.3 * np.sin(2 * np.pi * (150 + 400 * seconds) * seconds)).astype(np.float32)


MODELS: dict[str, Callable[[Path], Feeds]] = {
    "piper": piper,
    "kokoro": kokoro,
    "silero_vad": silero_vad,
    "faster_rcnn": faster_rcnn,
    "deeplab": deeplab,
    "whisper_tiny": whisper_tiny,
    "distilgpt2": distilgpt2,
    "convnext_tiny": classifier("convnext_tiny", dynamo=True),
    "swin_tiny": classifier("swin_tiny_patch4_window7_224", dynamo=False),
    "flax_unet": flax_unet,
}


def measure(session: Any, feeds: Feeds) -> tuple[list[np.ndarray], float]:
    """The outputs, and the median milliseconds of the runs that fit in half a second."""
    outputs = session.run(None, feeds)
    times: list[float] = []
    while sum(times) < 0.5 or len(times) < 3:
        start = time.perf_counter()
        session.run(None, feeds)
        times.append(time.perf_counter() - start)
    return outputs, 1e3 * statistics.median(times)


def distance(want: np.ndarray, got: np.ndarray) -> float:
    """Relative L2 distance. It is infinite between different shapes."""
    if want.shape != got.shape:
        return float("inf")
    want = want.astype(np.float64)
    return float(np.linalg.norm(got - want) / max(float(np.linalg.norm(want)), 1e-30))


def compare(folder: Path, threads: int) -> None:
    import onnxruntime

    import halfwise

    model, feeds = folder / "model.onnx", dict(np.load(folder / "test.npz"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    expected, milliseconds = measure(onnxruntime.InferenceSession(model, options), feeds)
    columns = [f"{folder.name:14} ONNX Runtime {milliseconds:8.2f} ms"]
    for precision in ("f32", "f16"):
        actual, milliseconds = measure(halfwise.Session(model, precision=precision, threads=threads), feeds)
        error = max(map(distance, expected, actual))
        columns.append(f"{precision} {milliseconds:8.2f} ms, error {error:.1e}")
    print(" | ".join(columns), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["export", "compare"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    for name in args.names:
        folder = args.directory / name
        if args.action == "compare":
            compare(folder, args.threads)
        elif not (folder / "test.npz").exists():
            folder.mkdir(parents=True, exist_ok=True)
            feeds: dict[str, Any] = MODELS[name](folder / "model.onnx")
            np.savez(folder / "test.npz", **feeds)


if __name__ == "__main__":
    main()
