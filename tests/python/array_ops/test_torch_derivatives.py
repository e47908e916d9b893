"""The registered operators: their derivatives in every mode, against PyTorch's in float64."""

import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import func, nn
from torch.autograd import forward_ad

import halfwise.torch as ht
from support.activations import REFERENCES
from support.convolutions import random_convolution

# A half type rounds the first derivative on the way to the second.
BOUNDS = {torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 2.4e-2}
# PyTorch lacks a second derivative of its own versions of these, in one mode or both.
TWICE = REFERENCES | {
    "silu": (lambda x: x * x.sigmoid(), {}),
    "mish": (lambda x: x * F.softplus(x).tanh(), {}),
    "hard_sigmoid": (
        lambda x, slope=1 / 6, offset=0.5: F.hardtanh(slope * x + offset, 0, 1),
        REFERENCES["hard_sigmoid"][1],
    ),
}


@pytest.fixture(autouse=True)
def seeded(request):
    random.seed(request.node.name)
    torch.manual_seed(random.getrandbits(32))


def random_tensor(shape, dtype=torch.float32):
    """With its axes in a random order in memory."""
    order = random.sample(range(len(shape)), len(shape))
    return torch.empty_permuted(shape, order, dtype=dtype).normal_()


def random_shape(least_rank):
    return [random.randint(3, 6) for _ in range(random.randint(least_rank, 4))]


def assert_near(actual, exact, bound):
    for got, want in zip(actual, exact, strict=True):
        assert got.shape == want.shape
        assert (got.double() - want).norm() <= bound * want.norm()


def derivatives(function, inputs, dy, directions):
    """The value and gradients, then the gradients' derivative along `directions` in each mode."""
    *inputs, dy = variables = [tensor.clone().requires_grad_() for tensor in (*inputs, dy)]
    y = function(*inputs)
    first = torch.autograd.grad(y, inputs, dy, create_graph=True)
    along = sum((gradient * it).sum() for gradient, it in zip(first, directions, strict=True)) + 0 * dy.sum()
    second = torch.autograd.grad(along, variables, materialize_grads=True)
    with forward_ad.dual_level():
        dual = function(*map(forward_ad.make_dual, inputs, directions))
        duals = dual, *torch.autograd.grad(dual, inputs, dy)
        tangents = [forward_ad.unpack_dual(it).tangent for it in duals]
    tangents = [
        torch.zeros_like(it) if found is None else found for it, found in zip(duals, tangents, strict=True)
    ]
    return y, *first, *second, *tangents


def assert_same_derivatives(ours, theirs, inputs):
    x = inputs[0]
    dy, directions = random_tensor(ours(*inputs).shape, x.dtype), [torch.randn_like(it) for it in inputs]
    actual = derivatives(ours, inputs, dy, directions)
    exact = derivatives(
        theirs, [it.double() for it in inputs], dy.double(), [it.double() for it in directions]
    )
    assert_near(actual, exact, BOUNDS[x.dtype])
    assert actual[0].dtype == actual[1].dtype == x.dtype


def domain(name, x):
    return x.abs() + 0.25 if name in ("log", "sqrt", "reciprocal") else x


@pytest.mark.parametrize("name", TWICE)
def test_activations_agree_with_pytorch(name):
    reference, others = TWICE[name]
    for dtype in BOUNDS:
        for parameters in ({}, others):
            x = domain(name, 2 * random_tensor(random_shape(2), dtype))
            ours, theirs = partial(getattr(ht, name), **parameters), partial(reference, **parameters)
            assert_same_derivatives(ours, theirs, [x])
    torch.testing.assert_close(ours(x.double()), theirs(x.double()))


@pytest.mark.parametrize("name", TWICE)
def test_curvatures_hold_at_kinks_and_in_the_tails(name):
    reference, parameters = TWICE[name]
    x = domain(name, torch.cat([torch.arange(-8, 8, 1 / 2), torch.tensor([-300, -45, 45, 80])]))
    actual, exact = (
        derivatives(partial(function, **parameters), [x], torch.ones_like(x), [torch.ones_like(x)])[2]
        for function, x in [(getattr(ht, name), x), (reference, x.double())]
    )
    torch.testing.assert_close(actual, exact.float(), rtol=2e-5, atol=1e-6)
    if name not in ("exp", "pow"):
        huge = domain(name, torch.tensor([-1e30, 1e30]))
        assert func.vmap(func.grad(func.grad(getattr(ht, name))))(huge).isfinite().all()


def normalise(ours, statistics, relu, x, weight, bias):
    training = statistics[0] is None
    if ours:
        return ht.batch_norm(x, *statistics, weight, bias, training, activation="relu" if relu else None)
    y = F.batch_norm(x, *(it if training else it.double() for it in statistics), weight, bias, training)
    return y.relu() if relu else y


@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_batch_norm_agrees_with_pytorch(training, relu, dtype):
    for _ in range(4):
        x = random_tensor(random_shape(2), dtype)
        weight, bias, mean, var = torch.randn(4, x.shape[1])
        statistics = (None, None) if training else (mean, var.exp())
        ours, theirs = (partial(normalise, it, statistics, relu) for it in (True, False))
        assert_same_derivatives(ours, theirs, [x, weight, bias])


@pytest.mark.parametrize("source", BOUNDS)
def test_casts_agree_with_pytorch(source):
    # The square gives the cast's gradient something to depend on.
    def ours(x):
        return ht.amp_cast(x, torch.float64).square().to(source)

    assert_same_derivatives(ours, torch.square, [random_tensor(random_shape(1), source)])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["linear", "conv1d", "conv2d"])
def test_products_agree_with_pytorch(name, dtype):
    for _ in range(6):
        if name == "linear":
            x, settings = random_shape(1), {}
            weight = [random.randint(3, 20), x[-1]]
        else:
            x, weight, settings = random_convolution(int(name[4]))
        inputs = [random_tensor(shape, dtype) for shape in (x, weight, weight[:1])]
        assert_same_derivatives(*(partial(getattr(it, name), **settings) for it in (ht, F)), inputs)


def products(package, x, weight, bias):
    y = package.conv1d(x, weight, bias, stride=2, padding=1, groups=2).sin()
    return package.linear(y, weight.flatten()[:6].reshape(2, 3), bias[:2]).sin().sum()


def network(ours, x, weight, bias):
    """With a batch norm of plain operators, since PyTorch's own has wrong third derivatives."""
    if ours:
        y = ht.mish(ht.batch_norm(x, None, None, weight, bias, True))
        return ht.amp_cast(y, torch.float64).sin().sum()
    y = (x - x.mean(0)) * (x.var(0, correction=0) + 1e-5).rsqrt() * weight + bias
    return (y * F.softplus(y).tanh()).sin().sum()


TRANSFORMS = {
    "reverse_over_reverse": lambda f: func.jacrev(func.jacrev(f)),
    "forward_over_reverse": func.hessian,
    "reverse_over_forward": lambda f: func.jacrev(func.jacfwd(f)),
    "forward_over_forward": lambda f: func.jacfwd(func.jacfwd(f)),
    "third_order": lambda f: func.jacfwd(func.jacrev(func.jacrev(f))),
    "functionalized": lambda f: func.functionalize(func.grad(f)),
    "vectorized": lambda f: (
        lambda x, *rest: torch.autograd.functional.hessian(lambda x: f(x, *rest), x, vectorize=True)
    ),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms_nest(transform):
    inputs = torch.randn(6, 2), *torch.randn(2, 2)
    actual = TRANSFORMS[transform](partial(network, True))(*inputs)
    exact = TRANSFORMS[transform](partial(network, False))(*(it.double() for it in inputs))
    assert_near([actual], [exact], 1e-4)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms_nest_around_products(transform):
    def of_both(package, both, bias):
        return products(package, both[:20].reshape(2, 2, 5), both[20:].reshape(4, 1, 3), bias)

    inputs = [torch.randn(length).div(2).half() for length in (32, 4)]
    actual = TRANSFORMS[transform](partial(of_both, ht))(*inputs)
    exact = TRANSFORMS[transform](partial(of_both, F))(*(it.double() for it in inputs))
    assert_near([actual], [exact], 5e-3)


@pytest.mark.parametrize("dims", [(0, None, None), (2, 1, 0), (None, 3, None), (None, None, 1)])
def test_vmap_maps_any_operand_of_a_product(dims):
    inputs = [
        (torch.randn(shape) if dim is None else torch.randn(3, *shape).movedim(0, dim)).div(2).half()
        for shape, dim in zip([(2, 2, 5), (4, 1, 3), (4,)], dims, strict=True)
    ]
    actual = func.vmap(func.grad(partial(products, ht), (0, 1, 2)), dims)(*inputs)
    exact = func.vmap(func.grad(partial(products, F), (0, 1, 2)), dims)(*(it.double() for it in inputs))
    assert_near(actual, exact, 5e-3)


@pytest.mark.parametrize("dims", [(0, None, None), (2, 1, 0), (None, 0, None)])
def test_vmap_maps_any_argument_along_any_axis(dims):
    inputs = [
        torch.randn(shape) if dim is None else torch.randn(4, *shape).movedim(0, dim)
        for shape, dim in zip([(6, 2), (2,), (2,)], dims, strict=True)
    ]
    actual, exact = (
        func.vmap(func.grad(partial(network, ours), (0, 1, 2)), dims)(*inputs) for ours in (True, False)
    )
    assert_near(actual, exact, 1e-4)


def test_each_member_of_an_ensemble_keeps_its_own_statistics():
    members, x = [ht.BatchNorm1d(2, momentum=None) for _ in range(3)], torch.randn(3, 5, 2)
    x[1, 0, 0] = torch.inf
    state = func.stack_module_state(members)
    func.vmap(partial(func.functional_call, members[0]))(state, x)
    for member, batch in zip(members, x, strict=True):
        member(batch)
    torch.testing.assert_close(state[1], func.stack_module_state(members)[1])
    assert state[1]["num_batches_tracked"].tolist() == [1, 0, 1]
    with pytest.raises(RuntimeError, match="vmap"):
        func.vmap(members[0])(x)


def test_what_has_no_derivative_is_refused():
    x, constant = torch.randn(4, 2), torch.ones(2)
    with pytest.raises(RuntimeError, match="only with respect to x, weight, bias"):
        func.grad(lambda mean: ht.batch_norm(x, mean, constant).sum())(constant)
    with pytest.raises(RuntimeError, match="only with respect to x, weight, bias"):
        func.jacfwd(lambda var: ht.batch_norm(x, constant, var))(constant)
    with pytest.raises(TypeError, match="swish has no gradient for its parameters"):
        ht.swish(x, nn.Parameter(torch.tensor(2.0)))


def test_every_operator_passes_opcheck():
    x, dy = (random_tensor([3, 4, 5], torch.float16).requires_grad_() for _ in range(2))
    weight, bias = (torch.randn(4, requires_grad=True) for _ in range(2))
    var, mean = torch.var_mean(x.detach().float(), [0, 2], correction=0)
    taps, window = torch.randn(4, 2, 3).half().requires_grad_(), ([1], [2, 0], [1], 2)
    calls = [
        ("convolution", (x, taps, bias, *window, False)),
        ("convolution", (x, taps, None, *window, True)),
        ("convolution_input_gradient", (taps, dy, x.shape, *window, True)),
        ("convolution_weight_gradient", (x, dy, taps.shape, *window, False)),
        ("channel_sums", (dy,)),
        ("activation", (x, "elu", [0.5])),
        ("activation_backward", (dy, x, "elu", [0.5])),
        ("cast", (x, torch.bfloat16)),
        ("batch_norm", (x, weight, bias, None, None, 1e-5, True)),
        ("batch_norm", (x, weight, bias, mean, var, 1e-5, False)),
        ("batch_norm_backward", (dy, x, weight, bias, mean, var, 1e-5, True, True)),
    ]
    assert {name for name, _ in calls} == set(torch.ops.halfwise)
    for name, arguments in calls:
        torch.library.opcheck(getattr(torch.ops.halfwise, name), arguments)
