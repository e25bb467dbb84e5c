"""The defaults on awkward data, and honesty where they do not converge."""

import numpy as np
import pytest
from scipy import sparse, special

from rds_spark.errors import DataError, LimitError, ParameterError

from .support import LOSSES, fit, labels_for, objective_of, problem

both_routes = pytest.mark.parametrize("sample", [None, 300], ids=["in memory", "by passes"])
dense_and_sparse = pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
COLUMN = np.arange(100.0)[:, None]


@both_routes
def test_a_line(sample):
    model = fit(COLUMN, 0.1 * COLUMN[:, 0] + 0.3, sample=sample)
    assert (model.coefficients[0], model.intercept) == pytest.approx((0.1, 0.3), rel=1e-9)
    assert model.status == "converged"


@both_routes
@dense_and_sparse
@pytest.mark.parametrize("loss", ["squared", "absolute", "huber"])
def test_a_timestamp(loss, form, sample):
    model = fit(form(1.7e9 + COLUMN), 2 * COLUMN[:, 0], loss=loss, sample=sample)
    assert model.coefficients[0] == pytest.approx(2, rel=1e-9)
    assert model.status == "converged"


@both_routes
@dense_and_sparse
def test_an_offset_changes_neither_slopes_nor_probabilities(form, sample):
    x, y = problem("logistic", 500, 3)
    moved = x + np.array([0, 1e6, 0])
    near, far = (fit(form(it), y, loss="logistic", sample=sample) for it in (x, moved))
    np.testing.assert_allclose(far.coefficients, near.coefficients, rtol=1e-7)
    probabilities = special.expit(moved @ far.coefficients + far.intercept)
    np.testing.assert_allclose(
        probabilities, special.expit(x @ near.coefficients + near.intercept), atol=1e-7
    )


@both_routes
@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
def test_separable_classes_give_a_finite_model_that_says_so(loss, sample):
    x, y = COLUMN * 16 - 792, (COLUMN[:, 0] >= 50).astype(int)
    model = fit(x, y, loss=loss, sample=sample)
    assert model.status == "separable"
    assert model.objective == pytest.approx(objective_of(model, x, y, loss=loss))
    assert model.objective < 0.01
    assert fit(x, y, loss=loss, l2=1e-3, sample=sample).status == "converged"


@both_routes
@pytest.mark.parametrize(
    ("second", "y", "rank"),
    [(2 * COLUMN, 3 * COLUMN + 1, 2), (0 * COLUMN + 7, 3 * COLUMN + 1, 2), (COLUMN**2, 0 * COLUMN + 5, 3)],
    ids=["collinear", "constant feature", "constant label"],
)
def test_deficient_rank_gives_exact_predictions(second, y, rank, sample):
    x = np.hstack([COLUMN, second])
    model = fit(x, y[:, 0], sample=sample)
    np.testing.assert_allclose(x @ model.coefficients + model.intercept, y[:, 0], atol=1e-8)
    assert (model.status, model.rank) == ("converged", rank)
    assert np.abs(model.coefficients).max() <= 3 + 1e-9


@pytest.mark.parametrize("loss", ["squared", "absolute", "huber", "poisson"])
def test_fewer_rows_than_features(loss):
    x, y = np.random.default_rng(0).standard_normal((4, 10)), np.arange(1.0, 5)
    model = fit(x, y, loss=loss, partitions=16)
    margins = x @ model.coefficients + model.intercept
    np.testing.assert_allclose(np.exp(margins) if loss == "poisson" else margins, y, atol=1e-6)
    assert (model.status, model.rank) == ("converged", 4)


@pytest.mark.parametrize("loss", LOSSES)
def test_passes_stay_level_whatever_the_scales_the_order_and_the_partitions(loss):
    x, y = problem(loss, 20_000, 20)
    usual = fit(x, y, loss=loss, partitions=2, sample=30_000)
    x, y = problem(loss, 20_000, 20, condition=1e3, scales=1e6)  # The same problem, in other coordinates.
    order = np.argsort(y)
    for partitions in (2, 200):
        awkward = fit(x[order], y[order], loss=loss, partitions=partitions, sample=30_000)
        assert awkward.status == "converged"
        assert awkward.objective == pytest.approx(usual.objective, rel=2e-6)
        assert awkward.passes <= min(usual.passes + 3, 20 if loss in ("absolute", "hinge") else 7)


def test_the_workers_minibatch_steps_improve_on_a_poor_start():
    x, y = problem("logistic", 100_000, 30, condition=100)
    assert "minibatch" in fit(x, y, loss="logistic", partitions=2, sample=0).moves


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
def test_a_direction_that_the_drawn_rows_miss(loss, monkeypatch):
    """Two features differ in three rows only, and these rows are no longer than the others."""
    monkeypatch.setattr("rds_spark.core.optim.subsampled_hessian._FREE_PRODUCTS", 0)
    x, y = problem(loss, 30_000, 60)
    x[:, 0] = x[:, 1]
    x[[5, 6, 7], 0] += 0.1
    y[[5, 6, 7]] = 1, 1, 0
    model = fit(x, y, loss=loss, sample=50_000)
    assert model.status == "converged"
    assert model.objective == pytest.approx(fit(x, y, loss=loss, sample=10**7).objective, rel=2e-6)
    assert model.passes <= 12


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("loss", LOSSES)
def test_heavy_tails_never_raise_the_objective(loss, seed):
    random = np.random.default_rng(seed)
    x = random.standard_cauchy((5000, 6))
    y = labels_for(loss, np.tanh(x) @ random.standard_normal(6), random)
    model = fit(x, y, loss=loss, sample=2000, seed=seed)
    assert model.status == "converged"
    assert model.objective == pytest.approx(fit(x, y, loss=loss).objective, rel=2e-6)
    if loss not in ("absolute", "hinge", "huber"):
        assert np.diff(model.objectives).max() <= 1e-12


def test_a_fit_that_runs_out_of_passes_says_so_and_knows_its_gap():
    x, y = problem("logistic", 5000, 10)
    short, best = fit(x, y, loss="logistic", sample=5000, max_passes=2), fit(x, y, loss="logistic")
    assert (short.status, short.passes) == ("max_passes", 2)
    assert short.gap == pytest.approx(short.objective - best.objective, rel=0.5)


def test_leverage_sampling_of_too_many_features_advises_another_sampling():
    x = sparse.identity(8193, format="csr")
    with pytest.raises(LimitError, match='Pass sampling="lipschitz"'):
        fit(x, np.arange(8193.0), method="adagrad", sampling="leverage")


def test_a_million_sparse_columns():
    x = sparse.csr_matrix((np.ones(300), np.arange(300) % 3 * 499_999, np.arange(301)), (300, 1_000_000))
    model = fit(x, np.arange(300.0) % 3, intercept=False, partitions=1)
    assert np.flatnonzero(np.abs(model.coefficients) > 1e-9).tolist() == [499_999, 999_998]
    assert model.coefficients[[499_999, 999_998]] == pytest.approx([1, 2])


@pytest.mark.parametrize("classes", [[0, 1], [-1.0, 1.0], [False, True], ["no", "yes"]], ids=str)
def test_any_two_labels_give_one_model(classes):
    x, y = problem("logistic", 200, 3)
    named = fit(x, np.array(classes)[y], loss="logistic", sample=1000)
    np.testing.assert_array_equal(named.coefficients, fit(x, y, loss="logistic", sample=1000).coefficients)


@pytest.mark.parametrize(
    ("y", "options", "error", "message"),
    [
        (np.arange(100) % 3, {"loss": "hinge"}, DataError, "two classes, but the label has more: 0, 1, 2"),
        (np.ones(100), {"loss": "logistic"}, DataError, "Every label is 1.0"),
        (np.arange(100.0) - 2, {"loss": "poisson"}, DataError, "one is -2"),
        (np.arange(100.0) * 1e200, {}, DataError, "overflows"),
        (np.arange(100.0), {"loss": "log"}, ParameterError, "loss must be one of"),
        (np.arange(100.0), {"l2": -1}, ParameterError, "l2 must be"),
        (np.arange(100.0), {"l1": np.nan}, ParameterError, "l1 must be"),
        (np.arange(100.0), {"step_size": 0.1}, ParameterError, "step_size has no meaning for method='auto'"),
        (np.arange(100.0), {"method": "averaged"}, ParameterError, "Pass steps"),
        (np.arange(100.0), {"constraint": "ball"}, ParameterError, "constraint must be"),
        (np.arange(100.0), {"constraint": lambda w: [1, 2]}, ParameterError, r"shape \(1,\)"),
        (np.arange(100.0), {"method": "constant", "batch_size": 10**9}, LimitError, "batch_size"),
    ],
)
def test_bad_input_is_named(y, options, error, message):
    with pytest.raises(error, match=message):
        fit(COLUMN, y, **options)
