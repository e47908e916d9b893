"""The parts that compare halfwise with PyTorch."""

import copy
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import torch
from common import attempt, shared_folder
from torch import Tensor, nn
from with_numpy import TOLERANCES, case, error

import halfwise
from halfwise import ops

NETWORKS = ["resnet50", "vgg16_bn"]
# The speed-up over eager PyTorch that is wanted at each batch size, and the share of a copy's bandwidth.
SPEED_UPS = {1: 2.0, 64: 1.3}
BANDWIDTH = 0.85


def tensors() -> None:
    """Work on PyTorch's tensors, between its own work on a stream that is not the default."""
    close = torch.testing.assert_close
    for dtype in torch.float16, torch.bfloat16, torch.float32:
        with attempt(f"the operators in {dtype}"), torch.cuda.stream(torch.cuda.Stream()):
            x = torch.randn(32, 64, 28, 28, device="cuda").to(dtype, memory_format=torch.channels_last)
            scale, bias, mean, var = torch.rand(4, 64, device="cuda") + 0.5
            # In float32, PyTorch's own statistics can be further off than the tolerance.
            exact = partial(nn.functional.batch_norm, x.double(), weight=scale.double(), bias=bias.double())
            close(ops.relu(x * 2) + 1, (x * 2).relu() + 1)
            close(ops.cast(x[:, ::2], torch.float16), x[:, ::2].half())
            close(ops.add(x, x[0, :, :1]), x + x[0, :, :1])
            close(ops.batch_norm(x, scale, bias, mean, var), exact(mean.double(), var.double()).to(dtype))
            close(ops.batch_norm_train(x, scale, bias)[0], exact(None, None, training=True).to(dtype))
    with attempt("a negated view is read for its values, and a tensor with a gradient is refused"):
        x = torch.randn(9, device="cuda")
        close(ops.relu(torch._neg_view(x)), (-x).relu())
        with suppress(TypeError):
            raise AssertionError(ops.relu(x.requires_grad_()))
    with attempt("a session"), torch.cuda.stream(torch.cuda.Stream()):
        model, feeds = case("transformer")
        session, ids = halfwise.Session(model, device="cuda"), torch.from_numpy(feeds["x"])
        expected = run(session, ids)
        for _ in range(3):
            close(run(session, ids.cuda() + 1 - 1).cpu(), expected)


@cache
def network(name: str) -> tuple[nn.Module, Path]:
    """A network with random weights and statistics that fit them, and its folder."""
    # The other parts do without timm.
    import timm
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    net, folder = timm.create_model(name, pretrained=False), shared_folder() / name
    with torch.no_grad():
        for norm in (module for module in net.modules() if isinstance(module, nn.BatchNorm2d)):
            norm.momentum = None
            # As they start, these shut a residual branch, and make a plain stack magnify rounding.
            nn.init.uniform_(norm.weight, 0.2, 0.4)
            nn.init.uniform_(norm.bias, 0.5, 1.0)
        net.train()(torch.randn(4, 3, 224, 224))
    save_for_hf(net.eval(), folder, safe_serialization=True)
    return net, folder


def run(session: halfwise.Session, x: Tensor) -> Tensor:
    return torch.as_tensor(session.run(None, {session.get_inputs()[0].name: x})[0])


def networks() -> None:
    """A random network magnifies rounding, so the GPU may also have three times the CPU's own error."""
    with attempt("PyTorch finds the GPU"):
        print(f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")
        print(torch.cuda.get_device_name())
    for name in NETWORKS:
        net, folder = network(name)
        x = torch.randn(2, 3, 224, 224)
        with torch.no_grad():
            exact = net(x).numpy()
        for precision, tolerance in TOLERANCES.items():
            with attempt(f"{name} in {precision}, with no guard to correct it"):
                on_gpu, on_cpu = (
                    halfwise.Session(folder, precision, it, guard="off") for it in ("cuda", "cpu")
                )
                # The first run launches each kernel, the second records a graph, and the third replays it.
                results = [run(on_gpu, x), run(on_gpu, x.cuda()).cpu(), run(on_gpu, x.cuda()).cpu()]
                gpu, cpu = (error(y.numpy(), exact) for y in (results[0], run(on_cpu, x)))
                print(f"error {gpu:.1e} on the GPU and {cpu:.1e} on the CPU")
                assert gpu <= max(tolerance, 3 * cpu)
                assert all(torch.equal(y, results[0]) for y in results)


def milliseconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The median time of `work`, where the GPU is waited for after each `repeats` calls."""
    times = []
    for _ in range(60):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e3 / repeats)
    return statistics.median(times[10:])


def folded(net: nn.Module) -> nn.Module:
    net = copy.deepcopy(net)
    for parent in list(net.modules()):
        for (first, conv), (second, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, first, nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, second, nn.Identity())
    return net


def replay_milliseconds(work: Callable[[], object]) -> float:
    milliseconds(work)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return milliseconds(graph.replay)


def verdict(value: float, wanted: float) -> str:
    return f"{value:5.2f} ({'meets' if value >= wanted else 'MISSES'} {wanted})"


@torch.no_grad()
def benchmark() -> None:
    torch.backends.cudnn.benchmark = True
    print("Milliseconds. PyTorch has float16 channels-last input, and halfwise the model's float32 one.")
    print(f"{'':18}{'halfwise':>9}{'unguarded':>10}{'eager':>8}{'graphs':>8}  {'over eager':20}over graphs")
    for name in NETWORKS:
        with attempt(f"timing {name}"):
            time_network(name)
    with attempt("timing the operators"):
        bandwidths()


def time_network(name: str) -> None:
    net, folder = network(name)
    half = {"device": "cuda", "dtype": torch.float16, "memory_format": torch.channels_last}
    eager, fused = copy.deepcopy(net).to(**half), folded(net).to(**half)
    sessions = [halfwise.Session(folder, device="cuda", guard=guard) for guard in ("repair", "off")]
    for batch, wanted in SPEED_UPS.items():
        x = torch.randn(batch, 3, 224, 224, device="cuda")
        ours, unguarded = (milliseconds(partial(run, session, x)) for session in sessions)
        plain, graphs = (
            milliseconds(partial(eager, x.to(**half))),
            replay_milliseconds(partial(fused, x.to(**half))),
        )
        times = f"{ours:9.3f}{unguarded:10.3f}{plain:8.3f}{graphs:8.3f}"
        ratios = f"{verdict(plain / ours, wanted):20}{verdict(graphs / ours, 1.0)}"
        print(f"{name:9}batch {batch:<3}{times}  {ratios}  {len(sessions[0].promoted)} nodes promoted")
    # An input that is unlike the others is checked.
    start = time.perf_counter()
    run(sessions[0], x * 0.4)
    print(f"{name:9}batch {batch:<3}{(time.perf_counter() - start) * 1e3:9.0f} for a run that is checked")


def bandwidths() -> None:
    wide = torch.randn(128, 256, 64, 64, device="cuda").contiguous(memory_format=torch.channels_last)
    x, y, parameters = wide.half(), wide.half(), torch.rand(4, 256, device="cuda")
    cases = [
        ("device copy", partial(y.copy_, x), 4),
        ("cast to float16", partial(ops.cast, wide, torch.float16, out=y), 6),
        ("cast to float32", partial(ops.cast, x, torch.float32, out=wide), 6),
        ("relu", partial(ops.relu, x, out=y), 4),
        ("batch norm", partial(ops.batch_norm, x, *parameters, out=y), 4),
    ]
    rates = [size * x.numel() / milliseconds(work, repeats=20) / 1e6 for _, work, size in cases]
    for (name, *_), rate in zip(cases, rates, strict=True):
        print(f"{name:18}{rate:7.0f} GB/s  {verdict(rate / rates[0], BANDWIDTH)}")
