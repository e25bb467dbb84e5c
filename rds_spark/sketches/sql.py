"""The column functions and aggregates, registered for SQL."""

import inspect
import re
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import from_arrow_type

from rds_spark import engine
from rds_spark.core.keys import Keys
from rds_spark.core.parameters import fraction, non_negative, whole_number
from rds_spark.core.sketches import native_states as states
from rds_spark.core.sketches.base import CONFIDENCE, Sketch
from rds_spark.core.sketches.frequent_items import top_type
from rds_spark.core.sketches.kll import encode_numbers
from rds_spark.core.sketches.layout import Layout
from rds_spark.engine import COLLATED_KEY, COLLATED_TYPE
from rds_spark.errors import ParameterError
from rds_spark.sketches import lookups, specs

_AGGREGATES = (
    specs.bloom,
    specs.count_min,
    specs.minhash,
    specs.frequent_items,
    specs.theta,
    specs.hll,
    specs.quantiles,
)
_ITEM_TYPES = {
    "": pa.string(),
    "_bigint": pa.int64(),
    "_double": pa.float64(),
    "_boolean": pa.bool_(),
    "_binary": pa.binary(),
    "_date": pa.date32(),
    "_timestamp": pa.timestamp("us", "UTC"),
}
_TAKING_KEYS = ("might_contain", "frequency", "hash", "count_min", "frequent_items")
_registered: weakref.WeakKeyDictionary[SparkSession, dict[str, tuple[Layout, engine.Shared[Any]]]]
_registered = weakref.WeakKeyDictionary()


def register(spark: SparkSession, /, **sketches: Sketch[Any]) -> None:
    """Give SQL the functions of `rds_spark.functions`, each prefixed `rds_`. Aggregates need Spark 4.1.

    A function with bounds has a twin that ends in `_bounds`. Each keyword names a sketch object, which SQL
    can then pass as a string wherever a column of sketches may stand. Earlier names stay.

    >>> blocked = rds.BloomFilter(100)
    >>> blocked.update([3, 4])
    >>> rds.register(spark, blocked=blocked)
    >>> spark.sql("SELECT id FROM range(6) WHERE rds_might_contain('blocked', id)").collect()
    [Row(id=3), Row(id=4)]
    """
    for name, sketch in sketches.items():
        if not isinstance(sketch, Sketch):
            raise ParameterError(f"{name}= must be a sketch, not {type(sketch).__name__}.")
    known = _registered.setdefault(spark, {})
    known.update({name: (sketch.layout, engine.share(spark, sketch)) for name, sketch in sketches.items()})

    for function, suffix, compute, result in _functions():
        kind = lookups.LAYOUT_OF.get(function, ())  # a closure carries only the sketches that it can use
        named = {name: shared for name, (layout, shared) in known.items() if isinstance(layout, kind)}
        name, check = f"rds_{function}{suffix}", _check_keys if function in _TAKING_KEYS else None
        udf = partial(_checked, name, partial(compute, _Scope(function, named)))
        engine.register_scalar(spark, name, udf, from_arrow_type(result), check)
    if engine.has_arrow_udfs():
        engine.register_aggregate(spark, "rds_merge_agg", lookups.merge_one)
        for spec in _AGGREGATES:
            engine.register_aggregate(spark, f"rds_{spec.__name__}_agg", partial(_build, spec), _check_keys)


def _functions() -> Iterator[tuple[str, str, Callable[..., pa.Array], pa.DataType]]:
    """Yield each scalar function's name, its suffix, what computes it, and its result's type."""
    yield "might_contain", "", partial(_probe, lookups.might_contain), pa.bool_()
    for suffix, item_type in _ITEM_TYPES.items():
        yield "top_items", suffix, partial(_top, item_type), top_type(item_type)
    for suffix, bounds in (("", False), ("_bounds", True)):
        count = partial(_probe, partial(lookups.frequency, bounds=bounds))
        yield "frequency", suffix, count, lookups.BOUNDS if bounds else pa.int64()
        number = lookups.estimate_type(bounds)
        yield "distinct_count", suffix, partial(_count, bounds), number
        for name in ("jaccard", "containment"):
            yield name, suffix, partial(_compare, bounds), number
        yield "quantile", suffix, partial(_quantile, bounds), number
        yield "quantile", f"s{suffix}", partial(_quantiles, bounds), pa.list_(number)
        yield "rank", suffix, partial(_rank, bounds), number
    for name in ("union", "intersection", "difference"):
        yield name, "", _combine, pa.binary()
    yield "coefficients", "", _coefficients, lookups.FITS
    yield "hash", "", _hash, pa.int64()
    yield "count_min", "", _finish_count_min, pa.binary()
    yield "frequent_items", "", _finish_frequent_items, pa.binary()


@dataclass(frozen=True)
class _Scope:
    """A function, and the sketch objects that its calls can name."""

    function: str
    named: Mapping[str, engine.Shared[Any]]

    def call(self, sketches: Sequence[pa.Array], *key: pa.Array) -> lookups.Call:
        return lookups.Call(self.function, list(map(self._operand, sketches)), len(sketches[0]), key)

    def _operand(self, argument: pa.Array) -> lookups.Operand:
        if not (pa.types.is_string(argument.type) or pa.types.is_large_string(argument.type)):
            return argument
        name = _constant(argument)
        if name not in self.named:
            raise ParameterError(
                f"No sketch that this function can use is named {name!r:.60}. "
                "Pass it to rds.register(spark, name=sketch)."
            )
        return self.named[name].get()


def _checked(name: str, compute: Callable[..., pa.Array], /, *arguments: Any, **named: Any) -> pa.Array:
    """Call a function whose Python parameters are its SQL parameters."""
    try:
        return compute(*arguments, **named)
    except TypeError:
        signature = inspect.signature(compute)
        try:
            signature.bind(*arguments, **named)
        except TypeError as error:
            raise ParameterError(
                f"{name}({', '.join(signature.parameters)}) was called wrongly: {error}."
            ) from None
        raise


def _check_keys(types: Sequence[str]) -> None:
    if any(re.search(COLLATED_TYPE, name) for name in types):
        raise ParameterError(COLLATED_KEY)


def _constant(argument: pa.Array) -> Any:
    first = argument[0]
    if argument.null_count or not pc.all(pc.equal(argument, first)).as_py():
        raise ParameterError(
            f"Parameters and names of sketches must be constants, not {argument.unique()[:3].tolist()}."
        )
    return float(first.as_py()) if pa.types.is_decimal(argument.type) else first.as_py()


def _confidence(bounds: bool, argument: pa.Array | None) -> float | None:
    if argument is not None and not (
        pa.types.is_decimal(argument.type) or pa.types.is_floating(argument.type)
    ):
        raise ParameterError(f"confidence must be a number between 0 and 1, not of type {argument.type}.")
    confidence = CONFIDENCE if argument is None else fraction("confidence", _constant(argument))
    return confidence if bounds else None


def _probe(compute: Any, scope: _Scope, sketch: pa.Array, key: pa.Array, *parts: pa.Array) -> pa.Array:
    return compute(scope.call([sketch], key, *parts))


def _count(bounds: bool, scope: _Scope, sketch: pa.Array, confidence: pa.Array | None = None) -> pa.Array:
    return lookups.estimate(scope.call([sketch]), confidence=_confidence(bounds, confidence))


def _compare(
    bounds: bool, scope: _Scope, a: pa.Array, b: pa.Array, confidence: pa.Array | None = None
) -> pa.Array:
    return lookups.estimate(scope.call([a, b]), confidence=_confidence(bounds, confidence))


def _combine(scope: _Scope, a: pa.Array, *others: pa.Array) -> pa.Array:
    return lookups.combine(scope.call([a, *others]))


def _top(item_type: pa.DataType, scope: _Scope, sketch: pa.Array, n: pa.Array | None = None) -> pa.Array:
    count = 10 if n is None else whole_number("n", _constant(n), 0)
    return lookups.top_items(scope.call([sketch]), n=count, item_type=item_type)


def _quantile(
    bounds: bool, scope: _Scope, sketch: pa.Array, q: pa.Array, confidence: pa.Array | None = None
) -> pa.Array:
    if pa.types.is_list(q.type):
        raise ParameterError("rds_quantile takes one share. For an array of them, call rds_quantiles.")
    return _rank(bounds, scope, sketch, q, confidence)


def _quantiles(
    bounds: bool, scope: _Scope, sketch: pa.Array, q: pa.Array, confidence: pa.Array | None = None
) -> pa.Array:
    shares = q[0].values if pa.types.is_list(q.type) else None
    if shares is None or not q.equals(pa.repeat(q[0], len(q))):
        raise ParameterError("rds_quantiles takes a constant array of shares, such as array(0.5, 0.9).")
    several = encode_numbers(Keys.of(shares)).to_numpy(zero_copy_only=False)
    return lookups.distribution(
        scope.call([sketch]), confidence=_confidence(bounds, confidence), several=several
    )


def _rank(
    bounds: bool, scope: _Scope, sketch: pa.Array, x: pa.Array, confidence: pa.Array | None = None
) -> pa.Array:
    return lookups.distribution(scope.call([sketch], x), confidence=_confidence(bounds, confidence))


def _coefficients(
    scope: _Scope,
    summary: pa.Array,
    l2: pa.Array | None = None,
    intercept: pa.Array | None = None,
    standardize: pa.Array | None = None,
) -> pa.Array:
    return lookups.coefficients(
        scope.call([summary]),
        l2=0.0 if l2 is None else non_negative("l2", _constant(l2)),
        intercept=intercept is None or bool(_constant(intercept)),
        standardize=standardize is not None and bool(_constant(standardize)),
    )


def _hash(scope: _Scope, key: pa.Array, *parts: pa.Array) -> pa.Array:
    return Keys.of(key, *parts).hashed()


def _finish_count_min(scope: _Scope, state: pa.Array, key: pa.Array, **options: pa.Array) -> pa.Array:
    """Finish ``count_min_sketch(rds_hash(key), ...)``. Any one `key` shows the type."""
    if state.type not in (pa.binary(), pa.large_binary(), pa.null()):
        raise ParameterError(f"rds_count_min takes the result of count_min_sketch, not {state.type}.")
    layout, key_type = (
        _layout("rds_count_min", specs.count_min, (), options),
        lookups.key_type_of(Keys.of(key)),
    )
    return _where_valid(lambda tables: states.count_min_cells(layout, tables, key_type), state)


def _finish_frequent_items(scope: _Scope, state: pa.Array, count: pa.Array, **options: pa.Array) -> pa.Array:
    """Finish ``approx_top_k_accumulate(key, ...)``, given ``count(key)``."""
    fields = {field.name: field.type for field in state.type} if pa.types.is_struct(state.type) else {}
    if (
        fields.get("itemDataType") not in (pa.int64(), pa.string(), pa.large_string())
        or count.type != pa.int64()
    ):
        raise ParameterError(
            "rds_frequent_items takes approx_top_k_accumulate(key, ...) and count(key), "
            "of a key that is, or is cast to, BIGINT or STRING."
        )
    layout = _layout("rds_frequent_items", specs.frequent_items, (), options)
    key_type = Keys.of(state.field("itemDataType")).type

    def finish(tops: pa.Array, counts: pa.Array) -> pa.Array:
        if pc.min(tops.field("maxItemsTracked")).as_py() < (needed := states.items_to_track(layout)):
            raise ParameterError(
                f"eps={layout.eps:g} needs approx_top_k_accumulate(key, {needed}). Track more, or raise eps."
            )
        top = states.SparkTopK.read(tops.field("sketch"), key_type)
        return states.frequent_cells(layout, top, counts.fill_null(0).to_numpy(), key_type)

    return _where_valid(finish, state, count)


def _where_valid(finish: Callable[..., pa.Array], *arguments: pa.Array) -> pa.Array:
    """Give null where the first argument is null, as after an outer join."""
    valid, cells = arguments[0].is_valid(), pa.nulls(len(arguments[0]), pa.binary())
    if not valid.true_count:
        return cells
    return pc.replace_with_mask(
        cells, valid, finish(*(it.filter(valid) for it in arguments)).cast(pa.binary())
    )


def _layout(
    name: str, make: Any, options: Sequence[pa.Array], named: Mapping[str, pa.Array], **fixed: Any
) -> Any:
    constants = {option: _constant(argument) for option, argument in named.items()}
    try:
        return specs.sized_layout(make("key", *map(_constant, options), **constants, **fixed))
    except TypeError as error:
        raise ParameterError(f"{name} was called wrongly: {error}.") from None


def _build(
    make: Any, key: pa.Array, *options: pa.Array, weight: pa.Array | None = None, **named: pa.Array
) -> bytes | None:
    if not len(key) and (options or named):  # an empty window frame, which carries no parameters either
        return None
    weighted = {} if weight is None else {"weight": "weight"}
    layout = _layout(f"rds_{make.__name__}_agg", make, options, named, **weighted)
    return lookups.build_one(layout, Keys.of(key), weight)
