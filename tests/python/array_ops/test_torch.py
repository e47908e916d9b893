import copy
import itertools
import pickle
import runpy
import subprocess
import sys

import pytest
import torch
from torch import nn

import halfwise
import halfwise.torch as ht
from support.paths import EXAMPLES

FLOATS = [torch.float16, torch.bfloat16, torch.float32]
SHAPES = {"BatchNorm1d": (9, 4), "BatchNorm2d": (3, 4, 5, 7), "BatchNorm3d": (2, 4, 3, 2, 5)}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def step(module, x, dy):
    x = x.clone().requires_grad_()
    y = module(x)
    return y, *torch.autograd.grad(y, [x, *module.parameters()], dy)


def assert_same_step(ours, theirs, x):
    """`theirs` runs in float32 on the same rounded inputs."""
    dy = torch.randn(x.shape).to(x.dtype)
    actual, expected = step(ours, x, dy), step(theirs, x.float(), dy.float())
    assert [tensor.dtype for tensor in actual] == [x.dtype] * 2 + [torch.float32] * (len(actual) - 2)
    for got, want in zip(actual, expected, strict=True):
        torch.testing.assert_close(got.float(), want, rtol=max(torch.finfo(got.dtype).eps, 1e-5), atol=1e-5)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize(
    "options", [{}, {"momentum": None}, {"affine": False, "eps": 0.1}, {"track_running_stats": False}]
)
def test_modules_behave_as_pytorchs(options, name, dtype):
    ours, theirs = getattr(ht, name)(4, **options), getattr(nn, name)(4, **options)
    for parameter in theirs.parameters():
        nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    for training in (True, True, False):
        assert_same_step(
            ours.train(training), theirs.train(training), (torch.randn(SHAPES[name]) + 1).to(dtype)
        )
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("training", [True, False])
def test_channels_last_stays_so_with_a_fused_relu(training):
    ours, theirs = ht.BatchNorm2d(4, activation="relu"), nn.Sequential(nn.BatchNorm2d(4), nn.ReLU())
    x = torch.randn(3, 4, 5, 7).to(torch.float16, memory_format=torch.channels_last)
    assert_same_step(ours.train(training), theirs.train(training), x)
    assert ours(x).is_contiguous(memory_format=torch.channels_last)


def test_the_function_takes_a_broadcast_gradient():
    x, statistics = (
        torch.randn(5, 2, dtype=torch.float16, requires_grad=True),
        (torch.zeros(2), torch.full([2], 4.0)),
    )
    ht.batch_norm(x, *statistics, eps=0).sum().backward()
    assert torch.equal(x.grad, torch.full_like(x, 0.5))


@pytest.mark.parametrize("x", [torch.empty(0, 4), torch.full((2, 4), torch.inf)])
def test_an_unusable_batch_leaves_the_state_alone(x):
    module = ht.BatchNorm1d(4, momentum=None)
    before = copy.deepcopy(module.state_dict())
    module(x.half())
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


def test_the_state_stays_float32_in_a_half_model():
    module = ht.BatchNorm1d(1)
    module.running_var.fill_(1e6)
    assert module.half().running_var.item() == 1e6
    assert (
        module.bfloat16().weight.dtype
        == ht.convert_batch_norm(nn.BatchNorm1d(1).half()).weight.dtype
        == torch.float32
    )
    assert module.double()(torch.randn(2, 1).double()).dtype == torch.float64


def test_conversion_keeps_parameters_modes_and_subclasses():
    class Special(nn.BatchNorm2d):
        pass

    model = nn.Sequential(nn.Sequential(nn.BatchNorm2d(4).eval()), nn.BatchNorm2d(4), Special(4))
    original, weight = copy.deepcopy(model), model[1].weight
    assert ht.convert_batch_norm(model) is model
    assert [type(model[0][0]), type(model[1]), type(model[2])] == [ht.BatchNorm2d, ht.BatchNorm2d, Special]
    assert model[1].weight is weight
    assert_same_step(pickle.loads(pickle.dumps(model[:2])), original[:2], torch.randn(3, 4, 5, 7))


def test_the_rank_is_checked():
    with pytest.raises(ValueError, match="expected 4D input"):
        ht.BatchNorm2d(4)(torch.ones(2, 4))


@pytest.mark.parametrize(("first", "second"), list(itertools.product(FLOATS, repeat=2)))
def test_amp_gradients_have_their_inputs_types(first, second):
    a, b = (torch.tensor([2.0, 3.0], dtype=dtype, requires_grad=True) for dtype in (first, second))
    counts = torch.tensor([1, 2])
    cast, (wide_a, same, wide_b) = ht.amp_cast(a, second), ht.amp_multicast(a, counts, b)
    assert (cast.dtype, wide_a.dtype) == (second, first if first == second else torch.float32)
    assert same is counts
    gradients = torch.autograd.grad((wide_a * wide_b).sum() + cast.sum(), [a, b])
    assert [(gradient.dtype, gradient.tolist()) for gradient in gradients] == [
        (first, [3, 4]),
        (second, [2, 3]),
    ]


def test_pytorch_is_optional():
    subprocess.run(
        [sys.executable, "-c", "import sys, halfwise; assert 'torch' not in sys.modules"], check=True
    )


def test_the_digits_example_keeps_its_accuracy():
    train = runpy.run_path(str(EXAMPLES / "train_digits.py"))["train"]
    reference = train(torch.float32)
    assert reference > 0.97
    assert train(torch.float16) >= reference - 0.01


@pytest.mark.parametrize("package", [halfwise, halfwise.ops, halfwise.torch])
def test_pickles_name_public_modules(package):
    for item in filter(callable, map(vars(package).get, package.__all__)):
        assert (item.__module__, pickle.loads(pickle.dumps(item))) == (package.__name__, item)
