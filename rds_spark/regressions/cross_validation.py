"""Choosing the ridge penalty by k-fold cross-validation, in the pass that makes the fit."""

import functools
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from rds_spark.core.features.encoding import UNMEASURED
from rds_spark.core.linalg.factoring import MAX_SKETCH_BYTES, Problem, require_square_fits
from rds_spark.core.linalg.gram import Gram
from rds_spark.core.linalg.tsqr import Tsqr
from rds_spark.core.parameters import non_negative, random_seed, whole_number
from rds_spark.core.regression import held_out
from rds_spark.core.regression.folds import Folds
from rds_spark.errors import DataError, LimitError, ParameterError
from rds_spark.features.design_matrix import DesignMatrix

Report: TypeAlias = dict[str, list[float]]

_FOLDS, _MOST_FOLDS = 5, 100
_TSQR_WIDTH = 32


@dataclass(frozen=True)
class Search:
    penalties: list[float]
    folds: int
    seed: int
    standardize: bool

    def best(self, table: DesignMatrix, intercept: bool) -> tuple[Problem, Report]:
        """Return the problem of the penalty with the least held-out error, and each penalty's error.

        With `standardize`, each fit takes the deviations of its own rows, and `table` gets those of all.
        """
        assert table.width != UNMEASURED, "The table must not be `exact`."
        self._require_room(table.width)
        for kind in (Tsqr,) if table.width <= _TSQR_WIDTH else (Gram, Tsqr):
            whole, folds = self._summaries(table, functools.partial(kind, table.width, centred=intercept))
            if (squares := held_out.held_out_squares(folds, self.penalties, self.standardize)) is not None:
                break
        assert squares is not None
        weights = np.array([fold.centre().weight for fold in folds])
        mse = squares.sum(axis=0) / weights.sum()
        spread = weights @ (squares / weights[:, None] - mse) ** 2 / weights.sum()
        errors = np.sqrt(spread / (len(folds) - 1))
        report = {"l2": self.penalties, "mse": mse.tolist(), "standard_error": errors.tolist()}
        l2 = self.penalties[int(mse.argmin())]
        if not l2 and any(self.penalties) and table.encoding.levels:  # Only a penalty determines every level.
            table.add_baselines()
            return Problem(table, intercept, l2), report
        if self.standardize:
            held_out.divide(whole, table.scale_by(held_out.variances(whole)))
        return Problem(table, intercept, l2, whole), report

    def _summaries(self, table: DesignMatrix, zero: Any) -> tuple[held_out.Triangle, list[held_out.Triangle]]:
        """Return the summary of all rows, and those of the folds that have any."""
        empty, size = functools.partial(Folds, self.folds, self.seed, zero), self._bytes(table.width)
        found = table.fold(lambda _: empty(), size=size)
        whole = held_out.union(found.summaries)
        if found.has_repeats:
            found = table.fold_distinct(lambda _: empty(), size=size)
        folds = [summary for summary in found.summaries if summary.rows]
        if len(folds) < 2:
            what = f"cluster of {table.reader.keys[0]!r}" if table.reader.keys else "row"
            raise DataError(
                f"Every {what} fell into one fold, so none can be held out. Pass one l2, and no folds."
            )
        return whole, folds

    def _bytes(self, width: int) -> int:
        return self.folds * Gram.bytes_for(width) + (1 << 17)

    def _require_room(self, width: int) -> None:
        require_square_fits(width, "Pass one l2, and no folds")
        if 2 * self._bytes(width) > MAX_SKETCH_BYTES:
            raise LimitError(
                f"{self.folds} folds of {width:,} features need over {MAX_SKETCH_BYTES / 2**30:g} GiB in "
                "each task. Pass fewer folds, or one l2 and none."
            )


def plan(l2: Any, folds: int | None, seed: int, standardize: bool) -> Search | None:
    """Check the options. Return None if they ask for one penalty and no folds."""
    is_list = isinstance(l2, list | tuple | range) or getattr(l2, "ndim", 0) > 0
    penalties = [non_negative("l2", it) for it in (l2 if is_list else [l2])]
    if not penalties:
        raise ParameterError("l2 is an empty list. Give the penalties to choose from.")
    if not is_list and folds is None:
        return None
    folds = _FOLDS if folds is None else whole_number("folds", folds, 2, _MOST_FOLDS)
    return Search(penalties, folds, random_seed(seed), bool(standardize))
