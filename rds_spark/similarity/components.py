"""Connected components of edges that are spread over routes."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.arrays import Longs
from rds_spark.core.similarity import components
from rds_spark.core.similarity.routing import scatter_pairs
from rds_spark.core.similarity.verification import VerificationStats

REF, ROOT = "__rds_ref", "__rds_root"
LABELS = T.StructType([T.StructField(REF, T.LongType()), T.StructField(ROOT, T.LongType())])
EDGES_IN_ONE_TASK = 1 << 22
_EDGES_PER_ROUTE = 1 << 20


def send_edges(edges: Longs, routes: int) -> engine.Routed:
    """Return the messages that `connect` takes."""
    return scatter_pairs(components.both_ways(edges), routes)


def connect(held: engine.Messages, routes: int, edges: int) -> tuple[DataFrame, engine.Messages]:
    """Return each ref that has an edge with the least ref of its component, and what to close afterwards.

    The first is lazy. `held` is used up.
    """

    def at_once(inboxes: engine.Inboxes) -> Iterator[list[pa.Array]]:
        parts = [part[part[:, 0] < part[:, 1]] for _, inbox in inboxes for part in inbox]
        yield _columns(components.labels(np.concatenate(parts)))

    def of_stars(inboxes: engine.Inboxes) -> Iterator[list[pa.Array]]:
        return (_columns(components.star_labels(np.concatenate(list(inbox)))) for _, inbox in inboxes)

    if edges <= EDGES_IN_ONE_TASK:
        return engine.shuffle(held, 1).table(at_once, LABELS), held
    wider = max(routes, engine.route_count(edges, _EDGES_PER_ROUTE))
    stars, held = _stars(held, routes, wider)
    return engine.shuffle(stars, wider).table(of_stars, LABELS), held


def _stars(held: engine.Messages, first_routes: int, routes: int) -> tuple[engine.Messages, engine.Messages]:
    """Take star steps until one finds nothing but stars. It takes O(log^2 n) of them, and usually log n."""

    def large(inboxes: engine.Inboxes) -> engine.Routed:
        for _, inbox in inboxes:
            edges, unsettled = components.large_star(np.concatenate(list(inbox)))
            yield from scatter_pairs(edges, routes)
            yield engine.TO_DRIVER, VerificationStats(edges=unsettled)

    def small(inboxes: engine.Inboxes) -> engine.Routed:
        for _, inbox in inboxes:
            yield from send_edges(components.small_star(np.concatenate(list(inbox))), routes)

    replies = engine.shuffle(held, first_routes).map(large)
    while True:
        earlier, held = held, replies.materialize()
        unsettled = held.statistics(VerificationStats, size=1)
        earlier.close()
        messages = engine.shuffle(held, routes).map(small)
        if not unsettled.edges:
            return messages, held
        replies = engine.shuffle(messages, routes).map(large)


def _columns(labels: Longs) -> list[pa.Array]:
    return [pa.array(column) for column in labels.T]
