"""Online learning on arrays, DataFrames and streams. It loads and runs on arrays without Spark."""

import dataclasses
import math
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike, NDArray

from rds_spark.core import storage
from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Matrix
from rds_spark.core.features.encoding import Encoding
from rds_spark.core.optim.constraints import Constraint, as_constraint
from rds_spark.core.optim.losses import Loss
from rds_spark.core.optim.objective import coefficients_of
from rds_spark.core.optim.online import OnlineGradientDescent
from rds_spark.core.optim.projected_sgd import ProjectedSgd
from rds_spark.core.optim.regret import Regret
from rds_spark.core.optim.validation import as_finite, as_matrix
from rds_spark.core.parameters import positive, whole_number
from rds_spark.errors import ParameterError, StorageError
from rds_spark.models import loading
from rds_spark.models.online_state import OnlineState
from rds_spark.models.scoring import Scorer
from rds_spark.models.sequence import Source, source_of
from rds_spark.models.versioned_file import VersionedFile

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


class OnlineLearner(storage.Stored):
    """Predict, incur the loss, then update. On any sequence, the regret is at most `regret_bound`.

    With gradients of norm at most G, models within R of the start, and a set of diameter D, the step is

    - R / (G sqrt(T)), given `lipschitz` and `horizon`: the regret after T steps is at most R G sqrt(T);
    - D / (G sqrt(t)), given `lipschitz` alone: at most 1.5 D G sqrt(t) at every t;
    - otherwise AdaGrad-Norm: at most sqrt(2) D G sqrt(t), for the largest gradient G so far.

    >>> import numpy as np
    >>> learner = OnlineLearner(1, radius=1000, lipschitz=1, horizon=100)
    >>> for target in [1000, -1000] * 50:
    ...     miss = learner.coefficients - target
    ...     learner.step(np.sign(miss), loss=abs(miss[0]))
    >>> learner.cumulative_loss - 100 * 1000, round(learner.regret_bound)
    (5000.0, 10000)

    Args:
        dim: The number of features. By default the first rows tell.
        loss: Any loss of `rds.sgd`, for `partial_fit`.
        intercept: Whether `partial_fit` learns an intercept, which is not constrained.
        l2: Adds l2/2 * |w|^2 to each row's loss.
        constraint: As in `rds.sgd`.
        radius: R. By default, the distance to the far end of the constraint.
        lipschitz: G.
        horizon: T.
        step_size: A fixed step, in place of the rules above.
        classes: A classifier's labels, the positive one last. 0/1, -1/+1 and booleans need not be given.
        start: The first coefficients; by default zero.
        huber_delta: As in `rds.sgd`.
    """

    def __init__(
        self,
        dim: int | None = None,
        *,
        loss: str = "squared",
        intercept: bool = True,
        l2: float = 0.0,
        constraint: Constraint | Callable[[Floats], Any] | None = None,
        radius: float | None = None,
        lipschitz: float | None = None,
        horizon: int | None = None,
        step_size: float | None = None,
        classes: Sequence[Any] | None = None,
        start: ArrayLike | None = None,
        huber_delta: float = 1.0,
    ) -> None:
        kind = Loss(loss, positive("huber_delta", huber_delta))
        learner = OnlineGradientDescent(
            loss=kind,
            intercept=bool(intercept),
            l2=l2,
            constraint=as_constraint(constraint),
            radius=radius,
            lipschitz=lipschitz,
            horizon=horizon,
            step_size=step_size,
            classes=classes,  # type: ignore[arg-type]
            infers_classes=kind.classifies and classes is None,
        )
        self._state = OnlineState(learner)
        first = None if start is None else as_finite("start", start)
        if dim is not None:
            learner.begin(whole_number("dim", dim), first)
        elif first is not None:
            learner.begin(first.shape[-1], first)

    @property
    def coefficients(self) -> Floats:
        """The model that will predict next."""
        return coefficients_of(self._descent.point, self._descent.shape) + 0.0

    @property
    def intercept(self) -> Any:
        intercepts = self._descent.point[math.prod(self._descent.shape) :]
        return intercepts.copy() if len(intercepts) > 1 else float(intercepts[0])

    @property
    def average(self) -> Floats:
        """The mean of the coefficients that have predicted so far."""
        return coefficients_of(self._descent.average, self._descent.shape) + 0.0

    @property
    def classes(self) -> list[Any] | None:
        return self._learner.classes

    @property
    def encoding(self) -> Encoding | None:
        """The columns that `transform` reads; None until the learner has seen a DataFrame."""
        return self._state.encoding

    @property
    def steps(self) -> int:
        return self._learner.steps

    @property
    def cumulative_loss(self) -> float:
        """The sum of the losses, each taken before its row was learned."""
        return self._learner.descent.cumulative_loss if self._learner.descent else 0.0

    @property
    def radius(self) -> float:
        """R: as given, or else the far end of the constraint, or else as far as the learner has been."""
        return self._learner.effective_radius

    @property
    def regret_bound(self) -> float:
        """The most that the regret can be, against any feasible model within `radius` of the start."""
        return self._learner.bound(self.radius)

    @property
    def constraint(self) -> Constraint | None:
        return self._learner.constraint

    @constraint.setter
    def constraint(self, constraint: Any) -> None:
        self._learner.restore(as_constraint(constraint))

    def step(self, gradient: ArrayLike, *, loss: float = 0.0) -> None:
        """Update on any convex loss, given a subgradient at `coefficients` and, to count it, the value."""
        checked, value = as_finite("gradient", gradient), float(as_finite("loss", loss)[0])
        learner = self._learner.copy()
        learner.step(checked, value)
        self._state.learner = learner

    def partial_fit(
        self,
        data: Any,
        y: ArrayLike | None = None,
        *,
        features: Any = None,
        label: Any = None,
        order_by: Any = None,
        weight: Any = None,
        missing: str = "error",
        batch_id: int | None = None,
        stream: str = "default",
    ) -> "OnlineLearner":
        """Learn rows one by one: a dense or sparse matrix with labels `y`, or a DataFrame by `order_by`.

        A `batch_id` that its `stream` has had is a retry: it must hold the same rows, which are not learned
        again. If the call fails, the learner is as it was.
        """
        source = source_of(data, y, features, label, weight, missing, order_by)
        self._state = self._state.after(source, batch_id, stream)
        return self

    def foreach_batch(
        self,
        features: Any,
        label: Any,
        *,
        order_by: Any,
        path: str | os.PathLike[str],
        weight: Any = None,
        missing: str = "error",
        stream: str = "default",
    ) -> Callable[["DataFrame", int], None]:
        """Return a function for `foreachBatch` that learns each batch exactly once.

        The learner and the batch's id are saved to `path` together after each batch. If `path` exists, as
        after a restart, this learner first takes over what is there. Several queries may share a `path`,
        each under its own `stream` name.
        """
        saved = SavedLearner(self, path)

        def learn(df: "DataFrame", batch_id: int) -> None:
            saved.learn(source_of(df, None, features, label, weight, missing, order_by), batch_id, stream)

        return learn

    def regret(
        self,
        data: Any,
        y: ArrayLike | None = None,
        *,
        features: Any = None,
        label: Any = None,
        weight: Any = None,
        missing: str = "error",
    ) -> Regret:
        """Return the regret against the best feasible model in hindsight, given all the rows learned."""
        source = source_of(data, y, features, label, weight, missing)
        return source.regret(self._learner, self.encoding)

    def predict(self, x: Any) -> NDArray[Any]:
        """Return the value or class for each row of a dense or sparse matrix."""
        return self._scorer.predict(self._matrix(x))

    def predict_probability(self, x: Any) -> Floats:
        return self._scorer.probability(self._matrix(x))

    def transform(
        self, df: "DataFrame", *, output: str = "prediction", probability: str = "probability"
    ) -> "DataFrame":
        """Return `df` with predictions from the columns that were learned, as `SgdFit.transform` does."""
        if self.encoding is None:
            raise ParameterError("This learner has seen no DataFrame, so it knows no columns. Call predict.")
        return self._scorer.transform(df, self.encoding, output, probability)

    def to_bytes(self) -> bytes:
        return self._state.to_bytes()

    @classmethod
    def _from_body(cls, body: memoryview) -> "OnlineLearner":
        revived = cls()
        revived._state = OnlineState.from_body(body)
        return revived

    def __repr__(self) -> str:
        return (
            f"OnlineLearner({self._learner.loss.name}, {self.steps:,} steps, "
            f"cumulative loss {self.cumulative_loss:.6g}, regret at most {self.regret_bound:.6g})"
        )

    @property
    def _learner(self) -> OnlineGradientDescent:
        return self._state.learner

    @property
    def _descent(self) -> ProjectedSgd:
        if self._learner.descent is None:
            raise ParameterError(
                "The learner has no model before it knows how many features there are. Pass dim."
            )
        return self._learner.descent

    @property
    def _scorer(self) -> Scorer:
        classes = self.classes or ([0, 1] if self._learner.loss.classifies else None)
        return Scorer(self._learner.loss, classes, self.coefficients, self.intercept)

    def _matrix(self, x: Any) -> Matrix:
        matrix = as_matrix(x)
        self._learner.begin(matrix.shape[1])
        return matrix


class SavedLearner:
    """Keeps a learner in step with its file, which other processes may update too."""

    def __init__(self, learner: OnlineLearner, path: str | os.PathLike[str]) -> None:
        self._learner, self._file = learner, VersionedFile(path)
        learner._state = self._latest()

    def learn(self, source: Source, batch_id: int, stream: str, *, records_empty: bool = True) -> int | None:
        """Learn and save a batch. Return how many rows it had, or None if it is a retry.

        Optimistic concurrency: if another writer saves first, the batch is learned again on top of that.
        """
        while True:
            before = self._learner._state = self._latest()
            after = before.after(source, batch_id, stream)
            rows = None if after is before else after.learner.steps - before.learner.steps
            if rows is None or not (rows or records_empty):
                return rows
            if version := self._file.compare_and_swap(before.version, after.to_bytes()):
                self._learner._state = dataclasses.replace(after, version=version)
                return rows

    def _latest(self) -> OnlineState:
        """Return the saved state, if there is one and the learner has not gone on from it."""
        state, (data, version) = self._learner._state, self._file.read()
        if data is None or version == state.version:
            return dataclasses.replace(state, version=version)
        saved = loading.from_bytes(data)
        if not isinstance(saved, OnlineLearner):
            raise StorageError(f"{self._file} exists and is not a learner. Give another path.")
        state.learner.require_same_settings(saved._learner)
        saved._learner.restore(state.learner.constraint)
        return dataclasses.replace(saved._state, version=version)
