"""The column functions and aggregates, registered for SQL."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type

from rds_spark import engine
from rds_spark.core.keys import Keys
from rds_spark.core.parameters import fraction, whole_number
from rds_spark.core.sketches.base import Sketch
from rds_spark.core.sketches.minhash import CONFIDENCE
from rds_spark.engine import COLLATED_KEY, COLLATED_TYPE
from rds_spark.errors import ParameterError
from rds_spark.sketches import lookups, specs

_BOUNDS = from_arrow_type(lookups.BOUNDS)
_ARITY = {"distinct_count": 1, "jaccard": 2, "containment": 2}
_AGGREGATES: dict[str, Callable[..., Any]] = {
    "bloom": specs.bloom,
    "count_min": specs.count_min,
    "minhash": specs.minhash,
    "frequent_items": specs.frequent_items,
}


def register(spark: SparkSession, /, **sketches: Sketch[Any]) -> None:
    """Give SQL the functions of `rds_spark.functions`, each prefixed `rds_`. Aggregates need Spark 4.1.

    A function with bounds has a twin that ends in `_bounds`. Each keyword names a sketch object, which SQL
    can then pass as a string wherever a column of sketches may stand.

    >>> blocked = rds.BloomFilter(100)
    >>> blocked.update([3, 4])
    >>> rds.register(spark, blocked=blocked)
    >>> spark.sql("SELECT id FROM range(6) WHERE rds_might_contain('blocked', id)").collect()
    [Row(id=3), Row(id=4)]
    """
    for name, sketch in sketches.items():
        if not isinstance(sketch, Sketch):
            raise ParameterError(f"{name}= must be a sketch, not {type(sketch).__name__}.")

    def named(*kinds: str) -> dict[str, engine.Shared[Any]]:
        """A function's closure carries only the sketches that it can use."""
        return {name: shared[name] for name, sketch in sketches.items() if type(sketch).__name__ in kinds}

    shared = {name: engine.share(spark, sketch) for name, sketch in sketches.items()}
    filters, counters, samples = named("BloomFilter"), named("CountMinSketch"), named("MinHash")
    scalars: dict[str, tuple[Callable[..., pa.Array], T.DataType]] = {
        "might_contain": (functools.partial(_probe, lookups.might_contain, filters), T.BooleanType()),
        "top_items": (functools.partial(_top, named("FrequentItems")), from_arrow_type(lookups.TOP_ITEMS)),
    }
    for suffix, bounds in (("", False), ("_bounds", True)):
        count = functools.partial(_probe, functools.partial(lookups.frequency, bounds=bounds), counters)
        scalars[f"frequency{suffix}"] = count, _BOUNDS if bounds else T.LongType()
        for name in _ARITY:
            estimate = functools.partial(_estimate, name, bounds, samples)
            scalars[name + suffix] = estimate, _BOUNDS if bounds else T.DoubleType()
    for name in ("union", "intersection", "difference"):
        scalars[name] = (
            functools.partial(_combine, name, shared if name == "union" else samples),
            T.BinaryType(),
        )
    for name, (function, result) in scalars.items():
        is_probe = name.startswith(("might_contain", "frequency"))
        engine.register_scalar(spark, f"rds_{name}", function, result, _check_probe if is_probe else None)
    if engine.has_arrow_udfs():
        engine.register_aggregate(spark, "rds_merge_agg", lookups.merge_one)
        for name in _AGGREGATES:
            engine.register_aggregate(spark, f"rds_{name}_agg", functools.partial(_build, name), _check_keys)


def _check_keys(types: Sequence[str]) -> None:
    if any(re.search(COLLATED_TYPE, name) for name in types):
        raise ParameterError(COLLATED_KEY)


def _check_probe(types: Sequence[str]) -> None:
    _check_keys(types[1:])


def _operand(argument: pa.Array, named: Mapping[str, engine.Shared[Any]]) -> lookups.Operand:
    if not (pa.types.is_string(argument.type) or pa.types.is_large_string(argument.type)):
        return argument
    name = _constant(argument)
    if name not in named:
        raise ParameterError(
            f"No sketch that this function can use is named {name!r:.60}. "
            "Pass it to rds.register(spark, name=sketch)."
        )
    return named[name].get()


def _constant(argument: pa.Array) -> Any:
    first = argument[0]
    if argument.null_count or not pc.all(pc.equal(argument, first)).as_py():
        raise ParameterError(
            f"Parameters and names of sketches must be constants, not {argument.unique()[:3].tolist()}."
        )
    return float(first.as_py()) if pa.types.is_decimal(argument.type) else first.as_py()


def _probe(function: Callable[..., pa.Array], named: Any, sketch: pa.Array, *key: pa.Array) -> pa.Array:
    if not key:
        raise ParameterError("The function takes a sketch and then a key, but got no key.")
    return function(_operand(sketch, named), Keys.of(*key))


def _estimate(name: str, bounds: bool, named: Any, *arguments: pa.Array) -> pa.Array:
    operands, rest = arguments[: _ARITY[name]], arguments[_ARITY[name] :]
    if len(operands) < _ARITY[name] or len(rest) > bounds:
        raise ParameterError(f"rds_{name} takes {_ARITY[name]} sketches, but got {len(arguments)} arguments.")
    confidence = (fraction("confidence", _constant(rest[0])) if rest else CONFIDENCE) if bounds else None
    return lookups.estimate(name, [_operand(x, named) for x in operands], len(arguments[0]), confidence)


def _combine(name: str, named: Any, *arguments: pa.Array) -> pa.Array:
    return lookups.combine(name, [_operand(x, named) for x in arguments], len(arguments[0]))


def _top(named: Any, sketch: pa.Array, n: pa.Array) -> pa.Array:
    return lookups.top_items(_operand(sketch, named), len(sketch), whole_number("n", _constant(n), 0))


def _build(
    kind: str, key: pa.Array, *options: pa.Array, weight: pa.Array | None = None, **named: pa.Array
) -> pa.Array:
    if not len(key) and (options or named):  # an empty window frame, which carries no parameters either
        return pa.nulls(1, pa.binary())
    constants = {name: _constant(argument) for name, argument in named.items()}
    try:
        spec = _AGGREGATES[kind](
            "key", *map(_constant, options), **constants, **({} if weight is None else {"weight": "weight"})
        )
    except TypeError as error:
        raise ParameterError(f"rds_{kind}_agg was called wrongly: {error}.") from None
    return lookups.build_one(specs.sized_layout(spec), Keys.of(key), weight)
