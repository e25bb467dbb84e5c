"""SQL functions whose arguments are checked and kept apart while Spark analyzes a query."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from pyspark.sql import SparkSession

TypeCheck: TypeAlias = Callable[[Sequence[str]], None]
"""Gets the SQL types of a call's arguments, and raises an `RdsError` to refuse them."""
_LENGTHS = itertools.count(2**30)


def check_calls(spark: SparkSession, name: str, udf: Any, check: TypeCheck) -> None:
    """Put `check` before each call of `name`, for which ``spark.udf.register`` returned `udf`."""
    from py4j.protocol import Py4JError  # a Connect client lacks both
    from pyspark.java_gateway import ensure_callback_server_started

    with contextlib.suppress(Py4JError):  # the platform guards its JVM
        registry = spark._jsparkSession.sessionState().functionRegistry()
        builder = _CheckedBuilder(getattr(udf, "_unwrapped", udf)._judf, check, spark._jvm)
        ensure_callback_server_started(spark.sparkContext._gateway)
        registry.createOrReplaceTempFunction(name, builder, "python_udf")


class _CheckedBuilder:
    """Catalyst's `FunctionBuilder`: from the resolved arguments to the expression."""

    def __init__(self, udf: Any, check: TypeCheck, jvm: Any) -> None:
        self._udf, self._check, self._jvm = udf, check, jvm

    def apply(self, arguments: Any) -> Any:
        given = [arguments.apply(at) for at in range(arguments.size())]
        types = [argument.dataType().catalogString() for argument in given]
        self._check(types)
        return self._udf.builder(self._jvm.PythonUtils.toSeq(list(map(self._kept_apart, given, types))))

    def _kept_apart(self, argument: Any, type_name: str) -> Any:
        """Spark sends Python equal arguments once, and takes subqueries of arrays for equal if they differ
        only in their tables. A slice past the end, each of another length, tells them apart."""
        if not type_name.startswith("array") or argument.nodeName() != "ScalarSubquery":
            return argument
        sql = self._jvm.org.apache.spark.sql
        catalyst, integer = sql.catalyst.expressions, sql.types.DataTypes.IntegerType
        return catalyst.Slice(argument, *(catalyst.Literal(n, integer) for n in (1, next(_LENGTHS))))

    class Java:
        implements = ("scala.Function1",)
