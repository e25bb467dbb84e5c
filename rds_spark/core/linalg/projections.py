"""Johnson-Lindenstrauss projections, and the random Fourier features of Rahimi and Recht (2007)."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Block, Matrix
from rds_spark.core.linalg.subspace_embeddings import EMBEDDINGS, Embedding, Gaussian
from rds_spark.core.parameters import fraction, whole_number
from rds_spark.core.randomness import Purpose, stream, uniforms
from rds_spark.errors import LimitError

MAX_DIM = 1 << 16
_AUTO_GAUSSIAN_ENTRIES = 1 << 22
_MAX_GAUSSIAN_ENTRIES = 1 << 26
_TILE_ENTRIES = 1 << 16


def projection_dim(rows: int, *, eps: float = 0.1, delta: float = 0.001) -> int:
    """Return a dimension that keeps all squared distances among `rows` rows within 1 +- eps.

    That holds with probability 1 - delta, by Dasgupta and Gupta's tail bound on each pair.

    >>> projection_dim(1_000_000, eps=0.5)
    829
    """
    rows, eps, delta = whole_number("rows", rows, 0), fraction("eps", eps), fraction("delta", delta)
    return math.ceil(2 * math.log(max(rows, 2) ** 2 / delta) / (eps**2 / 2 - eps**3 / 3))


@dataclass(frozen=True)
class Projection:
    """The function x -> x S'."""

    embedding: Embedding
    width: int

    @classmethod
    def draw(cls, kind: str, width: int, dim: int, seed: int) -> "Projection":
        if kind == "auto":
            kind = "gaussian" if width * dim <= _AUTO_GAUSSIAN_ENTRIES else "sparse"
        elif kind == "gaussian":
            _require_gaussian_fits(width, dim, 'Pass method="sparse"')
        # Two columns then share nonzeros^2 / dim = 4 rows on average, enough for a Gaussian-like tail.
        nonzeros = max(8, math.ceil(2 * math.sqrt(dim)))
        return cls(EMBEDDINGS[kind](dim, stream(seed, Purpose.PROJECTION), nonzeros), width)

    def __call__(self, x: Matrix) -> Floats:
        if isinstance(self.embedding, Gaussian):
            return x @ self._matrix
        step = max(_TILE_ENTRIES // self.embedding.size, 64)
        return np.concatenate([self._apply(piece.x) for piece in Block(x).pieces(step)])

    @functools.cached_property
    def _matrix(self) -> Floats:
        return self.embedding.transposed(self.width)

    def _apply(self, x: Matrix) -> Floats:
        out = np.zeros((self.embedding.size, x.shape[0]))
        self.embedding.add(out, x.T, 0)
        return out.T


@dataclass(frozen=True)
class FourierFeatures:
    """The function z with E[z(a) . z(b)] = exp(-gamma |a - b|^2)."""

    frequencies: Projection
    phases: Floats
    scale: float
    dim: int

    @classmethod
    def draw(cls, width: int, dim: int, gamma: float, seed: int) -> "FourierFeatures":
        count = (dim + 1) // 2
        _require_gaussian_fits(width, count, "Reduce the features first, with project or pca")
        frequencies = Projection(Gaussian(count, stream(seed, Purpose.FREQUENCIES)), width)
        # A cosine and a sine share each frequency. The phase keeps an odd last cosine unbiased.
        phases = 2 * math.pi * uniforms(stream(seed, Purpose.PHASES), 0, count)
        return cls(frequencies, phases, math.sqrt(2 * gamma * count), dim)

    def __call__(self, x: Matrix) -> Floats:
        angles = self.frequencies(x) * self.scale + self.phases
        features = np.empty((len(angles), self.dim))
        np.cos(angles, out=features[:, : len(self.phases)])
        np.sin(angles[:, : self.dim // 2], out=features[:, len(self.phases) :])
        features *= math.sqrt(2 / self.dim)
        return features


def _require_gaussian_fits(width: int, dim: int, way_out: str) -> None:
    if width * dim > _MAX_GAUSSIAN_ENTRIES:
        raise LimitError(
            f"A Gaussian matrix of {width:,} x {dim:,} is over the limit of {_MAX_GAUSSIAN_ENTRIES:,} "
            f"entries. {way_out}."
        )
