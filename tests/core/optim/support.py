"""Fitting without Spark, and the objective and its optimum computed in other ways."""

import functools
import itertools
import pickle
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pyarrow as pa
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression, PoissonRegressor

from rds_spark.core.blocks import Block
from rds_spark.core.optim import constraints, dataset_stats
from rds_spark.core.optim.local_passes import LocalPasses
from rds_spark.core.optim.loop import rounds
from rds_spark.core.optim.options import SolverOptions
from rds_spark.core.optim.problem import build_problem

LOSSES = ["squared", "absolute", "huber", "poisson", "logistic", "hinge", "multinomial"]


class Remote(LocalPasses):
    """Summaries are pickled on their way to the driver, as on Spark."""

    def __init__(self, blocks):
        super().__init__(blocks[0])
        self.blocks = blocks

    def fold(self, zero, *, size):
        self.passes += 1
        partials = []
        for at, block in enumerate(self.blocks):
            summary = zero(at)
            summary.update(block)
            partials.append(pickle.loads(pickle.dumps(summary)))
        return functools.reduce(lambda left, right: left.merge(right), partials)


def fit(x, y, *, weights=None, partitions=3, sample=None, start=None, categories=(), **options):
    """Run the whole loop. A small `sample`, in entries, makes a small table take the route of a large one."""
    cuts = np.linspace(0, x.shape[0], partitions + 1).astype(int)
    runs = [slice(*ends) for ends in itertools.pairwise(cuts) if ends[1] > ends[0]]
    table = Remote(
        [Block(x[run], pa.array(y[run]), None if weights is None else weights[run]) for run in runs]
    )
    options = SolverOptions(**options)
    with mock.patch.object(
        dataset_stats, "SAMPLE_ENTRIES", dataset_stats.SAMPLE_ENTRIES if sample is None else sample
    ):
        problem = build_problem(table, options)
    history = list(rounds(table, problem, options, start, categories=categories))
    last = history[-1]
    coefficients, intercept = problem.objective.to_model(last.point)
    return SimpleNamespace(
        coefficients=coefficients,
        intercept=intercept,
        passes=table.passes,
        moves=[it.move for it in history],
        objectives=[it.objective for it in history],
        **vars(last),
    )


def default_tolerance(loss, route):
    """As docs/optimization.md states it."""
    return 1e-4 if route == "wide" and loss in ("absolute", "hinge") else 1e-6


def labels_for(loss, margins, random):
    if loss in ("logistic", "hinge"):
        return (margins + random.logistic(size=len(margins)) > 0).astype(int)
    if loss == "multinomial":
        return np.digitize(margins + random.logistic(size=len(margins)), [-1, 1])
    if loss == "poisson":
        return random.poisson(np.exp(margins / 3)).astype(float)
    return margins + random.standard_t(3, len(margins))


def problem(loss, rows, features, *, condition=3.0, scales=1.0, seed=0):
    """Correlated features whose singular values span `condition`, in units from 1 / scales to scales."""
    random = np.random.default_rng(seed)
    hidden = random.standard_normal((rows, features))
    y = labels_for(loss, 0.5 + hidden @ random.standard_normal(features) * 2 / features**0.5, random)
    mixing = (
        np.geomspace(1, 1 / condition, features)[:, None]
        * np.linalg.qr(random.standard_normal((features, features)))[0]
    )
    return (hidden @ mixing + 1) * np.geomspace(1 / scales, scales, features), y


def row_losses(loss, margins, y, delta=1.0):
    if loss == "multinomial":
        return special.logsumexp(margins, axis=1) - margins[np.arange(len(y)), y]
    residuals, signed = margins - y, margins * (2 * y - 1)
    return {
        "squared": lambda: residuals**2 / 2,
        "absolute": lambda: np.abs(residuals),
        "huber": lambda: special.huber(delta, residuals),
        "poisson": lambda: special.kl_div(y, np.exp(margins)),
        "logistic": lambda: np.logaddexp(0, -signed),
        "hinge": lambda: np.maximum(1 - signed, 0),
    }[loss]()


def objective_of(model, x, y, *, loss="squared", l2=0.0, l1=0.0, weights=None, **_):
    w = model.coefficients
    mean = np.average(row_losses(loss, x @ w.T + model.intercept, y), weights=weights)
    return mean + l2 / 2 * np.sum(w**2) + l1 * np.abs(w).sum()


def optimum(x, y, *, loss="squared", l2=0.0, l1=0.0, constraint=None, weights=None, intercept=True):
    """Solve by SciPy's SLSQP, with w = plus - minus, and a variable a row if the loss has a corner."""
    (rows, features), outputs = x.shape, y.max() + 1 if loss == "multinomial" else 1
    shares = np.full(rows, 1 / rows) if weights is None else weights / weights.sum()
    size, corners = features * outputs, rows * (loss in ("absolute", "hinge"))
    units, mean = np.tile(1 / x.std(axis=0), outputs), x.mean(axis=0) * intercept
    eye = np.eye(2 * size + outputs + corners)
    to_w, to_abs = units[:, None] * (eye[:size] - eye[size : 2 * size]), np.tile(units, 2) @ eye[: 2 * size]
    to_level, to_corner = eye[2 * size : 2 * size + outputs] * intercept, eye[2 * size + outputs :]
    to_margins = np.einsum("ij,kjv->ikv", x - mean, to_w.reshape(outputs, features, -1)) + to_level
    to_margins = to_margins if outputs > 1 else to_margins[:, 0]

    def value(v):
        losses = to_corner @ v if corners else row_losses(loss, to_margins @ v, y)
        return shares @ losses + l2 / 2 * np.sum((to_w @ v) ** 2) + l1 * to_abs @ v

    rules = []
    if loss == "absolute":
        rules += [optimize.LinearConstraint(to_corner + side * to_margins, side * y) for side in (1, -1)]
    if loss == "hinge":
        rules += [optimize.LinearConstraint(to_corner + (2 * y - 1)[:, None] * to_margins, 1)]
    if isinstance(constraint, constraints.Ball):
        rules += [{"type": "ineq", "fun": lambda v: constraint.radius**2 - np.sum((to_w @ v) ** 2)}]
    if isinstance(constraint, constraints.L1Ball):
        rules += [optimize.LinearConstraint(to_abs, ub=constraint.radius)]
    if isinstance(constraint, constraints.Simplex):
        rules += [
            optimize.LinearConstraint(to_w, 0),
            optimize.LinearConstraint(to_w.sum(axis=0), constraint.total, constraint.total),
        ]
    if isinstance(constraint, constraints.Box):
        rules += [
            optimize.LinearConstraint(
                to_w, *(np.resize(it, size) for it in (constraint.lower, constraint.upper))
            )
        ]
    bounds = [(0, None)] * (2 * size) + [(None, None)] * outputs + [(0, None)] * corners
    jacobian = (lambda v: shares @ to_corner + l2 * (to_w @ v) @ to_w + l1 * to_abs) if corners else "3-point"
    options = {"ftol": 1e-13, "maxiter": 1000}
    return optimize.minimize(
        value,
        np.zeros(len(eye)),
        jac=jacobian,
        bounds=bounds,
        constraints=rules,
        method="SLSQP",
        options=options,
    ).fun


def with_levels(loss, pure=None, share=0.1):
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
