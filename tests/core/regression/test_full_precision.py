"""Full-precision least squares against certified values, Householder QR and closed forms."""

import numpy as np
import pytest
from scipy import linalg, sparse

from rds_spark.core.linalg import factoring
from rds_spark.core.linalg.factoring import Problem
from rds_spark.core.regression import direct, pcgls
from rds_spark.errors import DataError, LimitError

from ..linalg.support import (
    LocalRows,
    nist,
)

NIST = ["Norris", "Pontius", "Longley", "Filip", "Wampler1"]
METHODS = ["auto", "precondition"]


def solve(rows, method="auto", *, intercept=True, l2=0.0, kind="sparse", max_passes=1000):
    solver = direct.automatic if method == "auto" else pcgls.sketch_and_precondition
    return solver(Problem(rows, intercept, l2), kind, 0, max_passes)


def householder(x, y):
    q, r = linalg.qr(x, mode="economic")
    return linalg.solve_triangular(r, q.T @ y)


def with_ones(x):
    return np.column_stack([np.ones(len(x)), x])


def digits(found, certified):
    return -np.log10(max(np.abs(found / certified - 1).max(), 1e-15))


def conditioned(rows, width, condition, seed=0):
    random = np.random.default_rng(seed)
    left, right = (np.linalg.qr(random.normal(size=(it, width)))[0] for it in (rows, width))
    return left * np.geomspace(1, 1 / condition, width) @ right, left, random


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("repeats", "partitions"), [(1, 1), (1, 7), (10_000, 3)])
@pytest.mark.parametrize("name", NIST)
def test_nist_is_within_a_digit_of_householder(shared_data, name, repeats, partitions, method):
    x, y, certified, _ = nist(shared_data)[name]
    rows = LocalRows(np.tile(x, (repeats, 1)), np.tile(y, repeats), partitions=partitions, batch=50_000)
    found = solve(rows, method)
    reached = digits(np.append(found.intercept, found.coefficients), certified)
    assert reached >= max(digits(householder(with_ones(x), y), certified) - 1, 7)
    assert (found.rank, found.converged) == (len(certified), True)


@pytest.mark.parametrize("name", NIST[:-1])
def test_nist_standard_errors(shared_data, name):
    x, y, _, certified = nist(shared_data)[name]
    assert np.roll(solve(LocalRows(x, y)).errors, 1) == pytest.approx(
        certified, rel=1e-6 if name == "Filip" else 1e-11
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("noise", [0, 1e-6])
@pytest.mark.parametrize("width", [20, 150])
@pytest.mark.parametrize("condition", [3, 1e3, 1e6, 1e10])
def test_synthetic_problems_are_within_a_digit_of_householder(condition, width, noise, method):
    x, span, random = conditioned(2000, width, condition)
    truth, residual = random.normal(size=width), random.normal(size=2000)
    residual -= span @ (span.T @ residual)
    y = x @ truth + noise * residual / np.linalg.norm(residual)
    found = solve(LocalRows(x, y), method, intercept=False)
    assert np.linalg.norm(found.coefficients - truth) <= 10 * np.linalg.norm(householder(x, y) - truth)
    assert found.squares**0.5 == pytest.approx(noise, rel=1e-6, abs=1e-14)
    assert (found.rank, found.converged) == (width, True)
    assert found.condition == pytest.approx(np.linalg.cond(x / np.linalg.norm(x, axis=0)), rel=0.3)


@pytest.mark.parametrize(("condition", "passes"), [(2, 1), (1e3, 2), (1e6, 3), (1e10, 3)])
def test_passes_follow_the_conditioning(condition, passes):
    x, _, random = conditioned(2000, 50, condition)
    rows = LocalRows(x, x @ random.normal(size=50) + 0.01 * random.normal(size=2000))
    solve(rows)
    assert rows.passes <= passes


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_matrix])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("l2", [0.0, 0.3])
def test_weights_and_ridge_match_the_closed_form(l2, intercept, form, method):
    random = np.random.default_rng(1)
    x = random.normal(size=(900, 60)) * (random.random((900, 60)) < 0.03)
    x[:, 0] = np.linspace(50, 60, 900)
    y, weights = x @ random.normal(size=60) + random.normal(size=900), random.random(900) + 0.1
    found = solve(LocalRows(form(x), y, weights, batch=100), method, intercept=intercept, l2=l2)

    a = np.column_stack([x, np.ones(900)]) if intercept else x
    gram = a.T @ (a * weights[:, None])
    inverse = np.linalg.inv(gram + np.diag([l2 * weights.sum()] * 60 + [0] * intercept))
    expected = inverse @ (a.T @ (weights * y))
    squares = weights @ (y - a @ expected) ** 2
    variances = np.diag(inverse @ gram @ inverse) * squares / (900 - np.trace(inverse @ gram))
    terms = len(expected)
    assert np.append(found.coefficients, found.intercept)[:terms] == pytest.approx(expected, rel=1e-7)
    assert found.squares == pytest.approx(squares, rel=1e-10)
    assert found.errors[:terms] == pytest.approx(variances**0.5, rel=1e-7 if method == "auto" else 0.05)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("rows", "width", "rank"), [(500, 10, 6), (500, 80, 70), (500, 80, 5), (8, 50, 7)])
def test_dependent_columns_give_the_shortest_solution(rows, width, rank, method):
    random = np.random.default_rng(2)
    x = random.integers(-9, 9, (rows, rank)) @ random.integers(-9, 9, (rank, width)) + 100.0
    y = random.normal(size=rows)
    found = solve(LocalRows(x, y), method)
    assert found.rank == rank + 1
    assert found.coefficients == pytest.approx(np.linalg.pinv(x - x.mean(0), 1e-10) @ y, rel=1e-7, abs=1e-12)


@pytest.mark.parametrize("width", [4, 40])
def test_only_undetermined_coefficients_lose_their_errors(width):
    random = np.random.default_rng(3)
    x = random.normal(size=(300, width))
    x[:, 0], x[:, 2], x[:, 3] = 1e6 + x[:, 0], 0.1, 1e-9 * x[:, 3]
    x[:, 1] = 1.8 * x[:, 0] + 32
    y = x[:, 0] + 1e9 * x[:, 3] + random.normal(size=300)
    found, reduced = solve(LocalRows(x, y)), solve(LocalRows(np.delete(x, [1, 2], axis=1), y))
    assert found.rank == width - 1
    assert np.isnan(found.errors[:3]).all()
    assert found.errors[3:-1] == pytest.approx(reduced.errors[1:-1])
    assert found.squares == pytest.approx(reduced.squares)


def test_a_nearly_dependent_column_is_not_mistaken_for_a_dependent_one():
    random = np.random.default_rng(4)
    x = random.normal(size=(500, 40))
    x[:, 1] = x[:, 0] + 1e-10 * x[:, 1]
    found = solve(LocalRows(x, 1e10 * (x[:, 1] - x[:, 0])))
    assert found.rank == 41
    assert found.coefficients[:2] == pytest.approx([-1e10, 1e10])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("width", [0, 2, 40])
def test_constant_features_leave_the_mean(width, method):
    found = solve(LocalRows(np.full((9, width), 0.7), np.arange(9.0)), method)
    assert (found.rank, found.intercept, found.squares) == (1, pytest.approx(4), pytest.approx(60))
    assert not found.coefficients.any()


@pytest.mark.parametrize("kind", ["gaussian", "srht"])
def test_every_embedding_preconditions(kind):
    x, _, random = conditioned(1000, 10, 1e8)
    y = x @ random.normal(size=10)
    found = solve(LocalRows(x, y), "precondition", intercept=False, kind=kind)
    assert found.coefficients == pytest.approx(householder(x, y), abs=1e-6)


def wide_problem(width):
    random = np.random.default_rng(5)
    columns = random.integers(0, width, (4000, 10))
    entries = random.normal(size=columns.shape) * (1 + columns % 100)
    x = sparse.csr_matrix((entries.ravel(), (np.repeat(np.arange(4000), 10), columns.ravel())), (4000, width))
    return x, random.normal(size=4000) + 5


def test_100_000_sparse_columns_reach_the_optimum():
    x, y = wide_problem(100_000)
    found = solve(LocalRows(x, y), l2=1.0)
    residual = y - x @ found.coefficients - found.intercept
    assert (found.converged, found.rank) == (True, None)
    assert x.T @ residual / 4000 == pytest.approx(found.coefficients, abs=1e-10)
    assert residual.mean() == pytest.approx(0, abs=1e-13)


def test_the_gram_matrix_of_long_sparse_rows():
    x = sparse.random(300, 1500, density=0.04, format="csr", random_state=0)
    gram = factoring.first_summary(Problem(LocalRows(x, np.ones(300)), False))
    np.testing.assert_allclose(gram.products().upper[:-1, :-1], np.triu((x.T @ x).toarray()))


def test_an_unfinished_iteration_says_so():
    rows = LocalRows(*wide_problem(10_000))
    assert not solve(rows, max_passes=6).converged
    assert rows.passes == 6


def test_auto_iterates_where_a_qr_of_all_rows_would_cost_more():
    assert direct._iterating_is_cheaper(10**7, 4000, 10**8)
    assert not direct._iterating_is_cheaper(10**7, 100, 10**9)


def test_direct_refuses_a_huge_square_before_any_pass():
    rows = LocalRows(*wide_problem(factoring.MAX_WIDTH + 1))
    with pytest.raises(LimitError, match="8,193"):
        direct.direct(Problem(rows, True), 100)
    assert rows.passes == 0


@pytest.mark.parametrize("scale", [1e200, 1e-200])
@pytest.mark.parametrize("width", [2, 40])
def test_values_whose_squares_leave_the_range_are_refused(width, scale):
    x = np.random.default_rng(6).normal(size=(50, width))
    x[:, 1] *= scale
    with pytest.raises(DataError, match="feature 1"):
        solve(LocalRows(x, x[:, 0]))


def test_a9a_has_rank_107_and_the_least_residual(shared_data):
    from sklearn.datasets import load_svmlight_file

    x, y = load_svmlight_file(str(shared_data / "a9a.libsvm.gz"))
    found = solve(LocalRows(x, y, batch=10_000))
    assert found.rank == 107
    assert np.abs(x.T @ (y - x @ found.coefficients - found.intercept)).max() < 1e-9


def test_wide_dependent_columns_converge_without_a_penalty():
    x, y = wide_problem(1500)
    found = solve(LocalRows(sparse.hstack([x, 3 * x, sparse.csr_matrix((4000, 9000))], "csr"), y))
    assert found.converged
    assert found.squares == pytest.approx(solve(LocalRows(x, y)).squares, rel=1e-12)


@pytest.mark.parametrize("width", [4, 40])
def test_the_intercept_loses_its_error_only_beside_columns_that_add_up_to_a_constant(width):
    random = np.random.default_rng(7)
    x, y = random.normal(size=(300, width)) + 5, random.normal(size=300)
    x[:, 1] = 2 * x[:, 0]
    assert solve(LocalRows(x, y)).errors[-1] == pytest.approx(solve(LocalRows(x[:, 1:], y)).errors[-1])
    x[:, 1] = 1 - x[:, 0]
    assert np.isnan(solve(LocalRows(x, y)).errors[-1])
