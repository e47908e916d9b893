"""Sessions and the command on a GPU."""

import json
import os
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import halfwise
from support.decoders import FORMS, decoder, steps
from support.default_cases import TOLERANCE, Net, distance, scaler_folded_into_the_weights
from support.hard_models import CASES, build
from support.judge import assert_close
from support.models import assert_same, microsoft, ml, model, node, normal, unguarded, with_ballast
from support.packed import layer
from tensors import OnGpu

FEEDS = {"x": normal(2, 8, 5, 5), "z": normal(2, 8, 5, 5)[::-1]}
NODES = [
    node("Conv", "x w", "c", pads=[1] * 4),
    node("Add", "c z", "s"),
    node("Relu", "s", "r"),
    node("Tan", "z", "t"),
]
MODEL = model(NODES, FEEDS, {"w": normal(8, 8, 3, 3) / 8}, "r t")


def on_gpu(feeds):
    return {name: OnGpu(value) for name, value in feeds.items()}


def command(*arguments, **environment):
    arguments = [sys.executable, "-m", "halfwise", *map(str, arguments)]
    return subprocess.run(arguments, capture_output=True, text=True, env=os.environ | environment)


@pytest.fixture
def model_file(tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    np.savez(tmp_path / "input.npz", **FEEDS)
    return tmp_path / "model.onnx"


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("f16", 5e-3), ("bf16", 4e-2), ("f32", 1e-5), ("exact", 1e-5)]
)
def test_feeds_and_outputs_may_be_on_either_side(precision, tolerance):
    session = pickle.loads(pickle.dumps(unguarded(MODEL, precision, device="cuda")))
    expected = session.run(None, FEEDS)
    assert_close(halfwise.Session(MODEL, "f32").run(None, FEEDS), expected, tolerance)
    for feeds in on_gpu(FEEDS), FEEDS | {"z": OnGpu(FEEDS["z"])}:
        assert_same([tensor.array for tensor in session.run(["t", "r"], feeds)], expected[::-1], 0, 0)
    for feeds in FEEDS, on_gpu(FEEDS):
        arrays = [np.empty((5, 5, 8, 2), np.float32).T for _ in expected]
        out = [OnGpu(arrays[0]), arrays[1]]
        assert [id(it) for it in session.run(None, feeds, out=out)] == [id(it) for it in out]
        assert_same(arrays, expected, 0, 0)
    assert isinstance(session.run(None, FEEDS, out=[OnGpu(arrays[0]), None])[1], np.ndarray)


def test_threads_share_a_session():
    session = halfwise.Session(MODEL, device="cuda:1")
    feeds = [{name: value[:, :, :side] for name, value in FEEDS.items()} for side in (1, 3, 5)] * 4
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda each: session.run(None, each), feeds))
    assert_same(results, [session.run(None, each) for each in feeds], 0, 0)


@pytest.mark.parametrize("name", CASES)
def test_a_hard_model_runs_as_well_as_on_the_cpu(name, tmp_path):
    source, feeds, _ = build(name, tmp_path)
    source = with_ballast(onnx.load(source))
    expected = halfwise.Session(source, "f32").run(None, feeds)
    sessions = [halfwise.Session(source, device=device) for device in ("cpu", "cuda")]
    with warnings.catch_warnings(action="ignore", category=halfwise.PrecisionWarning):
        on_cpu, on_cuda = sessions[0].run(None, feeds), sessions[1].run(None, on_gpu(feeds))
    # The two round different values, and so may promote different nodes. Both must end up right.
    for exact, near, tensor in zip(expected, on_cpu, on_cuda, strict=True):
        distance = [np.linalg.norm(np.float64(it) - exact) for it in (tensor.array, near)]
        assert max(distance) <= 5e-3 * np.linalg.norm(exact)


def test_the_guard_repairs_and_raises(count_of):
    feeds = {"x": np.full((2, 256), 300, np.float32)}
    nodes = [node("MatMul", "x w", "p", name="big"), node("MatMul", "p v", name="small")]
    proto = model(
        nodes,
        feeds,
        {"w": np.full((256, 256), 300 / 32, np.float32), "v": np.full((256, 256), 2**-15 * 4, np.float32)},
    )
    with pytest.raises(halfwise.HalfOverflowError, match="big"):
        halfwise.Session(proto, device="cuda", guard="raise").run(None, on_gpu(feeds))
    assert np.isinf(halfwise.Session(proto, device="cuda", guard="off").run(None, feeds)[0]).all()

    session, x = halfwise.Session(proto, device="cuda"), OnGpu(feeds["x"])
    with pytest.warns(halfwise.OverflowWarning, match="big"):
        session.run(None, {"x": x}, out=[x])
    assert ("big" in session.promoted, x.array[0, 0]) == (True, 22500)
    session.run(None, {"x": x})
    assert count_of("graphs", lambda: session.run(None, {"x": x})) == 1


@pytest.mark.parametrize("place", [dict, on_gpu])
def test_unlike_inputs_are_checked_and_a_miss_is_repaired(place):
    case = scaler_folded_into_the_weights(Net())
    raw = {"x": case.runs[0]["x"][:2]}
    session, expected = (
        halfwise.Session(case.model, device="cuda"),
        halfwise.Session(case.model, "f32").run(None, raw),
    )
    for step in range(5):
        session.run(None, place({"x": np.roll(raw["x"], step) - 990}))
    with pytest.warns(halfwise.PrecisionWarning, match="beyond the tolerance"):
        results = [session.run(None, place(raw))[0] for _ in range(2)]
    first, second = (distance(getattr(it, "array", it), expected[0]) for it in results)
    assert (first < 1e-6, 1e-5 < second < TOLERANCE, session.promoted) == (True, True, ["Gemm_0"])


def test_a_model_that_was_verified_on_the_cpu_is_checked_on_the_gpu(tmp_path):
    """Each filter sums to zero, and so ignores the input's offset, until a scale is folded into it."""
    net = Net()
    taps, x = net.rng.integers(-9, 10, (2, 16, 16, 3, 1)), 1000.0 + net.rng.integers(-2, 3, (1, 16, 6, 6))
    sums = net.Conv("x", np.concatenate([*taps, -taps.sum(0)], axis=3) / 16)
    y = net.BatchNormalization(sums, 0.5 + net.rng.random(16), np.zeros(16), np.zeros(16), np.ones(16))
    case, converted = net.case(net.MaxPool(net.Relu(y), kernel_shape=[2, 2]), x), tmp_path / "half.onnx"
    (feeds,) = case.runs
    halfwise.convert(case.model, converted, feeds, force_half=["*"], require_verified=True)
    (exact,) = halfwise.Session(case.model, "f32").run(None, feeds)
    session = halfwise.Session(converted, device="cuda")
    with pytest.warns(halfwise.PrecisionWarning, match="beyond the tolerance"):
        results = [session.run(None, feeds)[0] for _ in range(2)]
    assert max(distance(result, exact) for result in results) < TOLERANCE


def test_wrong_tensors_are_refused():
    session = halfwise.Session(MODEL, device="cuda")
    with pytest.raises(TypeError, match="on cuda:0, but the session's device is cpu"):
        halfwise.Session(MODEL).run(None, on_gpu(FEEDS))
    with pytest.raises(TypeError, match="on cuda:1, but the session's device is cuda:0"):
        session.run(None, on_gpu(FEEDS) | {"z": OnGpu(FEEDS["z"], device=1)})
    with pytest.raises(ValueError, match='input "z" is missing'):
        session.run(None, {"x": OnGpu(FEEDS["x"])})
    with pytest.raises(TypeError, match="but was given float16"):
        session.run(None, on_gpu(FEEDS | {"x": FEEDS["x"].astype(np.float16)}))
    with pytest.raises(ValueError, match="out for 'r' has shape"):
        session.run(["r"], on_gpu(FEEDS), out=[OnGpu(normal(3))])
    with pytest.raises(ValueError, match="cpu, cuda or cuda:N"):
        halfwise.Session(MODEL, device="gpu")
    with pytest.raises(halfwise.DeviceError, match="too old"):
        halfwise.Session(MODEL, device="cuda:2")


def test_the_command_says_where_each_step_ran(model_file):
    inputs = model_file, model_file.with_name("input.npz"), "--device", "cuda:1"
    lines = command("run", *inputs, "--profile").stdout.splitlines()
    assert ["Tan" in line for line in lines if "(on the CPU)" in line] == [True]
    timing = json.loads(command("bench", *inputs, "--json").stdout)
    assert (timing["device"], timing["gpu"]) == ("cuda:1", "Reversed Test GPU")


@pytest.mark.parametrize(
    ("missing", "message"),
    [
        ("libcuda.so.1", "no NVIDIA driver was found (libcuda.so.1 cannot be loaded); install one"),
        ("libnvrtc.so.13", "NVRTC (libnvrtc.so.13) was not found; add its folder"),
        ("libcublasLt.so.13", "cuBLASLt (libcublasLt.so.13) was not found; add its folder"),
        ("libcudnn.so.9", "cuDNN 9 (libcudnn.so.9) was not found; add its folder"),
    ],
)
def test_a_missing_library_is_one_line_and_no_result(missing, message, model_file, device_folder, tmp_path):
    if missing == "libcuda.so.1" and Path("/proc/driver/nvidia").exists():
        pytest.skip("this machine has a real driver")
    for library in device_folder.glob("lib*.so.*"):
        if library.name != missing:
            (tmp_path / library.name).symlink_to(library)
    result = command(
        "run", model_file, tmp_path / "input.npz", "--device", "cuda", HALFWISE_CUDA_PATH=str(tmp_path)
    )
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith(f"error: cuda:0: {message}")
    assert result.stderr.count("\n") == 1


def test_packed_weights_stay_on_the_cpu():
    product, constants, exact = layer(64, 40, bias=True)
    feeds = {"x": normal(3, 64)}
    proto = model([node("Relu", "x", "r"), product, node("Relu", "y", "out")], feeds, constants)
    proto.graph.node[1].input[0] = "r"
    (result,) = unguarded(proto, "f16", device="cuda").run(None, feeds)
    assert_close([np.maximum(exact(np.maximum(feeds["x"], 0)), 0)], [result], 2e-3)


@pytest.mark.parametrize("precision", ["f16", "f32"])
def test_fused_operators_lead_to_labels_and_maps(precision):
    classes = {"classlabels_strings": ["a", "b", "c"]}
    nodes = [
        microsoft("FusedConv", "x w _ z", "c", pads=[1] * 4, activation="Relu"),
        node("Flatten", "c", "rows"),
        microsoft("FusedMatMul", "rows square", "m", alpha=0.1, transB=1),
        microsoft("SkipSimplifiedLayerNormalization", "m rows g", "n _ _ sum"),
        ml("LinearClassifier", "n", "label scores", coefficients=normal(600), **classes),
        ml("ZipMap", "scores", "maps", **classes),
    ]
    constants = {"w": normal(8, 8, 3, 3) / 8, "square": normal(200, 200), "g": normal(200) / 20}
    proto = model(nodes, FEEDS, constants, "label maps sum")
    label, maps, total = unguarded(proto, precision, device="cuda").run(None, on_gpu(FEEDS))
    expected = unguarded(proto, "f32").run(None, FEEDS)
    assert_same([label, maps], expected[:2], 5e-3, 5e-3)
    assert_close(expected[2:], [total.array], 2e-3)


@pytest.mark.parametrize("form", FORMS)
def test_a_decoder_as_a_stream(form):
    proto, counts = decoder(form), [5, 1, 1]
    ours, reference = unguarded(proto, "f16", device="cuda").stream(), halfwise.Session(proto, "f32").stream()
    for feeds in steps(counts, batch=2):
        assert distance(ours.run(None, feeds)[0], reference.run(None, feeds)[0]) < TOLERANCE


@pytest.mark.parametrize("mask", [normal(3, 5), normal(2, 1, 3, 5) > 0.5])
def test_the_attention_operator(mask):
    feeds = {"q": normal(2, 3, 16), "k": normal(2, 5, 8), "v": normal(2, 5, 6), "mask": mask}
    proto = model(
        [node("Attention", "q k v mask", q_num_heads=4, kv_num_heads=2, softcap=3.0)], feeds, opset=23
    )
    assert_same(*(unguarded(proto, "f32", device=it).run(None, feeds) for it in ("cuda", "cpu")))
