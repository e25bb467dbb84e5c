"""The column functions and aggregates, registered for SQL."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import from_arrow_type

from rds_spark import engine
from rds_spark.core.keys import Keys
from rds_spark.core.parameters import fraction, whole_number
from rds_spark.core.sketches.base import Sketch
from rds_spark.core.sketches.minhash import CONFIDENCE
from rds_spark.engine import COLLATED_KEY, COLLATED_TYPE
from rds_spark.errors import ParameterError
from rds_spark.sketches import lookups, specs

_ARITY = {"distinct_count": 1, "jaccard": 2, "containment": 2}
_AGGREGATES = (specs.bloom, specs.count_min, specs.minhash, specs.frequent_items)
Named: TypeAlias = Mapping[str, engine.Shared[Any]]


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
    shared = {name: engine.share(spark, sketch) for name, sketch in sketches.items()}

    def add(function: str, parse: Callable[..., pa.Array], result: pa.DataType, suffix: str = "") -> None:
        kind = lookups.LAYOUT_OF[function]  # a closure carries only the sketches that it can use
        named = {name: shared[name] for name, sketch in sketches.items() if isinstance(sketch.layout, kind)}
        check = _check_probe if function in ("might_contain", "frequency") else None
        udf = partial(parse, function, named)
        engine.register_scalar(spark, f"rds_{function}{suffix}", udf, from_arrow_type(result), check)

    add("might_contain", partial(_probe, lookups.might_contain), pa.bool_())
    add("top_items", _top, lookups.TOP_ITEMS)
    for suffix, bounds in (("", False), ("_bounds", True)):
        count = partial(_probe, partial(lookups.frequency, bounds=bounds))
        add("frequency", count, lookups.BOUNDS if bounds else pa.int64(), suffix)
        for name in _ARITY:
            add(name, partial(_estimate, bounds), lookups.BOUNDS if bounds else pa.float64(), suffix)
    for name in ("union", "intersection", "difference"):
        add(name, _combine, pa.binary())
    if engine.has_arrow_udfs():
        engine.register_aggregate(spark, "rds_merge_agg", lookups.merge_one)
        for spec in _AGGREGATES:
            engine.register_aggregate(spark, f"rds_{spec.__name__}_agg", partial(_build, spec), _check_keys)


def _check_keys(types: Sequence[str]) -> None:
    if any(re.search(COLLATED_TYPE, name) for name in types):
        raise ParameterError(COLLATED_KEY)


def _check_probe(types: Sequence[str]) -> None:
    _check_keys(types[1:])


def _operand(argument: pa.Array, named: Named) -> lookups.Operand:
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


def _call(name: str, named: Named, sketches: Sequence[pa.Array], *key: pa.Array) -> lookups.Call:
    return lookups.Call(name, [_operand(it, named) for it in sketches], len(sketches[0]), key)


def _probe(compute: Any, name: str, named: Named, sketch: pa.Array, *key: pa.Array) -> pa.Array:
    if not key:
        raise ParameterError("The function takes a sketch and then a key, but got no key.")
    return compute(_call(name, named, [sketch], *key))


def _estimate(bounds: bool, name: str, named: Named, *arguments: pa.Array) -> pa.Array:
    operands, rest = arguments[: _ARITY[name]], arguments[_ARITY[name] :]
    if len(operands) < _ARITY[name] or len(rest) > bounds:
        raise ParameterError(f"rds_{name} takes {_ARITY[name]} sketches, but got {len(arguments)} arguments.")
    confidence = (fraction("confidence", _constant(rest[0])) if rest else CONFIDENCE) if bounds else None
    return lookups.estimate(_call(name, named, operands), confidence=confidence)


def _combine(name: str, named: Named, *arguments: pa.Array) -> pa.Array:
    return lookups.combine(_call(name, named, arguments))


def _top(name: str, named: Named, sketch: pa.Array, n: pa.Array) -> pa.Array:
    return lookups.top_items(_call(name, named, [sketch]), n=whole_number("n", _constant(n), 0))


def _build(
    make: Any, key: pa.Array, *options: pa.Array, weight: pa.Array | None = None, **named: pa.Array
) -> bytes | None:
    if not len(key) and (options or named):  # an empty window frame, which carries no parameters either
        return None
    constants = {name: _constant(argument) for name, argument in named.items()}
    weighted = {} if weight is None else {"weight": "weight"}
    try:
        spec = make("key", *map(_constant, options), **constants, **weighted)
    except TypeError as error:
        raise ParameterError(f"rds_{make.__name__}_agg was called wrongly: {error}.") from None
    return lookups.build_one(specs.sized_layout(spec), Keys.of(key), weight)
