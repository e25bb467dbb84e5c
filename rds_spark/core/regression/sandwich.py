"""Sandwich covariances inv(H) M inv(H), in one pass for the meat M.

Robust errors (White, 1980; MacKinnon and White, 1985) sum the outer products of the rows' scores, and
clustered ones (Liang and Zeger, 1986) those of each cluster's total. With two clusterings M = M1 + M2 - M12,
where the last is by their pairs (Cameron, Gelbach and Miller, 2011).
"""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from rds_spark.core.arrays import Floats, Longs
from rds_spark.core.blocks import Block, Matrix, scale_rows
from rds_spark.core.linalg.gram import Gram
from rds_spark.core.regression.keyed_sums import BUFFER_BYTES, KeyedSums
from rds_spark.core.regression.scores import Scores
from rds_spark.core.regression.shuffling import ShuffledPasses
from rds_spark.core.regression.solution import Solution
from rds_spark.core.summary import TransientState
from rds_spark.errors import DataError

Cov: TypeAlias = Literal["classical", "hc0", "hc1", "hc2", "hc3"]
ClusterDf: TypeAlias = Literal["min", "conventional"]

_LEVERAGE_POWERS = {"hc2": 0.5, "hc3": 1.0}
_MAX_ROUTES = 4096
_PAIRING = np.int64(0x5851F42D4C957F2D)  # odd, so that a pair's key changes with either hash


@dataclass(frozen=True)
class ErrorOptions:
    cov: str = "classical"
    """One of `Cov`, or "cluster"."""
    cluster: dict[str, int] = dataclasses.field(default_factory=dict)
    """By the name of each clustering, its column in `Block.keys`."""
    cluster_df: str = "min"


def with_errors(found: Solution, rows: ShuffledPasses, options: ErrorOptions) -> Solution:
    """Return a solution with the covariance that `options` asks for. Its factor must be exact."""
    if options.cov == "classical":
        return found.with_covariance()
    factor, centre = found.factor, found.centre
    assert factor is not None
    assert found.errors is not None
    scores = Scores.of(factor, centre, found.coefficients, _LEVERAGE_POWERS.get(options.cov, 0.0))
    freedom = centre.rows - centre.centred - factor.hat_trace(found.ridge) - found.absorbed
    per_freedom = 1 / freedom if freedom > 1e-6 else math.nan
    counts: list[int] = []
    if options.cluster:
        meat, counts = _cluster_meat(rows, scores, options)
        meat, freedom = meat * ((centre.rows - 1) * per_freedom), min(counts) - 1
    else:
        meat = _row_meat(rows, scores) * ((centre.rows if options.cov == "hc1" else freedom) * per_freedom)

    bread = scores.bread(factor)
    covariance = bread @ meat @ bread.T
    covariance = (covariance + covariance.T) / 2
    to_intercept = np.append(-centre.mean, 1.0)
    variances = np.append(covariance.diagonal()[:-1], to_intercept @ covariance @ to_intercept)
    if len(counts) < 2:  # Only the difference of two-way clustering is negative by more than rounding.
        variances = np.maximum(variances, 0.0)
    errors = np.sqrt(np.where(np.isnan(found.errors) | (variances < 0), np.nan, variances))
    return dataclasses.replace(
        found, errors=errors, covariance=covariance, freedom=float(freedom), clusters=tuple(counts)
    )


def _row_meat(rows: ShuffledPasses, scores: Scores) -> Floats:
    shared = rows.share(scores)
    return _outer_products(
        rows.fold(lambda _: _RowMeat(shared.get()), size=Gram.bytes_for(scores.width)).gram
    )


def _cluster_meat(rows: ShuffledPasses, scores: Scores, options: ErrorOptions) -> tuple[Floats, list[int]]:
    """Return the meat with its factor G / (G - 1), and the count G of each clustering."""
    shared, width, columns = rows.share(scores), scores.width, list(options.cluster.values())
    terms = 2 * len(columns) - 1
    routes = min(math.ceil(8 * (width + 1) * terms * scores.centre.rows / BUFFER_BYTES), _MAX_ROUTES)
    totals = rows.regroup(lambda blocks: _scatter(blocks, shared.get(), columns, routes), routes)
    grams = totals.fold(lambda _: _ClusterMeat(width, terms), size=terms * Gram.bytes_for(width)).grams
    counts = [gram.rows for gram in grams[: len(columns)]]
    for name, count in zip(options.cluster, counts, strict=True):
        if count < 2:
            raise DataError(
                f"The cluster column {name!r} has only one cluster in the rows that are used, and clustered "
                'errors need many. Cluster by another column, or pass cov="hc1" instead.'
            )
    meat = np.zeros((width, width))
    for sign, gram in zip((1, 1, -1), grams, strict=False):
        count = min(counts) if options.cluster_df == "min" else gram.rows
        meat += sign * count / (count - 1) * _outer_products(gram)
    return meat, counts


def _scatter(blocks: Iterator[Block], scores: Scores, columns: list[int], routes: int) -> Iterator[Any]:
    """Sum the scores by cluster, and send the sums on whenever they fill the buffer."""
    edges = np.array([(at << 64) // routes - (1 << 63) for at in range(1, routes)], np.int64)
    sums = [KeyedSums() for _ in range(2 * len(columns) - 1)]

    def sent(term: int) -> Iterator[Any]:
        (keys, totals), sums[term] = sums[term].totals(), KeyedSums()
        bounds = np.concatenate([[0], np.searchsorted(keys, edges), [len(keys)]])
        for route in np.flatnonzero(np.diff(bounds)).tolist():
            run = slice(bounds[route], bounds[route + 1])
            yield route, (route, term, keys[run], totals[run])

    for piece, matrix in (scored for block in blocks for scored in scores(block)):
        assert piece.keys is not None
        keys = [piece.keys[:, at] for at in columns]
        for term, key in enumerate(keys if len(keys) == 1 else [*keys, keys[0] * _PAIRING + keys[1]]):
            sums[term].update((key, matrix))
            if sums[term].summed_bytes > BUFFER_BYTES // 2:
                yield from sent(term)
    for term in range(len(sums)):
        if sums[term].bytes:
            yield from sent(term)


class _RowMeat(TransientState):
    def __init__(self, scores: Scores) -> None:
        self._scores, self.gram = scores, Gram(scores.width, centred=False)

    def update(self, block: Block) -> None:
        for piece, scores in self._scores(block):
            # f rows have the score s / f each, and so add s s' / f.
            counts = piece.frequencies
            self.gram.update(Block(scores if counts is None else scale_rows(scores, counts**-0.5)))

    def merge(self, other: "_RowMeat") -> "_RowMeat":
        self.gram = self.gram.merge(other.gram)
        return self


class _ClusterMeat:
    """For each term, the Gram matrix of the clusters' totals. It holds one route's clusters at a time."""

    def __init__(self, width: int, terms: int) -> None:
        self._grams = [Gram(width, centred=False) for _ in range(terms)]
        self._route, self._open = -1, dict[int, KeyedSums]()

    @property
    def grams(self) -> list[Gram]:
        self._close_route()
        return self._grams

    def update(self, part: tuple[int, int, Longs, Matrix]) -> None:
        route, term, keys, sums = part
        if route != self._route:
            self._close_route()
        self._route = route
        self._open.setdefault(term, KeyedSums()).update((keys, sums))

    def merge(self, other: "_ClusterMeat") -> "_ClusterMeat":
        self._grams = [one.merge(two) for one, two in zip(self.grams, other.grams, strict=True)]
        return self

    def __getstate__(self) -> dict[str, Any]:
        self._close_route()
        return vars(self)

    def _close_route(self) -> None:
        while self._open:
            term, sums = self._open.popitem()
            self._grams[term].update(Block(sums.totals()[1]))


def _outer_products(gram: Gram) -> Floats:
    upper = np.triu(gram.products().upper[:-1, :-1])
    return upper + np.triu(upper, 1).T
