"""Each loss's kernel and traits, against the definitions in `support`."""

import numpy as np
import pytest

from rds_spark.core.optim.losses import NAMES, Loss

from .support import labels_for, row_losses

DELTA, STEP = 0.7, 1e-4


@pytest.mark.parametrize("name", NAMES)
def test_values_slopes_and_their_bounds(name):
    random = np.random.default_rng(0)
    y = labels_for(name, random.standard_normal(2000), random)
    margins = 4 * random.standard_normal((2000, 3 if name == "multinomial" else 1))

    def values(change):
        return row_losses(name, (margins + change).squeeze(), y, DELTA)

    loss, steps = Loss(name, DELTA), STEP * np.eye(margins.shape[1])
    totals, slopes, _ = loss.score(margins[:, None], y.astype(float), np.ones(2000))
    differences = np.array([(values(step) - values(-step)) / (2 * STEP) for step in steps]).T
    assert totals[0, 0] == pytest.approx(values(0).sum())
    np.testing.assert_allclose(slopes[:, 0], differences, rtol=1e-6, atol=1e-6)

    steepest = np.linalg.norm(differences, axis=1).max()
    assert loss.traits.max_slope == (pytest.approx(steepest, rel=1e-2) if steepest < 10 else np.inf)
    direction = np.array([1, -1, 0]) / 2**0.5 if name == "multinomial" else 1
    curvatures = (values(STEP * direction) - 2 * values(0) + values(-STEP * direction)) / STEP**2
    assert curvatures.max() <= loss.traits.max_curvature + 1e-3


def test_a_margin_of_800_on_the_wrong_side_costs_800():
    totals, slopes, _ = Loss("logistic").score(np.array([[[800.0], [-800.0]]]), np.zeros(1), np.ones(1))
    assert (totals[0].tolist(), slopes.ravel().tolist()) == ([800, 0], [1, 0])
