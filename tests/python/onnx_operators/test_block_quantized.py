"""Weights of a few bits with a scale for each block: MatMulNBits and GatherBlockQuantized."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import halfwise
from support import judge
from support.models import (
    assert_like_onnxruntime,
    assert_same,
    model,
    node,
    normal,
    run,
    run_onnxruntime,
    unguarded,
)
from support.packed import layer, packed


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("shape", [(100,), (2, 100), (2, 9, 100), (0, 100)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"block": 16, "zeros": "packed", "bias": True},
        {"block": 256, "zeros": "float"},
        {"bits": 8},
        {"bits": 8, "block": 64, "zeros": "packed"},
        {"bits": 2, "zeros": "packed"},
        {"bits": 2, "block": 16},
        {"shuffled": True, "zeros": "float", "bias": True},
    ],
    ids=str,
)
def test_a_layer_is_its_dequantised_weights(shape, options):
    (product, constants, exact), feeds = layer(100, 37, **options), {"x": normal(*shape)}
    expected = [exact(feeds["x"]).astype(np.float32)]
    assert_like_onnxruntime([product], feeds, constants, atol=1e-4)
    assert_same(run(model([product], feeds, constants), feeds), expected, atol=1e-4)
    # The weights may also be known only at run time.
    assert_same(run(model([product], feeds | constants), feeds | constants), expected, atol=1e-4)


@pytest.mark.parametrize("rows", [1, 23])
@pytest.mark.parametrize(("precision", "bound"), [("f32", 1e-6), ("f16", 2**-11), ("bf16", 2**-8)])
def test_each_precision_has_the_error_of_its_type(rows, precision, bound):
    product, constants, exact = layer(256, 130, zeros="packed", bias=True)
    product.attribute.append(onnx.helper.make_attribute("accuracy_level", 4))
    feeds = {"x": normal(rows, 256), "r": normal(rows, 130)}
    feeds["x"][:, 7] *= 100
    nodes = [product, node("Add", "y r", "sum"), node("Relu", "sum", "out")]
    (result,) = unguarded(model(nodes, feeds, constants), precision).run(None, feeds)
    assert bound / 1000 < error(result, np.maximum(exact(feeds["x"]) + feeds["r"], 0)) < bound


@pytest.mark.parametrize("precision", ["exact", "f16", "f32"])
def test_a_float16_layer(precision):
    product, constants, exact = layer(96, 20, zeros="float", bias=True, dtype=np.float16)
    feeds = {"x": normal(5, 96, dtype=np.float16)}
    (result,) = halfwise.Session(model([product], feeds, constants), precision).run(None, feeds)
    assert result.dtype == np.float16
    assert error(result, exact(feeds["x"])) < 2**-11


def test_empty_weights_leave_the_bias():
    product, constants, _ = layer(64, 5, bias=True)
    constants |= {"b": constants["b"][:0], "s": constants["s"][:0]}
    assert_like_onnxruntime([product], {"x": normal(3, 64)}, constants)


def tied_embedding():
    """Return a model whose table is also its last layer, as exporters of decoders write it."""
    product, constants, _ = layer(128, 600, zeros="packed")
    nodes = [
        node("Reshape", "b flat", "table"),
        node("GatherBlockQuantized", "table ids s z", "x", domain="com.microsoft", block_size=32),
        product,
    ]
    feeds = {"ids": np.array([[3, 599, 0, 77]])}
    return model(nodes, feeds, constants | {"flat": np.array([600, -1])}), feeds


def test_a_check_reads_the_weights_in_their_file(tmp_path):
    proto, feeds = tied_embedding()
    onnx.save(proto, tmp_path / "model.onnx")
    halfwise.Session(tmp_path / "model.onnx", guard="raise").run(None, feeds)
    with pytest.warns(halfwise.PrecisionWarning, match="error"):
        corrected = halfwise.Session(tmp_path / "model.onnx", tolerance=1e-6).run(None, feeds)
    assert_same(corrected, run(proto, feeds))


@pytest.mark.parametrize("zeros", [None, "packed", "float"])
def test_a_converted_layer_runs_in_onnx_runtime(tmp_path, zeros):
    product, constants, _ = layer(128, 130, zeros=zeros, bias=True)
    feeds = {"x": normal(4, 128)}
    proto = model([product], feeds, constants)
    proto.graph.output[0].CopyFrom(
        onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [None, 130])
    )
    onnx.save(proto, tmp_path / "in.onnx")
    halfwise.convert(tmp_path / "in.onnx", tmp_path / "out.onnx", calibration=[feeds])
    judge.judge(tmp_path / "in.onnx", tmp_path / "out.onnx", feeds, tolerance=2e-3)
    stored = {tensor.data_type for tensor in onnx.load(tmp_path / "out.onnx").graph.initializer}
    assert stored == {onnx.TensorProto.UINT8, onnx.TensorProto.FLOAT16}


@pytest.mark.parametrize(
    ("attributes", "inputs", "message"),
    [
        ({"bits": 3}, {}, "bits is 3"),
        ({"block_size": 24}, {}, "block_size is 24"),
        ({"K": 0}, {}, "K is 0"),
        ({"N": 2**62}, {}, "too large"),
        ({"weight_prepacked": 1}, {}, "weight_prepacked is 1"),
        ({"K": 128}, {}, r"B is \[5, 2, 16\], but .* need \[5, 4, 16\]"),
        ({}, {"s": normal(2, 5)}, r"scales is \[2, 5\]"),
        ({}, {"z": np.zeros((5, 2), np.uint8)}, r"zero_points is \[5, 2\]"),
        ({}, {"g": np.zeros(64, np.int32)}, "g_idx must give 32 inputs to each block"),
        ({}, {"g": np.zeros(3, np.int32)}, r"g_idx is \[3\]"),
        ({}, {"c": normal(4)}, r"the bias is \[4\]"),
        ({}, {"x": normal(1, 63)}, "63 columns meet 64 rows"),
    ],
)
def test_a_wrong_layer_is_refused(attributes, inputs, message):
    _, constants, _ = layer(64, 5, zeros="packed", bias=True, shuffled=True)
    sizes = {"K": 64, "N": 5, "block_size": 32} | attributes
    constants |= {"x": normal(1, 64)} | inputs
    feeds = {"x": constants.pop("x")}
    with pytest.raises(halfwise.Error, match=message):
        run(
            model([node("MatMulNBits", "x b s z g c", domain="com.microsoft", **sizes)], feeds, constants),
            feeds,
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("bits", "shape"), [(4, (9, 48)), (4, (9, 3, 40)), (8, (9, 33)), (2, (9, 80))])
def test_a_lookup_in_packed_bytes(bits, shape, has_zeros, dtype):
    random, blocks = np.random.default_rng(0), (*shape[:-1], -(-shape[-1] // 16))
    constants = {"b": packed(random.integers(0, 2**bits, shape), bits), "s": normal(*blocks, dtype=dtype)}
    if has_zeros:
        constants["z"] = packed(random.integers(0, 2**bits, blocks), bits)
    attributes = {"bits": bits, "block_size": 16, "quantize_axis": -1, "domain": "com.microsoft"}
    lookup = node("GatherBlockQuantized", "b ids s" + " z" * has_zeros, **attributes)
    for ids in (np.array([[0, 8, -1], [-9, 9, -10]]), np.array(4, np.int32), np.zeros(0, np.int64)):
        assert_like_onnxruntime([lookup], {"ids": ids}, constants, rtol=0, atol=0)


def nibble_table(dtype, shape, quantize_axis, has_zeros, gather_axis=0):
    """Return a lookup in a table of int4 or uint4, and its constants."""
    random, limits, blocks = np.random.default_rng(0), ml_dtypes.iinfo(dtype), list(shape)
    blocks[quantize_axis] = -(-shape[quantize_axis] // 16)
    constants = {"b": random.integers(limits.min, limits.max + 1, shape).astype(dtype), "s": normal(*blocks)}
    if has_zeros:
        constants["z"] = random.integers(limits.min, limits.max + 1, blocks).astype(dtype)
    attributes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis, "block_size": 16}
    inputs = "b ids s" + " z" * has_zeros
    return node("GatherBlockQuantized", inputs, domain="com.microsoft", **attributes), constants


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 2), (0, 1), (1, 0), (-1, -1)])
def test_a_lookup_in_integers_of_four_bits(gather_axis, quantize_axis, has_zeros, dtype):
    lookup, constants = nibble_table(dtype, (19, 17, 35), quantize_axis, has_zeros, gather_axis)
    assert_like_onnxruntime([lookup], {"ids": np.array([[0, 16], [-1, 5]])}, constants, rtol=0, atol=0)


def test_a_table_of_four_bits_is_checked_and_converted_in_its_file(tmp_path):
    (lookup, constants), feeds = (
        nibble_table(ml_dtypes.int4, (301, 257), 1, True),
        {"ids": np.array([7, 300])},
    )
    proto = model([lookup, node("MatMul", "y w", "out")], feeds, constants | {"w": normal(257, 300)})
    expected = run_onnxruntime(proto, feeds)
    onnx.save(proto, tmp_path / "in.onnx", save_as_external_data=True)
    assert (
        error(halfwise.Session(tmp_path / "in.onnx", guard="raise").run(None, feeds)[0], expected[0]) < 1e-3
    )
    halfwise.convert(tmp_path / "in.onnx", tmp_path / "out.onnx", calibration=[feeds])
    assert error(judge.session(str(tmp_path / "out.onnx")).run(None, feeds)[0], expected[0]) < 1e-3


@pytest.mark.parametrize(
    "other", [node("Cast", "b", to=onnx.TensorProto.UINT8), node("Identity", "b"), node("Gather", "b ids")]
)
def test_no_other_operator_takes_four_bits(other):
    feeds = {"ids": np.array([1])}
    with pytest.raises(halfwise.Error, match="uint4"):
        run(model([other], feeds, {"b": np.zeros((4, 4), ml_dtypes.uint4)}), feeds)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"s": normal(9, 2)}, r"the scales are \[9, 2\]"),
        ({"z": np.zeros((9, 3), np.uint8)}, r"the zero points are \[9, 3\]"),
        ({"b": np.zeros((9, 24), np.int8)}, "the data is int8"),
        ({"b": np.zeros((9, 48), ml_dtypes.int4)}, "the zero points are uint8, but the data is int4"),
    ],
)
def test_a_wrong_table_is_refused(inputs, message):
    constants = {
        "b": np.zeros((9, 24), np.uint8),
        "s": normal(9, 3),
        "z": np.zeros((9, 2), np.uint8),
    } | inputs
    feeds = {"ids": np.array([1])}
    lookup = node("GatherBlockQuantized", "b ids s z", block_size=16, domain="com.microsoft")
    with pytest.raises(halfwise.Error, match=message):
        run(model([lookup], feeds, constants), feeds)
