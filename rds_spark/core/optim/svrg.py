"""Local SVRG: each worker takes minibatch steps on its own partition, and their iterates are averaged."""

from dataclasses import dataclass

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.optim.examples import Examples, add_gradients, margins_of
from rds_spark.core.optim.losses import Loss, Smoothing
from rds_spark.core.optim.objective import from_workers, to_workers
from rds_spark.core.summary import Additive

_LEAST_BATCH = 2048  # rows; fewer would spend the time in Python
_RELAXATION_ROWS = 6  # per parameter: the rows over which the iterate forgets its start


@dataclass(frozen=True, eq=False)
class SvrgPlan:
    loss: Loss
    smoothing: Smoothing
    ridge: Floats  # l2 for each parameter
    offset: Floats
    mean_weight: float
    inverse: Floats  # of the Hessian approximation
    start: Floats
    anchor: Floats
    anchor_gradient: Floats  # exact, over all partitions

    def begin(self, partition: int) -> "LocalSvrg":
        return LocalSvrg(self)


class LocalSvrg(Additive):
    """Preconditioned SVRG (Johnson and Zhang, 2013): w -= eta H^-1 (g_B(w) - g_B(a) + g(a)).

    eta = b / (b + 6p) for b rows and p parameters. g_B is the batch's gradient and g(a) the whole table's at
    the anchor, so the steps vanish at the optimum however skewed the partition.
    """

    def __init__(self, plan: SvrgPlan) -> None:
        self._plan, self._point = plan, plan.start
        self._anchor = to_workers(plan.anchor, plan.offset)
        self.total, self.rows = np.zeros(len(plan.start)), 0

    @property
    def average(self) -> Floats:
        return self.total / self.rows

    def update(self, rows: Examples) -> None:
        count = -(-len(rows.y) // max(_LEAST_BATCH, len(self._point)))
        for batch in range(count):
            self._step(rows.take(slice(batch * len(rows.y) // count, (batch + 1) * len(rows.y) // count)))

    def _step(self, batch: Examples) -> None:
        plan, size = self._plan, len(batch.y)
        models = np.hstack([to_workers(self._point, plan.offset), self._anchor])
        margins = margins_of(batch.x, models).reshape(size, 2, -1)
        slopes = plan.loss.score(margins, batch.y, batch.weights, plan.smoothing)[1]
        change = np.zeros(self._anchor.shape)
        add_gradients(change, batch.x, slopes[:, 0] - slopes[:, 1])
        gradient = from_workers(change, plan.offset) / (size * plan.mean_weight)
        gradient += plan.anchor_gradient + plan.ridge * (self._point - plan.anchor)
        eta = size / (size + _RELAXATION_ROWS * len(gradient))
        self._point = self._point - eta * (plan.inverse @ gradient)
        self.total += size * self._point
        self.rows += size
