"""The combiner of the bridge: the JVM reduces the rows, and Python finishes the same sketches from fewer.

- A spec that a native aggregate can carry sends its state for each group, if the groups are few.
- A Bloom filter or MinHash of few distinct keys sends their distinct hashes.
- A MinHash of many sends only those of low rank (`bottom_k_filter`).

The native aggregates share one scan, and each other spec takes its own. So all but native aggregates without
groups need a plan that is cheap to run again. Where any spec has no such route, every row crosses.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.keys import Keys
from rds_spark.core.sketches.count_min import CountMinLayout
from rds_spark.core.sketches.minhash import MinHashLayout
from rds_spark.core.summary import Summaries
from rds_spark.sketches import bottom_k_filter, pilot
from rds_spark.sketches.aggregators import KeyAggregator, SpecAggregator
from rds_spark.sketches.specs import ExtremeSpec, KeySpec, Spec, TotalSpec
from rds_spark.sketches.states import NativeState, native_state

LEAST_BYTES = 8 << 20  # of input: below, the pilot costs more than it saves
_FEW_KEYS = 1 << 18  # Spark's hash aggregate is fast while they fit the CPU's cache
_MOST_FILTERED_GROUPS = 4096
_MOST_NATIVE_GROUPS = 128  # in one task: past this, Spark's object aggregates sort the rows
_MOST_STATE_BYTES = 64 << 20  # of all groups, in one task
_LEAST_THRESHOLD, _MOST_THRESHOLD = 2**-8, 2**-2


class Combiner:
    def __init__(
        self,
        df: DataFrame,
        inputs: engine.Inputs,
        by: Sequence[engine.ColumnLike],
        specs: Sequence[Spec],
        aggregators: Sequence[SpecAggregator],
    ) -> None:
        self._df, self._inputs, self._by = df, inputs, by
        self._specs = {f"spec{at}": it for at, it in enumerate(zip(specs, aggregators, strict=True))}
        self._groups = [f"group{at}" for at in range(len(by))]

    @engine.own_errors()
    def combine(self) -> engine.Combined | None:
        """Return the reduced rows and the aggregators that finish them, or None if that would not pay."""
        if not self._pays:
            return None
        parts = [self._native_rows()] if self._states else []
        for name, threshold in self._thresholds.items():
            keys = self._keys(name)
            if threshold == 1:
                keys = keys.distinct()
            else:
                groups, repeats = self._samples["groups"], self._samples[name].has_repeats
                keys = bottom_k_filter.sufficient(keys, self._layout(name), threshold, groups, repeats)
            parts.append(keys.withColumnRenamed("hash", name))
        rows = functools.reduce(lambda one, other: one.unionByName(other, allowMissingColumns=True), parts)
        return engine.Combined(rows, {name: name for name in self._specs}, self._finishers())

    @engine.own_errors()
    def collect(self) -> Summaries | None:
        """Without groups: finish on the driver, if the reduced rows are bounded. No Python worker starts."""
        if not self._pays or any(isinstance(spec, ExtremeSpec) for spec, _ in self._specs.values()):
            return None  # A Row has a timestamp in the driver's zone, and holds not every date or string.
        if not self._thresholds:
            rows = self._native_rows()
            (row,) = (it.asDict(recursive=True) for it in rows.collect())
            columns = {
                it.name: pa.array([row[it.name]], engine.arrow_type(it.dataType)) for it in rows.schema
            }
        elif len(self._specs) == 1 and isinstance(self._layout("spec0"), MinHashLayout):
            found = bottom_k_filter.lowest(
                self._keys("spec0"), self._layout("spec0"), self._thresholds["spec0"]
            )
            columns = {"spec0": pa.array(found, pa.int64())}
        else:
            return None
        folded = Summaries(self._finishers())
        folded.update(pa.RecordBatch.from_pydict(columns))
        return folded

    @functools.cached_property
    def _pays(self) -> bool:
        if not all(isinstance(spec, KeySpec | TotalSpec | ExtremeSpec) for spec, _ in self._specs.values()):
            return False
        if len(self._hashes) + len(self._states) < len(self._specs):
            return False
        if not self._by and not self._hashes:
            return True
        if not all(isinstance(it, T.AtomicType) for it in self._group_types):
            return False
        if (
            engine.rescan_bytes(self._selected) < LEAST_BYTES
            or len(self._samples["groups"].hashes) < pilot.ROWS
        ):
            return False
        is_adaptive = engine.setting(self._df.sparkSession, "spark.sql.adaptive.enabled", "true") == "true"
        if not is_adaptive and any(it < 1 for it in self._thresholds.values()):
            return False  # The second scan would always run, and its broadcast could time out on the first.
        return all(self._thresholds.values()) and all(map(self._fits_natively, self._states.values()))

    @functools.cached_property
    def _selected(self) -> DataFrame:
        """The groups and the specs' columns. A native aggregate takes no window or random expression."""
        columns = [column for spec, _ in self._specs.values() for column in spec.columns]
        names = [it for name in self._specs for it in self._columns_of(name)]
        return engine.select(self._df, [*self._by, *columns, F.lit(0)]).toDF(*self._groups, *names, "zero")

    @property
    def _group_types(self) -> list[T.DataType]:
        return [self._selected.schema[name].dataType for name in self._groups]

    @functools.cached_property
    def _states(self) -> dict[str, NativeState]:
        found = {
            name: native_state(self._selected, spec, self._columns_of(name), aggregator, name)
            for name, (spec, aggregator) in self._specs.items()
            if name not in self._hashes
        }
        return {name: state for name, state in found.items() if state}

    @functools.cached_property
    def _hashes(self) -> dict[str, Column]:
        """The hashed keys of the sketches of sets, where the JVM can compute them."""
        found = {}
        for name, (spec, aggregator) in self._specs.items():
            if isinstance(spec, KeySpec) and spec.layout.IDEMPOTENT and spec.layout.encode is Keys.hashed:
                wanted: Any = self._inputs[aggregator.reads[0]]
                if wanted.native:
                    found[name] = wanted.native()
        return found

    @functools.cached_property
    def _samples(self) -> dict[str, pilot.Sample]:
        """The groups of the first rows, and each key together with its group."""
        rows = engine.select(self._df, [*self._by, *self._hashes.values()]).toDF(*self._groups, *self._hashes)
        columns = {"groups": self._groups, **{name: [*self._groups, name] for name in self._hashes}}
        return dict(zip(columns, pilot.first_rows(rows, list(columns.values())), strict=True))

    @functools.cached_property
    def _thresholds(self) -> dict[str, float]:
        return {name: self._threshold(self._layout(name), self._samples[name]) for name in self._hashes}

    def _threshold(self, layout: Any, keys: pilot.Sample) -> float:
        """Return the share of ranks to keep, or 0 for no route. A power of 2 lets Spark reuse its code."""
        population = keys.population()
        if isinstance(layout, MinHashLayout) and not (self._by and population <= _FEW_KEYS):
            # The first rows tell nothing of the other groups' keys, and smaller groups cost a second scan.
            share = (layout.k / _FEW_KEYS) if self._by else 1.5 * layout.k / population
            if share <= _MOST_THRESHOLD and self._samples["groups"].distinct <= _MOST_FILTERED_GROUPS:
                return max(2.0 ** math.ceil(math.log2(share)), _LEAST_THRESHOLD)
        return float(population <= _FEW_KEYS)

    def _fits_natively(self, state: NativeState) -> bool:
        inner, groups = state.finisher.inner, self._samples["groups"]
        if not isinstance(inner, KeyAggregator):
            return groups.distinct <= _MOST_FILTERED_GROUPS
        if groups.distinct > _MOST_NATIVE_GROUPS or groups.distinct * inner.max_bytes > _MOST_STATE_BYTES:
            return False
        if not isinstance(inner.header.layout, CountMinLayout) or groups.is_interleaved:
            return True
        # Spark gives every group a dense table, and rows sorted by group hide how many follow.
        return all(isinstance(it, T.DateType | T.BooleanType) for it in self._group_types)

    def _native_rows(self) -> DataFrame:
        states = (state.column.alias(name) for name, state in self._states.items())
        return self._selected.groupBy(*self._groups).agg(*states)

    def _columns_of(self, name: str) -> tuple[str, ...]:
        return tuple(f"{name}_{at}" for at in range(len(self._specs[name][0].columns)))

    def _keys(self, name: str) -> DataFrame:
        return engine.select(self._df, [*self._by, self._hashes[name]]).toDF(*self._groups, "hash")

    def _layout(self, name: str) -> Any:
        return self._specs[name][0].layout  # type: ignore[attr-defined]

    def _finishers(self) -> list[SpecAggregator]:
        return [
            self._states[name].finisher
            if name in self._states
            else dataclasses.replace(aggregator, reads=[name])
            for name, (_, aggregator) in self._specs.items()
        ]
