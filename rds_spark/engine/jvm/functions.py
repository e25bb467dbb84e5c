"""SQL functions whose arguments are checked and kept apart while Spark analyzes a query."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from pyspark.sql import SparkSession

from rds_spark.engine.subqueries import sliced

TypeCheck: TypeAlias = Callable[[Sequence[str]], None]
"""Gets the SQL types of a call's arguments, and raises an `RdsError` to refuse them."""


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
        self._check([argument.dataType().catalogString() for argument in given])
        passed = [self._passed(argument, given[:at]) for at, argument in enumerate(given)]
        return self._udf.builder(self._jvm.PythonUtils.toSeq(passed))

    def _passed(self, argument: Any, earlier: Sequence[Any]) -> Any:
        """Wrap only a subquery or a repeated argument, since the wrapping shows in the column's name."""
        if argument.nodeName() == "NamedArgumentExpression":
            values = [self._passed(argument.value(), earlier)]
            return argument.withNewChildren(self._jvm.PythonUtils.toSeq(values))
        sql = self._jvm.org.apache.spark.sql
        has_subquery = sql.catalyst.expressions.SubqueryExpression.hasSubquery(argument)
        is_repeated = any(map(argument.semanticEquals, earlier)) and _may_be_sketch(argument)
        if not has_subquery and not is_repeated:
            return argument

        functions = getattr(getattr(sql.catalyst.analysis, "UnresolvedFunction$"), "MODULE$")

        def call(name: str, *arguments: Any) -> Any:
            return functions.apply(name, self._jvm.PythonUtils.toSeq(list(arguments)), False)

        def lit(number: int) -> Any:
            return sql.catalyst.expressions.Literal(number, sql.types.DataTypes.IntegerType)

        return sliced(argument, call, lit, project=has_subquery)

    class Java:
        implements = ("scala.Function1",)


def _may_be_sketch(argument: Any) -> bool:
    return argument.dataType().typeName() in ("binary", "array")
