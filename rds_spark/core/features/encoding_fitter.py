"""The pass that learns an encoding: the levels of categories, and the values to impute."""

import dataclasses
import math
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Matrix, entry_rows, is_sparse
from rds_spark.core.features.block_reader import BlockReader
from rds_spark.core.features.decoding import python_values
from rds_spark.core.features.encoding import Encoding, MissingCounts, both
from rds_spark.errors import DataError, LimitError

MAX_LEVELS = 1_000_000
MAX_PRODUCT = 1 << 24


class EncodingFitter:
    """Counts levels and sums values over the rows that a fit will use, each by its frequency."""

    def __init__(self, reader: BlockReader, impute: bool) -> None:
        self._reader, self._impute = reader, impute
        encoding = reader.encoding
        self._levels: dict[str, Counter[Any]] = {name: Counter() for name in encoding.levels}
        values = sum(encoding.vectors.get(name, 1) for name in encoding.columns)
        self._sums, self._absent = np.zeros((2, values))
        self._rows = 0

    def update(self, batch: pa.RecordBatch) -> None:
        encoding = self._reader.encoding
        if not len(batch := self._reader.without_zero_weights(batch)):
            return
        raw = encoding.read(batch.columns)
        used, _ = self._reader.targets(batch, MissingCounts())
        used = both(used, encoding.with_vectors(batch.columns))
        if not self._impute and is_sparse(raw):
            used = both(used, np.bincount(entry_rows(raw)[~np.isfinite(raw.data)], minlength=len(batch)) == 0)
        elif not self._impute:
            used = both(used, np.isfinite(raw).all(axis=1))
        if used is not None:
            raw, batch = raw[used], batch.filter(pa.array(used))
        copies = self._reader.frequencies(batch) if self._reader.frequency else np.ones(len(batch))
        self._rows += int(copies.sum())
        if self._impute:
            self._add_values(raw, copies)
        for name, counts in self._levels.items():
            coded = batch.column(encoding.columns.index(name)).dictionary_encode()
            times = np.bincount(coded.indices.fill_null(-1).to_numpy() + 1, copies)[1:].tolist()
            counts.update(dict(zip(python_values(coded.dictionary, f"Column {name!r}"), times, strict=True)))
        self._require_few_levels()

    def merge(self, other: "EncodingFitter") -> "EncodingFitter":
        self._rows += other._rows
        self._sums, self._absent = self._sums + other._sums, self._absent + other._absent
        for name, counts in self._levels.items():
            counts.update(other._levels[name])
        self._require_few_levels()
        return self

    def encoding(self, *, intercept: bool, baselines: bool = True) -> Encoding:
        """Return the encoding. Without an intercept, the first category has an indicator for every level."""
        blank = self._reader.encoding
        levels = {name: sorted(counts) for name, counts in self._levels.items()}
        fill = None
        if self._impute and self._rows:
            if (empty := np.flatnonzero(self._absent == self._rows)).size:
                name = [it for column in blank.columns for it in blank.names_in(column)][empty[0]]
                raise DataError(f"Column {name!r} has no value to impute from. Leave it out of features.")
            fill = self._sums / (self._rows - self._absent)
            for name, counts in self._levels.items():
                fill[blank.columns.index(name)] = np.argmax([counts[level] for level in levels[name]])
        encoding = blank.with_levels(levels, intercept=intercept, baselines=baselines and bool(self._rows))
        for term in encoding.layout:
            if term.levels and (width := math.prod(term.shape) * term.length) > MAX_PRODUCT:
                raise LimitError(
                    f"The feature {':'.join(term.factors)!r} would have {width:,} columns, over the limit of "
                    f"{MAX_PRODUCT:,}. Join its categories with concat_ws: only cells that occur then count."
                )
        return dataclasses.replace(encoding, fill=fill)

    def _add_values(self, raw: Matrix, copies: Floats) -> None:
        if is_sparse(raw):
            finite, copies = np.isfinite(raw.data), copies[entry_rows(raw)]
            self._sums += np.bincount(raw.indices, np.where(finite, raw.data, 0.0) * copies, raw.shape[1])
            self._absent += np.bincount(raw.indices[~finite], copies[~finite], raw.shape[1])
        else:
            finite = np.isfinite(raw)
            self._sums += copies @ np.where(finite, raw, 0.0)
            self._absent += copies @ ~finite

    def _require_few_levels(self) -> None:
        for name, counts in self._levels.items():
            if len(counts) > MAX_LEVELS:
                raise LimitError(
                    f"Column {name!r} has more than {MAX_LEVELS:,} distinct values, too many for a category. "
                    "Leave it out, or hash it into a sparse vector."
                )
