"""The passes that factor a matrix: by Cholesky where that is accurate, by TSQR, or from a sketch."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rds_spark.core.arrays import Floats
from rds_spark.core.blocks import Block
from rds_spark.core.linalg.centre import Centre
from rds_spark.core.linalg.factor import Factor, from_gram, from_qr, noise_floor
from rds_spark.core.linalg.gram import Gram
from rds_spark.core.linalg.residuals import evaluate
from rds_spark.core.linalg.row_sketch import RowSketch
from rds_spark.core.linalg.sketched_gram import SketchedGram
from rds_spark.core.linalg.subspace_embeddings import EMBEDDINGS, Embedding, SparseSign
from rds_spark.core.linalg.tsqr import Tsqr
from rds_spark.core.passes import Passes
from rds_spark.core.randomness import Purpose, stream
from rds_spark.errors import LimitError

_TSQR_WIDTH = 32  # up to this width TSQR costs less than reading the rows
_LAZY_WIDTH = 2048
MAX_WIDTH = 8192
MAX_SKETCH_BYTES = 3 << 29


@dataclass(frozen=True)
class Problem:
    """Rows, and the objective mean(r^2) / 2 + l2 / 2 * |w|^2 over them."""

    rows: Passes
    intercept: bool
    l2: float = 0.0
    first: Gram | Tsqr | None = None
    """What `first_summary` returns, if the pass that found the width has made it."""

    def ridge(self, centre: Centre) -> float:
        return self.l2 * centre.weight


def require_square_fits(width: int, way_out: str) -> None:
    if width > MAX_WIDTH:
        raise LimitError(
            f"A square array is limited to {MAX_WIDTH:,} features, and there are {width:,}. {way_out}."
        )


class TooWide(LimitError):
    """The rows are too wide for a `LazyWidthSummary`. The one argument is their width."""


class LazyWidthSummary:
    """Builds `first_summary` of rows whose width is not known beforehand."""

    size = Gram.bytes_for(_LAZY_WIDTH)

    def __init__(self, centred: bool) -> None:
        self.centred = centred
        self.summary: Any = None

    def update(self, block: Block) -> None:
        if (width := block.x.shape[1]) > _LAZY_WIDTH:
            raise TooWide(width)
        self.summary = self.summary or _empty_summary(width, self.centred)
        self.summary.update(block)

    def merge(self, other: "LazyWidthSummary") -> "LazyWidthSummary":
        if self.summary and other.summary:
            self.summary = self.summary.merge(other.summary)
        return self if self.summary else other


def first_summary(problem: Problem) -> Gram | Tsqr:
    """Make the first pass of an exact method: TSQR of narrow rows, or else the Gram matrix."""
    width, centred = problem.rows.width, problem.intercept
    return problem.first or problem.rows.fold(
        lambda _: _empty_summary(width, centred), size=Gram.bytes_for(width)
    )


def _empty_summary(width: int, centred: bool) -> Any:
    return (Tsqr if width <= _TSQR_WIDTH else Gram)(width, centred=centred)


def fold_tsqr(problem: Problem) -> Tsqr:
    width, centred = problem.rows.width, problem.intercept
    return problem.rows.fold(lambda _: Tsqr(width, centred=centred), size=Tsqr.bytes_for(width))


def factor_gram(problem: Problem, gram: Gram, tolerance: float) -> Factor | None:
    """Return the Cholesky factor if its error is within `tolerance`.

    Squaring hides the difference between dependent and nearly dependent columns. So one more pass checks
    that |Xv| is rounding error, for a random v of the suspected null space.
    """
    products, centre = gram.products(), gram.centre()
    factor = from_gram(products, centre, problem.ridge(centre))
    if factor is None or factor.error > tolerance:
        return None
    if not len(factor.dependent):
        return factor
    if factor.error > 1e-6 or problem.l2:
        return None
    probe = factor.null_probe()
    found = evaluate(problem.rows, centre, probe, -float(centre.mean @ probe), labelled=False)
    unexplained = found.squares - found.products @ factor.solve(found.products)
    return factor if unexplained <= np.sum((noise_floor(factor.scale, centre) * probe) ** 2) else None


def factor_qr(problem: Problem, summary: Tsqr | None = None) -> tuple[Factor, Centre]:
    summary = summary or fold_tsqr(problem)
    upper, centre = summary.r_factor(), summary.centre()
    return from_qr(upper, centre, problem.ridge(centre)), centre


def factor_exactly(problem: Problem, tolerance: float) -> tuple[Factor, Centre]:
    """Factor by Gram matrix where that is within `tolerance`, and otherwise by QR."""
    summary = first_summary(problem)
    if isinstance(summary, Tsqr):
        return factor_qr(problem, summary)
    factor = factor_gram(problem, summary, tolerance)
    return (factor, summary.centre()) if factor else factor_qr(problem)


def sketch_bytes(size: int, width: int) -> int:
    return 8 * size * (width + 2)


def sketched(
    problem: Problem, size: int, kind: str, seed: int, *, nonzeros: int = 8, labelled: bool = True
) -> tuple[Floats, Centre]:
    """Return a sketch of the centred [x, y] that has `size` rows: one pass."""
    sketch = fold_sketch(problem, size, kind, seed, nonzeros=nonzeros, labelled=labelled)
    return sketch.centred_rows(), sketch.centre()


def fold_sketch(
    problem: Problem,
    size: int,
    kind: str,
    seed: int,
    counted: int = 0,
    *,
    nonzeros: int = 8,
    labelled: bool = True,
) -> RowSketch:
    """Make one pass for a sketch of `size` rows, and below it a CountSketch of `counted` rows."""
    width, centred = problem.rows.width, problem.intercept
    require_rows_fit(size, width)

    def zero(partition: int) -> RowSketch:
        embeddings = _embeddings(kind, size, counted, seed, partition, nonzeros)
        return RowSketch(width, [it for it in embeddings if it.size], centred=centred, labelled=labelled)

    return problem.rows.fold(zero, size=sketch_bytes(size + counted, width))


def fold_sketched_gram(problem: Problem, size: int, seed: int, counted: int) -> SketchedGram:
    """Make one pass, in which each task sketches its own rows to `size`."""
    width, centred = problem.rows.width, problem.intercept

    def zero(partition: int) -> SketchedGram:
        return SketchedGram(width, *_embeddings("sparse", size, counted, seed, partition), centred=centred)

    return problem.rows.fold(zero, size=Gram.bytes_for(width) + sketch_bytes(counted, width) // 2).finished()


def _embeddings(
    kind: str, size: int, counted: int, seed: int, partition: int, nonzeros: int = 8
) -> tuple[Embedding, Embedding]:
    first = EMBEDDINGS[kind](size, stream(seed, Purpose.ROW_SKETCH, partition), nonzeros)
    return first, SparseSign(counted, stream(seed, Purpose.ROW_SAMPLE, partition), 1)


def require_rows_fit(size: int, width: int) -> None:
    if sketch_bytes(size, width) > MAX_SKETCH_BYTES:
        raise LimitError(
            f"This needs {size:,} rows of {width:,} features in memory, which is over the limit of "
            f'{MAX_SKETCH_BYTES / 2**30:g} GiB. Raise eps, or pass method="auto".'
        )
