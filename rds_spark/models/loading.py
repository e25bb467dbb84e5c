"""Reading a stored sketch or model, by the kind in its envelope."""

import pkgutil
from typing import Any

from rds_spark.core.envelope import Kind, unseal
from rds_spark.core.sketches import SKETCHES, is_interchange
from rds_spark.errors import FormatError, ParameterError
from rds_spark.io import Location, PathLike

# By name, so that reading one kind imports no other.
_CLASS_OF = {
    **SKETCHES,
    Kind.LEAST_SQUARES: "rds_spark.models.least_squares:LeastSquaresFit",
    Kind.SGD: "rds_spark.models.sgd:SgdFit",
    Kind.DECOMPOSITION: "rds_spark.models.decomposition:Decomposition",
    Kind.ONLINE_LEARNER: "rds_spark.models.online:OnlineLearner",
    Kind.LSA: "rds_spark.models.topics:TopicModel",
}


def from_bytes(data: bytes | bytearray | memoryview) -> Any:
    """Return the sketch or model whose `to_bytes` gave `data`, or a DataSketches theta, HLL or KLL."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise ParameterError(f"from_bytes needs bytes, not {type(data).__name__}.")
    if is_interchange(view := memoryview(data).cast("B")):
        from rds_spark.core.sketches.column import sketch_from_bytes

        return sketch_from_bytes(view)
    kind, body = unseal(view)
    try:
        return pkgutil.resolve_name(_CLASS_OF[kind])._from_body(body)
    except ParameterError as error:
        raise FormatError(f"The stored bytes hold an impossible parameter: {error}") from None


def load(path: PathLike) -> Any:
    """Return the sketch or model that `save` wrote to `path`."""
    return from_bytes(Location.of(path).read())
