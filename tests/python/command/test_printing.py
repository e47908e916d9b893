"""What `halfwise run` prints."""

import json

import numpy as np
import onnx
import onnx.parser
import pytest

from halfwise import _native

OPSETS = 'opset_import: ["" : 21, "f" : 1]'


@pytest.fixture
def printed(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)

    def printed(text, array, *flags):
        onnx.save(onnx.parser.parse_model(f"<ir_version: 10, {OPSETS}> {text}"), "m.onnx")
        np.save("x.npy", array)
        assert (
            _native.main(["halfwise", "run", "m.onnx", "x.npy", "--json", "--precision=exact", *flags]) == 0
        )
        return json.loads(capfd.readouterr().out)

    return printed


@pytest.mark.parametrize(
    "rest",
    [
        "{ y = Softmax(x) }",
        f'{{ y = f.Head(x) }} <domain: "f", {OPSETS}> Head (a) => (b) {{ b = Softmax(a) }}',
        "{ p = Softmax(x) kept = Constant<value_ints = [0, 1]>() y = Gather<axis = 1>(p, kept) }",
    ],
)
def test_probabilities_go_through_no_second_softmax(printed, rest):
    (row,) = printed(f"g (float[1, 3] x) => (y) {rest}", np.log([[8.0, 1.0, 1.0]]), "--top=1")
    assert row["top"][0]["probability"] == pytest.approx(0.8)


def test_integers_are_printed_exactly_and_batches_are_numbered(printed):
    runs = printed("g (int64[1] x) => (y) { y = Identity(x) }", np.int64([-1, 2**53 + 1]))
    assert [(run["batch"], repr(run["outputs"][0]["first"])) for run in runs] == [
        (0, "[-1]"),
        (1, f"[{2**53 + 1}]"),
    ]
