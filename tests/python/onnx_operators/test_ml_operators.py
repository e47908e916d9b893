"""The operators of scikit-learn's pipelines, and strings in a graph, against ONNX Runtime."""

from statistics import NormalDist

import numpy as np
import pytest
from onnx import TensorProto
from onnx.numpy_helper import from_array

import halfwise
from support.models import assert_same, ml, model, node, normal, run, run_onnxruntime

WORDS = np.array([["b", "", "ü\0x"], ["unknown", "b", "a"]], object)
LABELS = [{"classlabels_ints": [7, -1, 3]}, {"classlabels_strings": ["c", "ä", "b"]}]


def check(nodes, x, constants=None, outputs=None, version=1, tolerance=1e-5):
    feeds = {"x": x}
    proto = model(nodes, feeds, constants, outputs, other_opsets=version)
    for precision in ["exact", "f32"]:
        assert_same(run(proto, feeds, precision), run_onnxruntime(proto, feeds), tolerance, tolerance)


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"])
@pytest.mark.parametrize(
    "x",
    [
        normal(9, 4),
        normal(4, dtype=np.float64),
        np.int32([[1, 0, 0, 0], [-3, 2, 5, 1]]),
        np.int64([[0, 0, 0, 0]]),
        np.float32([[np.nan, 1, 2, 3]]),
    ],
)
def test_linear_classifier(labels, transform, x):
    weights = {"coefficients": normal(12), "intercepts": [0.0, 0.5, 0.5], "multi_class": 1}
    check([ml("LinearClassifier", "x", "y z", post_transform=transform, **weights, **labels)], x)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
def test_a_classifier_with_one_score_for_two_classes(transform):
    attributes = {"coefficients": [1.0, -2.0], "intercepts": [0.25], "classlabels_strings": ["no", "yes"]}
    x = np.float32([[1, 0], [0, 1], [-0.25, 0], [0, 0]])
    check([ml("LinearClassifier", "x", "y z", post_transform=transform, **attributes)], x)


@pytest.mark.parametrize("shape", [(5, 4), (4,), (0, 4)])
@pytest.mark.parametrize(
    "attributes",
    [
        {"coefficients": normal(4)},
        {"coefficients": normal(4), "intercepts": [3.0]},
        {"coefficients": normal(12), "intercepts": normal(3), "targets": 3, "post_transform": "SOFTMAX"},
    ],
)
def test_linear_regressor(shape, attributes):
    check([ml("LinearRegressor", **attributes)], normal(*shape))


def test_probit_inverts_the_normal_distribution():
    x = np.float32([[1e-40], [1e-9], [0.01], [0.3], [0.5], [0.999999]])
    nodes = [ml("LinearRegressor", coefficients=[1.0], post_transform="PROBIT")]
    expected = np.float32([[NormalDist().inv_cdf(float(p))] for p in x[:, 0]])
    assert_same(run(model(nodes, {"x": x}), {"x": x}), [expected], 1e-6, 1e-12)
    # ONNX Runtime has an approximation.
    check(nodes, np.float32([[0], [0.1], [0.7], [1], [2], [-1], [np.nan]]), tolerance=1e-3)


@pytest.mark.parametrize(
    ("x", "attributes"),
    [
        (
            np.float32([[np.nan, 0], [np.inf, np.nan]]),
            {"imputed_value_floats": [5.0, 6.0], "replaced_value_float": np.nan},
        ),
        (np.float32([np.nan, -0.0, 1]), {"imputed_value_floats": [5.0]}),
        (np.int64([[-1, 2**62 + 1], [3, -1]]), {"imputed_value_int64s": [8, 9], "replaced_value_int64": -1}),
    ],
)
def test_imputer(x, attributes):
    check([ml("Imputer", **attributes)], x)


@pytest.mark.parametrize(
    ("x", "categories"),
    [
        (WORDS, {"cats_strings": ["a", "b", "", "ü\0x", "ü"]}),
        (WORDS[:0], {"cats_strings": ["a"]}),
        (np.int64([[2**60 + 1, 3], [2**60, -4]]), {"cats_int64s": [-4, 2**60, 3], "zeros": 1}),
        (np.float32([1.5, -0.5, np.nan, 9]), {"cats_int64s": [1, 0, 1]}),
        (np.array(2.0), {"cats_int64s": [1, 2], "zeros": 0}),
    ],
)
def test_one_hot_encoder(x, categories):
    check([ml("OneHotEncoder", **categories)], x)


@pytest.mark.parametrize(
    ("version", "x", "attributes"),
    [
        (1, WORDS, {"classes_strings": ["a", "b"], "default_int64": 9}),
        (1, np.int64([1, 2, 0]), {"classes_strings": ["a", "b"]}),
        (2, WORDS, {"keys_strings": ["a", "b", "a"], "values_floats": [1.0, 2.0, 3.0]}),
        (2, WORDS, {"keys_strings": ["a", ""], "values_strings": ["b", "new"], "default_string": "none"}),
        (2, np.int64([[3], [4]]), {"keys_int64s": [3], "values_int64s": [2**62 + 1]}),
        (4, np.float32([np.nan, -0.0, 1]), {"keys_floats": [np.nan, 0.0], "values_strings": ["nan", "zero"]}),
        (
            4,
            WORDS,
            {
                "keys_tensor": from_array(WORDS[0]),
                "values_tensor": from_array(np.int16([1, 2, 3])),
                "default_tensor": from_array(np.int16([-7])),
            },
        ),
    ],
)
def test_label_encoder(version, x, attributes):
    check([ml("LabelEncoder", **attributes)], x, version=version)


@pytest.mark.parametrize("x", [WORDS, np.int64([5, 6, 7])])
def test_category_mapper(x):
    check([ml("CategoryMapper", cats_strings=["a", "b"], cats_int64s=[7, 5], default_int64=0)], x)


@pytest.mark.parametrize("shape", [(4, 3), (3,), (0, 3)])
@pytest.mark.parametrize(
    "labels",
    [
        {"classlabels_int64s": [7, -1, 3]},
        {"classlabels_strings": ["é", "b", "Z"]},
        {"classlabels_int64s": [2, 1, 2]},
    ],
)
def test_zip_map(shape, labels):
    check([ml("ZipMap", **labels)], normal(*shape))


def test_strings_are_moved_and_compared():
    nodes = [
        node("Constant", "", "one", value_string="b"),
        node("Constant", "", "row", value_strings=["x", "y", "z"]),
        node("Equal", "x one", "is_b"),
        node("Where", "is_b row x", "replaced"),
        node("Concat", "replaced stored", "joined", axis=0),
        node("Transpose", "joined", "columns"),
        node("Gather", "columns picks", "picked", axis=1),
        ml("ArrayFeatureExtractor", "picked picks", "features"),
        node("Cast", "features", "same", to=TensorProto.STRING),
        node("Slice", "x start end", "first"),
        node("Equal", "x first", "as_first"),
        node("Identity", "one", "scalar"),
    ]
    constants = {"stored": WORDS[:, ::-1], "picks": np.int64([1, 0]), "start": [0], "end": [1]}
    x = np.array([["fed", "b", "other"], ["fed", "a", "another"]], object)
    check(nodes, x, constants, "joined same as_first scalar")


@pytest.mark.parametrize(
    ("nodes", "x", "message"),
    [
        ([node("Cast", "x", to=TensorProto.INT64)], WORDS, '"x" is string, which is not supported'),
        ([node("Cast", "x", to=TensorProto.STRING)], np.int64([1]), '"y" is string, which is not supported'),
        ([node("Unique", "x")], WORDS, '"x" is string, which is not supported'),
        ([ml("Scaler")], WORDS, '"x" is string, which is not supported'),
        ([node("SequenceConstruct", "x")], WORDS, '"x" is string, which is not supported'),
        ([ml("OneHotEncoder", cats_int64s=[1])], WORDS, "the input is string, but the categories are int64"),
        ([ml("OneHotEncoder", cats_strings=["b"], zeros=0)], WORDS, "element 1 .* unknown category"),
        ([ml("OneHotEncoder")], WORDS, "one of cats_int64s, cats_strings must hold the categories"),
        ([ml("ZipMap", classlabels_int64s=[1, 2])], normal(2, 3), "2 labels for 3 columns"),
        (
            [ml("ZipMap", "x", "m", classlabels_int64s=[1]), node("Neg", "m")],
            normal(1),
            "can only be an output",
        ),
        ([ml("Imputer", imputed_value_floats=[1.0, 2.0])], normal(2, 3), "2 imputed values"),
        ([ml("LinearRegressor", coefficients=[1.0, 2.0])], normal(2, 3), "rows of 2 features"),
        ([ml("LinearRegressor", coefficients=[1.0], targets=2)], normal(2, 1), "do not make 2 rows"),
        ([ml("LinearRegressor", coefficients=[1.0], post_transform="LOGISTIC")], normal(1), "NONE or PROBIT"),
    ],
)
def test_what_is_refused_is_named(nodes, x, message):
    with pytest.raises(halfwise.Error, match=message):
        run(model(nodes, {"x": x}), {"x": x})
