"""Models that ask for too much, and work that is stopped."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import numpy as np
import onnx
import onnx.parser
import pytest

import halfwise

HEADER = '<ir_version: 10, opset_import: ["" : 21, "f" : 1]>'
ONE = np.ones(1, np.float32)


def model(body, functions="", declared="float[1] x"):
    return onnx.parser.parse_model(f"{HEADER} g ({declared}) => (y) {{ {body} }} {functions}")


def ints(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>()"


def filled(*shape):
    return model(f"{ints('shape', *shape)} y = ConstantOfShape(shape)")


def function(name, body):
    return f'<domain: "f", opset_import: ["" : 21, "f" : 1]> {name} (a) => (b) {{ {body} }}'


def calls(depth, body="b = f.F{0}(a)"):
    levels = [function(f"F{level + 1}", body.format(level)) for level in range(depth)]
    return model(f"y = f.F{depth}(x)", " ".join([function("F0", "b = Relu(a)"), *levels]))


def loop(trips, step="b = Add(a, x)", condition="Identity(c)", source="x", result="y"):
    body = f"{result}_body (int64 i, bool c, float[?] a) => (bool d, float[?] b) {{ d = {condition} {step} }}"
    count = f"{result}_trips = Constant<value_int = {trips}>()"
    return f'{count} {result} = Loop({result}_trips, "", {source}) <body = {body}>'


def branches(depth):
    inner = "y = Relu(x)"
    for _ in range(depth):
        other = "else_branch = e () => (y) { y = Neg(x) }"
        inner = f"y = If(yes) <then_branch = t () => (y) {{ {inner} }}, {other}>"
    return model(f"yes = Cast<to = 9>(x) {inner}")


def run(proto, **options):
    return halfwise.Session(proto, **options).run(None, {"x": ONE})[0]


def scan(step, source="x", result="y"):
    body = (
        f"{result}_body (float[?] {result}_in, float {result}_item) => (float[?] {result}_out) {{ {step} }}"
    )
    items = f"{result}_items = Constant<value_floats = [1.0, 2.0, 3.0]>()"
    return f"{items} {result} = Scan({source}, {result}_items) <num_scan_inputs = 1, body = {body}>"


def ones(name, dtype, *shape):
    return f"{ints(f'{name}_n', *shape)} {name}_1 = Cast<to = {dtype}>(x) {name} = Expand({name}_1, {name}_n)"


def doubling(change):
    """Make 4096 calls of a function that `change` has made large."""
    proto = calls(12, "c = f.F{0}(a) b = f.F{0}(c)")
    change(proto.functions[0], "n" * (1 << 20))
    return proto


WHILE = "GreaterOrEqual(i, i)"
# Each model needs just this much of a limit.
NEEDS = [
    ("nesting", 5, branches(5)),
    ("nesting", 6, calls(5)),
    ("rank", 7, filled(*[1] * 7)),
    ("rank", 7, model(f"{ints('axes', *range(6))} y = Unsqueeze(x, axes)")),
    ("tensor_bytes", 4000, filled(10, 100)),
    ("tensor_bytes", 4000, filled(0, 1000)),
    ("tensor_bytes", 4000, model("y = RandomNormal<shape = [1000]>()")),
    ("tensor_bytes", 12, model("s = SequenceConstruct(x, x, x) y = SequenceLength(s)")),
    ("tensor_bytes", 4096, model(loop(10, "b = Concat<axis = 0>(a, a)"))),
    ("loop_iterations", 20, model(loop(20))),
    ("loop_iterations", 20, model(loop(20, condition=WHILE))),
    ("loop_iterations", 24, model(loop(4, loop(5, source="a", result="b")))),
    ("loop_iterations", 18, model(scan(loop(5, source="y_in", result="y_out")))),
    ("loop_iterations", 12, model(scan(scan("y_out_out = Neg(y_out_in)", "y_in", "y_out")))),
    (
        "loop_iterations",
        9,
        model(f"{ints('n', 9)} t = Tile(x, n) s = SplitToSequence(t) y = SequenceLength(s)"),
    ),
]


@pytest.mark.parametrize(("name", "needed", "proto"), NEEDS, ids=[name for name, *_ in NEEDS])
def test_a_limit_is_exact_and_is_named(name, needed, proto):
    run(proto, limits={name: needed})
    with pytest.raises(halfwise.Error, match=f"over the limit {name}={needed - 1}$"):
        run(proto, limits={name: needed - 1})


HOSTILE = {
    "nesting": (calls(100), "nesting=64"),
    "doubling functions": (calls(40, "c = f.F{0}(a) b = f.F{0}(c)"), "function_bytes="),
    "a function's documents": (
        doubling(lambda f, text: setattr(f.node[0], "doc_string", text)),
        "function_bytes=",
    ),
    "a function's axis": (
        doubling(lambda f, text: f.value_info.append(onnx.helper.make_tensor_value_info("v", 1, [text]))),
        "function_bytes=",
    ),
    "a function's outputs": (doubling(lambda f, _: f.output.extend(["b"] * 100_000)), "function_bytes="),
    "a negative opset": (
        onnx.helper.make_model(filled(1).graph, opset_imports=[onnx.helper.make_opsetid("", -1 << 62)]),
        "imports version",
    ),
    "a long shape": (model(f"{ones('n', 7, 1 << 24)} y = Expand(x, n)"), "rank=32"),
    "a transposed convolution that is all cropped": (
        model(
            f"{ones('a', 1, 1, 1, 2, 2)} y = ConvTranspose"
            f"<strides = [2, 2], dilations = {[999_999] * 2}, pads = {[0, 0, 999_999, 999_999]}>(a, a)"
        ),
        "tensor_bytes=",
    ),
    "a transposed convolution that is stretched and cropped": (
        model(
            f"{ones('a', 1, 1, 1, 1, 1 << 17)} {ones('w', 1, 1, 1, 1, 1)} "
            f"y = ConvTranspose<output_shape = [{1 << 17}, 1]>(a, w)"
        ),
        "before its output is cropped",
    ),
    "a transposed convolution of many phases": (
        model(
            f"{ones('a', 1, 1, 1, 1)} {ones('w', 1, 1, 1600, 1)} "
            f"y = ConvTranspose<strides = [{1 << 20}]>(a, w)"
        ),
        "do not fit in memory",
    ),
    "a cycle of functions": (model("y = f.F(x)", function("F", "b = f.F(a)")), "in a cycle"),
    "a cycle of nodes": (model("y = Add(x, z) z = Relu(y)"), "in a cycle"),
    "rank": (filled(*[1] * 100_000), "rank=32"),
    "a terabyte": (filled(1 << 38), "tensor_bytes="),
    "a size that overflows": (filled(1 << 40, 1 << 40), "does not fit in memory"),
    "a vast empty tensor": (filled(0, 1 << 30), "does not fit in memory"),
    "more than the cap": (filled(1 << 30), "does not fit in memory"),
    "working memory": (
        model(f"{ints('n', 1 << 28)} b = Cast<to = 2>(x) t = Expand(b, n) y = ReduceSum(t)"),
        "more bytes do not fit in memory",
    ),
    "an endless for loop": (model(loop(1 << 62)), "loop_iterations="),
    "an endless while loop": (model(loop(1 << 62, "b = Identity(a)", WHILE)), "loop_iterations="),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.parametrize(("proto", "cause"), HOSTILE.values(), ids=HOSTILE)
def test_the_defaults_refuse_in_one_line_within_2_gb(proto, cause, tmp_path):
    onnx.save(proto, tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", ONE)
    command = ["prlimit", f"--as={2 << 30}", sys.executable, "-m", "halfwise", "run", "model.onnx", "x.npy"]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("declared", "body"),
    [
        (f"float[1, 1] x, float[1, {1 << 40}] w", "y = MatMul(x, w)"),
        (f"float16[1, 1] x, float16[1, {1 << 31}] w", "y = MatMul(x, w)"),
        (f"float[1, 1, 1] x, float[{1 << 40}, 1, 1] w", "y = Conv(x, w)"),
        (f"float[1, 1, {1 << 62}] x", f"y = Conv<dilations = [{1 << 24}]>(x, x)"),
        (f"float[{1 << 30}] x", f'{ints("n", 1)} y = Resize<mode = "linear", antialias = 1>(x, "", "", n)'),
    ],
)
def test_a_declared_shape_costs_nothing_until_it_is_fed(declared, body):
    assert halfwise.Session(model(body, declared=declared)).get_inputs()[0].name == "x"


def test_a_transposed_convolution_that_crops_nothing_may_fill_the_limit():
    body = f"{ones('a', 1, 1, 1, 8, 8)} {ones('w', 1, 1, 1, 2, 2)} y = ConvTranspose<strides = [2, 2]>(a, w)"
    assert run(model(body), precision="f32", limits={"tensor_bytes": 1024}).nbytes == 1024


def test_limits_hold_for_conversions_pickles_and_the_command(tmp_path):
    proto, limits = model(loop(20)), halfwise.Limits(loop_iterations=19)
    with pytest.raises(halfwise.RunError, match="loop_iterations=19"):
        halfwise.convert(proto, tmp_path / "half.onnx", {"x": ONE}, limits=limits)
    with pytest.raises(halfwise.RunError, match="loop_iterations=19"):
        halfwise.compare(proto, proto, {"x": ONE}, limits=limits)
    with pytest.raises(halfwise.RunError, match="loop_iterations=19"):
        pickle.loads(pickle.dumps(halfwise.Session(proto, limits=limits))).run(None, {"x": ONE})
    onnx.save(proto, tmp_path / "model.onnx")
    command = [
        sys.executable,
        "-m",
        "halfwise",
        "bench",
        tmp_path / "model.onnx",
        "--limit",
        "loop_iterations=19",
    ]
    assert "loop_iterations=19" in subprocess.run(command, capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    ("limits", "cause"), [({"depth": 1}, "there are nesting, "), ({"rank": -1}, "negative")]
)
def test_a_wrong_limit_is_named(limits, cause):
    with pytest.raises(ValueError, match=cause):
        halfwise.Session(filled(1), limits=limits)


@contextmanager
def interrupted():
    # A test runner in the background starts with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        yield
    signal.signal(signal.SIGINT, before)


ENDLESS = {
    "a loop": model(loop(1 << 62)),
    "one step": model(f"{ints('n', 4096, 4096)} w = Cast<to = 6>(x) a = Expand(w, n) y = MatMul(a, a)"),
}


@pytest.mark.parametrize("proto", ENDLESS.values(), ids=ENDLESS)
@pytest.mark.parametrize("job", ["run", "convert"])
def test_ctrl_c_stops_endless_work(proto, job, tmp_path):
    limits = {"loop_iterations": sys.maxsize}
    jobs = {
        "run": lambda: run(proto, limits=limits),
        "convert": lambda: halfwise.convert(proto, tmp_path / "half.onnx", {"x": ONE}, limits=limits),
    }
    with interrupted():
        jobs[job]()
    assert not list(tmp_path.iterdir())


LONG_STEPS = {
    "LRN": f"{ones('a', 1, 1, 1 << 20, 2, 1)} y = LRN<size = {1 << 21}>(a)",
    "LpPool": f"{ones('a', 1, 1, 1, 1 << 21)} y = LpPool<kernel_shape = [{1 << 20}]>(a)",
    "MaxPool": f"{ones('a', 1, 1, 1, 1 << 21)} y = MaxPool<kernel_shape = [{1 << 20}]>(a)",
    "Conv": f"{ones('a', 1, 1, 2, 1 << 22)} {ones('w', 1, 2, 1, 1 << 17)} y = Conv<group = 2>(a, w)",
    "ConvTranspose": f"{ones('a', 11, 1, 1, 1 << 19)} y = ConvTranspose(a, a)",
    "Einsum": f'{ones("a", 6, 3000, 3000)} y = Einsum<equation = "ij,jk">(a, a)',
    "RNN": f"{ones('a', 11, 2048, 1, 2048)} {ones('w', 11, 1, 2048, 2048)} "
    "y = RNN<hidden_size = 2048>(a, w, w)",
    "RoiAlign": f"{ones('a', 1, 2, 1, 2, 2)} {ones('r', 1, 1, 4)} {ones('i', 7, 1)} y = RoiAlign"
    '<mode = "max", sampling_ratio = 1024, output_height = 128, output_width = 128>(a, r, i)',
}


@pytest.mark.parametrize("body", LONG_STEPS.values(), ids=LONG_STEPS)
def test_ctrl_c_stops_a_long_step_on_every_thread(body):
    with interrupted():
        run(model(body), threads=2)
