"""Absorbed effects, against pyfixest and against indicator columns."""

import numpy as np
import pandas as pd
import pytest

from rds_spark.core.regression.fixed_effects import routing, schur, within
from rds_spark.core.regression.sandwich import ErrorOptions
from rds_spark.errors import DataError, LimitError

from .panels import KeyedRows, feols, panel, repeated

TABLE = panel()


@pytest.fixture(params=["one block", "small blocks, by passes"])
def layout(request, monkeypatch):
    """Small blocks make the largest firms, and all years, heavy."""
    if request.param != "one block":
        monkeypatch.setattr(routing, "BLOCK_BYTES", 10_000)
        monkeypatch.setattr(schur, "DRIVER_BYTES", 0)


def fitted(table, effects, cov="classical", cluster=(), names=("a", "b"), l2=0.0, max_passes=1000, **roles):
    keys = list(dict.fromkeys([*effects, *cluster]))
    options = ErrorOptions("cluster" if cluster else cov, {name: keys.index(name) for name in cluster})
    return within.fit(
        KeyedRows(table, list(names), "y", keys, **roles), len(effects), l2, options, max_passes
    )


def peer(table, effects, cov="classical", cluster=(), **options):
    vcov = {"CRV1": "+".join(cluster)} if cluster else {"classical": "iid", "hc1": "HC1"}[cov]
    return feols(f"y ~ a + b | {'+'.join(effects)}", table, vcov, **options)


def assert_equal(found, expected):
    np.testing.assert_allclose(found.solution.coefficients[:2], expected.coef(), rtol=1e-7)
    np.testing.assert_allclose(found.solution.covariance[:2, :2], expected._vcov, rtol=1e-6)
    assert (found.solution.centre.rows, found.solution.freedom) == (expected._N, expected._df_t)
    assert found.solution.converged


@pytest.mark.usefixtures("layout")
@pytest.mark.parametrize(
    ("effects", "errors"),
    [
        (["worker"], {}),
        (["year"], {"cluster": ["firm"]}),
        (["firm"], {"cluster": ["state"]}),
        (["firm", "worker"], {"cov": "hc1"}),
        (["worker", "firm"], {"cluster": ["worker"]}),
        (["worker", "firm"], {"cluster": ["state"]}),
        (["year", "state"], {"cluster": ["worker", "year"]}),
        (["worker", "firm", "year"], {"cluster": ["firm", "year"]}),
        (["worker", "firm", "state"], {}),
    ],
)
def test_coefficients_errors_and_counts_are_those_of_pyfixest(effects, errors):
    found, expected = fitted(TABLE, effects, **errors), peer(TABLE, effects, **errors)
    assert_equal(found, expected)
    assert dict(zip(effects, found.level_counts, strict=True)) == expected.levels
    assert found.r_squared == pytest.approx(expected._r2)


@pytest.mark.usefixtures("layout")
@pytest.mark.parametrize("errors", [{"cov": "hc1"}, {"cluster": ["firm"]}])
def test_weights_and_frequencies(errors):
    effects = ["worker", "firm"]
    found = fitted(TABLE, effects, weight="w", frequency="n", **errors)
    assert_equal(found, peer(repeated(TABLE), effects, weights="w", **errors))


@pytest.mark.usefixtures("layout")
def test_columns_that_the_effects_explain_have_no_error():
    table = TABLE.assign(born=0.1 * TABLE.worker + 1e9, age=TABLE.year - np.sin(TABLE.worker))
    table = table.assign(c=np.sin(TABLE.index), d=np.sin(TABLE.index) + np.cos(TABLE.firm))
    effects = ["worker", "firm", "year"]
    found = fitted(table, effects, "hc1", names=["a", "b", "c", "d", "born", "age"]).solution
    expected = fitted(table, effects, "hc1", names=["a", "b", "c"]).solution
    assert found.errors[:-1] == pytest.approx([*expected.errors[:2], *[np.nan] * 4], nan_ok=True)
    assert (found.rank, found.converged, *found.coefficients[4:]) == (3, True, 0, 0)


def chain(links):
    """Each worker joins two neighbouring firms: the worst connected design."""
    worker = np.arange(4 * links) // 4
    table = pd.DataFrame({"worker": worker, "firm": worker + np.arange(4 * links) % 2})
    a, b, noise = np.random.default_rng(0).normal(size=(3, len(table)))
    return table.assign(a=a + table.firm, b=b, y=a - b + noise + table.firm**2 / links)


def test_a_long_chain_is_solved_in_a_few_passes():
    """Every cell has its own mean here, so the effects amount to one for each cell."""
    table = chain(2000)
    rows = KeyedRows(table, ["a", "b"], "y", ["worker", "firm"])
    found = within.fit(rows, 2, 0.0, ErrorOptions("hc1"), 1000)
    expected = peer(table.assign(cell=table.worker + table.firm), ["cell"], "hc1")
    np.testing.assert_allclose(found.solution.errors[:2], expected.se(), rtol=1e-7)
    assert rows.passes <= 5


def test_too_few_passes_are_reported(monkeypatch):
    monkeypatch.setattr(schur, "DRIVER_BYTES", 0)
    assert not fitted(chain(100), ["worker", "firm"], max_passes=9).solution.converged


@pytest.mark.parametrize("effects", [["year"], ["worker", "firm"]])
def test_no_block_grows_with_the_rows(monkeypatch, effects):
    monkeypatch.setattr(routing, "BLOCK_BYTES", 20_000)
    table = panel(20_000)
    table.loc[:8000, "worker"] = -1
    rows = KeyedRows(table, ["a", "b"], "y", effects)
    within.fit(rows, len(effects), 0.0, ErrorOptions(), 1000)
    assert max(it.z.nbytes for task in rows.held for kind, it in task if kind == 0) < 2 * 20_000


def test_a_ridge_leaves_the_effects_free():
    x = np.column_stack([TABLE[["a", "b"]], np.eye(12)[TABLE.year], np.eye(20)[TABLE.state][:, 1:]])
    expected = np.linalg.solve(x.T @ x + np.diag([0.2 * len(x)] * 2 + [0] * 31), x.T @ TABLE.y)[:2]
    np.testing.assert_allclose(fitted(TABLE, ["year", "state"], l2=0.2).solution.coefficients, expected)


def test_limits(monkeypatch):
    with pytest.raises(DataError, match="Every row is a singleton"):
        fitted(TABLE.assign(worker=TABLE.index), ["worker", "year"])
    monkeypatch.setattr(within, "MAX_STORED_LEVELS", 100)
    assert fitted(TABLE, ["worker"]).effects is None
    monkeypatch.setattr(within, "_MAX_ENTRIES", 100)
    with pytest.raises(LimitError, match="may have 14 levels"):
        fitted(TABLE, ["worker", "firm"])
