"""Rounding eigenvectors to clusters by k-means, and two scores of a partition."""

import warnings

import numpy as np

from rds_spark.core.arrays import Floats, Longs, Mask
from rds_spark.core.blocks import squared_row_norms
from rds_spark.core.graph.eigensolver import Laplacian
from rds_spark.core.graph.row_blocks import RowBlockMatrix
from rds_spark.core.graph.stats import GraphStats, by_size
from rds_spark.core.graph.subgraphs import retention
from rds_spark.core.randomness import Purpose, stream, uniforms

STRAY = -1
_MIN_SAMPLE, _SAMPLE_PER_CLUSTER = 10_000, 200
_RANDOM_STARTS, _ROUNDS = 3, 15
_MAX_RANDOM_K = 32  # with more clusters a k-means++ start misses some, and is slow


def whole_components(laplacian: Laplacian, k: int) -> Longs:
    """Return k clusters of a graph that has k major components or more, which cut no edge.

    Past the k largest, a major component shares a cluster if it has a tenth of the largest one's vertices.
    """
    components = laplacian.stats.components
    sizes = np.bincount(components)
    kept = max(k, int(np.count_nonzero(sizes[: laplacian.major] >= sizes[0] / 10)))
    return _numbered(np.where(components < kept, components % k, STRAY))


def assign(laplacian: Laplacian, vectors: Floats, anchors: Longs, seed: int) -> Longs:
    """Return a cluster for each vector: k-means on the normalized rows (Ng, Jordan and Weiss, 2001).

    Each vertex gets the cluster of its anchor. A major component outside the vectors' support becomes a
    cluster in place of the last vector, and a minor one is `STRAY`.
    """
    components, major, k = laplacian.stats.components, laplacian.major, vectors.shape[1]
    for used in range(k, 0, -1):
        is_supported = supported_components(laplacian.stats, vectors[:, :used])
        missed = np.flatnonzero(~is_supported[:major])
        if used + len(missed) <= k:
            break
    else:
        return whole_components(laplacian, k)
    labels = np.full(len(is_supported), STRAY)
    labels[missed] = used + np.arange(len(missed))
    labels = labels[components]
    chosen = is_supported[components] & (anchors == np.arange(len(anchors)))
    labels[chosen] = _k_means(vectors[:, :used] if chosen.all() else vectors[chosen, :used], seed)
    return _numbered(labels[anchors])


def supported_components(stats: GraphStats, vectors: Floats) -> Mask:
    """Tell which components are in the vectors' support. The rows of the others are solver error."""
    return np.bincount(stats.components, squared_row_norms(vectors)) > 1e-3


def _numbered(labels: Longs) -> Longs:
    labels[labels != STRAY] = by_size(labels[labels != STRAY])
    return labels


def modularity(graph: RowBlockMatrix, stats: GraphStats, labels: Longs) -> float:
    """Return Newman's sum of within_c / vol - (vol_c / vol)^2. Each stray component is a cluster here."""
    total = stats.degrees.sum()
    if not total:
        return 0.0
    labels = np.where(labels == STRAY, labels.max() + 1 + stats.components, labels)
    within = stats.degrees @ retention(graph, labels)
    return float(within / total - np.sum((np.bincount(labels, stats.degrees) / total) ** 2))


def stability(graph: RowBlockMatrix, labels: Longs) -> float:
    """Return the Markov stability of the clusters over two steps of the walk among them. One pass.

    The walk starts uniformly, so a light or sparse cluster counts as much as a heavy one. A cluster with
    the share p of the vertices and the mean retention s adds (s - p)^2 p / (1 - p).
    """
    is_placed = labels != STRAY
    sizes = np.bincount(labels[is_placed])
    staying = np.bincount(labels[is_placed], retention(graph, labels)[is_placed]) / sizes
    shares = sizes / sizes.sum()
    return float(np.maximum(staying - shares, 0) ** 2 @ (shares / np.maximum(1 - shares, 1e-9)))


def _k_means(vectors: Floats, seed: int) -> Longs:
    """Fit on a sample, from several starts. Half of it is drawn by leverage, so small clusters are in it."""
    from scipy import linalg
    from scipy.cluster import vq

    size, k = vectors.shape
    squares = squared_row_norms(vectors)
    points = np.divide(vectors, np.sqrt(np.maximum(squares, 1e-300))[:, None], order="C")
    chances = max(_MIN_SAMPLE, _SAMPLE_PER_CLUSTER * k) * (1 / size + squares / k)
    chosen = uniforms(stream(seed, Purpose.ROW_SAMPLE), 0, size) < chances
    sample = points[chosen]

    # The start of Damle, Minden and Ying (2019): a pivoted QR picks one vertex of each cluster.
    pivots = linalg.qr(vectors[chosen].T, mode="r", pivoting=True)[1][:k]
    random_starts = _RANDOM_STARTS if k <= _MAX_RANDOM_K else 0
    starts = [(linalg.polar(vectors[chosen][pivots])[0], "matrix"), *[(k, "++")] * random_starts]
    random = np.random.default_rng(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A start that leaves a cluster empty warns, and is not the best.
        fits = [vq.kmeans2(sample, it, _ROUNDS, minit=way, seed=random)[0] for it, way in starts]
    best = min(fits, key=lambda centres: np.sum(vq.vq(sample, centres)[1] ** 2))
    return vq.vq(points, best, check_finite=False)[0].astype(np.int64)
