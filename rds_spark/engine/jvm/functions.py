"""SQL functions whose arguments are checked while Spark analyzes a query."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from pyspark.sql import SparkSession

TypeCheck: TypeAlias = Callable[[Sequence[str]], None]
"""Gets the SQL types of a call's arguments, and raises an `RdsError` to refuse them."""


def check_calls(spark: SparkSession, name: str, udf: Any, check: TypeCheck) -> None:
    """Put `check` before each call of `name`, for which ``spark.udf.register`` returned `udf`."""
    from py4j.protocol import Py4JError  # a Connect client lacks both
    from pyspark.java_gateway import ensure_callback_server_started

    with contextlib.suppress(Py4JError):  # the platform guards its JVM
        registry = spark._jsparkSession.sessionState().functionRegistry()
        builder = _CheckedBuilder(getattr(udf, "_unwrapped", udf)._judf, check)
        ensure_callback_server_started(spark.sparkContext._gateway)
        registry.createOrReplaceTempFunction(name, builder, "python_udf")


class _CheckedBuilder:
    """Catalyst's `FunctionBuilder`: from the resolved arguments to the expression."""

    def __init__(self, udf: Any, check: TypeCheck) -> None:
        self._udf, self._check = udf, check

    def apply(self, arguments: Any) -> Any:
        self._check([arguments.apply(at).dataType().catalogString() for at in range(arguments.size())])
        return self._udf.builder(arguments)

    class Java:
        implements = ("scala.Function1",)
