"""From eigenvectors to clusters, and how good these are."""

import warnings
from typing import Any

import numpy as np

from rds_spark.core.graph.bands import Band, Passes
from rds_spark.core.graph.spectrum import Laplacian
from rds_spark.core.graph.survey import Survey, by_size
from rds_spark.core.matrix.blocks import Floats, squared_row_norms
from rds_spark.core.matrix.randomness import Purpose, stream, uniforms
from rds_spark.core.similarity.items import Longs

_LEAST_SAMPLE, _SAMPLE_PER_CLUSTER = 10_000, 200
_RANDOM_STARTS, _ROUNDS = 3, 15
_MOST_RANDOM = 32  # clusters: of more, a random start misses some, and is slow


def whole_components(survey: Survey, k: int) -> Longs:
    """Return k clusters of a graph that has k components or more, which cut no edge."""
    return by_size(survey.components % k)


def assign(laplacian: Laplacian, vectors: Floats, seed: int) -> Longs:
    """Return as many clusters as there are vectors: k-means on the rows, scaled to length 1.

    A component in which no vector lives has rows of mere noise. A major one takes the place of the last
    vector, as a cluster of its own, and a minor one joins the largest cluster whole.
    """
    components, major, k = laplacian.survey.components, laplacian.major, vectors.shape[1]
    for used in range(k, 0, -1):
        is_seen = np.bincount(components, squared_row_norms(vectors[:, :used])) > 1e-3
        unseen = np.flatnonzero(~is_seen[:major])
        if used + len(unseen) <= k:
            break
    else:
        return whole_components(laplacian.survey, k)
    seen = is_seen[components]
    found = by_size(_k_means(vectors[:, :used] if seen.all() else vectors[seen, :used], seed))
    labels = np.zeros(len(is_seen), np.int64)
    labels[unseen] = used + np.arange(len(unseen))
    labels = labels[components]
    labels[seen] = found
    return by_size(labels)


def modularity(graph: Passes, survey: Survey, labels: Longs) -> float:
    """Return the share of the weight within clusters, less what chance would put there. One pass."""
    total = survey.degrees.sum()
    if not total:
        return 0.0
    within = sum(graph.gather(_weight_within, labels.astype(np.int32), size=4 * len(labels)))
    return float(within / total - np.sum((np.bincount(labels, survey.degrees) / total) ** 2))


def _weight_within(band: Band, labels: Any) -> float:
    own = np.repeat(labels[band.span], np.diff(band.offsets))
    return float(np.sum(band.weights * (own == labels.take(band.columns)), dtype=np.float64))


def _k_means(vectors: Floats, seed: int) -> Longs:
    """Fit on a sample, from several starts. Half of it is drawn by leverage, so small clusters are in it."""
    from scipy import linalg
    from scipy.cluster import vq

    size, k = vectors.shape
    squares = squared_row_norms(vectors)
    points = np.divide(vectors, np.sqrt(np.maximum(squares, 1e-300))[:, None], order="C")
    chances = max(_LEAST_SAMPLE, _SAMPLE_PER_CLUSTER * k) * (1 / size + squares / k)
    chosen = uniforms(stream(seed, Purpose.ROW_SAMPLE), 0, size) < chances
    sample = points[chosen]

    # The start of Damle, Minden and Ying (2019): a pivoted QR picks one vertex of each cluster.
    pivots = linalg.qr(vectors[chosen].T, mode="r", pivoting=True)[1][:k]
    random_starts = _RANDOM_STARTS if k <= _MOST_RANDOM else 0
    starts = [(linalg.polar(vectors[chosen][pivots])[0], "matrix"), *[(k, "++")] * random_starts]
    random = np.random.default_rng(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a start that leaves a cluster empty, and so loses to another
        fits = [vq.kmeans2(sample, it, _ROUNDS, minit=way, seed=random)[0] for it, way in starts]
    best = min(fits, key=lambda centres: np.sum(vq.vq(sample, centres)[1] ** 2))
    return vq.vq(points, best, check_finite=False)[0].astype(np.int64)
