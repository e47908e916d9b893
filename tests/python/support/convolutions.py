"""Shapes and settings of convolutions."""

import random


def random_convolution(rank):
    """The shapes of `x` and the weight, and the settings. Some pad by more than the kernel spans."""
    groups = random.choice([1, 1, 2, 3, 8])
    inputs, outputs = (random.choice([1, 1, 2, 5, 9]) for _ in range(2))
    kernel, stride, dilation = ([random.randint(1, most) for _ in range(rank)] for most in (4, 3, 2))
    padding = [random.randint(0, 3) for _ in range(rank)]
    spans = [step * (taps - 1) + 1 for step, taps in zip(dilation, kernel, strict=True)]
    size = [max(span - 2 * pad, 1) + random.randint(0, 6) for span, pad in zip(spans, padding, strict=True)]
    settings = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return [random.randint(1, 3), groups * inputs, *size], [groups * outputs, inputs, *kernel], settings
