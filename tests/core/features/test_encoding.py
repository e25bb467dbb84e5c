"""From Arrow columns to matrices, without Spark."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

from rds_spark.core import records
from rds_spark.core.blocks import dense, is_sparse
from rds_spark.core.features.block_reader import BlockReader
from rds_spark.core.features.encoding import Encoding, MissingCounts
from rds_spark.core.features.encoding_fitter import EncodingFitter
from rds_spark.core.features.moments import Moments
from rds_spark.errors import DataError, FormatError

VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


def learned(columns, categories, *, impute=False, intercept=True):
    survey = EncodingFitter(
        BlockReader(Encoding(list(columns), levels={name: [] for name in categories})), impute
    )
    survey.update(pa.RecordBatch.from_pydict(columns))
    return survey.encoding(intercept=intercept)


def test_sliced_mixed_vectors_stay_sparse_and_mark_nulls():
    rows = [(0, 3, [0], [9.0]), (0, 3, [2], [5.0]), (1, None, None, [1.0, 2.0, 3.0]), None, (0, 3, [], [])]
    x, usable = Encoding(["v"], 3).encode([pa.array(rows, VECTOR)[1:]])
    assert is_sparse(x)
    assert x.toarray().tolist() == [[0, 0, 5], [1, 2, 3], [0, 0, 0], [0, 0, 0]]
    assert usable.tolist() == [True, True, False, True]


def test_a_sparse_index_past_the_size_is_refused():
    with pytest.raises(DataError, match="indices do not fit"):
        Encoding(["v"], 3).encode([pa.array([(0, 3, [3], [1.0])], VECTOR)])


def test_gaps_are_counted_by_column_and_kind():
    gaps = MissingCounts()
    columns = [pa.array([1, None, None, 4, 5]), pa.array([1e300, 2.0, 3.0, np.inf, 5.0])]
    x, usable = Encoding(["a", "b"]).encode(columns, gaps)
    assert usable.tolist() == [True, False, False, False, True]
    assert np.isfinite(x).all()
    assert str(gaps) == "Column 'a' has 2 nulls, 'b' has 1 NaN or infinite value"


def test_categories_have_a_baseline_only_where_they_would_repeat_the_intercept():
    columns = {"c": ["y", "x", "z"], "n": [1.0, 2.0, 3.0], "f": [True, False, True]}
    assert learned(columns, "cf").names == ["c=y", "c=z", "n", "f=true"]
    assert learned(columns, "cf", intercept=False).names == ["c=x", "c=y", "c=z", "n", "f=true"]
    x, usable = learned(columns, "cf").encode(
        [pa.array(["z", "new"]), pa.array([7, 8]), pa.array([True] * 2)]
    )
    assert x[0].tolist() == [0, 1, 7, 1]
    assert usable.tolist() == [True, False]


def test_a_level_seen_only_in_dropped_rows_is_no_feature():
    assert learned({"c": ["a", "b", "c"], "n": [1.0, 2.0, None]}, "c").names == ["c=b", "n"]


def test_imputation_takes_the_mean_and_the_commonest_level():
    columns = {"c": ["a", "b", "b", None], "n": [1.0, None, 5.0, np.nan]}
    x, usable = learned(columns, "c", impute=True).encode([pa.array(it) for it in columns.values()])
    assert usable is None
    assert x.tolist() == [[0, 1], [1, 3], [1, 5], [1, 3]]


def test_many_levels_are_encoded_sparsely():
    names = [f"{number:03}" for number in range(200)]
    x, _ = learned({"c": names}, "c").encode([pa.array(names)])
    assert is_sparse(x)
    assert np.array_equal(dense(x), np.eye(200)[:, 1:])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_moments_match_numpy_and_know_a_constant_column(form):
    random = np.random.default_rng(0)
    x = random.normal(size=(500, 4)) * (random.random((500, 4)) < 0.3) + [0, 1e9, 0, 0]
    x[:, 2] = 0.1
    weights = random.random(500)
    left, right = Moments(4), Moments(4)
    left.add(form(x[:123]), weights[:123])
    right.add(form(x[123:]), weights[123:])
    both = left.merge(right)
    mean = np.average(x - x[0], axis=0, weights=weights)
    assert both.mean == pytest.approx(mean + x[0])
    assert both.variance == pytest.approx(np.average((x - x[0] - mean) ** 2, axis=0, weights=weights))
    assert both.variance[2] == 0


def test_records_round_trip_and_refuse_truncation():
    packed = records.pack({"a": np.arange(6.0).reshape(2, 3).T, "b": {"c": np.int64(3), "d": np.empty(0)}})
    record = records.unpack(memoryview(packed))
    assert record["a"].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert (record["b"]["c"], record["b"]["d"].shape) == (3, (0,))
    with pytest.raises(FormatError, match="malformed"):
        records.unpack(memoryview(packed[:-1]))
