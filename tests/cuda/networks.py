"""Small networks of the common kinds, written as their exporters write them.

As a program, it writes the models of the GPU check into the folder that it is given.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from onnx import TensorProto

from support.default_cases import Net, scaler_folded_into_the_weights

HEADS, WORDS = 4, 50
LOWEST = float(np.finfo(np.float32).min)


def normalised_conv(net, x, inputs, outputs, side=1, stride=1, group=1):
    weight = net.normal(outputs, inputs // group, side, side) / (side * (inputs // group) ** 0.5)
    y = net.Conv(x, weight, strides=[stride] * 2, pads=[side // 2] * 4, group=group)
    scale, bias, mean, variance = 0.5 + net.rng.random((4, outputs))
    return net.BatchNormalization(y, scale, bias - 1, mean - 1, variance)


def classifier(net, x, channels):
    pooled = net.Flatten(net.GlobalAveragePool(x))
    return net.case(
        net.Gemm(pooled, net.matrix(10, channels), net.normal(10), transB=1), net.normal(2, 3, 8, 8)
    )


def resnet(net, sides):
    conv = partial(normalised_conv, net)
    x = y = net.MaxPool(net.Relu(conv("x", 3, 32, 7)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for side in sides[:-1]:
        y = net.Relu(conv(y, 32, 32, side))
    return classifier(net, net.Relu(net.Add(conv(y, 32, 64, sides[-1], 2), conv(x, 32, 64, 1, 2))), 64)


def vgg(net):
    x = "x"
    for inputs in 3, 32:
        x = net.MaxPool(net.Relu(normalised_conv(net, x, inputs, 32, 3)), kernel_shape=[2, 2], strides=[2, 2])
    return classifier(net, net.Relu(net.Conv(x, net.normal(64, 32, 2, 2) / 11, net.normal(64))), 64)


def inverted_residual(net, is_efficient):
    def activate(x):
        return net.Mul(x, net.Sigmoid(x)) if is_efficient else net.Clip(x, 0.0, 6.0)

    conv = partial(normalised_conv, net)
    x = activate(conv("x", 3, 32, 3, 2))
    y = activate(conv(activate(conv(x, 32, 96)), 96, 96, 3, group=96))
    if is_efficient:
        gate = activate(net.Conv(net.ReduceMean(y, axes=[2, 3]), net.normal(8, 96, 1, 1) / 10, net.normal(8)))
        y = net.Mul(y, net.Sigmoid(net.Conv(gate, net.normal(96, 8, 1, 1) / 3, net.normal(96))))
    return classifier(net, net.Add(conv(y, 96, 32), x), 32)


def attention(net, x, weights, width, bias=None):
    def heads(weight, order):
        return net.Transpose(net.Reshape(net.MatMul(x, weight), [0, 0, HEADS, -1]), perm=order)

    query, key, value = map(heads, weights[:3], ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]))
    scores = net.Div(net.MatMul(query, key), (width / HEADS) ** 0.5)
    mixed = net.MatMul(net.Softmax(net.Add(scores, bias) if bias else scores), value)
    return net.MatMul(net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, -1]), weights[3])


def layer_weights(net, width):
    sizes = [(width, width)] * 4 + [(width, 2 * width), (2 * width, width)]
    return [net.value(net.matrix(*size)) for size in sizes]


def perceptron(net, x, weights, width):
    y = net.Add(net.MatMul(x, weights[4]), net.normal(2 * width))
    return net.MatMul(net.Mul(net.Mul(y, net.Add(net.Erf(net.Div(y, 2**0.5)), 1.0)), 0.5), weights[5])


def written_out_norm(net, x, width, centres):
    x = net.Sub(x, net.ReduceMean(x, axes=[-1])) if centres else x
    deviation = net.Sqrt(net.Add(net.ReduceMean(net.Pow(x, 2.0), axes=[-1]), 1e-6))
    return net.Mul(net.Div(x, deviation), 0.5 + net.rng.random(width))


def token_ids(net, batch, tokens):
    """The last sentences end in padding, whose id is 0."""
    return net.rng.integers(1, WORDS, (batch, tokens)) * (
        np.arange(tokens) < tokens - np.arange(batch)[:, None]
    )


def vit(net, width=64):
    norm, weights = (
        (lambda x: net.LayerNormalization(x, np.ones(width), net.normal(width))),
        layer_weights(net, width),
    )
    patches = net.Conv("x", net.normal(width, 3, 4, 4) / 7, net.normal(width), strides=[4, 4])
    tokens = net.Transpose(net.Reshape(patches, [0, 0, -1]), perm=[0, 2, 1])
    first = net.Expand(net.normal(1, 1, width), net.Concat(net.Shape("x", end=1), [1, 1], axis=0))
    x = net.Add(net.Concat(first, tokens, axis=1), net.normal(5, width))
    x = net.Add(x, attention(net, norm(x), weights, width))
    x = norm(net.Add(x, perceptron(net, norm(x), weights, width)))
    return net.case(net.Gemm(net.Gather(x, 0, axis=1), net.matrix(width, 10)), net.normal(2, 3, 8, 8))


def bert(net, width=64, layers=1, batch=2, tokens=6):
    """Its layers share their weights, which keeps a deep one small."""
    norm, weights = partial(written_out_norm, net, width=width, centres=True), layer_weights(net, width)
    mask = net.Cast(net.Unsqueeze(net.Min("x", 1), [1, 2]), to=TensorProto.FLOAT)
    bias = net.Mul(net.Sub(1.0, mask), LOWEST)
    x = norm(net.Add(net.Gather(net.normal(WORDS, width), "x"), net.normal(tokens, width)))
    for _ in range(layers):
        x = norm(net.Add(x, attention(net, x, weights, width, bias)))
        x = norm(net.Add(x, perceptron(net, x, weights, width)))
    return net.case(x, token_ids(net, batch, tokens), dtype=np.int64)


def t5_encoder(net, width=64, tokens=6):
    norm, weights = partial(written_out_norm, net, width=width, centres=False), layer_weights(net, width)
    # The positions depend on the input so that they are computed at each run, as those of a long text are.
    positions = net.Add(net.Mul(net.Gather("x", 0), 0), np.arange(tokens))
    offsets = net.Sub(positions, net.Unsqueeze(positions, [1]))
    distances = net.Abs(offsets)
    logarithms = net.Mul(net.Log(net.Div(net.Cast(distances, to=TensorProto.FLOAT), 2.0)), 1.7)
    far = net.Min(net.Add(net.Cast(logarithms, to=TensorProto.INT64), 2), 3)
    sides = net.Mul(net.Cast(net.Greater(offsets, 0), to=TensorProto.INT64), 4)
    buckets = net.Add(sides, net.Where(net.Less(distances, 2), distances, far))
    is_seen = net.And(net.Unsqueeze(net.Cast("x", to=TensorProto.BOOL), [1, 2]), np.ones((tokens, 1), bool))
    bias = net.Transpose(net.Gather(net.normal(8, HEADS), buckets), perm=[2, 0, 1])
    x = net.Gather(net.normal(WORDS, width), "x")
    x = net.Add(x, attention(net, norm(x), weights, width, net.Add(bias, net.Where(is_seen, 0.0, LOWEST))))
    y = norm(x)
    gate = net.MatMul(y, weights[4])
    curve = net.Tanh(net.Mul(net.Add(gate, net.Mul(net.Pow(gate, 3.0), 0.044715)), 0.7978846))
    gated = net.Mul(
        net.Mul(net.Mul(gate, 0.5), net.Add(curve, 1.0)), net.MatMul(y, net.matrix(width, 2 * width))
    )
    x = norm(net.Add(x, net.MatMul(gated, weights[5])))
    return net.case(x, token_ids(net, 2, tokens), dtype=np.int64)


def overflow(net):
    return net.case(
        net.MatMul(net.MatMul("x", np.full((256, 256), 9.0)), np.full((256, 256), 1e-4)),
        np.full((2, 256), 300.0),
    )


NETWORKS = {
    "resnet18": partial(resnet, sides=[3, 3]),
    "resnet50": partial(resnet, sides=[1, 3, 1]),
    "vgg": vgg,
    "mobilenet": partial(inverted_residual, is_efficient=False),
    "efficientnet": partial(inverted_residual, is_efficient=True),
    "vit": vit,
    "bert": bert,
    "t5_encoder": t5_encoder,
}


def write_models_of_check(folder, transformer):
    folder.mkdir(parents=True)
    makers = {"transformer": transformer, "overflow": overflow, "lost_bits": scaler_folded_into_the_weights}
    for name, make in makers.items():
        case = make(Net())
        (folder / f"{name}.onnx").write_bytes(case.model)
        np.savez(folder / f"{name}.npz", **case.runs[0])


if __name__ == "__main__":
    write_models_of_check(Path(sys.argv[1]), partial(bert, width=256, layers=4, batch=8, tokens=128))
