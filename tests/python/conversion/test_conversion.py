"""The options of a conversion, what it does when it cannot do all, and diagnoses."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import halfwise
from support.hard_models import blown_up
from support.judge import assert_close, judge, session
from support.nets import CHANNELS, IMAGE, MATRIX, ROWS, WIDTH, Net, batch_norm


@pytest.fixture
def net():
    return Net(np.random.default_rng(0))


@pytest.fixture
def target(tmp_path):
    return tmp_path / "half.onnx"


def two_layers(net):
    net.output(net.dense(net.op("Relu", net.dense(net.input())), out="y"))
    return net.model()


def kept(report):
    return {layer.name: layer.reason for layer in report.layers if layer.reason}


def test_names_and_metadata_stay_and_two_casts_suffice(net, target):
    model = two_layers(net)
    helper.set_model_props(model, {"licence": "CC0"})
    model.doc_string, model.graph.node[0].doc_string = "a model", "a node"
    report = halfwise.convert(model, target)
    assert (report.status, report.casts, report.outputs[0].error) == ("unverified", 2, None)
    assert report.after.weight_bytes == report.before.weight_bytes // 2 == 4 * WIDTH * WIDTH

    result = onnx.load(target)
    assert (result.metadata_props, result.doc_string) == (model.metadata_props, model.doc_string)
    assert result.graph.node[1].doc_string == "a node"
    assert [it.name for it in result.graph.node[1:-1]] == [it.name for it in model.graph.node]
    assert [it.name for it in result.graph.initializer] == [it.name for it in model.graph.initializer]


def test_ranges_are_those_of_all_samples(net, target):
    net.output(net.dense(net.op("Neg", net.input())))
    samples = [np.full(MATRIX, value, np.float32) for value in (0, 1e-6, 3, -4)]
    report = halfwise.convert(net.model(), target, ({"x": x} for x in samples), tolerance=1)
    found = report.layers[0].range
    assert report.samples == 4
    assert [found.smallest, found.typical, found.largest, found.underflow] == pytest.approx(
        [1e-6, 2.5, 4, 0.25]
    )


def test_a_late_sample_is_repaired_for(net, target):
    net.output(net.dense(net.op("Tanh", net.op("MatMul", net.input(), net.const(net.matrix(gain=100))))))
    samples = [{"x": np.zeros(MATRIX, np.float32)}] * 20 + [net.sample()]
    report = halfwise.convert(net.model(), target, samples, tolerance=1e-3)
    assert [layer.dtype for layer in report.layers if layer.op_type == "MatMul"] == ["float32", "float16"]


def test_repair_moves_only_the_nodes_to_blame(net, target):
    hidden = net.input()
    for _ in range(10):
        hidden = net.op("Neg", net.dense(hidden))
    offset = net.const(np.full(WIDTH, 500))
    hidden = net.op("Sub", net.op("Add", hidden, offset), offset)
    guilty = {node.name for node in net.nodes[-2:]}
    net.output(net.dense(hidden))
    reasons = kept(halfwise.convert(net.model(), target, net.sample()))
    assert {name for name, reason in reasons.items() if "error" in reason} == guilty
    assert not any(name.startswith("MatMul") for name in reasons)


def test_patterns_match_names_and_operators(net, target):
    model = two_layers(net)
    first, relu, _ = (node.name for node in model.graph.node)
    report = halfwise.convert(model, target, keep_f32=[first[:-1] + "[0-2]", "Nothing*"], force_half=["*"])
    assert kept(report) == {first: "was asked to stay in float32"}
    assert report.notes == ['The pattern "Nothing*" matches no node.']
    assert list(kept(halfwise.convert(model, target, keep_f32="Relu"))) == [relu]


def test_half_io_needs_no_cast(net, target):
    first = net.output(net.dense(net.output(net.input())))
    net.output(net.dense(first))
    report = halfwise.convert(net.model(), target, net.sample(), half_io=True)
    assert (report.status, report.casts) == ("verified", 0)
    onnx.checker.check_model(target, full_check=True)
    graph = onnx.load(target).graph
    assert {it.type.tensor_type.elem_type for it in [*graph.input, *graph.output]} == {TensorProto.FLOAT16}


def test_a_missed_tolerance_writes_nothing(net, target):
    target.write_bytes(b"earlier")
    with pytest.raises(halfwise.ToleranceError, match=r'"y" has an error of .*nothing was written'):
        halfwise.convert(two_layers(net), target, net.sample(), tolerance=1e-6)
    assert list(target.parent.iterdir()) == [target]
    assert target.read_bytes() == b"earlier"


def test_a_forced_overflow_is_blamed(net, target):
    net.output(blown_up(net, net.input(), 1e6))
    with pytest.raises(halfwise.ToleranceError, match="forced") as caught:
        halfwise.convert(net.model(), target, net.sample(), force_half=["*"])
    culprit = caught.value.report.culprit
    assert (culprit.name, culprit.fault) == (net.nodes[2].name, "overflows")


def test_what_comes_before_an_unknown_operator_is_verified(net, target):
    hidden = net.op("Mystery", blown_up(net, net.dense(net.input()), 1e6), domain="custom")
    net.output(net.dense(hidden))
    report = halfwise.convert(net.model(), target, net.sample())
    assert (report.status, report.outputs[0].error) == ("partly_verified", None)
    assert "custom.Mystery" in report.notes[0]
    assert kept(report)[net.nodes[3].name].endswith("float16 ends at 65504")
    assert report.layers[-1].dtype == "float16"
    onnx.checker.check_model(target, full_check=True)


def test_a_refused_attribute_leaves_the_rest_verified(net, target):
    net.output(net.dense(net.op("Relu", net.input(), mystery=1)))
    net.output(net.dense("x"))
    report = halfwise.convert(net.model(), target, net.sample())
    assert report.status == "partly_verified"
    assert [output.error is None for output in report.outputs] == [True, False]


def test_random_numbers_without_a_seed_do_not_count_as_error(net, target):
    net.output(net.dense(net.op("Add", net.input(), net.op("RandomNormalLike", "x"))))
    assert halfwise.convert(net.model(), target, net.sample()).status == "verified"


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({"z": np.zeros(MATRIX)}, 'sample 1: the model has no input "z"'),
        ({"x": np.zeros((3, 5))}, r'sample 1: input "x" takes float32 \[8, 128\]'),
        ({"x": np.pad([[np.nan]], [(2, 5), (7, 120)])}, r'sample 1: input "x" holds a NaN at \[2, 7\]'),
    ],
)
def test_a_wrong_sample_is_named(net, target, sample, message):
    with pytest.raises(ValueError, match=message):
        halfwise.convert(two_layers(net), target, [net.sample(), sample])
    assert not target.exists()


def old_operators(net, opset):
    """Use the operators whose attributes or meaning changed, as `opset` has them."""

    def op(op_type, x, since, count=1, **settings):
        """Give `settings` as attributes before the opset `since`, and as inputs from it on."""
        if opset < since:
            return net.multi(op_type, [x], count, **settings)
        inputs = (net.const(it) if isinstance(it, float) else net.ints(it) for it in settings.values())
        return net.multi(op_type, [x, *inputs], count)

    x = batch_norm(net, net.conv(net.input(shape=IMAGE)), np.ones(CHANNELS))
    [x] = op("Clip", x, 11, min=-1.0, max=2.0)
    [x] = op("Pad", x, 11, pads=[0, 0, 1, 0, 0, 0, 0, 1], value=0.5)
    [x] = op("Slice", x, 10, starts=[1, 0], ends=[5, 4], axes=[2, 3])
    if opset < 10:
        x = net.op("Upsample", x, net.const([1, 1, 2, 1.5]))
        x = net.op("Upsample", x, net.const([1, 1, 1.5, 2]), mode="linear")
    x = net.op("Softmax", net.op("Dropout", x), axis=2)
    x = net.op("Add", *net.multi("Split", [x], 2, axis=1))
    [x] = op("ReduceSum", x, 13, axes=[1])
    [x] = op("ReduceMax", x, 18, axes=[2])
    [x] = op("Unsqueeze", op("Squeeze", x, 13, axes=[1, 2])[0], 13, axes=[0])
    net.output(op("TopK", x, 10, 2, k=2 if opset < 10 else [2])[0], (1, 1, 2))


@pytest.mark.parametrize("opset", [9, 10, 11, 13])
@pytest.mark.parametrize(("to", "raised"), [("f16", 15), ("bf16", 22)])
def test_a_raised_opset_keeps_the_meaning(net, target, opset, to, raised):
    old_operators(net, opset)
    source, feeds = net.save(target.parent, opset), net.sample()
    report = halfwise.convert(source, target, to=to, keep_f32="*")
    assert f"raised from {opset} to {raised}" in report.notes[0]
    onnx.checker.check_model(target, full_check=True)
    assert_close(session(str(source)).run(None, feeds), session(str(target)).run(None, feeds), 1e-6)


def test_an_opset_that_cannot_be_raised_stays(net, target):
    x = net.conv(batch_norm(net, net.conv(net.input(shape=IMAGE)), np.ones(CHANNELS)))
    net.output(net.op("Resize", x, net.const([1, 1, 0.5, 0.5])), (1, CHANNELS, 2, 2))
    source = net.save(target.parent, 10)
    report = halfwise.convert(source, target)
    assert "(Resize) would not keep its meaning" in report.notes[0]
    assert "float32 parameters" in kept(report)[net.nodes[1].name]
    assert all(judge(source, target, net.sample()).sizeable_in_half)


def all_in_half(model):
    """Convert as the simplest tools do, renaming every inner value for good measure."""
    model = onnx.load_from_string(model.SerializeToString())
    interface = [*model.graph.input, *model.graph.output]
    for value in interface:
        value.type.tensor_type.elem_type = TensorProto.FLOAT16
    for tensor in model.graph.initializer:
        clipped = numpy_helper.to_array(tensor).clip(-1e4, 1e4)
        tensor.CopyFrom(numpy_helper.from_array(clipped.astype(np.float16), tensor.name))
    inner = {name for node in model.graph.node for name in node.output} - {it.name for it in interface}
    for names in (names for node in model.graph.node for names in (node.input, node.output)):
        names[:] = [name + "_half" * (name in inner) for name in names]
    return model


@pytest.mark.parametrize(
    ("fault", "there", "back"),
    [
        ("overflows", ("Mul", 5e3), ("Div", 5e3)),
        ("vanishes", ("Div", 5e3), ("Mul", 5e3)),
        ("drifts", ("Add", 300), ("Sub", 300)),
    ],
)
def test_compare_names_the_first_node_that_goes_wrong(net, fault, there, back):
    # This mask is far from its float32 value, but does no harm.
    mask = net.op("Add", net.input(), net.const(np.where(np.arange(WIDTH) < 100, 0, -1e9)))
    hidden = net.dense(net.op("Softmax", mask))
    hidden = net.scale(hidden, 2e3 if fault == "overflows" else 0.1 if fault == "vanishes" else 100)
    hidden = net.op(back[0], net.op(there[0], hidden, net.const(there[1])), net.const(back[1]))
    guilty = net.nodes[-1 if fault == "drifts" else -2].name
    net.output(net.dense(hidden))
    model = net.model()
    report = halfwise.compare(model, all_in_half(model), net.sample())
    assert (report.status, report.culprit.name, report.culprit.fault) == ("tolerance_missed", guilty, fault)
    assert report.layers[2].error < 5e-3 < (report.layers[-1].error or np.inf)


def test_compare_finds_an_overflow_that_a_reciprocal_hides(net):
    x = net.input(draw=lambda rng: rng.standard_normal(MATRIX) * np.resize([1e3, 1, 1, 1, 1], (ROWS, 1)))
    size = net.op("Sqrt", net.row_mean(net.op("Mul", x, x)))
    net.output(net.dense(net.op("Mul", x, net.op("Reciprocal", size))))
    model = net.model()
    culprit = halfwise.compare(model, all_in_half(model), net.sample()).culprit
    assert (culprit.name, culprit.fault) == (net.nodes[0].name, "overflows")


def test_compare_passes_a_good_conversion(net):
    model = two_layers(net)
    report = halfwise.compare(model, all_in_half(model), net.sample())
    assert (report.status, report.culprit) == ("verified", None)
    assert 1e-4 < report.outputs[0].error < 1e-3
