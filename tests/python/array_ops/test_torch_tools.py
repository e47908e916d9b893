"""`halfwise.torch` under the tools that compile, export or rewrite a model."""

import copy
import io
import pickle

import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.fx.experimental.optimization import fuse
from torch.nn.utils import fuse_conv_bn_eval

import halfwise.torch as ht
from support.activations import REFERENCES


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Network(nn.Module):
    def __init__(self, activation="relu", **options):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 3, 1), ht.BatchNorm2d(3, activation=activation, **options)
        for tensor in (self.norm.weight, self.norm.bias, self.norm.running_mean, self.norm.running_var):
            nn.init.uniform_(tensor, 0.5, 2)

    def forward(self, x):
        y = self.norm(self.conv(x) * 4)
        narrow, wide = ht.amp_multicast(ht.amp_cast(x, "f16"), ht.elu(y - 1, alpha=0.5))
        return ht.gelu(wide, "tanh") + narrow[:, :1]


class EveryActivation(nn.Module):
    def forward(self, x):
        return torch.stack([getattr(ht, name)(x, **others) for name, (_, others) in REFERENCES.items()])


def assert_trains_alike(changed, original):
    """Through a sound batch, an unusable one, and inference."""
    for training, scale in [(True, 1), (True, torch.inf), (False, 1)]:
        x, results = torch.randn(4, 2, 3, 5) * scale, []
        for model in (changed, original):
            y = model.train(training)(x)
            results.append([y, torch.autograd.grad(y.sum(), list(model.parameters())), list(model.buffers())])
        torch.testing.assert_close(*results, equal_nan=True)


def test_compile_makes_one_graph_that_runs_the_kernels():
    model = Network(momentum=None)
    compiled = torch.compile(copy.deepcopy(model), backend="aot_eager", fullgraph=True)
    assert_trains_alike(compiled, model)
    with torch.profiler.profile() as profile:
        compiled(torch.randn(4, 2, 3, 5)).sum().backward()
    names = ["activation", "activation_backward", "batch_norm", "batch_norm_backward", "cast"]
    assert {f"halfwise::{name}" for name in names} <= {it.name for it in profile.events()}


def test_an_fx_graph_follows_the_mode_and_runs_hooks_once():
    model = Network()
    assert_trains_alike(pickle.loads(pickle.dumps(torch.fx.symbolic_trace(model))), model)
    model.norm.register_forward_hook(lambda module, inputs, y: y + 1)
    assert_trains_alike(torch.fx.symbolic_trace(copy.deepcopy(model)), model)


def test_fx_records_the_batch_norm_function():
    traced = torch.fx.symbolic_trace(lambda x, mean, var: ht.batch_norm(x, mean, var, activation="relu"))
    x = torch.randn(5, 2)
    torch.testing.assert_close(traced(x, torch.ones(2), torch.ones(2)), (x - 1).relu(), rtol=1e-4, atol=0)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_holds_standard_operators(strict):
    model, x = Network().eval(), torch.randn(4, 2, 3, 5)
    program = torch.export.export(model, (torch.zeros_like(x),), strict=strict)
    assert not any("halfwise" in str(node.target) for node in program.graph.nodes)
    torch.testing.assert_close(program.module()(x), model(x))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_an_onnx_file_holds_standard_operators(dynamo):
    class Both(nn.Module):
        def __init__(self):
            super().__init__()
            self.network, self.activations, self.norm = Network(), EveryActivation(), ht.BatchNorm2d(2)

        def forward(self, image, x):
            return self.network(image), self.norm(image.half()), self.activations(x)

    model, file = Both().eval(), io.BytesIO()
    tails = torch.tensor([-200, -45, 25, 45])
    feeds = {"image": torch.randn(4, 2, 3, 5), "x": torch.cat([torch.arange(-8, 8, 1 / 8), tails])}
    examples = tuple(map(torch.zeros_like, feeds.values()))
    if dynamo:
        proto = torch.onnx.export(model, examples, input_names=[*feeds], optimize=False).model_proto
    else:
        torch.onnx.export(model, examples, file, input_names=[*feeds], dynamo=False)
        proto = onnx.load_from_string(file.getvalue())
    assert {node.domain for node in proto.graph.node} == {""}
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    outputs = session.run(None, {name: x.numpy() for name, x in feeds.items()})
    for got, want, bound in zip(outputs, model(*feeds.values()), [1e-3, 1e-3, 1e-5], strict=True):
        torch.testing.assert_close(torch.from_numpy(got), want, rtol=bound, atol=bound, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_gives_the_types_that_pytorch_gives(dtype):
    with torch.autocast("cpu", dtype):
        for x in (torch.rand(4, 2), torch.rand(4, 2, dtype=dtype)):
            assert ht.BatchNorm1d(2)(x).dtype == nn.BatchNorm1d(2)(x).dtype
            for name, (reference, _) in REFERENCES.items():
                assert getattr(ht, name)(x).dtype == reference(x).dtype


REWRITES = {
    "synchronise": nn.SyncBatchNorm.convert_sync_batchnorm,
    "fold": lambda model: fuse_conv_bn_eval(*model),
}


@pytest.mark.parametrize("rewrite", REWRITES)
def test_a_tool_that_would_lose_the_relu_is_stopped(rewrite):
    network, x = Network().eval(), torch.randn(4, 2, 3, 5)
    model = nn.Sequential(network.conv, network.norm)
    with pytest.raises(AttributeError, match="would lose the ReLU"):
        REWRITES[rewrite](model)
    network.norm.activation = None
    expected = model(x)
    torch.testing.assert_close(REWRITES[rewrite](model)(x), expected)


def test_tools_that_keep_the_module_keep_its_relu():
    network, x = Network().eval(), torch.randn(4, 2, 3, 5)
    model = nn.Sequential(network.conv, network.norm)
    torch.testing.assert_close(fuse(model)(x), model(x))
    torch.optim.swa_utils.update_bn([x], model)
    torch.testing.assert_close(network.norm.running_mean, network.conv(x).mean([0, 2, 3]))
    network.norm.eps = 0.5
    torch.func.replace_all_batch_norm_modules_(model)
    expected = nn.functional.batch_norm(model[0](x), None, None, *model[1].parameters(), True, eps=0.5)
    torch.testing.assert_close(model(x), expected.relu())
