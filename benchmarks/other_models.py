"""Export or fetch networks of many kinds, from several exporters, for model_peers.py.

    python benchmarks/other_models.py OUTDIR [NAME ...]

The folders are like those of real_models.py. The classifiers and segmenters have seeded weights, which
are right for timing but predict nothing. other_kinds.py credits the trained models, and RapidAI also
converted PP-OCRv4. Needs what requirements.txt and model-packages.txt list.
"""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from other_kinds import (
    RATE,
    SENTENCES,
    Random,
    copy,
    line,
    page,
    phonemes,
    photo,
    pixels,
    recording,
    voice_file,
)
from real_models import PHOTOS, crops, make, save_tokens, with_seeded_weights
from torch import nn
from torchvision import models

Draw = Callable[[Random], np.ndarray]
MINILM = "Xenova/all-MiniLM-L6-v2"
LONG_SENTENCES = [text for text in SENTENCES if len(text) > 40]


def save_samples(out: Path, name: str, draw: Draw) -> np.ndarray:
    """Writes four samples for calibration and four others for testing, and returns those."""
    rng = np.random.default_rng(0)
    for file in ("calib.npz", "test.npz"):
        samples = np.stack([draw(rng) for _ in range(4)]).astype(np.float32)
        np.savez(out / file, **{name: samples})
    return samples


def crop(side: int, rng: Random) -> np.ndarray:
    return crops(len(PHOTOS), int(rng.integers(1000)), side)[rng.integers(len(PHOTOS))].numpy()


class Calling(nn.Module):
    """A module whose forward pass is `call(net, x)`."""

    def __init__(self, net: nn.Module, call: Callable[[Any, torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.net, self.call = net, call

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.call(self.net, x)


def export(net: nn.Module, draw: Draw, out: Path, *, dynamo: bool) -> None:
    """By the exporter that is built on torch.export if `dynamo`, and else by TorchScript's."""
    samples = torch.from_numpy(save_samples(out, "x", draw))
    if dynamo:
        options: dict[str, Any] = {"dynamic_shapes": [{0: "batch"}], "external_data": False, "verbose": False}
    else:
        options = {"dynamic_axes": {"x": {0: "batch"}}, "opset_version": 17}
    example = samples[: 2 if dynamo else 1]  # torch.export takes a length of 1 for a constant
    torch.onnx.export(net.eval(), (example,), out / "model.onnx", input_names=["x"], dynamo=dynamo, **options)


# Pictures


def seeded(build: Callable[[], nn.Module], out: Path, *, side: int = 224, dynamo: bool = False) -> None:
    export(with_seeded_weights(build), partial(crop, side), out, dynamo=dynamo)


def segmenter(build: Callable[..., nn.Module]) -> nn.Module:
    return Calling(build(weights_backbone=None), lambda net, x: net(x)["out"])


class UNet(nn.Module):
    """Ronneberger, Fischer and Brox's, with padding, batch norms and a quarter of the channels."""

    def __init__(self) -> None:
        super().__init__()
        widths = [16, 32, 64, 128, 256]
        self.down = nn.ModuleList(map(self.block, [3, *widths], widths))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.merge = nn.ModuleList(self.block(2 * width, width) for width in widths[-2::-1])
        self.classify = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def block(inputs: int, width: int) -> nn.Module:
        convolutions = [nn.Conv2d(channels, width, 3, padding=1, bias=False) for channels in (inputs, width)]
        return nn.Sequential(
            *(nn.Sequential(conv, nn.BatchNorm2d(width), nn.ReLU()) for conv in convolutions)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips: list[torch.Tensor] = []
        for block in self.down:
            x = block(nn.functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for grow, merge, skip in zip(self.grow, self.merge, skips[-2::-1], strict=True):
            x = merge(torch.cat([skip, grow(x)], 1))
        return self.classify(x)


def flax_unet(out: Path) -> None:
    """Its channels come last, and it has group norms."""
    import jax.numpy as jnp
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

    model = to_onnx(forward, [("batch", 128, 128, 3)])
    onnx.save(model, out / "model.onnx")
    save_samples(out, model.graph.input[0].name, lambda rng: crop(128, rng).transpose(1, 2, 0))


def text_detection(package: str, file: str, out: Path) -> None:
    copy(package, f"{package}/models/{file}.onnx", out / "model.onnx")
    save_samples(out, "x", lambda rng: 2 * pixels(page(640, 480, rng), rng)[::-1] - 1)


def text_recognition(package: str, file: str, out: Path) -> None:
    copy(package, f"{package}/models/{file}.onnx", out / "model.onnx")
    save_samples(out, "x", lambda rng: line(rng.choice(LONG_SENTENCES), rng)[..., :320])


def yolov8n(out: Path) -> None:
    copy("nudenet", "nudenet/320n.onnx", out / "model.onnx")
    save_samples(out, "images", lambda rng: pixels(photo(320, 320, rng), rng))


# Sound


def speech(rng: Random) -> np.ndarray:
    """Two seconds of it."""
    return recording(rng.choice(LONG_SENTENCES), rng)[: 2 * RATE]


def whisper_encoder(out: Path) -> None:
    extract = partial(transformers.WhisperFeatureExtractor(), sampling_rate=RATE, return_tensors="np")
    net = Calling(
        transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder, lambda n, x: n(x)[0]
    )
    export(net, lambda rng: extract(speech(rng)).input_features[0], out, dynamo=True)


def wav2vec2(out: Path) -> None:
    extract = partial(transformers.Wav2Vec2FeatureExtractor(), sampling_rate=RATE, return_tensors="np")
    net = transformers.Wav2Vec2ForCTC.from_pretrained(
        "facebook/wav2vec2-base-960h", attn_implementation="eager"
    )
    net = Calling(net, lambda net, x: net(x).logits)
    export(net, lambda rng: extract(speech(rng)).input_values[0], out, dynamo=False)


def piper(out: Path) -> None:
    """The input `scales` becomes a constant, since it has no batch axis."""
    for file, text in (("calib.npz", SENTENCES[10]), ("test.npz", SENTENCES[4])):
        feeds = phonemes(text, slowness=1)
        scales = feeds.pop("scales")
        np.savez(out / file, **feeds)
    model = onnx.load(voice_file())
    model.graph.input.remove(next(value for value in model.graph.input if value.name == "scales"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(scales, "scales"))
    onnx.save(model, out / "model.onnx")


# Text, with 8-bit weights and activations that are quantised in each run


def minilm_by_channel_int8(out: Path) -> None:
    """As Transformers.js publishes it, with a scale for each column of weights."""
    shutil.copyfile(hf_hub_download(MINILM, "onnx/model_quantized.onnx"), out / "model.onnx")
    save_tokens("sentence-transformers/all-MiniLM-L6-v2", out)


def minilm_int8(out: Path) -> None:
    """As ONNX Runtime's quantiser makes it by default."""
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(onnx.load(hf_hub_download(MINILM, "onnx/model.onnx")), out / "model.onnx")
    save_tokens("sentence-transformers/all-MiniLM-L6-v2", out)


MODELS: dict[str, Callable[[Path], None]] = {
    "ppocr4_det": partial(text_detection, "rapidocr_onnxruntime", "ch_PP-OCRv4_det_infer"),
    "ppocr4_rec": partial(text_recognition, "rapidocr_onnxruntime", "ch_PP-OCRv4_rec_infer"),
    "ppocr6_det": partial(text_detection, "rapidocr", "PP-OCRv6_det_small"),
    "ppocr6_rec": partial(text_recognition, "rapidocr", "PP-OCRv6_rec_small"),
    "yolov8n": yolov8n,
    "densenet121": partial(seeded, models.densenet121),
    "resnext50": partial(seeded, models.resnext50_32x4d),
    "regnet_y_800mf": partial(seeded, models.regnet_y_800mf, dynamo=True),
    "mobilenet_v3_small": partial(seeded, models.mobilenet_v3_small, dynamo=True),
    "shufflenet_v2": partial(seeded, models.shufflenet_v2_x1_0),
    "squeezenet": partial(seeded, models.squeezenet1_1),
    "inception_v3": partial(seeded, partial(timm.create_model, "inception_v3"), side=299),
    "convnext_tiny": partial(
        seeded, partial(timm.create_model, "convnext_tiny", ls_init_value=0.1), dynamo=True
    ),
    "swin_tiny": partial(seeded, partial(timm.create_model, "swin_tiny_patch4_window7_224")),
    "deeplab_v3": partial(
        seeded, partial(segmenter, models.segmentation.deeplabv3_mobilenet_v3_large), side=384, dynamo=True
    ),
    "lraspp": partial(seeded, partial(segmenter, models.segmentation.lraspp_mobilenet_v3_large), side=512),
    "unet": partial(seeded, UNet, side=256),
    "flax_unet": flax_unet,
    "whisper_encoder": whisper_encoder,
    "wav2vec2": wav2vec2,
    "piper": piper,
    "minilm_int8": minilm_int8,
    "minilm_by_channel_int8": minilm_by_channel_int8,
}

if __name__ == "__main__":
    make(MODELS)
