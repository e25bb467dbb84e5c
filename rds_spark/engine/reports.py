"""The report of a function that returns a DataFrame.

The result's plan carries the report's number as an alias, so every DataFrame derived from it has it too.
"""

import re
import uuid
from typing import Any

from pyspark.sql import DataFrame

from rds_spark.engine.jvm import plan_text
from rds_spark.errors import ParameterError

_PREFIX = f"rds_report_{uuid.uuid4().hex[:8]}_"
_reports: dict[int, object] = {}
_numbers = iter(range(1 << 62))


def with_report(result: DataFrame, report: object) -> DataFrame:
    _reports[number := next(_numbers)] = report
    return result.alias(f"{_PREFIX}{number}")


def report_of(result: DataFrame, kind: Any, maker: str) -> Any:
    """Return the latest report of this kind in the lineage of `result`."""
    numbers = re.findall(rf"{_PREFIX}(\d+)", plan_text(result)) if hasattr(result, "mapInArrow") else []
    for number in sorted(map(int, numbers), reverse=True):
        if isinstance(_reports[number], kind):
            return _reports[number]
    raise ParameterError(
        f"This DataFrame does not derive from the result of {maker}. Take the report before writing the rows."
    )
