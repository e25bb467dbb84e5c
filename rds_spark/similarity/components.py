"""Connected components of edges that are spread over tasks."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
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
    """Return the messages that `connected_components` takes."""
    return scatter_pairs(components.both_ways(edges), routes)


def connected_components(edges: engine.Messages, routes: int, count: int) -> engine.Held:
    """Return, lazily, each ref that has an edge with its root: the least ref of its component.

    It takes over the `count` materialized `edges`, and closes them.
    """

    def union_find(inboxes: engine.Inboxes) -> Iterator[list[pa.Array]]:
        parts = [part for route, inbox in inboxes if route != engine.TO_DRIVER for part in inbox]
        if parts:
            yield _columns(components.labels(np.concatenate([it[it[:, 0] < it[:, 1]] for it in parts])))

    def of_stars(inboxes: engine.Inboxes) -> Iterator[list[pa.Array]]:
        return (_columns(components.star_labels(np.concatenate(list(inbox)))) for _, inbox in inboxes)

    if count <= EDGES_IN_ONE_TASK:
        return engine.Held(edges.coalesce(1).table(union_find, LABELS), edges.close)
    more_routes = max(routes, engine.route_count(count, _EDGES_PER_ROUTE))
    stars = _stars(edges, routes, more_routes)
    return engine.Held(engine.shuffle(stars, more_routes).table(of_stars, LABELS), stars.close)


def _stars(held: engine.Messages, first_routes: int, routes: int) -> engine.Messages:
    """Alternate large-star and small-star until only stars remain: O(log^2 n) rounds, and usually log n."""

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
            return dataclasses.replace(messages, close=held.close)
        replies = engine.shuffle(messages, routes).map(large)


def _columns(labels: Longs) -> list[pa.Array]:
    return [pa.array(column) for column in labels.T]
