"""Converted linear layers and convolutions, as parts of a model that is being trained."""

import copy
import io
import pickle
import re
import sys
import time
from pathlib import Path

import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import halfwise.torch as ht

OPERATORS = {"convolution", "convolution_input_gradient", "convolution_weight_gradient", "channel_sums"}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def network():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2, padding=1, bias=False),
        nn.BatchNorm2d(8),
        nn.Tanh(),
        nn.Conv2d(8, 8, 3, padding=1, padding_mode="circular", groups=2),
        nn.Flatten(2),
        nn.Conv1d(8, 4, 3, padding="same", dilation=2),
        nn.Linear(16, 5),
    )


def step(model, x, dtype=torch.float16):
    """The output and the parameters' gradients."""
    with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
        y = model(x)
    return y, *torch.autograd.grad(y.float().square().sum(), list(model.parameters()))


def operators_in(function, *arguments):
    with torch.profiler.profile() as profile:
        function(*arguments)
    return {event.name.removeprefix("halfwise::") for event in profile.events()} & OPERATORS


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("dtype", "bound"), [(torch.float16, 3e-3), (torch.bfloat16, 3e-2)])
def test_a_converted_model_trains_as_the_original_does(dtype, bound, layout):
    model, x = network().to(memory_format=layout), torch.randn(6, 3, 8, 8)
    parameters, state, expected = list(model.parameters()), model.state_dict(), step(model, x, torch.float32)
    assert ht.convert_modules(model) is model
    assert all(ours is theirs for ours, theirs in zip(model.parameters(), parameters, strict=True))
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    actual = step(pickle.loads(pickle.dumps(model)), x, dtype)
    assert [it.dtype for it in actual] == [dtype] + [torch.float32] * len(parameters)
    for got, want in zip(actual, expected, strict=True):
        assert (got - want).norm() <= bound * want.norm()
    assert operators_in(step, model, x, dtype) == OPERATORS


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("kernel", [1, 2])
def test_a_result_has_the_layout_that_pytorch_gives_it(channels, kernel):
    for x_layout in (torch.contiguous_format, torch.channels_last):
        for weight_layout in (torch.contiguous_format, torch.channels_last):
            x = torch.randn(2, channels, 5, 5).to(memory_format=x_layout)
            weight = torch.randn(4, channels, kernel, kernel).to(memory_format=weight_layout)
            assert ht.conv2d(x.half(), weight.half()).stride() == F.conv2d(x, weight).stride()
    assert ht.conv1d(x.half().flatten(2), weight.half().flatten(2)).is_contiguous()
    assert ht.conv2d(x[0].half(), weight.half()).shape == F.conv2d(x[0], weight).shape


def test_what_halfwise_does_not_run_is_left_to_pytorch():
    class Scaled(nn.Linear):
        pass

    class Marked(torch.Tensor):
        pass

    others = nn.ModuleList([Scaled(2, 2), nn.Conv3d(1, 1, 1), nn.ConvTranspose2d(1, 1, 1)])
    assert [type(it) for it in ht.convert_modules(copy.deepcopy(others))] == [type(it) for it in others]
    x, weight = torch.randn(3, 4), torch.randn(2, 4)
    for operands in [
        (x, weight),
        (x.double(), weight.double()),
        (x.half(), weight[0].half()),
        (x.half(), weight.half(), torch.ones(1).half()),
        (x.half(), weight.half().as_subclass(Marked)),
        (x.half().to("meta"), weight.half().to("meta")),
    ]:
        assert not operators_in(ht.linear, *operands)
        torch.testing.assert_close(ht.linear(*operands), F.linear(*operands))
    with pytest.raises(RuntimeError, match="dtype"):
        ht.linear(x.half(), weight.bfloat16())
    with pytest.raises(ValueError, match=r"x has shape \[4, 3\] and weight \[2, 4\]"):
        ht.linear(x.half().T, weight.half())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_changed_weight_is_used_at_once(dtype):
    layer, x = ht.Conv2d(32, 96, 3, bias=False, dtype=dtype), torch.randn(4, 32, 8, 8)
    with torch.autocast("cpu", torch.float16):
        before = layer(x)
        # Neither the version counter nor the address shows this change.
        layer.weight.data.neg_()
        torch.testing.assert_close(layer(x), -before)


def test_only_what_a_gradient_needs_is_saved_and_computed():
    def saved_by(layer, x):
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda it: saved.append(it) or it, lambda it: it):
            y = torch.autocast("cpu", torch.float16)(layer)(x)
        assert all(it.dtype == torch.float16 for it in saved)
        return [it.shape for it in saved], operators_in(y.sum().backward)

    layer, x = ht.Linear(3, 4, bias=False), torch.randn(5, 3)
    assert saved_by(layer, x) == ([x.shape], {"convolution_weight_gradient"})
    assert saved_by(layer.requires_grad_(False), x.requires_grad_()) == (
        [(4, 3)],
        {"convolution_input_gradient"},
    )


def test_a_gradient_scaler_skips_steps_until_nothing_overflows():
    model, x = ht.convert_modules(network()), torch.randn(6, 3, 8, 8)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    scaler, start = torch.amp.GradScaler("cpu", 2.0**30, backoff_factor=2**-8), model[0].weight.clone()
    has_moved = []
    for _ in range(3):
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = model(x).float().square().sum() / 8
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        has_moved.append(not torch.equal(model[0].weight, start))
    assert has_moved == [False, False, True]
    assert all(parameter.isfinite().all() for parameter in model.parameters())


def test_compiled_and_traced_models_run_the_kernels():
    model = ht.convert_modules(network()).to(memory_format=torch.channels_last)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    for changed in (compiled, torch.fx.symbolic_trace(model)):
        for batch in (6, 3):
            x = torch.randn(batch, 3, 8, 8)
            torch._dynamo.mark_dynamic(x, 0)
            torch.testing.assert_close(step(changed, x), step(model, x))
        assert operators_in(step, changed, x) == OPERATORS


@pytest.mark.filterwarnings("ignore")
def test_exports_hold_standard_operators():
    model, x, file = ht.convert_modules(network()).half().eval(), torch.randn(2, 3, 8, 8).half(), io.BytesIO()
    program = torch.export.export(model, (x,))
    assert not any("halfwise" in str(node.target) for node in program.graph.nodes)
    torch.testing.assert_close(program.module()(x), model(x), rtol=0, atol=2e-3)
    torch.onnx.export(model, (x,), file, dynamo=False)
    assert [node.op_type for node in onnx.load_from_string(file.getvalue()).graph.node].count("Conv") == 3


def wakings():
    """How often each of halfwise's own threads has slept."""
    tasks = [task for task in Path("/proc/self/task").iterdir() if "halfwise-" in (task / "comm").read_text()]
    return {task: re.findall(r"\nvoluntary_ctxt_switches.*", (task / "status").read_text()) for task in tasks}


@pytest.mark.skipif(sys.platform != "linux" or torch.__version__ < "2.10", reason="it reads /proc")
def test_the_kernels_run_on_any_number_of_the_threads_of_pytorch():
    model, x, results = ht.convert_modules(network()), torch.randn(400, 3, 8, 8), []
    # Any workers that are left from other tests go to sleep.
    time.sleep(0.05)
    original, before = torch.get_num_threads(), wakings()
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append(step(model[:2], x))
    finally:
        torch.set_num_threads(original)
    assert wakings() == before
    torch.testing.assert_close(*results, rtol=0, atol=0)
