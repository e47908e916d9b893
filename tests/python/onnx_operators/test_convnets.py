"""Convolution, pooling and matrix products against ONNX Runtime, alone and fused into networks."""

import itertools

import numpy as np
import pytest

import halfwise
from support.models import assert_like_onnxruntime, assert_same, model, node, run, run_onnxruntime, unguarded

TOLERANCES = {"exact": 1e-5, "f32": 1e-5, "f16": 5e-3, "bf16": 4e-2}


def normal(*shape, seed=0, scale=1.0):
    return (scale * np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(np.float32)


PADDINGS = [
    {},
    {"pads": [1, 0, 2, 1]},
    *({"auto_pad": mode} for mode in ["VALID", "SAME_UPPER", "SAME_LOWER"]),
]


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("group", [1, 2, 12])
def test_conv_pads_strides_and_groups(padding, group):
    feeds, weights = {"x": normal(2, 12, 9, 8)}, {"w": normal(12, 12 // group, 3, 2), "b": normal(12)}
    spacings = [{}, {"strides": [2, 3]}] + ([] if "auto_pad" in padding else [{"dilations": [2, 3]}])
    for spacing in spacings:
        nodes = [node("Conv", "x w b", group=group, **padding, **spacing)]
        assert_like_onnxruntime(nodes, feeds, weights)
        assert_like_onnxruntime(nodes, feeds | weights)


@pytest.mark.parametrize("spatial", [(11,), (4, 5, 6)])
def test_conv_of_signals_and_volumes(spatial):
    nodes = [node("Conv", "x w", pads=[1] * 2 * len(spatial), strides=[2] * len(spatial))]
    assert_like_onnxruntime(nodes, {"x": normal(2, 3, *spatial)}, {"w": normal(5, 3, *[3] * len(spatial))})


@pytest.mark.parametrize("padding", PADDINGS)
def test_pools(padding):
    kinds = [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]
    for (op_type, counting), ceil_mode in itertools.product(kinds, [0] if "auto_pad" in padding else [0, 1]):
        window = {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": ceil_mode}
        assert_like_onnxruntime(
            [node(op_type, "x", **window, **padding, **counting)], {"x": normal(2, 5, 8, 7)}
        )


@pytest.mark.parametrize("addend", [(), (5,), (1, 5), (3, 1), (3, 5)])
def test_gemm(addend):
    for a, b in itertools.product([0, 1], repeat=2):
        nodes = [node("Gemm", "a b c", transA=a, transB=b, alpha=0.5, beta=-2.0)]
        feeds = {"a": normal(4, 3) if a else normal(3, 4)}
        weights = {"b": normal(5, 4) if b else normal(4, 5), "c": np.asarray(normal(*addend))}
        assert_like_onnxruntime(nodes, feeds, weights)
        assert_like_onnxruntime(nodes, feeds | weights)


class Network:
    """A random convolutional network with branches, so that fusion and memory reuse meet shared values."""

    def __init__(self, seed):
        self.random, self.nodes, self.weights, self.values = np.random.default_rng(seed), [], {}, ["x"]
        layers = [
            self.conv,
            self.conv,
            self.batch_norm,
            self.activation,
            self.join,
            self.by_constant,
            self.gate,
        ]
        self.values.append(self.conv("x"))
        for _ in range(14):
            source = self.values[-1] if self.random.random() < 0.8 else self.random.choice(self.values)
            self.values.append(layers[self.random.integers(len(layers))](str(source)))
        pooled = self.add("Flatten", self.add("GlobalAveragePool", self.values[-1]))
        logits = self.add("Gemm", pooled, self.weight(10, 16, scale=0.25), self.weight(10), transB=1)
        self.outputs = f"{logits} {self.random.choice(self.values[1:])}"

    def add(self, op_type, *inputs, **attributes):
        self.nodes.append(node(op_type, " ".join(inputs), f"v{len(self.nodes)}", **attributes))
        return self.nodes[-1].output[0]

    def weight(self, *shape, scale=1.0, positive=False):
        values = self.random.uniform(0.5, 1.5, shape) if positive else self.random.normal(0, scale, shape)
        self.weights[name := f"w{len(self.weights)}"] = values.astype(np.float32)
        return name

    def conv(self, x):
        side, group = self.random.choice([1, 3, 3, 5]), self.random.choice([1, 1, 4, 16])
        weight = self.weight(16, 16 // group, side, side, scale=(group / 16) ** 0.5 / side)
        return self.add("Conv", x, weight, self.weight(16), group=int(group), pads=[int(side // 2)] * 4)

    def batch_norm(self, x):
        parameters = [self.weight(16, positive=positive) for positive in (True, False, False, True)]
        return self.add("BatchNormalization", x, *parameters)

    def activation(self, x):
        kind = self.random.choice(["Relu", "Sigmoid", "Clip", "silu"])
        if kind == "silu":
            return self.add("Mul", x, self.add("Sigmoid", x))
        return self.add("Clip", x, "_", self.weight(positive=True)) if kind == "Clip" else self.add(kind, x)

    def join(self, x):
        return self.add("Add", *self.random.permutation([x, self.random.choice(self.values)]))

    def by_constant(self, x):
        constant = self.weight(
            *[(), (16, 1, 1), (1, 16, 1, 1), (13,)][self.random.integers(4)], positive=True
        )
        op_type = self.random.choice(["Add", "Sub", "Mul", "Div"])
        return self.add(
            op_type, *([x, constant] if op_type == "Div" else self.random.permutation([x, constant]))
        )

    def gate(self, x):
        return self.add("Mul", x, self.add("Sigmoid", self.conv(self.add("GlobalAveragePool", x))))


@pytest.mark.parametrize("seed", range(25))
def test_random_networks_in_every_precision_and_batch(seed):
    network = Network(seed)
    proto = model(network.nodes, {"x": normal(1, 16, 10, 13)}, network.weights, network.outputs)
    sessions = {precision: unguarded(proto, precision) for precision in TOLERANCES}
    for batch in (2, 1, 2):
        feeds = {"x": normal(batch, 16, 10, 13, seed=seed)}
        expected = run_onnxruntime(proto, feeds)
        for precision, session in sessions.items():
            for got, want in zip(session.run(None, feeds), expected, strict=True):
                assert np.linalg.norm(got - want) <= TOLERANCES[precision] * np.linalg.norm(want), precision


def test_neither_threads_nor_the_batch_change_the_bits():
    network, x = Network(100), normal(3, 16, 40, 13)
    proto = model(network.nodes, {"x": x}, network.weights, network.outputs)
    alone, together = (unguarded(proto, "f16", threads=threads) for threads in (1, 2))
    assert_same(alone.run(None, {"x": x[1:2]}), [each[1:2] for each in together.run(None, {"x": x})], 0, 0)


def test_an_empty_batch_gives_empty_outputs():
    network, feeds = Network(101), {"x": normal(0, 16, 10, 13)}
    outputs = run(model(network.nodes, feeds, network.weights, network.outputs), feeds, "f16")
    assert [output.shape for output in outputs] == [(0, 10), (0, 16, 10, 13)]


@pytest.mark.parametrize(
    ("shape", "attributes", "message"),
    [
        ((1, 4, 8, 8), {}, r"the input has 4 channels, but the weight \[6, 3, 3, 3\] expects 3"),
        ((1, 3, 2, 8), {}, "too small for a window that spans 3 on axis 2"),
        ((1, 3, 8), {}, "must have 4 axes"),
        ((1, 3, 8, 8), {"group": 4}, "cannot be split into 4 groups"),
        ((1, 3, 8, 8), {"strides": [0, 1]}, r"strides \[0, 1\] must be from 1"),
        ((1, 3, 8, 8), {"pads": [1, 1]}, "must have 4 values"),
        ((1, 3, 8, 8), {"auto_pad": "SAME"}, 'auto_pad "SAME" is not supported'),
        ((1, 3, 8, 8), {"padding_mode": "reflect"}, 'the attribute "padding_mode" is not supported'),
    ],
)
def test_a_conv_that_does_not_fit_is_named(shape, attributes, message):
    feeds = {"x": normal(*shape)}
    proto = model([node("Conv", "x w", name="stem", **attributes)], feeds, {"w": normal(6, 3, 3, 3)})
    with pytest.raises(halfwise.Error, match=rf'node "stem" \(Conv\): .*{message}'):
        run(proto, feeds)


@pytest.mark.parametrize(("channels", "groups"), [(116, 2), (24, 3), (6, 2)])
def test_a_channel_shuffle_between_convolutions(channels, groups):
    nodes = [
        node("Conv", "x w", "wide"),
        node("Reshape", "wide grouped", "groups"),
        node("Transpose", "groups", "swapped", perm=[0, 2, 1, 3, 4]),
        node("Reshape", "swapped flat", "shuffled"),
        node("Split", "shuffled", "kept branch", axis=1, num_outputs=2),
        node("Conv", "branch v", "mixed"),
        node("Concat", "kept mixed", axis=1),
    ]
    constants = {"w": normal(channels, 3, 1, 1), "v": normal(5, channels // 2, 1, 1)}
    constants |= {"grouped": np.int64([0, groups, -1, 5, 7]), "flat": np.int64([0, -1, 5, 7])}
    proto = model(nodes, {"x": normal(1, 3, 5, 7)}, constants)
    for feeds in ({"x": normal(batch, 3, 5, 7)} for batch in (1, 3)):
        assert_same(run(proto, feeds, "f32"), run_onnxruntime(proto, feeds), 1e-4, 1e-4)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("factor", [2, 8])
def test_scores_are_enlarged_in_either_layout(mode, factor):
    nodes = [node("Conv", "x w", "scores"), node("Resize", "scores _ scales", mode=mode)]
    constants = {"w": normal(21, 3, 1, 1), "scales": np.float32([1, 1, factor, factor])}
    feeds = {"x": normal(2, 3, 9, 7)}
    proto = model(nodes, feeds, constants)
    assert_same(run(proto, feeds, "f32"), run_onnxruntime(proto, feeds), 1e-4, 1e-4)
