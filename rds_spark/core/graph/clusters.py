"""From eigenvectors to clusters, and how good these are."""

import warnings

import numpy as np

from rds_spark.core.arrays import Floats, Longs, Mask
from rds_spark.core.blocks import squared_row_norms
from rds_spark.core.graph.bands import Passes
from rds_spark.core.graph.spectrum import Laplacian
from rds_spark.core.graph.subgraphs import staying_chances
from rds_spark.core.graph.survey import Survey, by_size
from rds_spark.core.randomness import Purpose, stream, uniforms

STRAY = -1
_LEAST_SAMPLE, _SAMPLE_PER_CLUSTER = 10_000, 200
_RANDOM_STARTS, _ROUNDS = 3, 15
_MOST_RANDOM = 32  # clusters: of more, a random start misses some, and is slow


def whole_components(laplacian: Laplacian, k: int) -> Longs:
    """Return k clusters of a graph that has k major components or more, which cut no edge.

    Past the k largest, a major component shares a cluster if it has a tenth of the largest one's vertices.
    """
    components = laplacian.survey.components
    sizes = np.bincount(components)
    kept = max(k, int(np.count_nonzero(sizes[: laplacian.major] >= sizes[0] / 10)))
    return _numbered(np.where(components < kept, components % k, STRAY))


def assign(laplacian: Laplacian, vectors: Floats, anchors: Longs, seed: int) -> Longs:
    """Return as many clusters as there are vectors: k-means on the rows, scaled to length 1.

    Each vertex gets the cluster of its anchor. A major component in which no vector lives takes the place of
    the last vector, as a cluster of its own, and a minor one is a stray.
    """
    components, major, k = laplacian.survey.components, laplacian.major, vectors.shape[1]
    for used in range(k, 0, -1):
        is_seen = seen_components(laplacian.survey, vectors[:, :used])
        unseen = np.flatnonzero(~is_seen[:major])
        if used + len(unseen) <= k:
            break
    else:
        return whole_components(laplacian, k)
    labels = np.full(len(is_seen), STRAY)
    labels[unseen] = used + np.arange(len(unseen))
    labels = labels[components]
    seen = is_seen[components] & (anchors == np.arange(len(anchors)))
    labels[seen] = _k_means(vectors[:, :used] if seen.all() else vectors[seen, :used], seed)
    return _numbered(labels[anchors])


def seen_components(survey: Survey, vectors: Floats) -> Mask:
    """Tell in which components a vector lives. The rows of the others are the solver's error."""
    return np.bincount(survey.components, squared_row_norms(vectors)) > 1e-3


def _numbered(labels: Longs) -> Longs:
    labels[labels != STRAY] = by_size(labels[labels != STRAY])
    return labels


def modularity(graph: Passes, survey: Survey, labels: Longs) -> float:
    """Return the share of the weight within clusters, less what chance would put there. One pass.

    Each stray component counts as a cluster.
    """
    total = survey.degrees.sum()
    if not total:
        return 0.0
    labels = np.where(labels == STRAY, labels.max() + 1 + survey.components, labels)
    within = survey.degrees @ staying_chances(graph, labels)
    return float(within / total - np.sum((np.bincount(labels, survey.degrees) / total) ** 2))


def stability(graph: Passes, labels: Longs) -> float:
    """Return the Markov stability of the clusters over two steps of the walk among them. One pass.

    The walk starts at any vertex with equal chance, so a light or sparse cluster counts as much as a heavy
    one. A cluster with the share p of the vertices and the staying chance s adds (s - p)^2 p / (1 - p).
    """
    is_placed = labels != STRAY
    sizes = np.bincount(labels[is_placed])
    staying = np.bincount(labels[is_placed], staying_chances(graph, labels)[is_placed]) / sizes
    shares = sizes / sizes.sum()
    return float(np.maximum(staying - shares, 0) ** 2 @ (shares / np.maximum(1 - shares, 1e-9)))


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
