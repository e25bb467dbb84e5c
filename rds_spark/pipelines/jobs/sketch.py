"""The sketch job."""

import dataclasses
from collections.abc import Callable, Container
from typing import Any, Literal

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

import rds_spark as rds
from rds_spark import engine
from rds_spark.core.parameters import one_of
from rds_spark.engine import quoted
from rds_spark.errors import IncompatibleError, ParameterError
from rds_spark.pipelines.file_output import count_rows
from rds_spark.pipelines.job import Names, Summary, job, require_known
from rds_spark.pipelines.jobs import answers
from rds_spark.pipelines.run import Run
from rds_spark.sketches.incremental.definition import Definition
from rds_spark.sketches.incremental.update import OnDelete, update
from rds_spark.sketches.precompiling import precompiling_for
from rds_spark.sketches.specs import ExtremeSpec, Spec, UnsizedBloomSpec, sized_layout

_OF_KEYS = (rds.bloom, rds.count_min, rds.minhash, rds.theta, rds.hll, rds.frequent_items)
_KINDS: dict[str, Callable[..., Spec]] = {
    it.__name__: it
    for it in (*_OF_KEYS, rds.quantiles, rds.regression, rds.merged, rds.count, rds.sum, rds.min, rds.max)
}
_Kind: Any = Literal[tuple(_KINDS)]
_PRINTED: dict[str, Callable[[DataFrame], DataFrame]] = {
    **dict.fromkeys(["minhash", "theta", "hll"], answers.distinct_counts),
    "frequent_items": answers.top_keys,
    "quantiles": answers.quantiles,
    "regression": answers.coefficients,
}


@job(*_OF_KEYS)
def sketch(
    run: Run,
    *,
    kind: _Kind | None = None,
    column: Names | None = None,
    label: str | None = None,
    by: Names | None = None,
    name: str = "sketch",
    sketches: dict[str, dict[str, Any]] | None = None,
    incremental: bool = False,
    on_delete: OnDelete | None = None,
    **options: Any,
) -> Summary:
    """Build sketches in one pass, and write a row for each group.

    Without an output, it prints a distinct count, the top of frequent_items, some quantiles or coefficients.

    Args:
        kind: What to build.
        column: The key: a column or a SQL expression, or several that make one key. regression: the features.
        label: regression: what to predict.
        by: The columns or SQL expressions to group by. By default, all rows are one group.
        name: What to call the column of sketches.
        sketches: In YAML, several sketches by name, each with its kind, column and options.
        incremental: Fold only the new rows of a Delta input into a Delta output, exactly once.
        on_delete: With --incremental, if rows were removed from the input: keep them in the sketches, or
            rebuild without them. By default that is an error, and nothing changes.
        capacity: bloom: the distinct keys of the largest roll-up. Without --by, they can be counted.
        fpp: bloom: the rate of false positives.
        eps: count_min and frequent_items: the most that a count is off, as a share of the total.
        delta: count_min: the chance that a count is off by more.
        weight: count_min and frequent_items: a column of whole numbers to count by. regression: of weights.
        k: minhash: how many keys to keep. The error is about 1 / sqrt(k). quantiles: ranks are within
            about 2.7 / k, and the default is 200.
        lg_k: theta and hll: log2 of k. The error is about 1 / sqrt(k).
        seed: Only sketches of one seed can be merged.
    """
    given = {"kind": kind, "column": column, "label": label, **options}
    single = {key: it for key, it in given.items() if it is not None}
    if sketches and single:
        raise ParameterError(f"{next(iter(single))} is given beside sketches. Move it into one of them.")
    wanted = sketches or {name: single}
    specs = {title: _spec(title, described, None) for title, described in wanted.items()}
    if incremental:
        return _update(run, Definition.of(by, run.where, specs), on_delete)
    if on_delete:
        raise ParameterError("--on-delete applies only with --incremental.")
    for spec in specs.values():
        if by and isinstance(spec, UnsizedBloomSpec):
            sized_layout(spec)
    kinds = [described["kind"] for described in wanted.values()]
    if len(kinds) > 1 or kinds[0] not in _PRINTED:
        run.require_output()

    keys, amounts = list(by or ()), [it.get(key) for it in wanted.values() for key in ("weight", "label")]
    for described in wanted.values():
        names = Names.parse(described.get("column", []))
        keys += () if described["kind"] == "regression" else names
        amounts += names if described["kind"] in ("sum", "quantiles", "regression") else ()
    with precompiling_for(specs.values(), by_group=True):  # while the JVM starts
        df = run.rows(keys=keys, features=amounts)
    groups = answers.columns_of(df, by or Names())
    built = _build(df, groups, {title: _spec(title, described, df) for title, described in wanted.items()})
    if not run.output:
        built = _PRINTED[kinds[0]](built)
    if (old := run.kept_rows()) is None:
        return answers.deliver(run, built, len(groups), answers.LIMIT)
    with engine.materialize(built) as held:
        titles = [title for title, spec in specs.items() if not isinstance(spec, ExtremeSpec)]
        _require_mergeable(held, old, titles, run.replace_where)
        run.write(held)
    return {}


def _require_mergeable(new: DataFrame, old: DataFrame, names: Container[str], replaced: str | None) -> None:
    """Refuse sketches that could not be rolled up with those that stay in the output."""
    old = old.where(~F.expr(replaced).eqNullSafe(True)) if replaced else old
    stored = {name.lower() for name, data_type in old.dtypes if data_type == "binary"}
    for name, data_type in new.dtypes:
        if data_type != "binary" or name not in names or name.lower() not in stored:
            continue
        ours, theirs = (answers.example(it, name) for it in (new, old))
        if ours is None or theirs is None:
            continue
        try:
            theirs._header.merged(ours._header)
        except IncompatibleError as error:
            raise IncompatibleError(
                f"The new sketches do not fit column {name!r} of the output, so nothing was written. {error}"
            ) from None


def _update(run: Run, definition: Definition, on_delete: OnDelete | None) -> Summary:
    run.require_output()
    for flag, given in (("append", run.append), ("replace-where", run.replace_where), ("read", run.read)):
        if given:
            raise ParameterError(f"--incremental chooses what to read and to replace. Leave out --{flag}.")
    run.check(updates=True)
    source, target = run.source, run.target
    assert target is not None
    for place in (source, target):
        if not place.is_transactional:
            raise ParameterError(f"--incremental needs Delta tables, and {place} is {place.format}.")
    done = update(run.spark, str(source), str(target), definition, on_delete, run.overwrite)
    run.output_rows = count_rows(run.spark, target)
    return dataclasses.asdict(done)


def _spec(title: str, described: dict[str, Any], df: DataFrame | None) -> Spec:
    """Return what a sketch's keys describe. Without `df` it only checks them."""
    if not isinstance(title, str) or title == "by":
        raise ParameterError(f"A sketch cannot be named {title!r}. Choose another name.")
    options = dict(described)
    if "kind" not in options:
        raise ParameterError(f"Give the kind of {title!r}: one of {', '.join(_KINDS)}.")
    kind = one_of("kind", str(options.pop("kind")), _KINDS)
    names = Names.parse(options.pop("column", []))
    require_known(_KINDS[kind], options, f"The kind {kind}")
    if kind == "regression":
        if not names or "label" not in options:
            raise ParameterError(f"Give the label of {title!r}, and its features as column.")
        return rds.regression(list(names), **options)
    takes_several = _KINDS[kind] in _OF_KEYS
    if kind == "count" and not names:
        return rds.count()
    if not names or (len(names) > 1 and not takes_several):
        raise ParameterError(f"Give the column of {title!r}{'' if takes_several else ': exactly one'}.")
    columns = list(names) if df is None else answers.columns_of(df, names)
    return _KINDS[kind](columns if takes_several else columns[0], **options)


def _build(df: DataFrame, groups: list[Any], specs: dict[str, Spec]) -> DataFrame:
    if not any(isinstance(spec, UnsizedBloomSpec) for spec in specs.values()):
        return rds.aggregate(df, groups, **specs)
    # Only rds.sketch sizes a filter from the data, and it returns objects.
    filters = {title: spec for title, spec in specs.items() if isinstance(spec, UnsizedBloomSpec)}
    others = {title: spec for title, spec in specs.items() if title not in filters}
    built = rds.sketch(df, *filters.values())
    row = tuple(it.to_bytes() for it in (built if len(filters) > 1 else [built]))
    result = df.sparkSession.createDataFrame([row], list(filters))
    return (
        result.crossJoin(rds.aggregate(df, None, **others)).select(*map(quoted, specs)) if others else result
    )
