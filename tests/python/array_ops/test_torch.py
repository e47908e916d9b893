import copy
import io
import itertools
import pickle
import runpy
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import halfwise
import halfwise.torch as ht
from halfwise import ops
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


def negated(x):
    """The values of `x`, in memory that holds their negatives."""
    return torch.complex(x, -x).conj().imag


@pytest.mark.parametrize(
    "function",
    [
        ht.elu,
        lambda x: ht.amp_cast(x, torch.bfloat16),
        lambda x: ht.batch_norm(x, x[0], torch.ones(3), x[1], x[2]),
    ],
)
def test_negated_views_are_read_for_their_values(function):
    x = torch.randn(4, 3)
    assert torch.equal(function(negated(x)), function(x))


def test_a_gradient_may_be_a_negated_view():
    x, dy = torch.randn(2, 4, 3)
    for function in (ht.elu, ht.BatchNorm1d(3)):
        y = function(x.requires_grad_())
        actual, expected = (torch.autograd.grad(y, x, it, retain_graph=True) for it in (negated(dy), dy))
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_array_operators_read_lazy_views_but_do_not_write_to_them():
    x = torch.randn(4)
    assert ops.add(negated(x), torch._efficientzerotensor(4)).tolist() == x.tolist()
    with pytest.raises(ValueError, match="out is a lazy view"):
        ops.relu(x, out=negated(x))
    with pytest.raises(TypeError, match="no type complex64"):
        ops.relu(torch.complex(x, x).conj())


@pytest.mark.filterwarnings("ignore")
def test_array_operators_refuse_what_pytorch_could_not_follow():
    class Relu(nn.Module):
        def forward(self, x):
            return ops.relu(x, out=torch.empty_like(x))

    x = torch.randn(4)
    with pytest.raises(TypeError, match="as a constant"):
        torch.onnx.export(Relu(), (x,), io.BytesIO(), dynamo=False)
    with pytest.raises(TypeError, match="as a constant"):
        make_fx(Relu())(x)
    with pytest.raises(TypeError, match="functionalized"):
        torch.func.functionalize(Relu())(x)
    with pytest.raises(TypeError, match="lose its tangent"), forward_ad.dual_level():
        ops.relu(forward_ad.make_dual(x, x))


BATCH, ONES = torch.arange(6.0).reshape(3, 2), torch.ones(2)
WRITES = {
    "activation": lambda it: ops.exp(it, out=it),
    "gradient": lambda it: ops.exp_backward(it, it, out=it),
    "cast": lambda it: ops.cast(ONES, "f32", out=it),
    "binary": lambda it: ops.add(it, 1, out=it),
    "array_statistics": lambda it: ops.batch_norm_train(
        BATCH, ONES, ONES, running_mean=it, running_var=ONES.clone()
    ),
    "tensor_statistics": lambda it: ht.batch_norm(BATCH, ONES.clone(), it, training=True),
}


@pytest.mark.parametrize("write", WRITES)
def test_autograd_notices_a_write(write):
    saved = torch.zeros(2)
    loss = (torch.ones(2, requires_grad=True) * saved).sum()
    WRITES[write](saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_the_statistics_may_move_on_before_a_frozen_norms_backward_pass():
    module, x = ht.BatchNorm1d(2, eps=0).eval(), BATCH.clone().requires_grad_()
    loss = module(x).sum()
    module.train()(BATCH)
    assert torch.equal(torch.autograd.grad(loss, x)[0], torch.ones_like(x))


@pytest.mark.parametrize("shape", [(0, 3), (2, 0, 3), (1, 3, 1, 1), (5, 1, 2), (4, 3, 1, 2)])
def test_odd_shapes_and_strides(shape):
    x = torch.randn(*shape, 2)[..., 0]
    for view in (x, x.transpose(0, 1), x[:1].expand(x.shape)):
        ones = torch.ones(view.shape[1])
        assert ht.tanh(view).tolist() == ops.tanh(view).tolist()
        expected = torch.from_numpy(ops.batch_norm_train(view, ones, 0 * ones)[0])
        torch.testing.assert_close(ht.batch_norm(view, None, None, training=True), expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ht.relu(BATCH.numpy()), TypeError, "must be a tensor"),
        (lambda: ht.relu(BATCH.long()), TypeError, "int64"),
        (lambda: ht.elu(BATCH, 1, alpha=2), TypeError, "elu takes the arguments"),
        (lambda: ht.elu(BATCH, 1, 2), TypeError, "elu takes the arguments"),
        (lambda: ht.batch_norm(ONES, None, None, training=True), ValueError, "no axis 1"),
        (lambda: ht.batch_norm(BATCH, None, None), ValueError, "needed unless training"),
        (lambda: ht.batch_norm(BATCH, ONES, None), ValueError, "given together"),
        (lambda: ht.batch_norm(BATCH, ONES, ONES[:1], training=True), ValueError, "x has 2 channels"),
        (lambda: ht.batch_norm(BATCH, ONES, ONES.half(), training=True), TypeError, "must be float32"),
        (lambda: ht.batch_norm(BATCH, ONES, ONES, training=True, momentum=2), ValueError, "momentum is 2"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_pytorch_is_optional():
    subprocess.run(
        [sys.executable, "-c", "import sys, halfwise; assert 'torch' not in sys.modules"], check=True
    )


def test_the_digits_example_keeps_its_accuracy():
    example = runpy.run_path(str(EXAMPLES / "train_digits.py"))
    model = example["pretrain"](0)
    reference, ours = (example["fine_tune"](model, dtype, 0) for dtype in (torch.float32, torch.float16))
    assert reference > 0.97
    assert ours >= reference - 0.01


@pytest.mark.parametrize("package", [halfwise, halfwise.ops, halfwise.torch])
def test_pickles_name_public_modules(package):
    for item in filter(callable, map(vars(package).get, package.__all__)):
        assert (item.__module__, pickle.loads(pickle.dumps(item))) == (package.__name__, item)
