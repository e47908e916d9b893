"""Time what a session spends outside its kernels, and how it uses threads.

    python benchmarks/overheads.py MODELS_DIR

MODELS_DIR is what real_models.py wrote. Sessions that are compared take turns, run by run.
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import halfwise


def milliseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e3


def first_row(model: Path) -> dict[str, np.ndarray]:
    return {name: value[:1] for name, value in np.load(model / "test.npz").items()}


def options(model: Path) -> None:
    variants: dict[str, dict] = {
        "2 threads": {"threads": 2},
        "2 threads, no guard": {"threads": 2, "guard": "off"},
        "1 thread": {"threads": 1},
        "16 threads": {"threads": 16},
    }
    sessions = {name: halfwise.Session(model / "model.onnx", **given) for name, given in variants.items()}
    feeds = first_row(model)
    rounds = [
        {name: milliseconds(partial(each.run, None, feeds)) for name, each in sessions.items()}
        for _ in range(60)
    ]
    for name in variants:
        ratio = statistics.median(times[name] / times["2 threads"] for times in rounds)
        median = statistics.median(times[name] for times in rounds)
        print(f"{model.name}, {name}: {median:.1f} ms, ratio {ratio:.3f}")
    time.sleep(0.01)
    start = time.process_time()
    time.sleep(1)
    print(f"idle for a second: {(time.process_time() - start) * 1e3:.2f} ms of CPU")


def chain(nodes: int) -> bytes:
    """Residual blocks of five nodes, with a free batch axis."""
    body, weights = [], [numpy_helper.from_array(np.full(16, 0.01, np.float32), "bias")]
    for block in range(nodes // 5):
        x, y = f"x{block}", f"x{block + 1}"
        weights.append(numpy_helper.from_array(np.eye(16, dtype=np.float32) / 100, f"w{block}"))
        body += [
            helper.make_node("MatMul", [x, f"w{block}"], [f"{y}.product"]),
            helper.make_node("Add", [f"{y}.product", "bias"], [f"{y}.biased"]),
            helper.make_node("Tanh", [f"{y}.biased"], [f"{y}.update"]),
            helper.make_node("Add", [f"{y}.update", x], [f"{y}.sum"]),
            helper.make_node("Softmax", [f"{y}.sum"], [y]),
        ]
    first, last = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 16]) for name in ("x0", y))
    graph = helper.make_graph(body, "chain", [first], [last], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


def planning(session: halfwise.Session, shapes: list[dict[str, np.ndarray]]) -> float:
    """How much longer the first run with new shapes takes than the second."""
    runs = [partial(session.run, None, feeds) for feeds in shapes]
    return statistics.median(milliseconds(run) - milliseconds(run) for run in runs)


def main() -> None:
    models = Path(sys.argv[1])
    options(models / "resnet50")
    for nodes in (1_000, 10_000):
        model = chain(nodes)
        load = min(milliseconds(partial(halfwise.Session, model)) for _ in range(3))
        plan = planning(
            halfwise.Session(model), [{"x0": np.ones((rows, 16), np.float32)} for rows in range(1, 10)]
        )
        print(f"{nodes} nodes: loading {load:.1f} ms, planning {plan:.1f} ms")
    tokens = first_row(models / "minilm")
    lengths = [{name: value[:, :length] for name, value in tokens.items()} for length in range(8, 24)]
    print(f"minilm, a new length: {planning(halfwise.Session(models / 'minilm/model.onnx'), lengths):.1f} ms")


if __name__ == "__main__":
    main()
