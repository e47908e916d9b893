"""The provider under what servers do: overlapping runs, bound buffers, deadlines and many sessions."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from support.default_cases import TOLERANCE, distance
from support.memory import resident_mb
from support.models import graph, model, node, normal, run_onnxruntime
from support.provider import WIDTH, X, layers, provided

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def test_overlapping_runs_give_what_single_ones_do():
    session, inputs = provided(layers()), [{"x": normal(rows, WIDTH)} for rows in range(1, 9)] * 25
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda feeds: session.run(None, feeds), inputs))
    assert all(map(np.array_equal, results, (session.run(None, feeds) for feeds in inputs)))


@pytest.mark.parametrize("offset", [0, 1])
def test_one_buffer_of_any_alignment_may_be_bound_as_input_and_output(offset):
    session, buffer = (
        provided(layers()),
        np.zeros(X.nbytes + 1, np.uint8)[offset:][: X.nbytes].view(np.float32),
    )
    buffer[:], binding = X.ravel(), session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, X.shape, buffer.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, X.shape, buffer.ctypes.data)
    session.run_with_iobinding(binding)
    assert distance(buffer.reshape(X.shape), run_onnxruntime(layers(), {"x": X})[0]) < TOLERANCE


def test_terminating_stops_an_endless_loop_and_leaves_the_session_usable():
    carried = {"i": np.array(0), "more": np.array(True), "a": X}
    body = graph([node("Identity", "more", "again"), node("Neg", "a", "b")], carried, outputs="again b")
    proto = model([node("Loop", "count go x", body=body)], {"count": np.array(0), "x": X}, {"go": True})
    session, options = provided(proto), onnxruntime.RunOptions()
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(Exception, match="terminate flag"):
        session.run(None, {"count": np.array(1 << 62), "x": X}, options)
    assert np.array_equal(session.run(None, {"count": np.array(3), "x": X})[0], -X)


@on_linux
def test_a_thousand_sessions_leave_nothing_behind(tmp_path):
    onnx.save(layers(), tmp_path / "model.onnx")

    def use(count):
        for _ in range(count):
            provided(tmp_path / "model.onnx", intra_op_num_threads=1).run(None, {"x": X})
        maps = Path("/proc/self/maps").read_text().count("(deleted)")
        return resident_mb(), len(list(Path("/proc/self/fd").iterdir())), maps

    (before, *handles), (after, *later_handles) = use(50), use(1000)
    assert (after - before < 5, later_handles) == (True, handles)
