"""Half-precision products, with the guard off, on data that a shared scale is bad for."""

import numpy as np
import pytest

import halfwise
from support.models import model, node

ROWS, DEPTH, COLUMNS = 40, 300, 96


def outliers(random, x, w):
    loud = random.choice(DEPTH, 3, replace=False)
    x[:, loud] *= 1e4
    w[np.ix_(loud, random.choice(COLUMNS, random.choice([1, 5, 48, 96]), replace=False))] = 0
    w /= 16


def different_units(random, x, w):
    units = 10 ** random.uniform(-2, 2, DEPTH)
    x *= units
    w /= units[:, None]
    return units


def block_diagonal(random, x, w):
    blocks = random.choice([2, 4, 12])
    inputs, outputs = (random.permutation(length) % blocks for length in (DEPTH, COLUMNS))
    w *= inputs[:, None] == outputs
    x *= np.where(inputs == 0, 500, 0.01)


def faint_rows(random, x, w):
    x *= 10 ** random.uniform(-3, 2, (ROWS, 1))
    x[random.integers(ROWS)] = 0


def faint_columns(random, x, w):
    w *= 10 ** random.uniform(-3, 2, COLUMNS)


def parallel(random, x, w):
    """Rows and columns that are parallel give the largest sums of integers."""
    signs = random.choice([-1, 1], DEPTH)
    x[:] = signs * random.uniform(-9, 9, (ROWS, 1))
    w[:] = signs[:, None] * random.uniform(-9, 9, COLUMNS)


def multiply(form, x, w, **options):
    """`x @ w` by one of the operators that a microkernel serves."""
    if form == "Conv":
        feeds, constants = {"x": x.T.reshape(1, DEPTH, 5, -1).copy()}, {"w": w.T[..., None, None].copy()}
    else:
        feeds, constants = (
            ({"x": x}, {"w": w}) if form == "MatMul" else ({"x": np.tile(x, (3, 1)), "w": w}, {})
        )
    proto = model([node("Conv" if form == "Conv" else "MatMul", "x w")], feeds, constants)
    (y,) = halfwise.Session(proto, guard="off", **options).run(None, feeds)
    return y.reshape(COLUMNS, ROWS).T if form == "Conv" else y[:ROWS]


def operands(change, seed):
    random = np.random.default_rng(seed)
    x, w = random.normal(size=(ROWS, DEPTH)), random.normal(size=(DEPTH, COLUMNS))
    units = change(random, x, w)
    return x.astype(np.float16), w.astype(np.float16), np.ones(DEPTH) if units is None else units


@pytest.mark.parametrize("form", ["MatMul", "Conv", "two inputs"])
@pytest.mark.parametrize(
    "change", [outliers, different_units, block_diagonal, faint_rows, faint_columns, parallel]
)
def test_each_sum_is_within_the_bound_of_the_terms_that_count(form, change):
    for seed in range(4):
        x, w, units = operands(change, seed)
        y, (x, w) = multiply(form, x, w), (each.astype(np.float64) for each in (x, w))
        exact = x @ w
        # The bound of docs/products.md, for the inputs that have a weight, plus the result's rounding.
        norms = np.sqrt((x / units) ** 2 @ (w != 0)) * np.linalg.norm(w * units[:, None], axis=0)
        assert (abs(y - exact) <= 2**-11 * (norms + abs(exact)) + 2**-25).all()
        # Errors do not all point one way, so each column is about as good as float16 can hold it.
        assert (np.linalg.norm(y - exact, axis=0) <= 2**-10 * np.linalg.norm(exact, axis=0)).all()


@pytest.mark.parametrize("form", ["MatMul", "Conv", "two inputs"])
def test_the_thread_count_changes_no_bit(form):
    x, w, _ = operands(outliers, 5)
    np.testing.assert_array_equal(multiply(form, x, w, threads=1), multiply(form, x, w, threads=2))


@pytest.mark.parametrize("form", ["MatMul", "Conv", "two inputs"])
def test_an_infinity_keeps_its_sign_and_its_row(form):
    x, w, _ = operands(faint_rows, 6)
    w[7] = np.where(w[7] < 0, -1, 1)
    before = multiply(form, x, w)
    x[3, 7], x[9, 0] = np.inf, np.nan
    before[3], before[9] = w[7] * np.inf, np.nan
    np.testing.assert_array_equal(multiply(form, x, w), before)


@pytest.mark.parametrize("form", ["MatMul", "Conv", "two inputs"])
def test_exact_multiplies_the_values_as_they_are(form):
    random = np.random.default_rng(7)
    x, w = (random.integers(-3, 4, shape).astype(np.float16) for shape in [(ROWS, DEPTH), (DEPTH, COLUMNS)])
    np.testing.assert_array_equal(
        multiply(form, x, w, precision="exact"), x.astype(np.int64) @ w.astype(np.int64)
    )
