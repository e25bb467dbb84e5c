"""Connected components of edges that are spread over routes."""

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from rds_spark import engine
from rds_spark.core.similarity import components
from rds_spark.core.similarity.items import Longs
from rds_spark.core.similarity.routing import scatter_pairs
from rds_spark.core.similarity.verification import Effort
from rds_spark.similarity.exchange import NOTE, Inboxes, Messages, conclude, hold, relay, routes_for

REF, ROOT = "__rds_ref", "__rds_root"
LABELS = T.StructType([T.StructField(REF, T.LongType()), T.StructField(ROOT, T.LongType())])
EDGES_IN_ONE_TASK = 1 << 22
_EDGES_PER_ROUTE = 1 << 20


def send_edges(edges: Longs, routes: int) -> Messages:
    """Return the messages that `connect` takes."""
    return scatter_pairs(components.both_ways(edges), routes)


def connect(held: engine.Held, routes: int, edges: int) -> tuple[DataFrame, engine.Held]:
    """Return each ref that has an edge with the least ref of its component, and what to close afterwards.

    The first is lazy. `held` is used up.
    """

    def at_once(inboxes: Inboxes) -> Iterator[list[pa.Array]]:
        parts = [part[part[:, 0] < part[:, 1]] for part in itertools.chain.from_iterable(inboxes)]
        yield _columns(components.labels(np.concatenate(parts)))

    def of_stars(inboxes: Inboxes) -> Iterator[list[pa.Array]]:
        return (_columns(components.star_labels(np.concatenate(list(inbox)))) for inbox in inboxes)

    if edges <= EDGES_IN_ONE_TASK:
        return conclude(held.df, 1, at_once, LABELS), held
    wider = max(routes, routes_for(edges, _EDGES_PER_ROUTE))
    stars, held = _stars(held, routes, wider)
    return conclude(stars, wider, of_stars, LABELS), held


def _stars(held: engine.Held, first_routes: int, routes: int) -> tuple[DataFrame, engine.Held]:
    """Take star steps until one finds nothing but stars. It takes O(log^2 n) of them, and usually log n."""

    def large(inboxes: Inboxes) -> Messages:
        for inbox in inboxes:
            edges, unsettled = components.large_star(np.concatenate(list(inbox)))
            yield from scatter_pairs(edges, routes)
            yield NOTE, Effort(edges=unsettled)

    def small(inboxes: Inboxes) -> Messages:
        for inbox in inboxes:
            yield from send_edges(components.small_star(np.concatenate(list(inbox))), routes)

    replies = relay(held.df, first_routes, large)
    while True:
        earlier, (held, unsettled) = held, hold(replies, routes, Effort, 1)
        earlier.close()
        messages = relay(held.df, routes, small)
        if not unsettled.edges:
            return messages, held
        replies = relay(messages, routes, large)


def _columns(labels: Longs) -> list[pa.Array]:
    return [pa.array(column) for column in labels.T]
