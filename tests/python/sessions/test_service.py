"""One session under load. SOAK_RUNS and SOAK_FORKS set how long."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import halfwise
from support.default_cases import TOLERANCE, Net, distance, scaler_folded_into_the_weights
from support.memory import resident_mb
from support.models import model, node, normal, run_onnxruntime

RUNS = int(os.environ.get("SOAK_RUNS", 1000))
FORKS = int(os.environ.get("SOAK_FORKS", 100))
# More than a session keeps plans for.
SHAPES = [(1 + index % 3, 3, 6 + index % 11, 5 + index % 13) for index in range(100)]


def feeds(shape, column=0):
    return {"x": normal(*shape), "column": np.int64([column])}


@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
def test_eight_threads_share_a_session_through_changing_shapes_and_errors():
    nodes = [
        node("Conv", "x filters", "a", pads=[1] * 4),
        node("Relu", "a", "b"),
        node("MaxPool", "b", "c", kernel_shape=[2, 2]),
        node("Transpose", "c", "d", perm=[0, 2, 3, 1]),
        node("MatMul", "d weights", "f"),
        node("MatMul", "f more", "e"),
        node("Gather", "e column", "y", axis=3),
    ]
    constants = {"filters": normal(16, 3, 3, 3), "weights": normal(16, 256), "more": normal(256, 256)}
    proto = model(nodes, feeds(SHAPES[0]), constants, outputs="e y")
    alone, shared = (halfwise.Session(proto, threads=threads) for threads in (1, 2))
    expected = [alone.run(None, feeds(shape))[0] for shape in SHAPES]
    for shape, result in zip(SHAPES[::10], expected[::10], strict=True):
        reference = run_onnxruntime(proto, feeds(shape))[0]
        assert np.linalg.norm(result - reference) < 5e-3 * np.linalg.norm(reference)

    def serve(seed, runs):
        for count, case in enumerate(np.random.default_rng(seed).integers(len(SHAPES), size=runs)):
            if count % 10 == 0:
                with pytest.raises(halfwise.RunError, match="index 256 is out of range"):
                    shared.run(None, feeds(SHAPES[case], column=256))
            assert shared.run(None, feeds(SHAPES[case]))[0].tobytes() == expected[case].tobytes()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, range(8), [50] * 8))
        warm = resident_mb()
        list(pool.map(serve, range(8, 16), [RUNS // 8] * 8))
        end = resident_mb()
    print(f"{RUNS} runs: {warm:.1f} MB before, {end:.1f} MB after")
    assert end - warm < 4


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork", "ignore::halfwise.PrecisionWarning")
def test_no_child_hangs_whatever_the_other_threads_were_doing():
    case = scaler_folded_into_the_weights(Net())
    raw, stopping = case.runs[0]["x"], threading.Event()
    expected = halfwise.Session(case.model, "f32").run(None, {"x": raw})[0]
    sessions = [halfwise.Session(case.model)]

    def serve(seed):
        """Opens, plans, checks, repairs and runs."""
        rng = np.random.default_rng(seed)
        while not stopping.is_set():
            if rng.random() < 0.01:
                sessions[0] = halfwise.Session(case.model)
            sessions[0].run(
                None, {"x": raw[: rng.integers(1, 17)] - rng.choice([0, 990], p=[0.05, 0.95]).item()}
            )

    def fork():
        if child := os.fork():
            return os.waitpid(child, 0)[1]
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            os._exit(distance(sessions[0].run(None, {"x": raw})[0], expected) > TOLERANCE)
        finally:
            os._exit(2)

    with ThreadPoolExecutor(3) as pool:
        servers = [pool.submit(serve, seed) for seed in range(3)]
        try:
            assert not any(fork() for _ in range(FORKS))
        finally:
            stopping.set()
        assert [server.result() for server in servers] == [None] * 3
