"""Time half-precision operators in PyTorch and halfwise, beside a plain copy.

    python benchmarks/op_peers.py [--threads 2] [--dtype float16] [--batch 32] [--only 'bn_*']

The tensor is ResNet-50's largest, (batch, 256, 56, 56). `copy` is the time a plain copy
needs to move as many bytes as the operator must read and write.
Prints one JSON object: operator -> milliseconds per engine. Needs PyTorch and glibc.
"""

import argparse
import ctypes
import fnmatch
import json
import statistics
import time
from collections.abc import Callable

import ml_dtypes
import numpy as np
import torch
import torch.nn.functional as F

import halfwise
from halfwise import ops

Cases = dict[str, Callable[[], object]]
# Half-precision tensors read plus written; a float32 tensor counts twice.
TRAFFIC = {"cast_down": 3, "cast_up": 3, "bn_train": 3, "bn_backward": 5}
ROUNDS = 4  # the engines take turns, and each keeps its best round


def keep_freed_memory() -> None:
    """Stop glibc returning big blocks to the kernel, so no engine is timed on page faults."""
    trim_threshold, mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(mmap_max, 0)
    libc.mallopt(trim_threshold, 2**31 - 1)


def median_ms(call: Callable[[], object], seconds: float = 0.2) -> float:
    call()
    times: list[float] = []
    while len(times) < 5 or sum(times) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    time.sleep(0.05)  # lets this engine's spinning threads park before the next one runs
    return round(statistics.median(times) * 1e3, 2)


def torch_cases(wide: torch.Tensor, dtype: torch.dtype) -> Cases:
    """PyTorch at its best: it writes into a warm buffer wherever it offers one."""
    x, y, wide_out = wide.to(dtype), wide.to(dtype), wide.clone()
    aten = torch.ops.aten
    cases: Cases = {
        "cast_down": lambda: y.copy_(wide),
        "cast_up": lambda: wide_out.copy_(x),
        "relu": lambda: torch.clamp_min(x, 0, out=y),
        "sigmoid": lambda: torch.sigmoid(x, out=y),
        "tanh": lambda: torch.tanh(x, out=y),
        "gelu": lambda: aten.gelu.out(x, out=y),
        "silu": lambda: aten.silu.out(x, out=y),
    }
    one, zero = torch.ones(x.shape[1]), torch.zeros(x.shape[1])
    for layout, form in [("nchw", torch.contiguous_format), ("nhwc", torch.channels_last)]:
        v = x.contiguous(memory_format=form)
        dy = v.flip(0).contiguous(memory_format=form)
        cases[f"bn_infer {layout}"] = lambda v=v: F.batch_norm(v, zero, one, one, zero)
        cases[f"bn_train {layout}"] = lambda v=v: F.batch_norm(v, None, None, one, zero, training=True)
        cases[f"bn_backward {layout}"] = lambda v=v, dy=dy: aten.native_batch_norm_backward(
            dy, v, one, None, None, zero, one, True, 1e-5, [True] * 3
        )
    return cases


def halfwise_cases(wide: np.ndarray, dtype: type) -> Cases:
    x, y, wide_out = wide.astype(dtype), wide.astype(dtype), wide.copy()
    cases: Cases = {
        "cast_down": lambda: ops.cast(wide, dtype, out=y),
        "cast_up": lambda: ops.cast(x, np.float32, out=wide_out),
    }
    for name in ("relu", "sigmoid", "tanh", "gelu", "silu"):
        cases[name] = lambda name=name: getattr(ops, name)(x, out=y)
    one, zero = np.ones(x.shape[1], np.float32), np.zeros(x.shape[1], np.float32)
    for layout, axis, v in [("nchw", 1, x), ("nhwc", -1, np.ascontiguousarray(x.transpose(0, 2, 3, 1)))]:
        dy = v[::-1].copy()
        cases[f"bn_infer {layout}"] = lambda v=v, a=axis: ops.batch_norm(v, one, zero, zero, one, axis=a)
        cases[f"bn_train {layout}"] = lambda v=v, a=axis: ops.batch_norm_train(v, one, zero, axis=a)
        cases[f"bn_backward {layout}"] = lambda v=v, dy=dy, a=axis: ops.batch_norm_backward(
            dy, v, one, zero, one, axis=a
        )
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--dtype", choices=["float16", "bfloat16"], default="float16")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--only", default="*", help="a glob of the rows to time")
    args = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(args.threads)
    halfwise.set_num_threads(args.threads)
    torch.manual_seed(0)
    wide = torch.randn(args.batch, 256, 56, 56)
    dtype = np.float16 if args.dtype == "float16" else ml_dtypes.bfloat16
    engines = {
        "torch": torch_cases(wide, getattr(torch, args.dtype)),
        "halfwise": halfwise_cases(wide.numpy(), dtype),
    }
    source, target = wide.half(), wide.half()
    copy_ms = min(median_ms(lambda: target.copy_(source)) for _ in range(ROUNDS))
    table = {}
    for name in fnmatch.filter(engines["torch"], args.only):
        rounds = [
            {engine: median_ms(cases[name]) for engine, cases in engines.items()} for _ in range(ROUNDS)
        ]
        table[name] = {"copy": round(copy_ms * TRAFFIC.get(name.split()[0], 2) / 2, 2)}
        table[name] |= {engine: min(r[engine] for r in rounds) for engine in engines}
    print(json.dumps(table))


if __name__ == "__main__":
    main()
