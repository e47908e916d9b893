"""Conversions of models that break converters, and of random ones, judged independently."""

import numpy as np
import onnx
import pytest

import halfwise
from support.hard_models import CASES, build
from support.judge import assert_close, judge, session, weight_bytes
from support.models import with_ballast
from support.nets import WIDTH, Net, loop_body


@pytest.mark.parametrize("name", CASES)
def test_a_hard_model_converts_once_and_for_all(name, tmp_path):
    source, calibration, unseen = build(name, tmp_path)
    target, again = tmp_path / "half.onnx", tmp_path / "again.onnx"
    assert halfwise.convert(source, target, calibration).status == "verified"
    assert all(judge(source, target, unseen).sizeable_in_half)
    assert weight_bytes(onnx.load(target)) <= 0.65 * weight_bytes(onnx.load(source))

    halfwise.convert(target, again)
    assert onnx.load(again) == onnx.load(target)


@pytest.mark.parametrize("name", CASES)
def test_a_hard_model_converts_to_bfloat16(name, tmp_path):
    source, calibration, unseen = build(name, tmp_path)
    target = tmp_path / "half.onnx"
    assert halfwise.convert(source, target, calibration, to="bf16").status == "verified"
    onnx.checker.check_model(target, full_check=True)
    assert weight_bytes(onnx.load(target)) <= 0.65 * weight_bytes(onnx.load(source))
    actual = halfwise.Session(target, precision="exact").run(None, unseen)
    assert_close(session(str(source), optimise=False).run(None, unseen), actual, 8e-2)


@pytest.mark.parametrize("name", CASES)
def test_a_hard_model_goes_from_float16_to_bfloat16(name, tmp_path):
    source, calibration, unseen = build(name, tmp_path)
    first, second = tmp_path / "f16.onnx", tmp_path / "bf16.onnx"
    halfwise.convert(source, first, calibration)
    report = halfwise.convert(first, second, calibration, to="bf16")
    assert (report.status, report.reference) == ("verified", "widened")
    onnx.checker.check_model(second, full_check=True)
    assert "float16" not in {layer.dtype for layer in report.layers}
    assert weight_bytes(onnx.load(second)) <= 0.65 * weight_bytes(onnx.load(source))
    actual = halfwise.Session(second, precision="exact").run(None, unseen)
    assert_close(session(str(source), optimise=False).run(None, unseen), actual, 8e-2)


@pytest.mark.filterwarnings("ignore::halfwise.PrecisionWarning")
@pytest.mark.parametrize("name", CASES)
def test_a_hard_model_is_checked_and_repaired_in_any_form(name, tmp_path):
    source, feeds, _ = build(name, tmp_path)
    halfwise.convert(source, tmp_path / "half.onnx")
    for path in (with_ballast(onnx.load(source)), tmp_path / "half.onnx"):
        expected = halfwise.Session(path, "f32").run(None, feeds)
        for tolerance in (5e-3, 1e-5):
            checked = halfwise.Session(path, tolerance=tolerance)
            for _ in range(2):
                assert_close(expected, checked.run(None, feeds), max(tolerance, 1e-4))


def random_step(net, values, depth):
    """Add a few nodes that make a matrix from earlier ones, at any scale."""
    rng = net.rng
    a, b = (values[-min(rng.geometric(0.5), len(values))] for _ in range(2))

    def normalised():
        centred = net.op("Sub", a, net.row_mean(a))
        variance = net.op("Add", net.row_mean(net.op("Mul", centred, centred)), net.const(1e-12))
        return net.op("Div", centred, net.op("Sqrt", variance))

    def branch():
        then, otherwise = (random_body(net.body(), [a, b], depth + 1) for _ in range(2))
        return net.op("If", "flag", then_branch=then, else_branch=otherwise)

    def loop():
        body = loop_body(net)
        state = body.op("Tanh", body.input(net.fresh("state")))
        return net.op("Loop", net.ints(3), "", a, body=random_body(body, [b, state], depth + 1))

    steps = [
        *[lambda: net.dense(a)] * 4,
        lambda: net.op("Gemm", a, net.const(net.matrix()), net.const(rng.standard_normal(WIDTH))),
        lambda: net.op(str(rng.choice(["Relu", "Tanh", "Abs", "Neg", "Softsign"])), a),
        lambda: net.op(str(rng.choice(["Add", "Mul", "Max"])), a, b),
        lambda: net.scale(a, 10 ** rng.uniform(-5, 5)),
        lambda: net.op(
            "Sub", net.op("Add", net.op("Tanh", a), offset := net.const(rng.uniform(1, 100))), offset
        ),
        lambda: net.op("Softmax", normalised()),
        lambda: net.op("Concat", *reversed(net.multi("Split", [a], 2, axis=1)), axis=1),
        lambda: net.op("CumSum", a, net.ints(1)),
        lambda: net.to_float(a),
        normalised,
        *[branch, loop] * (depth < 2),
    ]
    return steps[rng.integers(len(steps))]()


def random_body(net, values, depth):
    for _ in range(2):
        values = [*values, random_step(net, values, depth)]
    net.output(values[-1])
    return net.graph()


@pytest.mark.parametrize("seed", range(60))
def test_a_random_graph_ends_valid_and_within_tolerance(seed, tmp_path):
    net = Net(np.random.default_rng(seed))
    values = [net.input()]
    net.input("flag", (), lambda rng: rng.random() < 0.5, bool)
    for _ in range(12):
        values.append(random_step(net, values, 0))
    for value in {values[-1], values[net.rng.integers(1, len(values))]}:
        net.output(value)
    net.outputs.sort(key=lambda output: output.name)
    # One product is safe whatever the others do, so there always is a solution.
    net.output(net.dense("x"))

    source, target, samples = net.save(tmp_path), tmp_path / "half.onnx", [net.sample(), net.sample()]
    report = halfwise.convert(source, target, samples)
    assert report.status == "verified"
    assert all(output.error <= 5e-3 for output in report.outputs)
    assert judge(source, target, samples[0]).sizeable_in_half[-1]
