"""Tables on which a quadratic model, or the size of the objective, misleads."""

import json

import numpy as np
import pytest
from scipy import sparse

from rds_spark.core.optim.constraints import Simplex

from .support import LOSSES, default_tolerance, fit, labels_for, objective_of, optimum, problem

ROUTES = ["in memory", "by passes", "wide"]


@pytest.fixture
def by_route(monkeypatch):
    def run(route, x, y, **options):
        with monkeypatch.context() as patch:
            if route == "wide":
                patch.setattr("rds_spark.core.optim.problem.MAX_DENSE", 0)
            return fit(x, y, sample=None if route == "in memory" else 4000, partitions=1, **options)

    return run


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("zeros", [0, 0.8], ids=["dense column", "mostly zero"])
@pytest.mark.parametrize("loss", ["logistic", "hinge", "poisson", "multinomial"])
def test_a_wild_value_that_costs_the_best_model_nothing_does_not_hide_it(loss, zeros, route, by_route):
    random = np.random.default_rng(0)
    x = random.standard_normal((600, 3))
    x[random.random(600) < zeros, 0] = 0
    y = labels_for(loss, x @ [2, -1, 0.5], random)
    best = fit(x[1:], y[1:], loss=loss).objective * 599 / 600
    x[0, 0], y[0] = -999_999_999, 0
    model = by_route(route, x, y, loss=loss)
    assert model.status == "converged"
    assert model.objective == pytest.approx(best, rel=3 * default_tolerance(loss, route))


@pytest.mark.parametrize("route", ROUTES[:2])
@pytest.mark.parametrize("loss", ["absolute", "huber"])
def test_wild_labels_do_not_pass_for_convergence(loss, route, by_route):
    """How far a label lies beyond its prediction changes the objective, but not the best model."""
    x, y = problem(loss, 1000, 4)
    tame, wild = (np.where(np.arange(1000) < 3, far, y) for far in (100, 1e10))
    model = by_route(route, x, wild, loss=loss)
    assert model.status == "converged"
    assert objective_of(model, x, tame, loss=loss) == pytest.approx(
        fit(x, tame, loss=loss).objective, rel=1e-5
    )


@pytest.mark.parametrize(("route", "form"), [("in memory", np.asarray), ("by passes", sparse.csr_matrix)])
@pytest.mark.parametrize("loss", LOSSES)
def test_the_start_and_end_of_a_call_give_its_length(loss, route, form, by_route):
    random = np.random.default_rng(0)
    start, length = random.integers(1.7e9, 1.73e9, 800).astype(float), random.integers(0, 6, 800)
    y = labels_for(loss, length - 2.5, random)
    model = by_route(route, form(np.c_[start, start + length]), y, loss=loss)
    assert (model.status, model.rank) == ("converged", 3)
    assert model.objective == pytest.approx(fit(np.c_[start, length], y, loss=loss).objective, rel=3e-6)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("loss", LOSSES)
def test_calls_that_most_rows_lack_give_their_length(loss, route, by_route):
    random = np.random.default_rng(0)
    has_call = random.random(800) < 0.3
    start, length = (
        random.integers(0, 3e7, 800) * has_call * 1.0,
        random.integers(0, 6, 800) * has_call,
    )
    y = labels_for(loss, length - 1.0, random)
    form = np.asarray if route == "in memory" else sparse.csr_matrix
    model = by_route(route, form(np.c_[start, start + length]), y, loss=loss)
    assert model.status == "converged"
    best = fit(np.c_[start, length], y, loss=loss).objective
    assert model.objective == pytest.approx(best, rel=3 * default_tolerance(loss, route))


@pytest.mark.parametrize(
    ("rows", "others", "calls"),
    [(1500, 600, 1500), (40, 28, 40), (60_000, 0, 20)],
    ids=["many columns", "few rows", "few rows differ"],
)
def test_a_small_difference_that_the_sample_cannot_show(rows, others, calls):
    random = np.random.default_rng(0)
    rest, start = random.standard_normal((rows, others)), random.integers(0, 3e7, rows)
    length = random.integers(0, 6, rows) * (np.arange(rows) < calls)
    y = 10 * length + random.standard_normal(rows)
    model = fit(np.c_[rest, start, start + length], y, sample=20_000)
    squares = np.linalg.lstsq(np.c_[rest, start / 3e7, length, np.ones(rows)], y, rcond=None)[1][0]
    assert (model.status, model.rank) == ("converged", others + 3)
    assert model.objective == pytest.approx(squares / (2 * rows), rel=1e-6)


def test_columns_that_agree_exactly_cost_no_pass():
    x, y = problem("logistic", 5000, 4)
    x = np.c_[x, x @ [0.1, 0.2, 0.3, 0], np.eye(3)[np.arange(5000) % 3]]
    model = fit(x, y, loss="logistic", sample=4000)
    assert (model.status, model.rank, model.passes) == ("converged", 7, len(model.moves) + 1)


def test_a_fit_without_the_passes_to_measure_a_difference_has_not_converged():
    random = np.random.default_rng(0)
    start, length = (random.integers(0, top, 3000) * (np.arange(3000) % 50 == 0) for top in (3e9, 6))
    x, y = np.c_[start, start + length] * 1.0, length + random.standard_normal(3000)
    model = fit(x, y, sample=20_000, max_passes=3)
    assert (model.status, model.passes) == ("max_passes", 3)


def test_nearly_equal_columns_with_penalties():
    random = np.random.default_rng(0)
    start, length = random.uniform(0, 3e7, 800), random.standard_normal(800)
    y = 2 * length + random.standard_normal(800)
    model = fit(np.c_[start, start + length], y, l1=0.1, l2=0.2, sample=4000)
    # The two coefficients all but cancel, so the length pays each penalty twice.
    expected = fit(np.c_[start, length], y, l1=0.2, l2=0.4)
    assert model.status == "converged"
    assert model.objective == pytest.approx(expected.objective, rel=2e-6)


def test_nist_filip(shared_data):
    filip = json.loads((shared_data / "nist_strd.json").read_text())["Filip"]
    x, y, certified = (np.array(filip[key], float) for key in ("x", "y", "certified"))
    model = fit(x ** filip["terms"][1:], y)
    assert (model.status, model.rank) == ("converged", 11)
    np.testing.assert_allclose([model.intercept, *model.coefficients], certified, rtol=1e-7)


def test_a_simplex_starts_where_the_poisson_loss_is_finite():
    x, y = problem("poisson", 80, 4)
    x[:, 0] *= 1e5
    model = fit(x, y, loss="poisson", constraint=Simplex())
    assert model.objective == pytest.approx(optimum(x, y, loss="poisson", constraint=Simplex()), rel=1e-6)


def test_a_start_whose_classes_share_a_shift_reaches_the_optimum():
    x, y = problem("multinomial", 300, 3)
    best = fit(x, y, loss="multinomial", l2=1e-3)
    model = fit(x, y, loss="multinomial", l2=1e-3, start=best.point + 1)
    assert model.objective == pytest.approx(best.objective, rel=1e-9)


@pytest.mark.parametrize("loss", ["hinge", "absolute"])
def test_many_rows_on_the_corner(loss):
    """Nineteen labels in twenty are zero, so the best model ignores the features."""
    x = np.random.default_rng(0).standard_normal((12_000, 5))
    model = fit(x, (np.arange(12_000) % 20 == 0).astype(int), loss=loss, sample=20_000)
    assert (model.status, model.objective) == (
        "converged",
        pytest.approx(0.1 if loss == "hinge" else 0.05, rel=2e-6),
    )
    assert model.passes <= 25


def test_an_unfinished_fit_returns_the_best_model_that_it_met():
    x = np.random.default_rng(0).standard_normal((2000, 5))
    model = fit(x, (np.arange(2000) % 20 == 0).astype(int), loss="hinge", sample=0, max_passes=4)
    assert model.status == "max_passes"
    assert model.objective == min(model.objectives) < max(model.objectives)
