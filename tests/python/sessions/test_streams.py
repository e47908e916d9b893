"""State that is kept between runs: decoders, in a stream and in the usual loop, and recurrent models."""

import json
import signal
import subprocess
import sys
import threading
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import halfwise
from halfwise import _native
from support.decoders import FORMS, WORDS, decoder, steps, usual_loop
from support.models import arrays, assert_same, graph, model, node, normal
from support.numerics import relative_error

OUTPUTS = ["logits", "present.0.key", "present.0.value"]
# A prompt, tokens, a few at once, many at once, and tokens past the cache's first room.
COUNTS = [5, 1, 1, 3, 20, 1, 300, 1, 1]


def expected(proto, all_feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return list(usual_loop(onnxruntime.InferenceSession(proto.SerializeToString(), options), all_feeds))


def assert_close(actual, wanted, tolerance=3e-3):
    for own, other in zip(actual, wanted, strict=False):
        assert (own.shape, own.dtype) == (other.shape, other.dtype)
        assert relative_error(own, other) < tolerance


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("precision", "tolerance"), [("f16", 3e-3), ("bf16", 3e-2), ("f32", 1e-5), ("exact", 1e-5)]
)
def test_a_decoder_both_ways(form, precision, tolerance):
    proto = decoder(form)
    session = halfwise.Session(proto, precision, guard="raise")
    stream, wanted = session.stream(), expected(proto, steps(COUNTS))
    for feeds, looped, outputs in zip(steps(COUNTS), usual_loop(session, steps(COUNTS)), wanted, strict=True):
        assert_close(looped, outputs, tolerance)
        assert_close(stream.run(OUTPUTS, feeds), outputs, tolerance)


@pytest.mark.parametrize("form", FORMS)
def test_streams_are_apart_and_start_afresh(form):
    proto, counts = decoder(form), [1, 1, 1, 1]
    session = halfwise.Session(proto)
    streams = {batch: session.stream() for batch in (1, 3)}
    assert streams[1].state == {name: name.replace("present", "past_key_values") for name in OUTPUTS[1:]}
    wanted = {batch: expected(proto, steps(counts, batch)) for batch in streams}
    for _ in range(2):
        for index in range(len(counts)):
            for batch, stream in streams.items():
                (logits,) = stream.run(None, list(steps(counts, batch))[index])
                assert_close([logits], wanted[batch][index])
        for stream in streams.values():
            stream.reset()


@pytest.mark.parametrize("form", FORMS)
def test_every_token_is_accurate_even_if_the_keys_have_a_large_bias(form):
    # With float16 keys, the worst token's error is several times this bound.
    proto, counts = decoder(form, key_bias=50), [100] + [1] * 30
    session = halfwise.Session(proto, guard="off")
    stream, wanted = session.stream(), expected(proto, steps(counts))
    for feeds, looped, (logits, *_) in zip(
        steps(counts), usual_loop(session, steps(counts)), wanted, strict=True
    ):
        for actual in (looped[0], stream.run(None, feeds)[0]):
            assert max(map(relative_error, actual[0], logits[0])) < 2e-3


@pytest.mark.parametrize("form", FORMS)
def test_a_cache_has_16_bits_and_may_be_fed(form):
    proto, all_feeds = decoder(form), list(steps([6, 1, 1]))
    stream, wanted = halfwise.Session(proto).stream(), expected(proto, all_feeds)
    fed = dict(zip(stream.state.values(), wanted[0][1:], strict=True))
    for _ in range(2):
        assert_close(stream.run(OUTPUTS, all_feeds[1] | fed), wanted[1])
        _, keys, values = stream.run(OUTPUTS, all_feeds[2])
        assert_close([keys, values], wanted[2][1:])
        for cache in (keys, values):
            units = 2 ** np.ceil(np.log2(abs(cache).max(-1, keepdims=True) / 2**15))
            assert not (cache % units).any()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("way", "copies"), [([], 0), (["--feed-back"], 2)])
def test_a_token_copies_its_cache_once_in_the_usual_loop_and_never_in_a_stream(
    form, way, copies, tmp_path, capfd
):
    onnx.save(decoder(form), path := tmp_path / "decoder.onnx")
    options = ["--profile", "--json", "--prompt", "300", "--tokens", "3", *way]
    assert _native.main(["halfwise", "run", str(path), *options]) == 0
    (run,) = json.loads(capfd.readouterr().out)
    large = [it["operation"] for it in run["profile"] if np.prod(it["shape"]) > 10_000]
    assert len(large) == copies, large


def test_a_check_reads_a_large_tied_table_in_its_file(tmp_path):
    nodes = [node("Transpose", "head", "table"), node("Gather", "table ids", "x"), node("MatMul", "x head")]
    feeds, head = {"ids": np.array([[3, 0, -1], [50_000, 7, 7]])}, np.resize(normal(100_003), (100, 90_000))
    onnx.save(model(nodes, feeds, {"head": head}), path := tmp_path / "tied.onnx")
    (y,) = halfwise.Session(path, guard="raise").run(None, feeds)
    assert relative_error(y, head.T[feeds["ids"]] @ head) < 1e-3


@pytest.mark.parametrize("form", ["transposed table", "transposed head", "two copies", "nearly a copy"])
def test_a_tied_table_is_read_from_the_packed_weights(form):
    head = np.resize(normal(100_003), (300, 14_000))
    table, feeds = head.T.copy(), {"ids": np.array([[3, 0, -1], [5_000, 7, 7]])}
    table[-1, -1] += form == "nearly a copy"
    nodes, weights = {
        "transposed table": ([node("Transpose", "head", "table")], {"head": head}),
        "transposed head": ([node("Transpose", "table", "head")], {"table": table}),
    }.get(form, ([], {"head": head, "table": table}))
    nodes += [node("Gather", "table ids", "x"), node("MatMul", "x head")]
    x, y = halfwise.Session(model(nodes, feeds, weights, "x y"), guard="off").run(None, feeds)
    rows = table[feeds["ids"]]
    assert_close([x, y], [rows, rows @ head], 1e-3)
    if form == "nearly a copy":
        assert_same(x, rows.astype(np.float16).astype(np.float32), 0, 0)


PEAK = """
import re, sys, numpy, halfwise
megabytes = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1e3
ones = numpy.ones((1, 700), numpy.int64)
stream = halfwise.Session(sys.argv[1], guard=sys.argv[2]).stream()
stream.run(None, {"input_ids": ones, "attention_mask": ones})
print(megabytes())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_check_of_a_long_prompt_holds_the_logits_once(tmp_path):
    onnx.save(decoder("genai", words=20_000), path := tmp_path / "decoder.onnx")
    off, checked = (
        float(subprocess.check_output([sys.executable, "-c", PEAK, path, it])) for it in ("off", "raise")
    )
    assert checked - off < 700 * 20_000 * 4e-6 / 2


def test_a_check_of_a_long_prompt_finds_a_miss():
    proto, (feeds,) = decoder("genai", words=20_000), steps([220])
    with pytest.raises(halfwise.PrecisionError, match="logits"):
        halfwise.Session(proto, guard="raise", tolerance=1e-5).stream().run(None, feeds)


def test_results_that_are_kept_are_not_recycled():
    feeds = {"past": normal(3, 40_000), "new": normal(3, 5)}
    session, kept = halfwise.Session(model([node("Concat", "past new", axis=1)], feeds)), []
    for turn in range(6):
        (y,) = session.run(None, feeds)
        assert_same(y, np.concatenate(list(feeds.values()), 1), 0, 0)
        feeds = {"past": y, "new": feeds["new"] + 1}
        kept += [(y[1:], y[1:].copy())] * (turn % 3 == 0)
    assert_same(*map(list, zip(*kept, strict=True)), 0, 0)


def test_a_fed_cache_with_an_outlier_is_kept_whole():
    proto, all_feeds = decoder("optimum"), list(steps([6, 1, 1]))
    stream, (_, keys, values) = halfwise.Session(proto, guard="off").stream(), expected(proto, all_feeds)[0]
    keys[0, 0, 0, 0] = 1e6
    stream.run(None, all_feeds[1] | dict(zip(stream.state.values(), [keys, values], strict=True)))
    assert_same(stream.run(["present.0.key"], all_feeds[2])[0][:, :, :6], keys, 0, 0)


def test_sequences_of_different_lengths():
    proto, all_feeds = decoder("genai"), list(steps([6, 1, 1], batch=2))
    for feeds in all_feeds:
        feeds["attention_mask"][1, 4:6] = 0
    stream = halfwise.Session(proto).stream()
    for feeds, (logits, *_) in zip(all_feeds, expected(proto, all_feeds), strict=True):
        assert_close([stream.run(None, feeds)[0][:, :4]], [logits[:, :4]])


@pytest.mark.parametrize("form", ["optimum", "genai"])
def test_a_converted_decoder_runs_here_and_in_onnxruntime(form, tmp_path):
    proto, path = decoder(form), tmp_path / "half.onnx"
    wanted = expected(proto, steps([6, 1, 1]))
    sample = list(steps([6, 1]))[1] | {f"past_key_values.0.{it}": wanted[0][1] for it in ("key", "value")}
    assert halfwise.convert(proto, path, sample).status == "verified"
    stream, theirs = halfwise.Session(path).stream(), expected(onnx.load(path), steps([6, 1, 1]))
    for feeds, outputs, other in zip(steps([6, 1, 1]), wanted, theirs, strict=True):
        assert_close(stream.run(OUTPUTS, feeds), outputs, 5e-3)
        assert_close(other, outputs, 5e-3)


@pytest.mark.parametrize("form", ["optimum", "genai"])
def test_an_overflow_in_a_later_token_is_repaired_or_changes_nothing(form, tmp_path):
    # Only a converted decoder has float16 activations.
    proto, all_feeds = decoder(form, loudness=3e4), list(steps([4, 1, 1, 1, 1]))
    halfwise.convert(proto, path := tmp_path / "half.onnx")
    loud = all_feeds[2] | {"input_ids": np.array([[WORDS - 1]])}
    for guard, action, error in [("raise", "default", halfwise.PrecisionError), ("repair", "error", Warning)]:
        stream = halfwise.Session(path, guard=guard).stream()
        for feeds, outputs in zip(all_feeds, expected(proto, all_feeds), strict=True):
            if feeds is all_feeds[2]:
                with warnings.catch_warnings():
                    warnings.simplefilter(action)
                    with pytest.raises(error):
                        stream.run(None, loud)
            assert_close(stream.run(OUTPUTS, feeds), outputs)

    all_feeds[2], stream = loud, halfwise.Session(path).stream()
    with pytest.warns(halfwise.OverflowWarning):
        results = [stream.run(OUTPUTS, feeds) for feeds in all_feeds]
    for actual, outputs in zip(results, expected(proto, all_feeds), strict=True):
        assert_close(actual, outputs, 5e-3)


@pytest.mark.parametrize("form", ["optimum", "genai"])
def test_a_decoder_that_misses_is_repaired_and_may_be_saved(form, tmp_path):
    proto, all_feeds = decoder(form), list(steps([4, 1, 1]))
    session, wanted = halfwise.Session(proto, tolerance=1e-5), expected(proto, all_feeds)
    stream = session.stream()
    with pytest.warns(halfwise.PrecisionWarning):
        results = [stream.run(OUTPUTS, feeds) for feeds in all_feeds]
    for actual, outputs in zip(results, wanted, strict=True):
        assert_close(actual, outputs, 1e-5)

    session, path = halfwise.Session(proto), tmp_path / "saved.onnx"
    session.stream().run(None, all_feeds[0])
    assert session.save(path).status == "verified"
    assert_close(expected(onnx.load(path), all_feeds)[-1], wanted[-1], 5e-3)


@pytest.mark.parametrize("is_stream", [False, True])
def test_a_growing_length_alone_brings_no_check(is_stream, tmp_path):
    path, all_feeds = tmp_path / "decoder.onnx", list(steps([30] + [1] * 99))
    onnx.save(decoder("optimum"), path)
    for feeds in all_feeds:
        feeds["input_ids"][:] = 7
    session = halfwise.Session(path, tolerance=0.1)
    stream = session.stream()
    runs = (stream.run(None, feeds) for feeds in all_feeds) if is_stream else usual_loop(session, all_feeds)
    for _ in range(40):
        next(runs)
    # From now on a check would warn that it cannot read the file.
    path.write_bytes(b"")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for _ in range(60):
            next(runs)


def counter(endless=False):
    """Add each input to a state of two rows for each sequence. A negative count makes it loop without end."""
    feeds = arrays(x=(1, 4), state=(2, 1, 4)) | {"count": np.array(0)}
    body = graph(
        [node("Not", "go", "stop"), node("Not", "stop", "again")], {"i": np.array(0), "go": np.array(True)}
    )
    body.output.append(helper.make_empty_tensor_value_info("i"))
    nodes = [
        node("Add", "state x", "stateN"),
        node("ReduceSum", "stateN", "y"),
        node("Loop", "count yes", "turns", body=body),
    ]
    proto = model(nodes, feeds, {"yes": True}, "y stateN turns" if endless else "y stateN")
    proto.graph.input[1].CopyFrom(helper.make_tensor_value_info("state", TensorProto.FLOAT, [2, None, 4]))
    return proto


def test_recurrent_state_starts_as_zeros_for_the_batch():
    x, weights = normal(3, 12, 5), {"w": normal(1, 32, 5), "r": normal(1, 32, 8)}
    feeds = {"x": x, "h": np.zeros((1, 3, 8), np.float32), "c": np.zeros((1, 3, 8), np.float32)}
    proto = model([node("LSTM", "x w r _ _ h c", "y hn cn", hidden_size=8, layout=1)], feeds, weights)
    for info in proto.graph.input[1:]:
        info.CopyFrom(helper.make_tensor_value_info(info.name, TensorProto.FLOAT, [None, 1, 8]))
    session = halfwise.Session(proto)
    whole = session.run(
        ["y"], {name: it.swapaxes(0, 1) if name != "x" else it for name, it in feeds.items()}
    )[0]
    stream = session.stream({"hn": "h", "cn": "c"})
    assert_same(np.concatenate([stream.run(None, {"x": part})[0] for part in np.split(x, 4, 1)], 1), whole)


def test_state_that_grows_is_found_in_the_graph_and_may_be_integers():
    feeds = {"history": np.zeros((2, 3), np.int64), "ids": np.zeros((2, 3), np.int64)}
    nodes = [node("Concat", "history ids", "all", axis=1), node("CumSum", "all one", "sums")]
    stream = halfwise.Session(model(nodes, feeds, {"one": 1}, "all sums")).stream({"all": "history"})
    ids = np.arange(400).reshape(2, 200)
    for start, end in [(0, 1), (1, 2), (2, 2), (2, 150), (150, 200)]:
        assert_same(stream.run(None, {"ids": ids[:, start:end]}), [ids[:, :end].cumsum(1)])


def test_a_merged_decoder_keeps_the_keys_of_its_encoder():
    def branch(nodes):
        return graph(nodes, {}, {"none": np.zeros((0, 1, 1, 2), np.float32)}, "sum keys")

    first = branch([node("Identity", "encoded", "keys"), node("Add", "x encoded", "sum")])
    later = branch([node("Identity", "none", "keys"), node("Add", "x past_key_values.0.encoder.key", "sum")])
    feeds = dict.fromkeys(["x", "encoded", "past_key_values.0.encoder.key"], normal(1, 1, 3, 2))
    choice = node("If", "use_cache_branch", "y present.0.encoder.key", then_branch=later, else_branch=first)
    stream = halfwise.Session(model([choice], feeds | {"use_cache_branch": np.array([True])})).stream()
    for encoded in [feeds["x"], 0 * feeds["x"], 0 * feeds["x"]]:
        assert_same(stream.run(None, {"x": feeds["x"], "encoded": encoded}), [2 * feeds["x"]])


def test_an_interrupted_run_changes_nothing_and_a_second_thread_is_refused():
    stream = halfwise.Session(counter(endless=True)).stream({"stateN": "state"})
    feeds, refusals = {"x": np.ones((3, 4), np.float32), "count": np.array(1)}, []

    def disturb():
        try:
            stream.reset()
        except RuntimeError as error:
            refusals.append(str(error))
        signal.raise_signal(signal.SIGINT)

    assert stream.run(["y"], feeds)[0] == 24
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, disturb).start()
    with pytest.raises(KeyboardInterrupt):
        stream.run(["y"], feeds | {"count": np.array(1 << 62)})
    signal.signal(signal.SIGINT, before)
    assert stream.run(["y"], feeds)[0] == 48
    assert refusals == ["the stream is in use by another thread; give each thread its own"]


@pytest.mark.parametrize(
    ("state", "error", "message"),
    [
        (None, ValueError, "no present.* output .* must be named"),
        ({"state": "stateN"}, ValueError, 'has no output "state"; its outputs are "y", "stateN"'),
        ({"stateN": "h"}, ValueError, 'has no input "h"'),
        ({"stateN": "state", "y": "state"}, ValueError, 'names "state" twice'),
        (["stateN"], TypeError, "must map output names to input names"),
    ],
)
def test_wrong_names_are_refused(state, error, message):
    with pytest.raises(error, match=message):
        halfwise.Session(counter()).stream(state)


def test_wrong_shapes_are_refused_and_change_nothing():
    session, feeds = halfwise.Session(counter()), {"x": np.ones((3, 4), np.float32), "count": np.array(1)}
    with pytest.raises(ValueError, match=r'output "y" is \[1, 1, 1\], which the state "state" cannot take'):
        session.stream({"y": "state"}).run(None, feeds)
    with pytest.raises(TypeError, match='output "y" is float32, which the state "count" cannot take'):
        session.stream({"stateN": "state", "y": "count"}).run(None, feeds)
    with pytest.raises(ValueError, match=r'input "state" takes .* but was given float32 \[3, 4\]'):
        session.stream({"stateN": "state"}).run(None, feeds | {"state": feeds["x"]})
    with pytest.raises(
        ValueError, match=r'the state "x" must be fed in the first run, since .* axis 1 is open'
    ):
        session.stream({"stateN": "x"}).run(None, {"count": np.array(1), "state": normal(2, 1, 4)})

    proto, all_feeds = decoder("optimum"), list(steps([3, 1]))
    stream = halfwise.Session(proto).stream()
    stream.run(None, all_feeds[0])
    with pytest.raises(
        halfwise.RunError, match=r'batch is 1 in the state ".*key", but 2 in input "input_ids"'
    ):
        stream.run(None, list(steps([3, 1], batch=2))[1])
    with pytest.raises(halfwise.RunError, match="out of range"):
        stream.run(None, all_feeds[1] | {"input_ids": np.array([[WORDS]])})
    assert_close(stream.run(OUTPUTS, all_feeds[1]), expected(proto, all_feeds)[1])
