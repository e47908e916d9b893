"""Export the float32 ONNX models that halfwise is measured on.

    python benchmarks/real_models.py OUTDIR [NAME ...]

Each becomes OUTDIR/NAME/{model.onnx,calib.npz,test.npz}; the two .npz files are different
draws, keyed by input name. Batch norm is left unfolded and the batch axis is dynamic.
Needs: torch torchvision timm transformers onnx pillow huggingface_hub.
"""

import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from torchvision import transforms

PHOTOS = sorted((Path(__file__).resolve().parent.parent / "examples").glob("*.jpg"))
SENTENCES = {
    "calib": [
        "The harbour was closed for three days because of the storm.",
        "translate English to German: How much does a ticket to the coast cost?",
        "Revenue rose 12% in the third quarter, while costs stayed flat.",
        "Why does bread go stale faster in the fridge?",
    ],
    "test": [
        "A grey heron stood in the shallows and waited for the tide to turn.",
        "summarize: The council met on Monday and voted to repair the old bridge.",
        "Please send the signed contract back before Friday.",
        "Which planet has the shortest day?",
    ],
}


def crops(count: int, seed: int, side: int = 224) -> torch.Tensor:
    """Random square crops of the photos, normalised as ImageNet models expect."""
    torch.manual_seed(seed)
    prepare = transforms.Compose(
        [
            transforms.RandomResizedCrop(side, scale=(0.3, 1.0)),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    return torch.stack([prepare(Image.open(PHOTOS[i % len(PHOTOS)])) for i in range(count)])


def export(net: torch.nn.Module, feeds: dict[str, torch.Tensor], axes: dict, out: Path) -> None:
    torch.onnx.export(
        net.eval(),
        tuple(feeds.values()),
        out / "model.onnx",
        input_names=list(feeds),
        output_names=["output"],
        dynamic_axes=dict.fromkeys([*feeds, "output"], axes),
        opset_version=17,
        do_constant_folding=not any(isinstance(m, torch.nn.BatchNorm2d) for m in net.modules()),
        dynamo=False,
    )


def export_classifier(net: torch.nn.Module, out: Path) -> None:
    export(net, {"image": crops(1, 0)}, {0: "batch"}, out)
    np.savez(out / "calib.npz", image=crops(8, 1).numpy())
    np.savez(out / "test.npz", image=crops(8, 2).numpy())


def trained(name: str, out: Path) -> None:
    export_classifier(timm.create_model(name, pretrained=True), out)


def with_seeded_weights(build: Callable[[], torch.nn.Module]) -> torch.nn.Module:
    """Random weights with batch-norm statistics taken from the photos: right for timing only."""
    torch.manual_seed(0)
    net = build().train()
    norms = [layer for layer in net.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    for layer in norms:
        layer.momentum = None
        torch.nn.init.uniform_(layer.weight, 0.3, 0.6)
        torch.nn.init.uniform_(layer.bias, 0.2, 0.6)
    if norms:
        with torch.no_grad():
            net(crops(16, 3))
    return net.eval()


def seeded(name: str, out: Path) -> None:
    export_classifier(with_seeded_weights(partial(timm.create_model, name)), out)


class FirstOutput(torch.nn.Module):
    """Calls a transformers model by keyword and keeps its first output."""

    def __init__(self, net: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.net, self.names = net, names

    def forward(self, *values: torch.Tensor) -> torch.Tensor:
        return self.net(**dict(zip(self.names, values, strict=True)))[0]


def vit(out: Path) -> None:
    net = transformers.ViTForImageClassification.from_pretrained(
        "google/vit-base-patch16-224", attn_implementation="eager"
    )
    export_classifier(FirstOutput(net, ["pixel_values"]), out)


def save_tokens(repo: str, out: Path) -> dict[str, torch.Tensor]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(repo)
    for draw, sentences in SENTENCES.items():
        tokens = dict(tokenizer(sentences, padding="max_length", max_length=128, return_tensors="pt"))
        np.savez(out / f"{draw}.npz", **{name: value.numpy() for name, value in tokens.items()})
    return tokens


def minilm(out: Path) -> None:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), out / "model.onnx")
    save_tokens("sentence-transformers/all-MiniLM-L6-v2", out)


def flan_t5_encoder(out: Path) -> None:
    tokens = save_tokens("google/flan-t5-small", out)
    net = transformers.T5EncoderModel.from_pretrained("google/flan-t5-small", attn_implementation="eager")
    export(FirstOutput(net, list(tokens)), tokens, {0: "batch", 1: "tokens"}, out)


MODELS: dict[str, Callable[[Path], None]] = {
    "resnet18": partial(trained, "resnet18.a1_in1k"),
    "resnet50": partial(trained, "resnet50.a1_in1k"),
    "vgg16_bn": partial(seeded, "vgg16_bn"),
    "mobilenetv2": partial(seeded, "mobilenetv2_100"),
    "efficientnet_b0": partial(seeded, "efficientnet_b0"),
    "vit_base": vit,
    "minilm": minilm,
    "flan_t5_encoder": flan_t5_encoder,
}


def make(models: dict[str, Callable[[Path], None]]) -> None:
    """Writes the models that the command line names, or else all, unless they are there."""
    for name in sys.argv[2:] or models:
        out = Path(sys.argv[1]) / name
        if not (out / "test.npz").exists() or not (out / "model.onnx").exists():
            out.mkdir(parents=True, exist_ok=True)
            models[name](out)
        print(name, f"{(out / 'model.onnx').stat().st_size / 1e6:.0f} MB", flush=True)


if __name__ == "__main__":
    make(MODELS)
