"""Levels and features in whose rows an outcome never occurs, so that their coefficients have no optimum."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import rds_spark as rds
from rds_spark.core.optim import preconditioner
from rds_spark.core.optim.constraints import Ball, Box, NonNegative
from rds_spark.errors import ConvergenceWarning

from .support import fit, labels_for

each_loss = pytest.mark.parametrize("loss", ["logistic", "poisson", "multinomial"])
both_routes = pytest.mark.parametrize("sample", [None, 6000], ids=["in memory", "by passes"])
CATEGORY = [range(1, 4)]


def table(loss, pure=None, share=0.1):
    """Return a number and the indicators of levels 1 to 3; labels, all 0 in level `pure`; and levels."""
    random = np.random.default_rng(0)
    level = random.choice(4, 3000, p=np.where(np.arange(4) == (pure or 0), share, (1 - share) / 3))
    x = np.c_[random.standard_normal(3000), np.eye(4)[level, 1:]]
    return x, labels_for(loss, x @ [1, 0.5, -0.5, 1], random) * (level != pure), level


def assert_fits_the_other_rows(model, loss, x, y):
    peer = PoissonRegressor(alpha=0) if loss == "poisson" else LogisticRegression(C=np.inf)
    peer.set_params(max_iter=1000, tol=1e-10).fit(x, y)
    margins = x @ model.coefficients.T + model.intercept
    if loss == "poisson":
        found, expected = np.exp(margins), peer.predict(x)
    else:
        found = special.softmax(margins if margins.ndim == 2 else np.c_[0 * margins, margins], axis=1)
        expected = peer.predict_proba(x)
    np.testing.assert_allclose(found, expected, rtol=5e-3)
    np.testing.assert_allclose(model.coefficients[..., 0], peer.coef_[..., 0].squeeze(), atol=1e-3)


@each_loss
@pytest.mark.parametrize("share", [0.1, 0.001], ids=["common", "rare"])
@pytest.mark.parametrize(("pure", "term"), [(2, 2), (0, 4)], ids=["indicator", "baseline"])
@pytest.mark.parametrize("route", ["in memory", "by passes", "wide"])
def test_a_level_of_zeros_is_named_and_the_rest_is_right(loss, share, pure, term, route, monkeypatch):
    x, y, level = table(loss, pure, share)
    if route == "wide":
        monkeypatch.setattr(preconditioner, "FULL_SIZE", 0)
    form = sparse.csr_matrix if route == "wide" else np.asarray
    model = fit(form(x), y, loss=loss, sample=None if route == "in memory" else 6000, categories=CATEGORY)
    assert (model.status, model.separated) == ("separable", [term])
    assert_fits_the_other_rows(model, loss, x[level != pure], y[level != pure])


@each_loss
@both_routes
@pytest.mark.parametrize("values", [(0, 1), (1, 0), (2025, 2026)], ids=str)
def test_a_numeric_column_of_two_values(loss, sample, values):
    x, y, level = table(loss, 2)
    x[:, 2] = np.where(level == 2, *values)
    model = fit(x, y, loss=loss, sample=sample)
    assert (model.status, model.separated) == ("separable", [2])


@each_loss
@both_routes
def test_features_that_separate_only_together(loss, sample):
    """In a Vector from OneHotEncoder, nothing tells which columns make up a category."""
    x, y, level = table(loss, 0)
    model = fit(x, y, loss=loss, sample=sample)
    assert (model.status, model.separated) == ("separable", [1, 2, 3])
    assert_fits_the_other_rows(model, loss, x[level != 0], y[level != 0])


@both_routes
def test_a_level_that_lacks_one_class_of_three(sample):
    x, y, level = table("multinomial")
    y[(level == 3) & (y == 1)] = 2
    assert fit(x, y, loss="multinomial", sample=sample).separated == [3]


@each_loss
@both_routes
def test_one_row_of_each_other_outcome_gives_an_optimum(loss, sample):
    x, y, level = table(loss, 2)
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
    model = fit(*table("logistic", 2)[:2], loss="logistic", **options)
    assert (model.status, model.separated) == ("separable" if separated else "converged", separated)


def test_a_level_of_only_positive_counts_has_an_optimum():
    x, y, level = table("poisson")
    assert fit(x, y + (level == 2), loss="poisson").status == "converged"


def test_a_fit_that_misses_its_tolerance_is_not_called_separable():
    model = fit(*table("logistic", 2)[:2], loss="logistic", sample=6000, max_passes=2)
    assert (model.status, model.separated) == ("max_passes", [2])


def test_the_levels_are_named_in_the_fit_and_its_warning(spark, monkeypatch):
    monkeypatch.setattr("rds_spark.core.optim.dataset_stats.SAMPLE_ENTRIES", 6000)
    x, y, level = table("logistic", 0)
    rows = pd.DataFrame({"x": x[:, 0], "g": np.array(list("abcd"))[level], "y": y * (level != 3)})
    with pytest.warns(ConvergenceWarning, match="for 'g=d', 'g=a'.* The rest has converged"):
        model = rds.sgd(spark.createDataFrame(rows).coalesce(2), ["x", "g"], "y", loss="logistic")
    assert (model.separable, model.converged) == (True, False)
    assert rds.from_bytes(model.to_bytes()).separated == ["g=d", "g=a"]
    kept = np.isin(level, [1, 2])
    assert_fits_the_other_rows(model, "logistic", x[kept], y[kept])
