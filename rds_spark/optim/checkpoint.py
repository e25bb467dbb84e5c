"""A fit's checkpoint: the model so far, with what its method needs to go on."""

import dataclasses
import math
import os
from typing import Any

from rds_spark.core.optim.problem import OptimizationProblem
from rds_spark.errors import IncompatibleError, StorageError
from rds_spark.io import Location
from rds_spark.models import loading
from rds_spark.models.sgd import SgdFit

_MAY_CHANGE = ("tol", "max_passes")


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str], options: dict[str, Any]) -> None:
        self._path = os.fspath(path)
        self.saved: SgdFit | None = None
        if not Location.of(path).exists():
            return
        saved = loading.load(path)
        if not isinstance(saved, SgdFit) or "rows" not in saved.state:
            raise StorageError(f"{self._path!r} exists and is not a checkpoint. Give another path.")
        self.saved = saved
        for name, value in options.items():
            if name not in _MAY_CHANGE and saved.options.get(name, value) != value:
                raise self._mismatch(f"with {name}={saved.options[name]!r}, not {value!r}")

    def require_same_rows(self, problem: OptimizationProblem, names: list[str]) -> None:
        saved = self.saved
        if saved is None:
            return
        if saved.feature_names != names or saved.classes != problem.objective.preprocessor.classes:
            raise self._mismatch("of other features or classes")
        pairs = zip(saved.state["rows"], problem.signature, strict=True)
        if not all(math.isclose(then, now, rel_tol=1e-9) for then, now in pairs):
            raise self._mismatch("of other rows")

    def write(self, fit: SgdFit, problem: OptimizationProblem, state: dict[str, Any]) -> None:
        state = {**state, "rows": problem.signature}
        dataclasses.replace(fit, state=state).save(self._path, overwrite=True)

    def _mismatch(self, what: str) -> IncompatibleError:
        return IncompatibleError(
            f"The checkpoint {self._path!r} belongs to a fit {what}. "
            "Give another path, and to begin from that model pass start=rds.load(...)."
        )
