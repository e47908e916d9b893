"""Small ONNX models built in place, and their comparison with ONNX Runtime."""

import copy

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import halfwise


def normal(*shape, dtype=np.float32):
    """Make normally distributed values that depend only on the shape."""
    return np.asarray(np.random.default_rng(shape).normal(size=shape), dtype)


def arrays(dtype=np.float32, **shapes):
    random = np.random.default_rng(0)
    return {name: (random.normal(size=shape) + 1).astype(dtype) for name, shape in shapes.items()}


def node(op_type, inputs, outputs="y", **attributes):
    """Make a node whose inputs and outputs are names between spaces. "_" leaves one out."""
    inputs, outputs = (["" if name == "_" else name for name in names.split()] for names in (inputs, outputs))
    return helper.make_node(op_type, inputs, outputs, **attributes)


def microsoft(op_type, inputs, outputs="y", **attributes):
    return node(op_type, inputs, outputs, domain="com.microsoft", **attributes)


def ml(op_type, inputs="x", outputs="y", **attributes):
    return node(op_type, inputs, outputs, domain="ai.onnx.ml", **attributes)


def declare(name, value):
    """Declare an array, or a list of arrays, with its type and rank but no lengths."""
    if isinstance(value, list):
        element = helper.np_dtype_to_tensor_dtype(value[0].dtype)
        return helper.make_tensor_sequence_value_info(name, element, None)
    element = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, element, [None] * value.ndim)


def graph(nodes, feeds, constants=None, outputs=None):
    """Make a graph that takes arrays like `feeds`. By default it yields the last node's outputs."""
    names = outputs.split() if outputs else filter(None, nodes[-1].output)
    return helper.make_graph(
        nodes,
        "graph",
        [declare(name, value) for name, value in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in names],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()],
    )


def model(nodes, feeds, constants=None, outputs=None, opset=21, other_opsets=1):
    opsets = {each.domain: other_opsets for each in nodes} | {"": opset}
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    return helper.make_model(graph(nodes, feeds, constants, outputs), opset_imports=imports, ir_version=10)


def with_ballast(proto: onnx.ModelProto):
    """A copy with an unused layer, which keeps a small model from staying in float32."""
    proto = copy.deepcopy(proto)
    proto.graph.initializer.append(numpy_helper.from_array(np.ones((256, 256), np.float32), "ballast"))
    proto.graph.node.append(node("MatMul", "ballast ballast", "unused"))
    return proto


def unguarded(proto: onnx.ModelProto, precision, **options):
    """A session in which no check corrects the kernels."""
    model = with_ballast(proto) if precision in ("f16", "bf16") else proto
    return halfwise.Session(model, precision, guard="off", **options)


def run(proto: onnx.ModelProto, feeds, precision="exact"):
    return unguarded(proto, precision).run(None, feeds)


def apply(op_type, *inputs, outputs="y", opset=21, **attributes):
    """Run one node on `inputs`. Return its output, or a list if it has several."""
    feeds = {f"x{index}": np.asarray(value) for index, value in enumerate(inputs)}
    results = run(model([node(op_type, " ".join(feeds), outputs, **attributes)], feeds, opset=opset), feeds)
    return results if len(results) > 1 else results[0]


def run_onnxruntime(proto: onnx.ModelProto, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


def assert_same(actual, expected, rtol=1e-5, atol=1e-5):
    """Compare arrays and dicts, or nested lists of them, in type, shape and value."""
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, rtol, atol)
    elif isinstance(expected, dict):
        assert list(actual) == list(expected)
        np.testing.assert_allclose(list(actual.values()), list(expected.values()), rtol, atol)
    elif expected.dtype.kind in "biuO":
        np.testing.assert_array_equal(actual, expected, strict=True)
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, atol)


def assert_like_onnxruntime(nodes, feeds, constants=None, outputs=None, opset=21, **tolerances):
    proto = model(nodes, feeds, constants, outputs, opset)
    assert_same(run(proto, feeds), run_onnxruntime(proto, feeds), **tolerances)
