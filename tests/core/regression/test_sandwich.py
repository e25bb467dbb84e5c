"""Robust and clustered covariances, against statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import sparse

from rds_spark.core.features.encoding import Encoding
from rds_spark.core.linalg.factoring import Problem
from rds_spark.core.optim import irls
from rds_spark.core.optim.options import SolverOptions
from rds_spark.core.optim.problem import build_problem
from rds_spark.core.regression import direct, robust, sandwich, sketch_and_solve
from rds_spark.core.regression.sandwich import ErrorOptions
from rds_spark.errors import DataError
from rds_spark.models.least_squares import LeastSquaresFit

from ..linalg.support import FORMS
from .panels import KeyedRows, panel, repeated

TABLE, NAMES, KEYS = panel(), ["a", "b"], ["firm", "year"]
KINDS = {
    "nonrobust": ErrorOptions(),
    **{name.upper(): ErrorOptions(name) for name in ("hc0", "hc1", "hc2", "hc3")},
    "firm": ErrorOptions("cluster", {"firm": 0}),
    "firm and year": ErrorOptions("cluster", {"firm": 0, "year": 1}, "conventional"),
}


@pytest.fixture(autouse=True)
def _many_routes_and_flushes(monkeypatch):
    for module in ("keyed_sums", "sandwich"):
        monkeypatch.setattr(f"rds_spark.core.regression.{module}.BUFFER_BYTES", 10_000)


def fitted(table, kind, names=NAMES, intercept=True, l2=0.0, solve=lambda it: direct.direct(it, 20), **roles):
    rows = KeyedRows(table, names, "y", KEYS, **roles)
    problem = Problem(rows, intercept, l2)
    found = robust.with_errors(solve(problem), problem, rows, KINDS[kind])
    return LeastSquaresFit.of(found, encoding=Encoding(names), rows=len(table))


def peer_options(table, kind):
    if not KINDS[kind].cluster:
        return {"cov_type": kind}
    return {
        "cov_type": "cluster",
        "cov_kwds": {"groups": table[list(KINDS[kind].cluster)].to_numpy().squeeze()},
    }


def peer(table, kind, names=NAMES, weights=1.0, intercept=True):
    x = table[names].assign(one=1.0) if intercept else table[names]
    return sm.WLS(table.y, x, weights).fit(use_t=True, **peer_options(table, kind))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", KINDS)
def test_weighted_rows_with_frequencies_have_the_raw_rows_errors(kind, form):
    fit, raw = fitted(TABLE, kind, weight="w", frequency="n", form=form), repeated(TABLE)
    expected = peer(raw, kind, weights=raw.w)
    np.testing.assert_allclose(fit.full_covariance, expected.cov_params(), rtol=1e-8)
    np.testing.assert_allclose([*fit.p_values, fit.intercept_p_value], expected.pvalues, rtol=1e-6)
    np.testing.assert_allclose([*fit.intervals(0.9), fit.intercept_interval(0.9)], expected.conf_int(0.1))
    assert fit.observations == len(raw)


@pytest.mark.parametrize("kind", ["nonrobust", "HC3", "firm"])
def test_prediction_intervals_survive_a_far_origin(kind):
    far = TABLE.assign(a=np.round(TABLE.a * 1024) / 1024 + 2.0**30)
    near = far.assign(a=far.a - 2.0**30)
    fit, expected = fitted(far, kind), peer(near, kind).get_prediction(near[NAMES].assign(one=1.0)[:9])
    expected.dist_args = (fit.degrees_of_freedom,)  # Only here does statsmodels ignore the count of clusters.
    for mean in (True, False):
        ends, theirs = fit.prediction_intervals(far[:9], mean=mean), expected.conf_int(obs=not mean)
        np.testing.assert_allclose(ends, theirs, atol=1e-5)
        np.testing.assert_allclose(np.diff(ends), np.diff(theirs), rtol=1e-5)


@pytest.mark.parametrize("kind", ["HC1", "HC3", "firm"])
def test_no_intercept(kind):
    expected = peer(TABLE, kind, intercept=False).cov_params()
    np.testing.assert_allclose(fitted(TABLE, kind, intercept=False).covariance, expected, rtol=1e-9)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ["HC1", "firm"])
def test_nearly_equal_columns(kind, form):
    """The coefficient of a + b / 1e6 beside a is 1e6 times that of b."""
    fit = fitted(TABLE.assign(b=TABLE.a + TABLE.b / 1e6), kind, form=form)
    assert fit.standard_errors[1] == pytest.approx(1e6 * peer(TABLE, kind).bse["b"], rel=1e-7)


@pytest.mark.parametrize("kind", ["HC1", "HC3", "firm"])
def test_a_repeated_column_has_no_error_and_spoils_no_other(kind):
    fit = fitted(TABLE.assign(c=2 * TABLE.a), kind, ["a", "b", "c"])
    assert fit.standard_errors == pytest.approx([np.nan, peer(TABLE, kind).bse["b"], np.nan], nan_ok=True)
    assert np.isnan(fit.covariance).sum() == 8


def test_wide_sparse_indicators():
    indicators = np.eye(60)[TABLE.worker % 60][:, 1:]
    names = [f"d{at}" for at in range(59)]
    table = TABLE.assign(**dict(zip(names, indicators.T, strict=True)))
    for kind in ("HC1", "firm"):
        fit = fitted(table, kind, ["a", *names], form=sparse.csr_matrix)
        np.testing.assert_allclose(fit.standard_errors, peer(table, kind, ["a", *names]).bse[:-1], rtol=1e-8)


def test_a_row_of_leverage_one_leaves_hc3_finite():
    fit = fitted(TABLE.assign(c=TABLE.index == 0), "HC3", ["a", "b", "c"])
    np.testing.assert_allclose(fit.standard_errors[:2], peer(TABLE[1:], "HC3").bse[:2], rtol=1e-8)


def test_ridge_errors_are_the_sandwich_of_the_penalized_hessian():
    fit, x = fitted(TABLE, "HC0", l2=0.3), TABLE[NAMES].assign(one=1.0).to_numpy()
    scores = x * (TABLE.y - fit.predict(TABLE)).to_numpy()[:, None]
    bread = np.linalg.inv(x.T @ x + np.diag([0.3, 0.3, 0]) * len(x))
    np.testing.assert_allclose(fit.full_covariance, bread @ scores.T @ scores @ bread, rtol=1e-9)


def test_a_sketch_adds_its_variance_to_the_exact_fits():
    fit = fitted(TABLE, "firm", solve=lambda it: sketch_and_solve.by_sketch(it, 0.1, 0.01, "sparse", 0))
    np.testing.assert_allclose(fit.standard_errors, np.hypot(peer(TABLE, "firm").bse[:2], fit.sketch_errors))
    np.testing.assert_allclose(fit.covariance.diagonal(), fit.standard_errors**2)


def test_one_cluster_is_refused():
    with pytest.raises(DataError, match="'year' has only one cluster"):
        fitted(TABLE.assign(year=1), "firm and year")


def test_no_task_receives_many_clusters_at_once(monkeypatch):
    sizes, close = [], sandwich._ClusterMeat._close_route

    def measured(self):
        sizes.append(sum(len(it.totals()[0]) for it in self._open.values()))
        close(self)

    monkeypatch.setattr(sandwich._ClusterMeat, "_close_route", measured)
    fit = fitted(TABLE.assign(firm=TABLE.index), "firm")
    assert (fit.cluster_counts, sum(sizes)) == ([3000], 3000)
    assert max(sizes) < 500
    np.testing.assert_allclose(fit.full_covariance, peer(TABLE, "HC1").cov_params())


@pytest.mark.parametrize("kind", ["nonrobust", "HC0", "firm", "firm and year"])
@pytest.mark.parametrize(
    ("loss", "label", "family"), [("logistic", "flag", "Binomial"), ("poisson", "count", "Poisson")]
)
def test_likelihoods_from_a_poor_start(loss, label, family, kind):
    rows, raw = KeyedRows(TABLE, NAMES, label, KEYS, frequency="n"), repeated(TABLE)
    objective = build_problem(rows, SolverOptions(loss=loss)).objective
    found, _ = irls.with_errors(rows, objective, np.array([0.0, 3.0]), -2.0, KINDS[kind], polish=True)
    model = sm.GLM(raw[label], raw[NAMES].assign(one=1.0), getattr(sm.families, family)())
    expected = model.fit(tol=1e-14, **peer_options(raw, kind))
    np.testing.assert_allclose([*found.coefficients, found.intercept], expected.params, rtol=1e-8)
    np.testing.assert_allclose(found.errors, expected.bse, rtol=1e-6)
