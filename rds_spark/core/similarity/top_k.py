"""Exact top-k search: the k nearest rows of each query, as a mergeable summary of blocks of rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rds_spark.core.arrays import Floats, Longs
from rds_spark.core.blocks import squared_row_norms
from rds_spark.core.buffers import frozen
from rds_spark.core.codes import factorize
from rds_spark.core.similarity.items import Items
from rds_spark.core.similarity.routing import ItemBlock
from rds_spark.core.similarity.top_k_kernels import SHRINK, Ranks, merge_ranks, rank_dense, rank_sparse

BYTES_PER_RANK = 40
_QUERIES_PER_TILE, _ROWS_PER_TILE = 256, 512  # their product stays in the processor's cache


@dataclass
class TopK:
    """A row of `scores`, `refs` and `places` for each query. A place indexes `labels`, or is -1."""

    query_refs: Longs
    query_ids: pa.Array
    scores: Floats
    refs: Longs
    places: Longs
    labels: pa.Array | None = None

    @classmethod
    def empty(cls, query_refs: Longs, query_ids: pa.Array, k: int) -> "TopK":
        scores = np.full((len(query_refs), k), np.inf)
        return cls(query_refs, query_ids, scores, np.zeros(scores.shape, np.int64), np.full(scores.shape, -1))

    @classmethod
    def combine(cls, parts: Sequence["TopK"]) -> "TopK":
        """Merge what several tasks found, for the same queries or for others."""
        query_refs, codes = factorize(np.concatenate([part.query_refs for part in parts]))
        sources = np.empty(len(query_refs), np.int64)
        sources[codes] = np.arange(len(codes))
        ids = pa.concat_arrays([part.query_ids for part in parts]).take(sources)
        whole, first_query, first_place = cls.empty(query_refs, ids, parts[0].scores.shape[1]), 0, 0
        for part in parts:
            queries = codes[first_query : first_query + len(part.query_refs)].astype(np.int64)
            offered: Any = tuple(map(frozen, part._ranks))
            merge_ranks(whole._ranks, queries, offered, first_place)
            first_query += len(queries)
            first_place += 0 if part.labels is None else len(part.labels)
        labels = [part.labels for part in parts if part.labels is not None]
        whole.labels = pa.concat_arrays(labels) if labels else None
        return whole.take(np.arange(len(query_refs)))

    def take(self, queries: NDArray[Any]) -> "TopK":
        """Return the part for some of the queries, with only the labels that it uses."""
        places, labels = self.places[queries], None
        if self.labels is not None:
            used, places[places >= 0] = factorize(places[places >= 0])
            labels = self.labels.take(used)
        ids = self.query_ids.take(queries)
        return TopK(self.query_refs[queries], ids, self.scores[queries], self.refs[queries], places, labels)

    def search(
        self,
        queries: Items,
        block: ItemBlock,
        cells: Iterable[tuple[Longs, Longs]] | None = None,
        label: Callable[[ItemBlock], pa.Array] = lambda found: found.ids,
    ) -> "TopK":
        """Compare the queries of each cell with its rows of the block. By default, one cell has all."""
        items, first_place = block.items, 0 if self.labels is None else len(self.labels)
        are_sets = len(queries.keys) > 0 and not len(queries.weights)
        if queries.width != items.width:
            queries, items = queries.as_sparse(), items.as_sparse()
        everyone = np.arange(len(self.query_refs))
        for asked, rows in [(everyone, np.arange(len(block)))] if cells is None else cells:
            if items.width:
                self._search_dense(queries, asked, block, rows, first_place)
            else:
                sides = _side(queries, self.query_refs, asked), _side(items, block.refs, rows)
                rank_sparse(self._ranks, *sides, first_place, are_sets)
        is_new = self.places >= first_place
        if is_new.any():
            found, codes = factorize(self.places[is_new] - first_place)
            self.places[is_new] = first_place + codes
            labels = label(block.take(found))
            self.labels = labels if self.labels is None else pa.concat_arrays([self.labels, labels])
        return self.take(everyone)

    def columns(self, metric: str) -> list[pa.Array]:
        """Return the columns query, neighbour, rank, and similarity or distance."""
        assert self.labels is not None
        queries, ranks = np.nonzero(self.places >= 0)
        scores = self.scores[queries, ranks]
        if metric == "jaccard":
            shown = -scores
        else:
            shown = np.sqrt(scores) if metric == "euclidean" else np.maximum(1 - scores / 2, -1)
        neighbors = self.labels.take(self.places[queries, ranks])
        return [self.query_ids.take(queries), neighbors, pa.array(ranks + 1, pa.int32()), pa.array(shown)]

    @property
    def _ranks(self) -> Ranks:
        return self.scores, self.refs, self.places

    def _search_dense(
        self, queries: Items, asked: Longs, block: ItemBlock, rows: Longs, first_place: int
    ) -> None:
        centre = block.items.matrix[rows[:_ROWS_PER_TILE]].mean(axis=0)  # centring avoids cancellation
        centred = queries.matrix[asked] - centre
        own, factors = SHRINK * squared_row_norms(centred), -2 * centred
        arrays, query_refs = queries.arrays, frozen(self.query_refs)
        for start in range(0, len(rows), _ROWS_PER_TILE):
            offered = _side(block.items, block.refs, rows[start : start + _ROWS_PER_TILE])
            tile = block.items.matrix[offered[2]] - centre
            norms = SHRINK * squared_row_norms(tile)
            for first in range(0, len(asked), _QUERIES_PER_TILE):
                run = slice(first, first + _QUERIES_PER_TILE)
                side = arrays, query_refs, frozen(asked[run])
                rank_dense(self._ranks, side, offered, first_place, factors[run] @ tile.T, own[run], norms)


def _side(items: Items, refs: Longs, rows: Longs) -> Any:
    return items.arrays, frozen(refs), frozen(rows)
