"""The model that `lsa` returns. It loads, and embeds local texts, without Spark."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from rds_spark.core import records
from rds_spark.core.arrays import Floats, Mask
from rds_spark.core.embeddings.texts import Texts, tf_idf
from rds_spark.core.envelope import Kind, seal
from rds_spark.core.features.decoding import to_arrow
from rds_spark.core.parameters import whole_number
from rds_spark.core.storage import Stored
from rds_spark.errors import FormatError, ParameterError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from rds_spark.engine import ColumnLike


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class TopicModel(Stored):
    """The truncated SVD of the documents' TF-IDF rows."""

    column: str | None
    """The column that it was fitted on, if that has a name."""
    words: list[str]
    """The vocabulary, most frequent first."""
    idf: Floats
    components: Floats
    """k orthonormal rows, with an entry for each word."""
    singular_values: Floats
    explained: float
    """The share of the rows' squared norm that the components keep."""
    documents: int
    """Those that have a word."""
    passes: int
    residual: float
    """Each squared singular value is within this fraction of a true one."""
    converged: bool = True
    """Whether that is within the tolerance. It is stored only if false."""

    def transform(
        self, df: "DataFrame", col: "ColumnLike | None" = None, *, output: str = "embedding"
    ) -> "DataFrame":
        """Return `df` with the embedding of each text in `col`: null if it has no word of the vocabulary."""
        from rds_spark import engine
        from rds_spark.features.columns import DOUBLES
        from rds_spark.features.texts import text_input

        inputs = text_input(df, self.column if col is None else col)  # type: ignore[arg-type]
        shared = engine.share(df.sparkSession, self._parts)

        def embed(batch: pa.RecordBatch) -> pa.Array:
            return to_arrow(*_embedded(batch.column(0), *shared.get()))

        return engine.with_column(df, inputs, lambda _: embed, output, DOUBLES)

    def predict(self, texts: Sequence[str] | Sequence[Sequence[str]]) -> Floats:
        """Return a row for each local text, or list of tokens. NaN stands for null."""
        try:
            column = pa.array([texts] if isinstance(texts, str) else list(texts), from_pandas=True)
            column = column.cast(pa.list_(pa.string()) if pa.types.is_nested(column.type) else pa.string())
        except (pa.ArrowException, TypeError):
            raise ParameterError("Expected a list of texts. For a Spark DataFrame, call transform.") from None
        embedding, is_known = _embedded(column, *self._parts)
        return np.where(is_known[:, None], embedding, np.nan)

    def topics(self, words: int = 10) -> list[list[str]]:
        """Return the words that weigh most in each component."""
        heaviest = np.argsort(-self.components, axis=1, kind="stable")[:, : whole_number("words", words)]
        return [[self.words[at] for at in row] for row in heaviest]

    def to_bytes(self) -> bytes:
        record = {it.name: getattr(self, it.name) for it in dataclasses.fields(self)}
        if self.converged:
            del record["converged"]
        return seal(Kind.LSA, records.pack(record))

    @classmethod
    def _from_body(cls, body: memoryview) -> Any:
        try:
            return cls(**records.unpack(body))
        except TypeError as error:
            raise FormatError(f"The stored model has other fields than this release's: {error}.") from None

    def __repr__(self) -> str:
        return (
            f"<TopicModel: {len(self.components):,} components of {self.documents:,} documents x "
            f"{len(self.words):,} words, {self.explained:.1%} explained>"
        )

    @functools.cached_property
    def _parts(self) -> tuple[pa.Array, Floats, Floats]:
        return pa.array(self.words, pa.string()), self.idf, np.ascontiguousarray(self.components.T)


def _embedded(column: pa.Array, words: pa.Array, idf: Floats, vectors: Floats) -> tuple[Floats, Mask]:
    rows = tf_idf(Texts.of(column).within(words).counts(), idf)
    return rows.times(vectors), np.diff(rows.offsets) > 0
