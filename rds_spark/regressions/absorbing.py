"""The step of `lstsq` that absorbs fixed effects."""

from typing import Any

from pyspark.sql import DataFrame

from rds_spark import engine
from rds_spark.core.linalg.factoring import require_square_fits
from rds_spark.core.regression.fixed_effects import within
from rds_spark.core.regression.solution import Solution
from rds_spark.features.design_matrix import DesignMatrix
from rds_spark.features.groups import Grouping


def fit(
    df: DataFrame, table: DesignMatrix, groups: Grouping, l2: float, max_passes: int
) -> tuple[Solution, dict[str, Any]]:
    """Return the solution, and the fields of the fit that describe the effects."""
    require_square_fits(table.width, "Absorb the largest categories too")
    found = within.fit(table, len(groups.absorbed), l2, groups.errors, max_passes)
    solution, (ids, effects) = found.solution, found.effects or (None, None)
    total = solution.centre.total
    return solution, {
        "l2": l2,
        "rows": found.rows,
        "singletons": table.rows - found.rows,
        "r_squared": found.r_squared,
        "within_r_squared": 1 - solution.squares / total if total else 1.0,
        "intercept_standard_error": float("nan"),
        "absorbed": groups.absorbed,
        "absorbed_counts": found.level_counts,
        "absorbed_types": [list(engine.Key.of(df, (name,)).type) for name in groups.absorbed],
        "level_ids": ids,
        "level_effects": effects,
    }
