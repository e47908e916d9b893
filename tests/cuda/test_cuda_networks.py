"""Networks of the common kinds run whole on a GPU."""

import onnx
import pytest

import halfwise
from networks import NETWORKS
from support.default_cases import TOLERANCE, Net, distance
from support.models import unguarded, with_ballast
from tensors import OnGpu, empty


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_is_right_and_has_no_step_on_the_cpu(name, count_of):
    case = NETWORKS[name](Net())
    session, (feeds,) = unguarded(onnx.load_from_string(case.model), "f16", device="cuda"), case.runs
    (exact,) = halfwise.Session(case.model, "f32").run(None, feeds)
    assert 1e-5 < distance(session.run(None, feeds)[0], exact) < TOLERANCE
    session.run(None, feeds)
    # A step on the CPU would wait for its inputs.
    assert count_of("waits", lambda: session.run(None, feeds)) == 1


@pytest.mark.parametrize("name", ["resnet18", "bert"])
def test_a_guarded_run_waits_once_wherever_its_tensors_are(name, count_of):
    case = NETWORKS[name](Net())
    session = halfwise.Session(with_ballast(onnx.load_from_string(case.model)), device="cuda")
    (on_host,) = case.runs
    (expected,) = session.run(None, on_host)
    on_gpu, out = {"x": OnGpu(on_host["x"])}, empty(expected.shape, expected.dtype, 0)
    for feeds, outs in (on_host, None), (on_gpu, None), (on_gpu, [out]):
        waits = [count_of("waits", lambda: session.run(None, feeds, out=outs)) for _ in range(4)]  # noqa: B023
        # A run that is due for a check fetches its inputs too.
        assert min(waits) == 1
    assert (out.array == expected).all()
