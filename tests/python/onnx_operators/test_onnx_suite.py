"""The ONNX project's own operator tests. No answer may be wrong, and only listed cases may be refused."""

import re
import warnings
from functools import partial

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import halfwise
from halfwise import backend
from support.models import assert_same
from support.paths import FIXTURES

REFUSALS = FIXTURES / "onnx_suite_refusals.txt"
PLAIN_TYPES = {*range(1, 14), onnx.TensorProto.BFLOAT16}
CHANGE_TEXT = {"RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"}
UNFAIR = re.compile(
    r"""test_(
        bernoulli | training_dropout(?!_zero_ratio) | random  # They expect NumPy's random numbers.
        | logsoftmax_small_.*_expanded  # Their own nodes round away what they expect.
        | dft_inverse  # They expect a float32 FFT's rounding error, 1.9e-7, where the answer is 0.
    )""",
    re.VERBOSE,
)
# The expected values of half-precision cases were themselves computed in half precision.
HALF_TOLERANCES = {"float16": (4e-3, 1e-3), "bfloat16": (3.2e-2, 8e-3)}


def has_plain_interface(model):
    """Whether the inputs and outputs are tensors, or sequences of them, of types that sessions take."""
    types = [value.type for value in [*model.graph.input, *model.graph.output]]
    tensors = [each.sequence_type.elem_type if each.HasField("sequence_type") else each for each in types]
    return all(each.tensor_type.elem_type in PLAIN_TYPES for each in tensors)


def as_arrays(value):
    if isinstance(value, list | tuple):
        return [as_arrays(item) for item in value]
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def check(case):
    prepared = backend.prepare(case.model)
    for inputs, outputs in case.data_sets:
        feeds = dict(zip((value.name for value in case.model.graph.input), as_arrays(inputs), strict=False))
        for actual, expected in zip(prepared.run(feeds), as_arrays(outputs), strict=True):
            rtol, atol = HALF_TOLERANCES.get(str(getattr(expected, "dtype", None)), (0, 0))
            assert_same(actual, expected, max(case.rtol, rtol), max(case.atol, atol))


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    cases = [case for case in cases if CHANGE_TEXT.isdisjoint(node.op_type for node in case.model.graph.node)]
    return [case for case in cases if has_plain_interface(case.model) and not UNFAIR.match(case.name)]


@pytest.fixture(scope="module")
def outcomes(cases):
    """The exception that each case raises, or None."""
    outcomes = {}
    for case in cases:
        try:
            outcomes[case.name] = check(case)
        except (AssertionError, halfwise.Error) as error:
            outcomes[case.name] = error
    return outcomes


def raising(outcomes, kind):
    return {name: str(error) for name, error in outcomes.items() if isinstance(error, kind)}


def test_no_answer_is_wrong(outcomes):
    assert raising(outcomes, AssertionError) == {}


def test_the_refusals_are_exactly_those_listed(outcomes):
    listed = {line for line in REFUSALS.read_text().splitlines() if line and not line.startswith("#")}
    refused = raising(outcomes, halfwise.Error)
    assert {name: reason for name, reason in refused.items() if name not in listed} == {}
    assert listed - refused.keys() == set(), f"these are no longer refused: take them off {REFUSALS.name}"


def with_free_axes(model):
    free = onnx.ModelProto.FromString(model.SerializeToString())
    for value in [*free.graph.input, *free.graph.output]:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    return free.SerializeToString()


def varied(feeds, rng):
    """The feeds with one length changed wherever it occurs, in shapes and in short lists of integers."""
    old = rng.choice([length for array in feeds.values() for length in array.shape] or [1])
    new = rng.choice([0, 1, old + 1, old + 2, 2 * old])

    def vary(array):
        if array.dtype == np.int64 and array.ndim <= 1 and array.size <= 8:
            return np.where(array == old, new, array) if rng.random() < 0.7 else array
        return np.resize(array, [new if length == old else length for length in array.shape])

    return {name: vary(array) for name, array in feeds.items()}


def outcome(session, feeds):
    try:
        outputs = session.run(None, feeds)
    except halfwise.Error as error:
        return str(error)
    return [
        (it.shape, it.tolist() if it.dtype == object else it.tobytes())
        for output in outputs
        for it in (output if isinstance(output, list) else [output])
    ]


def test_a_session_that_has_met_other_shapes_answers_as_a_new_one_does(cases, outcomes):
    rng, differing = np.random.default_rng(0), []
    for case in cases:
        names = (value.name for value in case.model.graph.input)
        feeds = dict(zip(names, as_arrays(case.data_sets[0][0]), strict=False))
        if outcomes[case.name] or any(isinstance(it, list) or it.size > 5000 for it in feeds.values()):
            continue
        load = partial(halfwise.Session, with_free_axes(case.model), precision="f32", threads=1)
        used = load()
        for each in [varied(feeds, rng), feeds, varied(feeds, rng), varied(feeds, rng)]:
            if outcome(used, each) != outcome(load(), each):
                differing.append((case.name, {name: it.shape for name, it in each.items()}))
    assert differing == []
