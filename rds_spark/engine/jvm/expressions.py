"""From Catalyst's expressions to plain trees. Which functions a task can evaluate is not decided here."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from pyspark.sql import SparkSession

from rds_spark.engine.jvm.access import Unavailable
from rds_spark.engine.jvm.datatypes import arrow_type, constant_type
from rds_spark.engine.jvm.file_scan import Expression, FunctionCall, Literal
from rds_spark.engine.jvm.objects import class_name, fetch, items
from rds_spark.engine.jvm.zones import zone_of

Scope: TypeAlias = Mapping[str, Callable[[], Expression]]
"""What each attribute stands for, by its number. It is translated only if it is used."""

_PACKAGE = "org.apache.spark.sql.catalyst.expressions."
_TRANSPARENT = {"Alias", "UnwrapUDT", "KnownNotNull", "KnownNullable"}
_WITH_MODE = {"Add", "Subtract", "Multiply", "Divide", "Remainder", "Pmod", "Cast"}
_WITH_ZONE = {"Cast", "Hour", "Minute", "TruncTimestamp"}
_MAX_NODES = 2000  # each takes half a millisecond of calls to the JVM


def number_of(attribute: str) -> str:
    """Return what identifies an attribute such as "price#12". Its name keeps the letter case of each use."""
    return attribute.rpartition("#")[2]


class Translator:
    def __init__(self, spark: SparkSession) -> None:
        self._spark, self._nodes = spark, 0

    def __call__(self, node: Any, scope: Scope) -> Expression:
        self._nodes += 1
        if self._nodes > _MAX_NODES:
            raise Unavailable(f"the expressions have over {_MAX_NODES:,} parts")
        name = class_name(node).removeprefix(_PACKAGE)
        if name in _TRANSPARENT:
            return self(node.child(), scope)
        # A collation shows in an expression's type, and not in that of its field in a schema.
        data_type = arrow_type(json.loads(node.dataType().json()), name)
        if name == "AttributeReference":
            return scope[number_of(node.toString())]()
        if name == "Literal":
            return Literal(self._constant(node.value()), constant_type(data_type, name))
        arguments = tuple(self(child, scope) for child in items(node.children()))
        return FunctionCall(name, data_type, arguments, self._options(name, node))

    def _options(self, name: str, node: Any) -> dict[str, Any]:
        options: dict[str, Any] = {}
        if name in _WITH_MODE:
            mode = node.evalMode().toString()
            if mode not in ("ANSI", "LEGACY"):
                raise Unavailable(f"the plan has {name} in the mode {mode}")
            options["ansi"] = mode == "ANSI"
        if name in ("UnaryMinus", "Abs"):
            options["ansi"] = node.failOnError()
        if name in _WITH_ZONE and (name != "Cast" or node.needsTimeZone()):
            options["zone"] = zone_of(self._spark._jvm, node.zoneId())
        if name == "GetStructField":
            options["ordinal"] = node.ordinal()
        if name == "InSet":
            options["values"] = self._constant(node.hset())
        return options

    def _constant(self, value: Any) -> Any:
        fetched = fetch(self._spark, value)
        if "\N{REPLACEMENT CHARACTER}" in str(fetched):
            raise Unavailable("a literal may hold bytes that are not UTF-8")
        return fetched
