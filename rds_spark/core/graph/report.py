"""What a function of graphs or embeddings found, and whether it converged."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class GraphReport:
    """What a function of graphs or embeddings found. A field that does not apply to it is None.

    Attributes:
        vertices: Or words.
        edges: Distinct pairs of positive weight.
        components: Connected ones.
        passes: Over the edges, or over the matrix that an embedding factorizes.
        converged: False if the passes ran out, which also gives a `ConvergenceWarning`.
        residual: The relative error that the solver certifies, which is within its tolerance if `converged`.
        eigenvalues: The lowest of the regularized normalized Laplacian.
        log_weights: Whether that is the Laplacian of the weights' logarithms.
        singular_values: The largest of the matrix that an embedding factorizes.
        cluster_sizes: By cluster, so descending. Strays are in none.
        modularity: The share of the weight within clusters, less what chance would put there.
        projections: The random projections behind each resistance.
        edges_kept: By `sparsify`.
    """

    vertices: int
    edges: int | None = None
    components: int | None = None
    passes: int
    converged: bool = True
    residual: float = 0.0
    eigenvalues: tuple[float, ...] | None = None
    log_weights: bool | None = None
    singular_values: tuple[float, ...] | None = None
    cluster_sizes: tuple[int, ...] | None = None
    modularity: float | None = None
    projections: int | None = None
    edges_kept: int | None = None
