"""Which sessions get the provider, and with which options."""

import os
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from onnx import helper
from onnxruntime import InferenceSession, SessionOptions

import halfwise
import halfwise.onnxruntime
from support.provider import NAME, X, layers, provided

MODEL = layers().SerializeToString()
CPU = "CPUExecutionProvider"


@pytest.fixture
def enabled():
    halfwise.onnxruntime.enable(precision="bf16")
    yield
    halfwise.onnxruntime.disable()


@pytest.mark.usefixtures("enabled")
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"sess_options": SessionOptions(), "providers": [CPU], "provider_options": [{}]},
        {"providers": [(CPU, {"arena_extend_strategy": "kSameAsRequested"})]},
        {"providers": onnxruntime.get_available_providers()},
    ],
)
def test_it_reaches_sessions_however_a_library_makes_them(arguments):
    expected = halfwise.Session(MODEL, "bf16").run(None, {"x": X})
    for kind in [InferenceSession, type("Subclass", (InferenceSession,), {})]:
        assert np.array_equal(kind(MODEL, **arguments).run(None, {"x": X}), expected)


@pytest.mark.usefixtures("enabled")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_it_leaves_alone_a_session_that_wants_a_gpu_or_writes_a_model(tmp_path):
    assert NAME not in InferenceSession(MODEL, providers=["CUDAExecutionProvider", CPU]).get_providers()
    options = SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    assert InferenceSession(MODEL, options).get_providers() == [CPU]


@pytest.mark.usefixtures("enabled")
def test_options_that_were_added_count_for_more():
    expected = halfwise.Session(MODEL, "f32").run(None, {"x": X})
    assert np.array_equal(provided(MODEL, {"precision": "f32"}).run(None, {"x": X}), expected)


def test_disabling_restores_onnxruntime():
    options = SessionOptions()
    halfwise.onnxruntime.enable()
    session = InferenceSession(MODEL, options, [CPU])
    halfwise.onnxruntime.disable()
    assert session.get_providers() == [NAME, CPU]
    assert InferenceSession(MODEL).get_providers() == [CPU]
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precison": "f16"}, 'no option "precison"'),
        ({"precision": "f8"}, "f8"),
        ({"threads": -1}, 'threads is "-1"'),
        ({"tolerance": -1}, "tolerance"),
        ({"limits": {"size": 1}}, 'no limit "size"'),
    ],
)
def test_a_wrong_option_is_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        halfwise.onnxruntime.enable(**options)
    assert InferenceSession(MODEL).get_providers() == [CPU]


def in_a_new_process(code):
    return subprocess.run([sys.executable, "-c", code], input=MODEL, capture_output=True)


@pytest.mark.skipif(sys.platform != "linux" or os.cpu_count() < 2, reason="it counts threads in /proc")
@pytest.mark.parametrize("choose", ["halfwise.onnxruntime.add_to(options)", "halfwise.onnxruntime.enable()"])
def test_the_thread_count_is_the_sessions(choose):
    done = in_a_new_process(f"""
import os, sys, numpy, onnxruntime, halfwise.onnxruntime
model = sys.stdin.buffer.read()
for threads in (1, 2):
    options = onnxruntime.SessionOptions()
    {choose}
    options.intra_op_num_threads = threads
    before = len(os.listdir("/proc/self/task"))
    session = onnxruntime.InferenceSession(model, options)
    session.run(None, {{"x": numpy.ones((999, 256), "f")}})
    print(len(os.listdir("/proc/self/task")) - before)
""")
    # Beside the caller, each of the two has its own.
    assert done.stdout.split() == [b"0", b"2"], done.stderr


def test_an_old_onnxruntime_is_refused():
    done = in_a_new_process(
        "import onnxruntime; onnxruntime.__version__ = '1.9.0'; import halfwise.onnxruntime"
    )
    assert b"ImportError: halfwise.onnxruntime needs ONNX Runtime 1.24 or later, but 1.9.0" in done.stderr


def test_a_session_of_our_own_answers_as_onnxruntimes_does():
    proto = layers()
    proto.producer_name, proto.domain, proto.doc_string, proto.model_version = (
        "maker",
        "org.example",
        "café",
        -3,
    )
    proto.graph.doc_string = "two layers"
    helper.set_model_props(proto, {"character": "a\nb", "stride": "32"})
    ours, theirs = halfwise.Session(proto), InferenceSession(proto.SerializeToString())
    assert vars(ours.get_modelmeta()) == {
        name: getattr(theirs.get_modelmeta(), name) for name in vars(ours.get_modelmeta())
    }
    assert (ours.get_providers(), ours.get_provider_options()) == ([CPU], theirs.get_provider_options())
    options = onnxruntime.RunOptions()
    assert np.array_equal(ours.run(None, {"x": X}, options), ours.run(None, {"x": X}))
    options.terminate = True
    with pytest.raises(halfwise.RunError, match="terminate"):
        ours.run(None, {"x": X}, run_options=options)
