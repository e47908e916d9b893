"""Train a small CNN on scikit-learn's digits in float32, then in half precision with halfwise's batch norms.

pip install torch scikit-learn
python examples/train_digits.py
"""

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

import halfwise.torch

EPOCHS = 5
BATCH = 64


def network() -> nn.Module:
    def block(inputs: int, outputs: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))

    return nn.Sequential(block(1, 16), block(16, 32), nn.Flatten(), nn.Linear(32 * 2 * 2, 10))


def train(dtype: torch.dtype) -> float:
    """Return the accuracy on held-out images."""
    digits = load_digits()
    images, labels = (
        torch.tensor(digits.images[:, None] / 16, dtype=torch.float32),
        torch.tensor(digits.target),
    )
    train_images, test_images, train_labels, test_labels = train_test_split(images, labels, random_state=0)

    torch.manual_seed(0)
    model, mixed = network(), dtype != torch.float32
    if mixed:
        halfwise.torch.convert_batch_norm(model)
    autocast = torch.autocast("cpu", dtype, enabled=mixed)
    scaler = torch.amp.GradScaler("cpu", enabled=mixed)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)

    for _ in range(EPOCHS):
        for batch in torch.randperm(len(train_images)).split(BATCH):
            with autocast:
                loss = nn.functional.cross_entropy(model(train_images[batch]), train_labels[batch])
            optimiser.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()

    with torch.no_grad(), autocast:
        return (model.eval()(test_images).argmax(1) == test_labels).float().mean().item()


if __name__ == "__main__":
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        print(f"{dtype!s:15} {train(dtype):.2%}")
