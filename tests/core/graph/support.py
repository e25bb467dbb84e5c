"""Graphs with known answers, and their row blocks without Spark."""

import numpy as np
from scipy import sparse

from rds_spark.core.graph.row_blocks import Entries, LocalMatrix, RowPartitioner
from rds_spark.core.graph.spectral import SpectralSolver


def planted(vertices, edges, groups, mixing, *, power=None, seed=0):
    """Return both ends of each edge. Vertex v is in group v % groups; `mixing` of the edges ignore groups."""
    random, size = np.random.default_rng(seed), vertices // groups
    shares = np.ones(size) if power is None else (np.arange(size) + 1.0) ** (-1 / (power - 1))
    home = random.integers(groups, size=edges)
    away = np.where(random.random(edges) < mixing, random.integers(groups, size=edges), home)
    return tuple(random.choice(size, edges, p=shares / shares.sum()) * groups + it for it in (home, away))


def clique(vertices):
    heads, tails = np.triu_indices(len(vertices), 1)
    return np.asarray(vertices)[heads], np.asarray(vertices)[tails]


def path(vertices):
    return np.asarray(vertices)[:-1], np.asarray(vertices)[1:]


def joined(*graphs):
    return tuple(np.concatenate(ends) for ends in zip(*graphs, strict=True))


def in_memory(heads, tails, weights=None, parts=3):
    size = max(heads.max(), tails.max()) + 1
    weights = np.ones(len(heads)) if weights is None else weights
    partitioner = RowPartitioner.into(size, parts)
    entries = Entries(heads.astype(np.int32), tails.astype(np.int32), weights).mirrored()
    sent = list(partitioner.scatter([entries]))
    inboxes = [[it for to, it in sent if to == number] for number in range(len(partitioner))]
    return LocalMatrix([partitioner.collect(*inbox) for inbox in enumerate(inboxes)])


def solver(count, *, regularization=None, max_passes=None):
    return SpectralSolver(count, regularization, 1e-3, max_passes, 0)


def labels(heads, tails, k, weights=None):
    found, report = solver(k).clusters(in_memory(heads, tails, weights))
    assert report.converged
    return found


def blocks(chances, across, size=200, seed=0):
    """Return a stochastic block model. Vertex v is in block v // size."""
    heads, tails = clique(range(size * len(chances)))
    chances = np.where(heads // size == tails // size, np.array(chances)[heads // size], across)
    is_edge = np.random.default_rng(seed).random(len(heads)) < chances
    return heads[is_edge], tails[is_edge]


def adjacency(heads, tails, weights=None, size=None):
    size = size or max(np.max(heads), np.max(tails)) + 1
    weights = np.ones(len(heads)) if weights is None else weights
    directed = sparse.coo_matrix((weights, (heads, tails)), shape=(size, size)).toarray()
    return directed + directed.T - np.diag(directed.diagonal())


def laplacian(matrix):
    return np.diag(matrix.sum(axis=1)) - matrix


def exact_resistances(matrix):
    inverse = np.linalg.pinv(laplacian(matrix), hermitian=True, rcond=1e-13)
    return inverse.diagonal()[:, None] + inverse.diagonal() - 2 * inverse


def generalized_eigenvalues(sparser, matrix):
    """Return the spectrum of one Laplacian relative to another, on the range of that."""
    values, vectors = np.linalg.eigh(laplacian(matrix))
    whitening = vectors[:, values > 1e-9] / np.sqrt(values[values > 1e-9])
    return np.linalg.eigvalsh(whitening.T @ laplacian(sparser) @ whitening)


def nearest_agrees(vectors, labels):
    """Return the share of rows whose nearest other row, by cosine, has their label."""
    units = np.array(vectors) / np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = units @ units.T - 2 * np.eye(len(units))
    return np.mean(np.asarray(labels)[cosines.argmax(axis=1)] == labels)
