"""Compare one training step of a timm network in float32 and with `halfwise.torch.convert_modules`.

    python benchmarks/training.py resnet18 [--batch 16] [--size 128] [--rounds 5] [--bfloat16]

Prints the best step's time, the memory that autograd saved, and the relative L2 error of the gradients.
`--bfloat16` adds PyTorch's own bfloat16 autocast, which takes minutes on a CPU that lacks the instructions.
Needs Pillow, PyTorch and timm, and downloads the trained weights.
"""

import argparse
import copy
import random
import time
from dataclasses import dataclass
from pathlib import Path

import timm
import torch
from PIL import Image
from torch import Tensor, nn

import halfwise.torch

PHOTOS = sorted((Path(__file__).resolve().parent.parent / "examples").glob("*.jpg"))
LOSS_SCALE = 1024


@dataclass
class Step:
    seconds: float
    saved_bytes: int
    gradients: Tensor


def take_step(model: nn.Module, dtype: torch.dtype, images: Tensor, labels: Tensor) -> Step:
    storages = {}

    def count(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        storages[storage.data_ptr()] = storage.nbytes()
        return tensor

    counting = torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor)
    start = time.perf_counter()
    with counting, torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
        scores = model(images)
    loss = nn.functional.cross_entropy(scores.float(), labels)
    gradients = torch.autograd.grad(loss * LOSS_SCALE, list(model.parameters()))
    return Step(
        time.perf_counter() - start, sum(storages.values()), torch.cat([it.flatten() for it in gradients])
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    for name, default in [("--batch", 16), ("--size", 128), ("--rounds", 5)]:
        parser.add_argument(name, type=int, default=default)
    parser.add_argument("--bfloat16", action="store_true")
    args = parser.parse_args()

    random.seed(0)
    torch.manual_seed(0)
    model = timm.create_model(args.model, pretrained=True).to(memory_format=torch.channels_last)
    augment = timm.data.create_transform(args.size, is_training=True)
    images = torch.stack([augment(Image.open(PHOTOS[index % len(PHOTOS)])) for index in range(args.batch)])
    batch = images.to(memory_format=torch.channels_last), torch.randint(model.num_classes, [args.batch])

    engines = {"PyTorch, float32": (model, torch.float32)}
    if args.bfloat16:
        engines["PyTorch, bfloat16"] = (model, torch.bfloat16)
    engines["halfwise, float16"] = (halfwise.torch.convert_modules(copy.deepcopy(model)), torch.float16)
    best: dict[str, Step] = {}
    # The engines take turns, so that a busy moment does not fall on one alone.
    for _ in range(args.rounds):
        for name, engine in engines.items():
            step = take_step(*engine, *batch)
            best[name] = min(best.get(name, step), step, key=lambda it: it.seconds)
    exact = best["PyTorch, float32"].gradients.double()
    for name, step in best.items():
        error = (step.gradients - exact).norm() / exact.norm()
        print(f"{name:18} {step.seconds * 1e3:7.0f} ms {step.saved_bytes / 1e6:7.0f} MB   error {error:.2f}")


if __name__ == "__main__":
    main()
