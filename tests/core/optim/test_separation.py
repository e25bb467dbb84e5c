"""Levels and features in whose rows an outcome never occurs, so that their coefficients have no optimum."""

import numpy as np
import pytest
from scipy import sparse

from rds_spark.core.optim.constraints import Ball, Box, NonNegative

from .support import assert_fits_the_other_rows, fit, with_levels

each_loss = pytest.mark.parametrize("loss", ["logistic", "poisson", "multinomial"])
both_routes = pytest.mark.parametrize("sample", [None, 6000], ids=["in memory", "by passes"])
CATEGORY = [range(1, 4)]


@each_loss
@pytest.mark.parametrize("share", [0.1, 0.001], ids=["common", "rare"])
@pytest.mark.parametrize(("pure", "term"), [(2, 2), (0, 4)], ids=["indicator", "baseline"])
@pytest.mark.parametrize("route", ["in memory", "by passes", "wide"])
def test_a_level_of_zeros_is_named_and_the_rest_is_right(loss, share, pure, term, route, monkeypatch):
    x, y, level = with_levels(loss, pure, share)
    if route == "wide":
        monkeypatch.setattr("rds_spark.core.optim.problem.MAX_DENSE", 0)
    form = sparse.csr_matrix if route == "wide" else np.asarray
    model = fit(form(x), y, loss=loss, sample=None if route == "in memory" else 6000, categories=CATEGORY)
    assert (model.status, model.separated) == ("separable", [term])
    assert_fits_the_other_rows(model, loss, x[level != pure], y[level != pure])


@each_loss
@both_routes
@pytest.mark.parametrize("values", [(0, 1), (1, 0), (2025, 2026)], ids=str)
def test_a_numeric_column_of_two_values(loss, sample, values):
    x, y, level = with_levels(loss, 2)
    x[:, 2] = np.where(level == 2, *values)
    model = fit(x, y, loss=loss, sample=sample)
    assert (model.status, model.separated) == ("separable", [2])


@each_loss
@both_routes
def test_features_that_separate_only_together(loss, sample):
    """In a Vector from OneHotEncoder, nothing tells which columns make up a category."""
    x, y, level = with_levels(loss, 0)
    model = fit(x, y, loss=loss, sample=sample)
    assert (model.status, model.separated) == ("separable", [1, 2, 3])
    assert_fits_the_other_rows(model, loss, x[level != 0], y[level != 0])


@both_routes
def test_a_level_that_lacks_one_class_of_three(sample):
    x, y, level = with_levels("multinomial")
    y[(level == 3) & (y == 1)] = 2
    assert fit(x, y, loss="multinomial", sample=sample).separated == [3]


@each_loss
@both_routes
def test_one_row_of_each_other_outcome_gives_an_optimum(loss, sample):
    x, y, level = with_levels(loss, 2)
    y[np.flatnonzero(level == 2)[-2:]] = 1, 1 + (loss != "logistic")
    model = fit(x, y, loss=loss, sample=sample, categories=CATEGORY)
    assert (model.status, model.separated) == ("converged", [])


@pytest.mark.parametrize(
    ("options", "separated"),
    [
        ({"l2": 1e-9}, []),
        ({"l1": 1e-9}, []),
        ({"constraint": Ball(50)}, []),
        ({"constraint": NonNegative()}, []),
        ({"constraint": Box(None, 5)}, [2]),
        ({"intercept": False}, [2]),
    ],
    ids=str,
)
def test_a_penalty_or_a_limit_in_the_way_gives_an_optimum(options, separated):
    model = fit(*with_levels("logistic", 2)[:2], loss="logistic", **options)
    assert (model.status, model.separated) == ("separable" if separated else "converged", separated)


def test_a_level_of_only_positive_counts_has_an_optimum():
    x, y, level = with_levels("poisson")
    assert fit(x, y + (level == 2), loss="poisson").status == "converged"


def test_a_fit_that_misses_its_tolerance_is_not_called_separable():
    model = fit(*with_levels("logistic", 2)[:2], loss="logistic", sample=6000, max_passes=2)
    assert (model.status, model.separated) == ("max_passes", [2])
