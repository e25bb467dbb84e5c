"""The object behind `rds.regression`: a mergeable summary of rows, from which least squares is fitted."""

import dataclasses
import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

from rds_spark.core.arrays import Longs
from rds_spark.core.features.encoding import UNSEEN, Encoding
from rds_spark.core.features.moments import require_finite
from rds_spark.core.linalg.centre import Centre
from rds_spark.core.parameters import non_negative, one_of
from rds_spark.core.regression.many_fits import reduce
from rds_spark.core.regression.summary import KEY_TYPE, RegressionLayout
from rds_spark.core.regression.triangles import Key, Triangles
from rds_spark.core.sketches.base import PayloadSketch
from rds_spark.core.sketches.layout import Additions
from rds_spark.errors import DataError
from rds_spark.models.base import reading_local

if TYPE_CHECKING:
    from rds_spark.models.least_squares import LeastSquaresFit


class RegressionSummary(PayloadSketch[RegressionLayout]):
    """All that least squares needs of some rows. Its size depends on the columns alone.

    >>> df = spark.range(8).selectExpr("id AS x", "1 + 2 * id AS y")
    >>> low, high = (rds.sketch(df.where(it), rds.regression(["x"], "y")) for it in ("x < 1", "x > 6"))
    >>> low.merge(high).fit().coefficients.round(9).tolist()
    [2.0]
    """

    LAYOUT = RegressionLayout
    _BUFFER_BYTES = 2 << 20

    @property
    def rows(self) -> int:
        """How many rows it holds. Those of weight zero are not counted."""
        return int(self._triangles().rows[0])

    @property
    def dropped(self) -> int:
        """How many rows were left out for a null, NaN or infinity."""
        return int(self._triangles().dropped[0])

    def update(self, data: Any) -> None:
        """Add the rows of a pandas DataFrame, an Arrow table or a dict of columns, label included."""
        stated, encoding = self.layout.stated, self.layout.encoding
        names = [*encoding.columns, *filter(None, (stated["label"], stated["weight"]))]
        with reading_local(data, names, bool(encoding.expressions)) as arrays:
            additions = Additions.of(self.layout.structs(arrays))
            self._fold(additions, self._payload())
        self.key_type = KEY_TYPE if len(self._payload()) else ()

    def fit(
        self, l2: float = 0.0, *, intercept: bool = True, standardize: bool = False, unseen: str = "null"
    ) -> "LeastSquaresFit":
        """Return what `lstsq` gives on these rows with these options, without Spark."""
        from rds_spark.core.linalg.factor import from_qr
        from rds_spark.core.linalg.factoring import require_square_fits
        from rds_spark.core.regression.direct import from_factor
        from rds_spark.models.least_squares import LeastSquaresFit

        l2, intercept, found = non_negative("l2", l2), bool(intercept), self._triangles()
        standardize, rows, dropped = bool(standardize and l2), int(found.rows[0]), int(found.dropped[0])
        if not rows:
            raise DataError(f"The summary has no rows to fit; {dropped:,} were dropped for a missing value.")
        encoding = dataclasses.replace(self.layout.encoding, unseen=one_of("unseen", unseen, UNSEEN))
        encoding = encoding.with_levels(self.layout.levels(found.keys), intercept=intercept, baselines=not l2)
        require_square_fits(encoding.width, "Join the categories of a product with concat_ws")
        origin, upper, _ = found.unpacked(np.zeros(1, np.int64))
        require_finite([np.einsum("gij,gij", upper, upper), *origin[0]])
        columns = _columns(encoding, [*self.layout.plain_keys, *found.keys])
        stack = reduce(origin, upper, columns[None], intercept=intercept, standardize=standardize)
        upper, origin, offset, weight, scale = (it[0] for it in stack)
        centre = Centre(intercept, rows, float(weight), origin, offset, float(upper[:, -1] @ upper[:, -1]))
        ridge = l2 * centre.weight
        return LeastSquaresFit.of(
            from_factor(from_qr(upper, centre, ridge), centre, ridge),
            encoding=dataclasses.replace(encoding, scale=scale if standardize else None),
            rows=rows,
            dropped=dropped,
            l2=l2,
        )

    def _triangles(self) -> Triangles:
        return self.layout.read(self._slices)

    def _facts(self) -> dict[str, str]:
        return {"rows": f"{self.rows:,}" + (f" ({self.dropped:,} dropped)" if self.dropped else "")}

    def _shown(self) -> dict[str, str]:
        model = {name: repr(value) for name, value in self.layout.options.items() if value}
        return {**model, **self._facts(), "size": f"{self._stored_size:,} bytes"}


def _columns(encoding: Encoding, keys: list[Key]) -> Longs:
    """Return the position in `keys` of each column of the matrix, or -1 for a cell without rows."""
    stored, columns = {key: at for at, key in enumerate(keys)}, []
    for at, term in enumerate(encoding.layout):
        for cell, element in itertools.product(term.cells(), range(term.length)):
            columns.append(stored.get((at, *cell, element), -1))
    return np.array(columns, np.int64)
