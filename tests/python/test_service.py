"""One session under load. SOAK_RUNS sets how long."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import halfwise
from models import model, node, normal, run_onnxruntime

RUNS = int(os.environ.get("SOAK_RUNS", 1000))
# More than a session keeps plans for.
SHAPES = [(1 + index % 3, 3, 6 + index % 11, 5 + index % 13) for index in range(100)]


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def feeds(shape, column=0):
    return {"x": normal(*shape), "column": np.int64([column])}


@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
def test_eight_threads_share_a_session_through_changing_shapes_and_errors():
    nodes = [
        node("Conv", "x filters", "a", pads=[1] * 4),
        node("Relu", "a", "b"),
        node("MaxPool", "b", "c", kernel_shape=[2, 2]),
        node("Transpose", "c", "d", perm=[0, 2, 3, 1]),
        node("MatMul", "d weights", "e"),
        node("Gather", "e column", "y", axis=3),
    ]
    constants = {"filters": normal(16, 3, 3, 3), "weights": normal(16, 8)}
    proto = model(nodes, feeds(SHAPES[0]), constants, outputs="e y")
    alone, shared = halfwise.Session(proto, threads=1), halfwise.Session(proto)
    expected = [alone.run(None, feeds(shape))[0] for shape in SHAPES]
    for shape, result in zip(SHAPES[::10], expected[::10], strict=True):
        reference = run_onnxruntime(proto, feeds(shape))[0]
        assert np.linalg.norm(result - reference) < 5e-3 * np.linalg.norm(reference)

    def serve(seed, runs):
        for count, case in enumerate(np.random.default_rng(seed).integers(len(SHAPES), size=runs)):
            if count % 10 == 0:
                with pytest.raises(halfwise.RunError, match="index 8 is out of range"):
                    shared.run(None, feeds(SHAPES[case], column=8))
            assert shared.run(None, feeds(SHAPES[case]))[0].tobytes() == expected[case].tobytes()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, range(8), [50] * 8))
        warm = resident_mb()
        list(pool.map(serve, range(8, 16), [RUNS // 8] * 8))
        end = resident_mb()
    print(f"{RUNS} runs: {warm:.1f} MB before, {end:.1f} MB after")
    assert end - warm < 4
