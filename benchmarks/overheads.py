"""Time what a session spends outside its kernels, and how it uses threads.

    python benchmarks/overheads.py MODELS_DIR [DECODER.onnx]

MODELS_DIR is what real_models.py wrote. DECODER.onnx is a language model with its cache, as
`optimum-cli export onnx --task text-generation-with-past` writes it. Sessions that are compared take turns,
run by run.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterable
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


def first_and_second(
    session: halfwise.Session, shapes: Iterable[dict[str, np.ndarray]]
) -> list[tuple[float, float]]:
    """The time of the first run with each of some new shapes, and that of the second."""
    runs = (partial(session.run, None, feeds) for feeds in shapes)
    return [(milliseconds(run), milliseconds(run)) for run in runs]


def planning(times: list[tuple[float, float]]) -> float:
    return statistics.median(first - second for first, second in times)


def new_lengths(model: Path) -> None:
    """A session keeps 32 plans, so each round of 48 shapes finds none of its own."""
    session, tokens = halfwise.Session(model / "model.onnx"), first_row(model)
    shapes = [
        {name: np.resize(value, (1, length)) for name, value in tokens.items()} for length in range(7, 55)
    ]
    rounds = [first_and_second(session, shapes) for _ in range(16)]
    for lengths in (range(7, 13), range(13, 31)):
        times = [each[length - 7] for each in rounds[1:] for length in lengths]
        ratio = statistics.median(first / second for first, second in times)
        span = f"{lengths[0]} to {lengths[-1]} tokens"
        print(f"{model.name}, a new length of {span}: {planning(times):.3f} ms, ratio {ratio:.3f}")


def new_tokens(decoder: Path) -> None:
    session = halfwise.Session(decoder, guard="off")

    def feeds(past: int) -> dict[str, np.ndarray]:
        known = {"input_ids": [[42]], "attention_mask": [[1] * (past + 1)], "position_ids": [[past]]}
        return {
            it.name: np.array(known[it.name])
            if it.name in known
            else np.ones((1, it.shape[1], past, it.shape[3]), np.float32)
            for it in session.get_inputs()
        }

    times = first_and_second(session, map(feeds, range(32, 232)))
    token = statistics.median(second for _, second in times)
    print(f"decoder: {token:.1f} ms a token, planning {planning(times):.2f} ms")


def main() -> None:
    models = Path(sys.argv[1])
    options(models / "resnet50")
    for nodes in (1_000, 10_000):
        model = chain(nodes)
        load = min(milliseconds(partial(halfwise.Session, model)) for _ in range(3))
        shapes = [{"x0": np.ones((rows, 16), np.float32)} for rows in range(2, 12)]
        first, *later = first_and_second(halfwise.Session(model, guard="off"), shapes)
        shapes_cost = f"first shape {planning([first]):.1f} ms, later ones {planning(later):.1f} ms"
        print(f"{nodes} nodes: loading {load:.1f} ms, {shapes_cost}")
    for name in ("minilm", "flan_t5_encoder"):
        new_lengths(models / name)
    for decoder in sys.argv[2:]:
        new_tokens(Path(decoder))


if __name__ == "__main__":
    main()
