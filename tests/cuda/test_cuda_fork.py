"""CUDA does not survive a fork. The test device ends any child that calls it."""

import gc
import os
import signal
import threading
import traceback

import numpy as np
import pytest

import halfwise
from halfwise import ops
from networks import NETWORKS
from support.decoders import FORMS, decoder, steps
from support.default_cases import Net
from tensors import OnGpu

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def status_of_child(work):
    if child := os.fork():
        return os.waitpid(child, 0)[1]
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def test_a_child_is_told_to_spawn_even_while_its_parent_runs():
    case, (first, second) = NETWORKS["resnet18"](Net()), steps([2, 1])
    x, stopping = case.runs[0]["x"], threading.Event()
    busy = halfwise.Session(case.model, device="cuda")
    held = {
        "session": halfwise.Session(case.model, device="cuda"),
        "stream": halfwise.Session(decoder(next(iter(FORMS))), device="cuda").stream(),
    }
    expected = [held["session"].run(None, {"x": x})[0] for _ in range(3)][-1]
    held["stream"].run(None, first)

    def in_child():
        for use in [
            lambda: busy.run(None, {"x": x}),
            lambda: held["session"].run(None, {"x": x[:1]}),
            lambda: held["session"].run(None, {"x": OnGpu(x)}),
            lambda: held["stream"].run(None, second),
            lambda: ops.relu(OnGpu(x)),
            lambda: halfwise.Session(case.model, device="cuda:1"),
        ]:
            with pytest.raises(
                (halfwise.RunError, halfwise.DeviceError), match=r'was forked.*"spawn" start method'
            ):
                use()
        held.clear()
        gc.collect()
        assert np.allclose(halfwise.Session(case.model).run(None, {"x": x})[0], expected, atol=1e-2)

    def serve():
        while not stopping.is_set():
            busy.run(None, {"x": x})

    (server := threading.Thread(target=serve)).start()
    try:
        assert [status_of_child(in_child) for _ in range(2)] == [0, 0]
    finally:
        stopping.set()
        server.join()
    assert (held["session"].run(None, {"x": x})[0] == expected).all()
