"""Fine-tune a small CNN on scikit-learn's digits: in float32, and in half precision on halfwise's kernels.

The network first learns the digits 0 to 4 in float32. It is then fine-tuned on all ten.

pip install torch scikit-learn
python examples/train_digits.py
"""

import copy

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import Tensor, nn

import halfwise.torch

BATCH = 64
SEEDS = range(3)

DIGITS = load_digits()
IMAGES, TEST_IMAGES, LABELS, TEST_LABELS = train_test_split(
    torch.tensor(DIGITS.images[:, None] / 16, dtype=torch.float32),
    torch.tensor(DIGITS.target),
    random_state=0,
)


def network() -> nn.Module:
    def block(inputs: int, outputs: int, stride: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())

    layers = block(1, 32, 1), block(32, 64, 2), block(64, 96, 1), nn.Flatten(), nn.Linear(96 * 4 * 4, 10)
    # Convolutions are fastest with their channels last.
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def train(model: nn.Module, dtype: torch.dtype, images: Tensor, labels: Tensor, epochs: int) -> None:
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    # Float16 needs a scaled loss, or small gradients would become zeros.
    scaler = torch.amp.GradScaler("cpu", init_scale=1024, enabled=dtype == torch.float16)
    for _ in range(epochs):
        for batch in torch.randperm(len(images))[: len(images) // BATCH * BATCH].split(BATCH):
            with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
                loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
            optimiser.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()


def pretrain(seed: int) -> nn.Module:
    torch.manual_seed(seed)
    model = network()
    train(model, torch.float32, IMAGES[LABELS < 5], LABELS[LABELS < 5], epochs=1)
    return model


def fine_tune(pretrained: nn.Module, dtype: torch.dtype, seed: int) -> float:
    """Return the accuracy on held-out images."""
    torch.manual_seed(seed)
    model = copy.deepcopy(pretrained)
    if dtype != torch.float32:
        halfwise.torch.convert_modules(model)
    train(model, dtype, IMAGES, LABELS, epochs=4)
    with torch.no_grad(), torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
        return (model.eval()(TEST_IMAGES).argmax(1) == TEST_LABELS).float().mean().item()


if __name__ == "__main__":
    models = [pretrain(seed) for seed in SEEDS]
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        print(f"{dtype!s:15}", *(f"{fine_tune(models[seed], dtype, seed):.2%}" for seed in SEEDS))
