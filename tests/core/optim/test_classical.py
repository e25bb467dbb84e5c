"""The classical methods, held to their theory."""

import math

import numpy as np
import pytest
from scipy import sparse

from rds_spark.core.optim.constraints import Ball, Box, L1Ball, Simplex
from rds_spark.core.optim.examples import Examples
from rds_spark.core.optim.losses import Loss
from rds_spark.core.optim.projected_sgd import ADAPTIVE, FIXED, ProjectedSgd

from .support import LOSSES, fit, problem, row_losses


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize(("schedule", "batch"), [(FIXED, 1), (ADAPTIVE, 1), (ADAPTIVE, 7)])
@pytest.mark.parametrize(
    ("l2", "constraint"),
    [(0, None), (2, None), (0.1, Ball(0.2)), (0, Box(-0.1, 0.2)), (0.1, Box(0, 1)), (0, L1Ball(0.3))],
    ids=repr,
)
@pytest.mark.parametrize("loss", ["squared", "multinomial"])
def test_the_compiled_steps_are_the_textbook_ones(loss, l2, constraint, schedule, batch, form):
    x, y = problem(loss, 70, 4)
    x[x < 1] = 0
    weights, shape = np.linspace(0.5, 1.5, 70), (3, 4) if loss == "multinomial" else (4,)
    size = 15 if loss == "multinomial" else 5
    descent = ProjectedSgd(
        Loss(loss),
        l2,
        0.0,
        constraint,
        True,
        shape,
        schedule,
        0.1,
        np.zeros(size),
        np.zeros(size),
    )
    descent.learn(Examples(form(x), y.astype(float), weights), batch)

    point, points, paid, squares = np.zeros((5, size // 5)), [], 0.0, 0.0
    for run in np.arange(70).reshape(-1, batch):
        rows = np.c_[x[run], np.ones(batch)]
        margins = rows @ point
        if loss == "multinomial":
            slopes = np.exp(margins) / np.exp(margins).sum(axis=1, keepdims=True) - np.eye(3)[y[run]]
        else:
            margins, slopes = margins[:, 0], margins - y[run, None]
        paid += weights[run] @ row_losses(loss, margins, y[run]) / batch + l2 / 2 * np.sum(point[:-1] ** 2)
        gradient = rows.T @ (weights[run, None] * slopes) / batch + l2 * point * (np.arange(5) < 4)[:, None]
        squares += np.sum(gradient**2)
        points.append(point)
        point = point - gradient * (0.1 if schedule == FIXED else 0.1 / math.sqrt(squares))
        point[:-1] = constraint.project(point[:-1]) if constraint else point[:-1]
    np.testing.assert_allclose(descent.point, point.ravel(), atol=1e-10)
    np.testing.assert_allclose(descent.average, np.mean(points, axis=0).ravel(), atol=1e-10)
    assert descent.cumulative_loss == pytest.approx(paid)


@pytest.mark.parametrize("steps", [100, 2500])
@pytest.mark.parametrize("loss", ["absolute", "hinge"])
def test_averaged_sgd_is_within_r_g_over_root_t_in_expectation(loss, steps):
    x, y = problem(loss, 600, 5)
    x, y = x[np.argsort(y)], np.sort(y)
    best = fit(x, y, loss=loss)
    radius = math.hypot(*best.coefficients, best.intercept)
    lipschitz = math.sqrt((x**2).sum(axis=1).mean() + 1)
    options = {"method": "averaged", "steps": steps, "radius": radius, "lipschitz": lipschitz, "sample": 500}
    fits = [fit(x, y, loss=loss, seed=seed, **options) for seed in range(20)]
    assert {(it.status, it.solver.steps) for it in fits} == {("steps", steps)}
    bound = radius * lipschitz / math.sqrt(steps)
    assert 0 < np.mean([it.objective for it in fits]) - best.objective <= bound
    if steps == 2500:  # Standing still would not pass.
        assert fits[0].objectives[0] - best.objective > 2 * bound


@pytest.mark.parametrize("sampling", ["lipschitz", "leverage"])
def test_importance_sampling_wins_when_row_norms_are_uneven(sampling):
    random = np.random.default_rng(0)
    x = random.standard_normal((2000, 10)) * np.where(np.arange(2000) % 40, 1, 10)[:, None]
    x[0] *= 3
    y = x @ random.standard_normal(10)

    def objectives(sampling):
        options = {"method": "constant", "steps": 1500, "sampling": sampling, "sample": 500}
        return [fit(x, y, seed=seed, **options).objective for seed in range(10)]

    # If the two were alike, one order in 184,756 would part them so.
    assert max(objectives(sampling)) < min(objectives("uniform"))


@pytest.mark.parametrize("sampling", ["uniform", "lipschitz", "leverage"])
def test_sampling_is_unbiased(sampling):
    """Long rows say that the slope is 2, and the others 0. Without reweighting the answer would be 1.9."""
    x = np.where(np.arange(1000) < 10, 10.0, 1.0)[:, None]
    y, weights = np.where(x > 1, 2 * x, 0)[:, 0], np.where(np.arange(1000) % 2, 1.0, 3.0)
    options = {"weights": weights, "intercept": False}
    model = fit(x, y, method="adagrad", steps=400_000, sampling=sampling, **options)
    # One gradient has a deviation of at most 11 and the curvature is 2, so 0.05 is over five deviations.
    assert model.coefficients == pytest.approx(fit(x, y, **options).coefficients, abs=0.05)


@pytest.mark.parametrize(
    "options",
    [{"loss": loss} for loss in ("squared", "huber", "poisson", "logistic", "multinomial")]
    + [{"l1": 0.1}, {"constraint": Simplex()}, {"constraint": Ball(0.5), "l2": 0.1, "intercept": False}],
    ids=str,
)
def test_gradient_descent_reaches_the_optimum(options):
    x, y = problem(options.get("loss", "squared"), 300, 3, condition=1.5)
    slow, best = fit(x, y, method="gd", max_passes=2000, **options), fit(x, y, **options)
    assert slow.status == "converged"
    assert slow.objective == pytest.approx(best.objective, rel=2e-6)
    np.testing.assert_array_equal(slow.coefficients == 0, best.coefficients == 0)


def test_gradient_descent_takes_the_textbook_steps():
    x, y = problem("squared", 300, 3)
    x[:, 0] += 50
    rows, point = np.c_[x, np.ones(300)], np.zeros(4)
    for _ in range(5):
        point -= 1e-4 * rows.T @ (rows @ point - y) / 300
    model = fit(x, y, method="gd", step_size=1e-4, steps=5, sample=500)
    np.testing.assert_allclose([*model.coefficients, model.intercept], point)
    assert (model.status, model.passes) == ("steps", 7)


@pytest.mark.parametrize("method", ["constant", "averaged", "adagrad"])
@pytest.mark.parametrize("loss", LOSSES)
def test_default_steps_close_most_of_the_gap(loss, method):
    x, y = problem(loss, 500, 3, condition=1.5)
    model, best = fit(x, y, loss=loss, method=method, steps=20_000, batch_size=8), fit(x, y, loss=loss)
    assert model.objective - best.objective < 0.05 * (model.objectives[0] - best.objective)
    assert model.status == "steps"


@pytest.mark.parametrize("method", ["gd", "constant"])
def test_a_step_that_is_far_too_long_backs_off(method):
    x, y = problem("squared", 300, 3, condition=1.5)
    model = fit(x, y, method=method, step_size=1e6, max_passes=60)
    assert "backed off" in model.moves
    assert np.isfinite(model.objectives).all()
    assert np.isfinite(model.coefficients).all()
    assert model.moves[-1] == method
    assert model.objective <= 4 * model.objectives[0]
